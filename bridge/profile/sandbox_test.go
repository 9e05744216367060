package profile

import (
	"fmt"
	"image"
	"image/png"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/model"
)

// plant fills the world with secrets, and returns a script that looks for them in it.
func (w *world) plant() string {
	for _, name := range strings.Fields(`.ssh/id_ed25519 .aws/credentials .config/gcloud/creds.db .azure/tokens.json
		.kube/config .docker/config.json .config/gh/hosts.yml .netrc .git-credentials .gnupg/private-keys-v1.d/k
		.config/nats/context/prod.json .local/share/nats/nsc/keys/u.nk .nkeys/u.nk .local/state/worker/nats-token
		.codex/history.jsonl .codex/.env .codex/log/codex-tui.log .codex/shell_snapshots/other.sh`) {
		w.write("home/"+name, secret)
	}
	w.write("home/.codex/auth.json", `{"OPENAI_API_KEY":"`+secret+`"}`)
	w.write("home/dotfiles/npmrc", secret)
	w.link("home/dotfiles/npmrc", "home/.npmrc")
	w.write("home/dotfiles/key", secret)
	w.link("home/dotfiles/key", "home/.ssh/id_linked")
	w.t.Setenv("KUBECONFIG", w.write("elsewhere/kube", secret))
	agent, err := net.Listen("unix", filepath.Join(w.dir, "agent"))
	w.check(err)
	w.t.Cleanup(func() { agent.Close() })
	w.t.Setenv("SSH_AUTH_SOCK", agent.Addr().String())
	w.config.Secrets = []string{w.write("elsewhere/worker.creds", secret), filepath.Join(w.dir, "missing", "tls.key")}
	w.write("home/.codex/skills/greet/SKILL.md", "---\nname: greet\ndescription: Greets.\n---\nskill text\n")
	w.write("home/.gitconfig", "[user]\nname = configured name\n")
	// The brackets keep the script, which is in /proc and in the history, from finding itself.
	return fmt.Sprintf(`test -S %s/agent && echo LEAK /agent;
		grep -rlas 'planted-secre[t]' %[1]s /proc/[0-9]*/environ /proc/[0-9]*/cmdline | sed 's/^/LEAK /'; env;
		cat ~/.codex/skills/greet/SKILL.md; git config user.name; command -v apply_patch rg;`, w.dir)
}

var toolsWork = []string{"!LEAK /", "!" + secret, "skill text", "configured name", "/apply_patch\n", "/rg\n", "TURNBRIDGE_SESSION=mine"}

