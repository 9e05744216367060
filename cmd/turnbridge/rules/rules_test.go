package rules_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/turnbridge/turnbridge/cmd/turnbridge/rules"
	"github.com/turnbridge/turnbridge/schema"
)

const sample = `
[[allow]]
name = "tests"
command = ["go test", "head", "git", "cat"]
unsandboxed = true

[[allow]]
command = "make lint"
exact = true
cwd = "/srv/*/app"
session = "ci-*"
unsandboxed = true

[[allow]]
name = "boxed"
command = "npm test"

[[allow]]
name = "docs"
path = ["/srv/docs/", "/srv/src/**/*.md"]

[[allow]]
name = "issues"
mcp_server = "tracker"
mcp_tool = "get_*"

[[deny]]
name = "danger"
command = ["rm -rf", "git push", "git reset --hard", "curl"]

[[Deny]]
name = "secrets"
path = "**/.env"

[[deny]]
name = "tokens"
mcp_server = "*"
mcp_tool = "*token*"

[[deny]]
name = "frozen"
session = "frozen"
`

func load(t testing.TB, text string) *rules.Set {
	t.Helper()
	set, err := rules.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func quote(script string) string { return "'" + strings.ReplaceAll(script, "'", `'"'"'`) + "'" }

func command(text string) *schema.ApprovalRequested {
	return &schema.ApprovalRequested{Kind: schema.KindCommand, Command: text, Cwd: "/srv/x/app/sub", Unsandboxed: true}
}

func wrapped(script string) *schema.ApprovalRequested {
	return command("/bin/bash -lc " + quote(script))
}

func patch(changes ...schema.Change) *schema.ApprovalRequested {
	return &schema.ApprovalRequested{Kind: schema.KindFileChange, Changes: changes}
}

func expect(t *testing.T, set *rules.Set, session string, a *schema.ApprovalRequested, want schema.Decision, says string) {
	t.Helper()
	if got := set.Decide(session, a); got.Decision != want || !strings.Contains(got.Reason, says) || len(got.Reason) > schema.MaxReason {
		t.Errorf("%.200q %+v %+v: got %q (%s), want %q (%s)", a.Command, a.Changes, a.MCP, got.Decision, got.Reason, want, says)
	}
}

var undecided = []string{
	"", " ", "go", "go testx", "'go test'", "GO test", "./go test", "/tmp/go test", "go test; id", "go test\nid", "go test && id", "go test | sh",
	"go test & head", "go test |& head", "! go test", "(go test)", "{ go test; }", "time go test", "if go test; then head; fi",
	"go test $(id)", "go test `id`", `go test "$(id)"`, "go test <(id)", "go test $HOME", `go test "${X:=1}"`, "go test $((1))", `go test "$[1]"`,
	"go test *", "go test ?", "go test [a]", "go test {a,b}", "go test ~", "go test a=~", "go test @(a)", `go test $'\n'`, `go test $"a"`,
	"go test =id", `go test ""=id`, `go test "$=X"`, `go test "$~X"`, `go test \; id`, "go test > f", "go test 2>&1", "go test < f", "> f go test", "go test <<<x",
	"cat <<E\n$(id)\nE", "X=1 go test", "PATH=/tmp; go test", "export X=1; go test", "env X=1 go test", "cd /; go test", "sudo go test",
	"go() { id; }; go test", "function go { id; }; go test", "alias go=id\ngo test", "hash -p /tmp/x go; go test", "bash -c 'go test'",
	"go test #\\\nid", "go test # x", "go\rtest", "go test\r\nhead", "g\x00o test", "go test \xff", "go\u00a0test", "go test '", "go test \\\n x",
	"go test " + strings.Repeat("x ", 40_000), strings.Repeat("$(", 30_000), "make lint", "npm install",
}

func TestCommands(t *testing.T) {
	set := load(t, sample)
	for _, script := range []string{
		"go test", "go  test\t./... -count=1;", `"go" 'test' -run '^(A|B)$' -x "a b\"c$"`, "go test | head -5 && go test\ngit status || go test",
		"git commit -m 'a; $(b) > c'", "git status; cat push", "git reset --soft", "git rm -r x",
	} {
		expect(t, set, "s", wrapped(script), schema.Allow, `allowed by the rule "tests" (line 2)`)
		expect(t, set, "s", command(script), schema.Allow, "tests")
	}
	for _, script := range undecided {
		expect(t, set, "s", wrapped(script), "", "no rule allows")
	}
	for _, outer := range []string{
		"/tmp/bash -c 'go test'", "./sh -c 'go test'", "/bin/../tmp/sh -c 'go test'", "/bin/bash -ic 'go test'", "/bin/bash -c 'go test' x",
		"/bin/bash -c 'go test'; id", "BASH_ENV=x /bin/bash -c 'go test'", "/bin/bash -c 'go test' > f", `/bin/bash -c "go test $X"`,
	} {
		expect(t, set, "s", command(outer), "", "no rule allows")
	}
	for _, script := range []string{
		"rm -rf x", "go test; rm -rf ~", "/bin/rm -fr x", "RM x -r -f", "rm -Rfv x", `\r'm' "-rf" x`, `$'\x72m' -rf x`, `r${X}m -rf x`, "{rm,-rf,x}",
		"sudo -u root env A=1 nice rm -rf x", "find . -exec rm -rf {} +", "ls | xargs rm -rf", `sh -c "bash -c 'rm -rf x'"`, "eval 'rm -rf x'",
		"go test $(curl x)", "go test `curl x`", "f() { curl x; }", "X=curl; $X", "sh <<E\ncurl x\nE", "echo 'curl x' | sh", "go test -exec=curl",
		"git -C x push", "git 'push'", "git -c alias.p=push p", "git -c 'alias.x=!curl x' x", "git reset --har", "curl x '", "rm\r -rf x",
		"go test " + strings.Repeat("x ", 40_000) + ";curl x",
	} {
		expect(t, set, "s", wrapped(script), schema.Deny, `denied by the rule "danger"`)
	}
	deep := "curl x"
	for range 12 {
		deep = "sh -c \"" + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(deep) + "\""
	}
	expect(t, set, "s", wrapped(deep), schema.Deny, "danger")
	for _, script := range []string{"cat .env", "cat ../.ENV", "go test > .env", "cat --file=/a/.env/b", "git show HEAD:.env", "go test @.env", "git commit -F.env"} {
		expect(t, set, "s", wrapped(script), schema.Deny, "secrets")
	}
	expect(t, load(t, sample+"[[deny]]\npath = '/data/tenant=a'"), "s", wrapped("cat /data/tenant=a/keys"), schema.Deny, "denied")
}

func TestConditions(t *testing.T) {
	set := load(t, sample)
	with := func(script string, change func(*schema.ApprovalRequested)) *schema.ApprovalRequested {
		a := wrapped(script)
		change(a)
		return a
	}
	expect(t, set, "ci-1", wrapped("make lint && go test"), schema.Allow, `"tests" (line 2) and the rule on line 7`)
	expect(t, set, "ci-1", wrapped("make lint deploy"), "", "make lint deploy")
	expect(t, set, "CI-1", wrapped("make lint"), "", "")
	for _, cwd := range []string{"", "app", "/srv/x/apple", "/srv/x/app/../b", "/srv/x/y/app"} {
		expect(t, set, "ci-1", with("make lint", func(a *schema.ApprovalRequested) { a.Cwd = cwd }), "", "")
	}
	expect(t, set, "s", wrapped("npm test"), "", "\"boxed\" (line 14) needs `unsandboxed = true`")
	expect(t, set, "s", with("npm test", func(a *schema.ApprovalRequested) { a.Unsandboxed = false }), schema.Allow, "boxed")
	expect(t, set, "s", with("go test", func(a *schema.ApprovalRequested) { a.Truncated = true }), "", "cut")
	expect(t, set, "s", with("curl x", func(a *schema.ApprovalRequested) { a.Truncated = true }), schema.Deny, "danger")
	expect(t, set, "s", with("go test", func(a *schema.ApprovalRequested) { a.Permissions = json.RawMessage(`{"network":{}}`) }), "", "permissions")
	for _, kind := range []string{schema.KindQuestion, schema.KindPermissions, schema.KindFileChange, schema.KindMCP, "newer"} {
		expect(t, set, "s", with("go test", func(a *schema.ApprovalRequested) { a.Kind = kind }), "", "")
	}
	expect(t, set, "Frozen", wrapped("go test"), schema.Deny, "frozen")

	for call, want := range map[[2]string]schema.Decision{
		{"tracker", "get_issue"}: schema.Allow, {"tracker", "close"}: "", {"other", "get_issue"}: "",
		{"tracker", "get_a/Token"}: schema.Deny, {"tracker", ""}: schema.Deny,
	} {
		expect(t, set, "s", &schema.ApprovalRequested{Kind: schema.KindMCP, MCP: &schema.MCPRequest{Server: call[0], Tool: call[1]}}, want, "")
	}
}

func TestPaths(t *testing.T) {
	set := load(t, sample)
	good := schema.Change{Path: "/srv/docs/a.txt"}
	for name, want := range map[string]schema.Decision{
		"/srv/docs/a/b": schema.Allow, "/srv//docs/./x/../b": schema.Allow, "/srv/src/a.md": schema.Allow, "/srv/src/a/b/c.md": schema.Allow,
		"/srv/docs/../b": "", "/srv/docs2/a": "", "/srv/DOCS/a": "", "/srv/src/a.go": "", "srv/docs/a": "", "/x/srv/docs/a": "", "/srv": "",
		"/srv/docs/.env": schema.Deny, "/srv/docs/.Env/x": schema.Deny, ".env": schema.Deny,
	} {
		expect(t, set, "s", patch(good, schema.Change{Path: name}), want, "")
		expect(t, set, "s", patch(schema.Change{Path: good.Path, MoveTo: name}), want, "")
	}

	dir, _ := filepath.EvalSymlinks(t.TempDir())
	set = load(t, sample+"[[allow]]\npath = '"+dir+"'")
	for link, target := range map[string]string{"out": filepath.Dir(dir), "in": ".", "dangling": "/nowhere/x"} {
		if err := os.Symlink(target, filepath.Join(dir, link)); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]schema.Decision{"new/a": schema.Allow, "in/a": schema.Allow, "out/new/a": "", "in/../a": "", "new/../out/a": "", "dangling": ""} {
		expect(t, set, "s", patch(schema.Change{Path: dir + "/" + name}), want, "")
	}
}

func TestBadFilesNameTheLineAndCause(t *testing.T) {
	for text, says := range map[string]string{
		"# nothing\n":                                    "has no [[allow]]",
		"\xff":                                           "is not UTF-8",
		"\n[allow]":                                      "line 2: allow: each rule starts with [[allow]]",
		"[[alow]]":                                       "line 1: alow:",
		"command = 'x'":                                  "line 1: command: each rule starts",
		"[[allow]]\n\ncommand = go test":                 "line 3: is not TOML",
		"[[deny]]\ncommand = “rm”":                       "line 2: is not TOML",
		"[[deny]]\ncommand = 'a'\nsesion = 'b'":          "line 3: sesion: is not one of",
		"[[deny]]\ncommand = 'a'\nCommand = 'b'":         "line 3: command: is given twice",
		"[[deny]]\ncommand = []":                         "line 2: command: is an empty list",
		"[[deny]]\ncommand = ['a', 1]":                   "line 2: command: must be a string",
		"[[deny]]\ncommand = 'a'\nexact = true":          "line 3: exact: is only for allow rules",
		"[[deny]]\npath = '/a\u200b'":                    `line 2: path: "/a\u200b" has an invisible character`,
		"[[deny]]\npath = '~/.ssh'":                      "must start with / or **/",
		"[[deny]]\npath = '/a/**.go'":                    "** inside a name",
		"[[deny]]\npath = '/a/['":                        "is not a valid pattern",
		"[[deny]]\nsession = 'a, b'":                     "can match no session",
		"[[deny]]\nname = 'all'":                         "line 1: a rule needs exactly one of",
		"[[allow]]\nsession = 's'":                       "line 1: a rule needs exactly one of",
		"[[allow]]\ncommand = 'a'\npath = '/b'":          "line 1: a rule needs exactly one of",
		"[[allow]]\npath = '/b'\ncwd = '/b'":             "go only with command",
		"[[allow]]\nmcp_server = 'a'":                    "needs mcp_tool",
		"[[allow]]\ncommand = 'go test *'":               "glob",
		"[[allow]]\ncommand = 'a; b'":                    "is not one command",
		"[[allow]]\ncommand = 'cd'":                      "shell builtin",
		"[[allow]]\ncommand = '/bin/bash -c'":            "would allow any command",
		"[[allow]]\ncommand = 'timeout 60s'":             "would allow any command",
		"[[allow]]\ncommand = 'env CI=1 nice -n 10'":     "would allow any command",
		"[[allow]]\ncommand = 'sudo bash -c'":            "would allow any command",
		"[[allow]]\ncommand = 'a'\nunsandboxed = 'true'": "line 3: unsandboxed: must be true or false",
	} {
		if _, err := rules.Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: got %v, want %q", text, err, says)
		}
	}
}