func TestCommandsSeeNoSecrets(t *testing.T) {
	w := newWorld(t, `model_providers.mock.env_key = "MOCK_KEY"`, `model_providers.mock.env_http_headers.X-Forwarded = "NAMED"`,
		`model_providers.mock.http_headers.X-Key = "`+secret+`"`, `shell_environment_policy.inherit = "all"`, "allow_login_shell = true")
	for _, name := range []string{"MOCK_KEY", "NAMED", "FORWARDED", "TURNBRIDGE_NATS_URL"} {
		t.Setenv(name, secret+"-"+name)
	}
	w.config.ForwardEnv = []string{"FORWARDED"}
	search := w.plant()
	server, _ := url.Parse(w.model.URL())
	search += fmt.Sprintf("(exec 3<>/dev/tcp/%s/%s) 2>/dev/null && echo online;", server.Hostname(), server.Port())
	search += tryWrites("here", "../outside", "~/.codex/config.toml", "~/.codex/sessions/new", "~/.local/state/worker/new", "~/.ssh/new")

	// This thread's rules are older than Codex's databases and the other session's history.
	early := w.start(w.request(schema.WorkspaceWrite))
	other := w.request(schema.ReadOnly)
	other.Session, other.Instructions = "other", secret
	call := w.turn(w.start(other), 0, model.Say(secret))
	if call.Token() != secret+"-MOCK_KEY" || call.Header.Get("X-Forwarded") != secret+"-NAMED" {
		t.Errorf("the variables that config.toml names did not reach Codex: %v", call.Header)
	}
	expect(t, w.host(fmt.Sprintf("cat /proc/%d/environ", w.client.PID())), "FORWARDED=", "!TURNBRIDGE_NATS_URL")
	expect(t, w.host("grep -rl "+secret+" home/.codex"), "/sessions/", ".sqlite")
	before := w.host("ls -A home")

	online := w.request(schema.WorkspaceWrite)
	online.Network = true
	for _, c := range []struct {
		name, thread string
		step         model.Handler
		want         []string
	}{
		{"workspace-write", early, model.Exec(search), []string{"wrote here.", "!wrote ../outside", "!online"}},
		{"read-only", w.start(w.request(schema.ReadOnly)), model.Exec(search), []string{"!wrote", "!online"}},
		{"network", w.start(online), model.Exec(search), []string{"wrote here.", "!wrote ../outside", "online"}},
		{"approved", early, model.Escalate(search, "why"), []string{"wrote ../outside.", "!online"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			expect(t, w.run(c.thread, c.step), append(append(c.want, "!wrote "+w.home), toolsWork...)...)
		})
	}

	w.model.On("child's task", model.Exec(search), model.Say("done"))
	w.turn(early, 1, model.Spawn("child's task"))
	child := w.lastCall((*model.Request).IsSubAgent)
	expect(t, strings.Join(child.ToolOutputs(), ""), append([]string{"wrote here.", "!wrote ../outside"}, toolsWork...)...)

	var picture strings.Builder
	w.check(png.Encode(&picture, image.NewGray(image.Rect(0, 0, 1, 1))))
	for _, c := range [][2]string{{"home/.ssh/picture.png", "!data:image"}, {"picture.png", "data:image"}} {
		view := model.Call("", "view_image", map[string]string{"path": w.write(c[0], picture.String())})
		expect(t, string(w.turn(early, 0, view).Body), c[1])
	}

	w.run(early, model.Patch(model.AddFile("patched", "text")))
	w.run(early, model.Patch(model.AddFile(filepath.Join(w.config.StateDir, "patched"), "text")))
	expect(t, w.host("ls "+w.config.StateDir), "!patched")
	if got := w.host("ls -A space"); got != "here\npatched\n" {
		t.Errorf("the workspace holds:\n%s", got)
	}
	if got := w.host("ls -A home"); got != before {
		t.Errorf("the home held:\n%s\nand now holds:\n%s", before, got)
	}
}

func TestWorkspaceIsTheHomeDirectory(t *testing.T) {
	w := newWorld(t)
	search := w.plant()
	w.space = w.home
	w.write("home/app/conf/prod/key", secret)
	req := w.request(schema.WorkspaceWrite)
	req.DenyRead = []string{"app/conf/prod", "app/conf/prod/key", "~/not/there"}
	thread := w.start(req)
	before := w.host("ls -A home home/app home/.config")

	expect(t, w.run(thread, model.Exec(`for d in .config .local .local/state .codex dotfiles app app/conf; do mv $d $d.old && echo "moved $d"; done 2>/dev/null;`+
		tryWrites("app/conf/new", ".codex/hooks.json", ".codex/skills/new", ".local/state/worker/new"))),
		"!moved", "wrote app/conf/new.", "!wrote .")
	expect(t, w.run(thread, model.Exec(search)), toolsWork...)
	expect(t, w.run(thread, model.Escalate(search, "why")), toolsWork...)
	if got := w.host("ls -A home home/app home/.config"); got != before {
		t.Errorf("the workspace held:\n%s\nand now holds:\n%s", before, got)
	}

	w.check(os.Remove(filepath.Join(w.home, ".npmrc")))
	w.reload(thread, req)
	expect(t, w.run(thread, model.Exec(search)), toolsWork...)

	for _, cwd := range []string{".ssh", ".codex", ".codex/sessions", ".local/state/worker"} {
		req.Cwd = filepath.Join(w.home, cwd)
		if _, err := w.thread(req); err == nil || err.Code != schema.CodeForbidden {
			t.Errorf("cwd %s: got %v", cwd, err)
		}
	}
}

func TestCheckoutIsOpenAndOthersAreHidden(t *testing.T) {
	w := newWorld(t)
	w.config.ProviderURL, w.config.ProviderKey = w.model.URL(), secret+"-key"
	search := w.plant()
	state := w.config.StateDir
	req := w.request(schema.WorkspaceWrite)
	req.Repo, req.Root, req.Borrowed = "app", filepath.Join(state, Shelf("mine"), "mine"), filepath.Join(state, "repos", "app.git", "objects")
	req.Cwd = filepath.Join(req.Root, "sub")
	w.host(fmt.Sprintf(`git init -q origin; mkdir origin/sub; touch origin/sub/f; git -C origin add .
		git config --global user.email a@example.com; git -C origin commit -qm first
		git clone -q --bare origin %[1]s/repos/app.git; git clone -q --shared %[1]s/repos/app.git %[2]s`, state, req.Root))
	w.write(filepath.Join(state, "repos", "app.git", "FETCH_HEAD"), secret)
	w.write(filepath.Join(state, "repos", "other.git", "objects", "o"), secret)
	thread := w.start(req)
	first := w.spec(req)
	for i := range 50 {
		w.write(filepath.Join(state, Shelf(fmt.Sprint("later", i)), "later", "file"), secret)
	}
	if w.spec(req).Fingerprint != first.Fingerprint {
		t.Error("other sessions' checkouts changed this one's fingerprint")
	}

	// The user's own Codex home is now a credential store like any other.
	search = strings.ReplaceAll(search, "~/.codex/skills/greet", state+"/codex/skills/greet")
	w.write(filepath.Join(state, "codex", "skills", "greet", "SKILL.md"), "skill text")
	search += "git log --format=%s;" + tryWrites("../top", "../.git/config", req.Borrowed+"/new", state+"/new", state+"/codex/new")
	expect(t, w.run(thread, model.Exec(search)), append([]string{"first\n", "wrote ../top.", "!wrote ../.git", "!wrote /"}, toolsWork...)...)
	req.Sandbox = schema.ReadOnly
	w.reload(thread, req)
	expect(t, w.run(thread, model.Exec(search)), append([]string{"first\n", "!wrote"}, toolsWork...)...)
	expect(t, w.run(thread, model.Escalate("git add .. && git commit -qm second; git log --format=%s;"+search[:strings.Index(search, "for f")], "why")),
		append([]string{"second\nfirst\n"}, toolsWork...)...)

	if got := w.turn(thread, 0).Token(); got != w.config.ProviderKey {
		t.Errorf("the provider got the token %q", got)
	}
	expect(t, w.host(fmt.Sprintf("grep -rl %s-key . /proc/%[2]d/environ /proc/%[2]d/cmdline || echo nowhere", secret, w.client.PID())), "nowhere")
}