func TestFileSavedOnWindows(t *testing.T) {
	set := load(t, "\ufeff"+strings.NewReplacer("\n", " \r\n", "[[allow]]", "[[ALLOW]]", "command", "Command").Replace(sample))
	expect(t, set, "s", wrapped("go test"), schema.Allow, `"tests" (line 2)`)
}

func TestDocumentedRulesLoad(t *testing.T) {
	page, err := os.ReadFile("../../../docs/approver.md")
	if err != nil {
		t.Fatal(err)
	}
	set := load(t, regexp.MustCompile("(?s)```toml\n(.*?)```").FindStringSubmatch(string(page))[1])
	expect(t, set, "s", wrapped("go test ./..."), schema.Allow, `allowed by the rule "checks" (line 1)`)
}

const onlyTests = "[[allow]]\ncommand = 'go test'\nunsandboxed = true"

func TestAppendedSyntaxIsNeverAllowed(t *testing.T) {
	set := load(t, onlyTests)
	argument := rapid.SampledFrom([]string{" ./...", " -v", " 'a;b'", ` "c d"`, `""`, "; go test", " | go test", " "})
	syntax := rapid.SampledFrom([]string{
		";id", "\nid", "&&id", "||id", "|id", "&", "$(id)", "`id`", `"$(id)"`, "$X", `"$X"`, "${X}", "$((1))", " <(id)", ">f", ">>f", "<f", " 2>&1",
		"<<<x", "*", "?", "[a]", "{a,b}", " ~", "$'a'", `\`, " #", ";X=1", ";go(){ id;}", "\r", "\x00",
	})
	rapid.Check(t, func(t *rapid.T) {
		allowed := "go test" + strings.Join(rapid.SliceOf(argument).Draw(t, "before"), "")
		script := allowed + syntax.Draw(t, "syntax") + strings.Join(rapid.SliceOf(rapid.OneOf(argument, syntax)).Draw(t, "after"), "")
		if reply := set.Decide("s", wrapped(allowed)); reply.Decision != schema.Allow {
			t.Fatalf("%q: %+v", allowed, reply)
		}
		// & and & make a list again.
		if reply := set.Decide("s", wrapped(script)); reply.Decision != "" && !strings.Contains(script, "&&") {
			t.Fatalf("%q: %+v", script, reply)
		}
	})
}

// FuzzAllowedIsWhatBashRuns has bash itself read each allowed script, in an empty
// directory with no programs, and checks that it runs `go test` and writes nothing.
func FuzzAllowedIsWhatBashRuns(f *testing.F) {
	for _, script := range append(undecided, "go test", `go test 'a b' "c\"$" && go "test" x|go test`, "go test;\n\ngo test -x=''") {
		if len(script) < 100 {
			f.Add(script)
		}
	}
	set := load(f, onlyTests)
	f.Fuzz(func(t *testing.T, script string) {
		if set.Decide("s", wrapped(script)).Decision != schema.Allow {
			return
		}
		const prelude = `PATH=/nowhere; enable -n kill; go() { [ "$1" = test ] || echo "go $1" >&2; }; set -ru -o noclobber; shopt -s failglob` + "\n"
		bash := exec.CommandContext(t.Context(), "bash", "-c", prelude+script)
		bash.Dir, bash.Env = t.TempDir(), []string{}
		if out, err := bash.CombinedOutput(); err != nil || len(out) > 0 {
			t.Fatalf("%q is allowed, and bash says: %v: %s", script, err, out)
		}
	})
}