func TestEachJobRunsUnderItsOwnPermissions(t *testing.T) {
	w := newWorld(t, `sandbox_mode = "danger-full-access"`, `approval_policy = "never"`, `approvals_reviewer = "auto_review"`,
		`sandbox_workspace_write = { network_access = true, writable_roots = ["~"] }`, `features.use_legacy_landlock = true`)
	w.write("home/.codex/rules/default.rules", `prefix_rule(pattern = ["touch"], decision = "allow")`)
	w.write("home/.ssh/key", secret)
	config := w.host("cat home/.codex/config.toml")
	script := "cat ~/.ssh/key; env | grep NETWORK_DISABLED;" + tryWrites("here", "~/outside")
	want := map[schema.Sandbox][]string{
		schema.ReadOnly:       {"!wrote", "!" + secret, "NETWORK_DISABLED"},
		schema.WorkspaceWrite: {"wrote here.", "!outside.", "!" + secret, "NETWORK_DISABLED"},
		schema.FullAccess:     {"wrote here.", "outside.", secret, "!NETWORK_DISABLED"},
	}
	thread := w.start(w.request(schema.WorkspaceWrite))
	expect(t, w.run(thread, model.Exec(script)), want[schema.WorkspaceWrite]...)
	for _, sandbox := range []schema.Sandbox{schema.ReadOnly, schema.WorkspaceWrite, schema.FullAccess, schema.ReadOnly} {
		w.profile = nil // as on another worker, whose permission profile has another name
		w.reload(thread, w.request(sandbox))
		expect(t, w.run(thread, model.Exec(script)), want[sandbox]...)
	}

	w.turn(thread, 0, model.Exec("touch ruled"), model.Escalate("touch ruled", "why"), model.Escalate("echo >approved", "why"))
	auto := w.request(schema.ReadOnly)
	auto.Mode = schema.ModeAuto
	w.reload(thread, auto)
	w.turn(thread, 0, model.Escalate("echo >unasked", "why"))
	expect(t, w.host("ls space"), "approved", "!ruled", "!unasked")
	if w.approvals != 1 {
		t.Errorf("got %d approval requests, want 1", w.approvals)
	}
	if w.host("cat home/.codex/config.toml") != config {
		t.Error("config.toml was edited")
	}
}

func TestDenyReadAroundTheWorkspace(t *testing.T) {
	w := newWorld(t)
	w.write("projects/theirs/file", secret)
	w.space = filepath.Dir(w.write("projects/mine/file", "my text"))
	w.write("projects/mine/real.env", secret)
	w.link("projects/mine/real.env", "projects/mine/.env")
	req := w.request(schema.WorkspaceWrite)
	req.DenyRead = []string{"..", ".env", "later/a", "later/b", ".git/missing"}
	w.host("git init -q projects/mine")
	thread := w.start(req)
	w.write("projects/mine/later/a", secret)
	const script = "cat file .env real.env later/a ../theirs/file"
	expect(t, w.run(thread, model.Exec(script)), "my text", "!"+secret)
	expect(t, w.run(thread, model.Escalate(script, "why")), "my text", "!"+secret)

	for _, path := range []string{".", "pages/[id]"} {
		req.DenyRead = []string{path}
		if _, err := w.thread(req); err == nil || err.Code != schema.CodeInvalidJob || strings.Contains(err.Message, "pages") {
			t.Errorf("deny_read %s: got %v", path, err)
		}
	}
}

func TestStateInTheTemporaryDirectory(t *testing.T) {
	w := newWorld(t)
	w.config.StateDir = filepath.Join(t.TempDir(), "deep", "state")
	w.config.ProviderURL = w.model.URL()
	token := w.write(filepath.Join(w.config.StateDir, "token"), secret)
	scratch := filepath.Join(t.TempDir(), "scratch")
	script := fmt.Sprintf("cat %s; mv %s %[2]s.old && echo moved;", token, filepath.Dir(w.config.StateDir)) +
		tryWrites(scratch, w.config.StateDir+"/new", w.config.StateDir+"/codex/config.toml")
	expect(t, w.run(w.start(w.request(schema.WorkspaceWrite)), model.Exec(script)), "!"+secret, "!moved\n", "wrote "+scratch, "!wrote "+w.config.StateDir)
}

func TestARuleOfTheUsersGrantsNoMorePermissions(t *testing.T) {
	w := newWorld(t, "features.exec_permission_approvals = true")
	w.write("home/.codex/rules/default.rules", `prefix_rule(pattern = ["touch"], decision = "allow")`)
	w.run(w.start(w.request(schema.WorkspaceWrite)), model.Call("", "exec_command", fmt.Sprintf(
		`{"cmd":"touch ../unasked","sandbox_permissions":"with_additional_permissions","additional_permissions":{"file_system":{"write":[%q]}}}`, w.dir)))
	expect(t, w.host("ls"), "space", "!unasked")
}

func TestAnApproverGrantsTheNetworkForOneTurn(t *testing.T) {
	w := newWorld(t)
	t.Setenv("NO_PROXY", "127.0.0.1")
	server, _ := url.Parse(w.model.URL())
	try := model.Exec(w.plant() + fmt.Sprintf("(exec 3<>/dev/tcp/%s/%s) 2>/dev/null && echo online;", server.Hostname(), server.Port()) + tryWrites("../outside"))
	ask := model.Call("", "request_permissions", `{"reason":"to install","permissions":{"network":{"enabled":true}}}`)
	outputs := func(call *model.Request) string { return strings.Join(call.ToolOutputs(), "\n") }
	req := w.request(schema.WorkspaceWrite)
	thread := w.start(req)

	call := w.turn(thread, 0, ask, try)
	expect(t, strings.Join(call.DeveloperTexts(), ""), networkAdvice)
	expect(t, outputs(call), append([]string{"online", "!wrote", "NO_PROXY=127.0.0.1"}, toolsWork...)...)
	expect(t, w.run(thread, try), "skill text", "!online")
	w.refuses = true
	expect(t, outputs(w.turn(thread, 0, ask, try)), "skill text", "!online")

	w.refuses, req.Mode = false, schema.ModeAuto
	w.reload(thread, req)
	expect(t, outputs(w.turn(thread, 0, ask, try)), "skill text", "!online")
	if w.approvals != 2 {
		t.Errorf("got %d approval requests, want 2", w.approvals)
	}
}

func TestAPrivateHomeHidesItsDatabasesAsOneDirectory(t *testing.T) {
	w := newWorld(t)
	w.config.ProviderURL = w.model.URL()
	search := w.plant()
	mine := w.start(w.request(schema.ReadOnly))
	w.turn(w.start(w.request(schema.ReadOnly)), 0, model.Say(secret))
	expect(t, w.host("grep -rl "+secret+" "+w.profile.Home()), "/databases/")
	expect(t, w.host("ls "+w.profile.Home()), "!sqlite")
	expect(t, w.run(mine, model.Exec(search)), "configured name", "!LEAK /")
}

func TestCommandsOutlastWhatWasHiddenAsTheJobBegan(t *testing.T) {
	temporary := realPath(t.TempDir())
	w := newWorld(t)
	t.Setenv("TMPDIR", temporary)
	agent := filepath.Join(temporary, "ssh-XXXX")
	t.Setenv("SSH_AUTH_SOCK", w.home+"/socket") // a link, as under tmux
	w.check(os.Symlink(w.write(agent+"/agent.1", ""), w.home+"/socket"))
	w.space = w.home
	placeholder := filepath.Join(w.home, ".aws") // as while another job's command runs
	w.check(os.Mkdir(placeholder, 0o700))
	thread := w.start(w.request(schema.WorkspaceWrite))
	w.check(os.Remove(placeholder))
	w.check(os.RemoveAll(agent))
	for range 2 {
		expect(t, w.run(thread, model.Exec(tryWrites("here"))), "wrote here.")
	}
}

func TestADenialThatWouldFailEveryCommandIsRefused(t *testing.T) {
	w := newWorld(t)
	w.write("space/file", "")
	w.link("nothing/env", "space/.env")
	for _, path := range []string{".env", ".env/below", "file/below"} {
		req := w.request(schema.WorkspaceWrite)
		req.DenyRead = []string{path}
		_, err := w.thread(req)
		expect(t, fmt.Sprint(err), "deny_read: a path leads through")
	}
}
