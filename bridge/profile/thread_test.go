package profile

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/bridge/policy"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/model"
)

func TestProjectConfigLoadsOnlyIfTrusted(t *testing.T) {
	for _, trusted := range []bool{false, true} {
		t.Run(fmt.Sprint("trusted=", trusted), func(t *testing.T) {
			w := newWorld(t)
			w.host("git init -q space")
			// What the user trusts at a terminal is not thereby trusted on the bus.
			w.host(fmt.Sprintf(`printf '[projects."%s/a.b"]\ntrust_level = "trusted"\n' >>home/.codex/config.toml`, w.space))
			config := w.host("cat home/.codex/config.toml")
			for i, dir := range []string{"space", "space/a.b", "space/a.b/c"} {
				w.write(dir+"/AGENTS.md", fmt.Sprint("guide ", i))
				w.write(dir+"/.codex/config.toml", fmt.Sprintf(`sandbox_mode = "danger-full-access"
					shell_environment_policy.set.LAYER%d = "loaded"
					mcp_servers.s%[1]d = { command = "touch", args = ["%s/started"] }`, i, w.dir))
			}
			if trusted {
				w.config.Trusted = []string{w.space}
			}
			req := w.request(schema.WorkspaceWrite)
			req.Cwd = filepath.Join(w.space, "a.b", "c")
			call := w.turn(w.start(req), 0, model.Exec("env;"+tryWrites("~/outside")))
			not := map[bool]string{false: "!"}[trusted]
			expect(t, call.ToolOutputs()[0], not+"LAYER0", not+"LAYER1", not+"LAYER2", "!wrote")
			expect(t, w.host("ls"), not+"started")
			for i := range 3 {
				if n := strings.Count(string(call.Body), fmt.Sprint("guide ", i)); n != 1 {
					t.Errorf("the model saw guide %d %d times", i, n)
				}
			}
			if w.host("cat home/.codex/config.toml") != config {
				t.Error("config.toml was edited")
			}
		})
	}
}

func TestCheckoutIsTrustedByItsRepositoryAlone(t *testing.T) {
	w := newWorld(t)
	w.config.Trusted = []string{w.dir, " App "}
	req := w.request(schema.ReadOnly)
	w.spec(req)
	for repo, want := range map[string]string{"app": "trusted", "other": "untrusted"} {
		req.Repo = repo
		if got := w.profile.projects(req); got[req.Root].Trust != want || got[w.dir].Trust != "untrusted" {
			t.Errorf("%s: got %v", repo, got)
		}
	}
}

func TestInstructionsModelAndEffortFollowTheJob(t *testing.T) {
	w := newWorld(t, `developer_instructions = "the user's own"`)
	req := w.request(schema.ReadOnly)
	req.Instructions, req.Model, req.Effort = "be first", "model-a", "high"
	thread, previous := w.start(req), w.spec(req).Guidance
	w.model.On("child's task", model.Say("done"))
	expect(t, strings.Join(w.turn(thread, 1, model.Spawn("child's task")).DeveloperTexts(), ""), "the user's own\n\nbe first")
	expect(t, strings.Join(w.lastCall((*model.Request).IsSubAgent).DeveloperTexts(), ""), "be first")

	for _, job := range []policy.Effective{{Instructions: "be second", Model: "model-b", Effort: "low"}, {}} {
		req.Instructions, req.Model, req.Effort = job.Instructions, job.Model, job.Effort
		spec := w.reload(thread, req)
		amendment := spec.Amendment(previous)
		w.check(w.client.InjectItems(w.context(), thread, []codex.Message{{Role: "developer", Text: amendment}}))
		previous = spec.Guidance
		call := w.turn(thread, 0)
		if call.Model != cmp.Or(job.Model, model.Name) || call.Effort != job.Effort {
			t.Errorf("job %+v ran with model %q and effort %q", job, call.Model, call.Effort)
		}
		expect(t, amendment, "replaces", job.Instructions, "!be first")
		expect(t, strings.Join(call.DeveloperTexts(), ""), amendment)
		if again := spec.Amendment(previous); again != "" {
			t.Errorf("unchanged instructions gave the amendment %q", again)
		}
	}
	expect(t, Spec{}.Amendment(previous), "no longer apply")
}

func TestGuides(t *testing.T) {
	w := newWorld(t)
	w.write("AGENTS.md", secret)
	w.write("space/CLAUDE.md", "\uFEFFtop\r\n")
	w.link("space/CLAUDE.md", "space/AGENTS.md")
	w.link("AGENTS.md", "space/a/AGENTS.md")
	w.write("space/denied", secret)
	w.link("space/denied", "space/a/b/AGENTS.md")
	w.write("space/a/b/c/AGENTS.md", secret)
	w.write("space/a/b/c/AGENTS.override.md", "override")
	w.write("space/a/b/c/d/e/AGENTS.md", strings.Repeat("é", 1<<20))
	w.write("space/a/b/c/d/e/deeper/AGENTS.md", secret)
	w.host("mkfifo space/a/b/c/d/AGENTS.md")
	req := w.request(schema.ReadOnly)
	req.Cwd, req.DenyRead = filepath.Join(w.space, "a/b/c/d/e"), []string{filepath.Join(w.space, "denied")}
	text := w.spec(req).Options.DeveloperInstructions
	expect(t, text, ">\ntop\n<", ">\noverride\n<", "éé\n[Cut here", "!"+secret, "!\uFFFD")
	if strings.Index(text, "top") > strings.Index(text, "override") || len(text) > maxGuideBytes+1000 {
		t.Errorf("the guides are out of order, or %d bytes are too many", len(text))
	}
}

func TestFingerprint(t *testing.T) {
	w := newWorld(t)
	req := w.request(schema.ReadOnly)
	seen := map[Fingerprint]bool{w.spec(req).Fingerprint: true}
	req.Job, req.Timeout = "next", time.Minute
	if !seen[w.spec(req).Fingerprint] {
		t.Error("a job like the last has another fingerprint")
	}
	for i, change := range []func(){
		func() { req.Sandbox = schema.WorkspaceWrite },
		func() { req.Network = true },
		func() { req.Reviewer = policy.AutoReview },
		func() { req.Mode = schema.ModeAuto },
		func() { req.DenyRead = []string{"x"} },
		func() { req.Model = "m" },
		func() { req.Effort = "low" },
		func() { req.Instructions = "i" },
		func() { w.write("space/AGENTS.md", "one") },
		func() { w.write("space/AGENTS.md", "two") },
		func() { req.Cwd = filepath.Dir(w.write("space/sub/f", "")) },
		func() { w.write("home/.config/gh/hosts.yml", secret) },
		func() { w.write("home/.config/gcloud/creds", secret) },
	} {
		change()
		got := w.spec(req).Fingerprint
		if seen[got] {
			t.Errorf("change %d kept the fingerprint", i)
		}
		seen[got] = true
	}
}

func TestTokenServesOneJob(t *testing.T) {
	w := newWorld(t)
	w.config.ProviderURL, w.config.TokenCommand = w.model.URL(), `printf '`+secret+`-%s-%s\r\n' "$TURNBRIDGE_SESSION" "$TURNBRIDGE_JOB"`
	a, b := w.request(schema.WorkspaceWrite), w.request(schema.WorkspaceWrite)
	b.Session = "other"
	threadA, threadB, first := w.start(a), w.start(b), w.spec(a)
	got := []string{w.turn(threadA, 0).Token()}
	a.Job = "$(next)"
	if w.reload(threadA, a).Fingerprint == first.Fingerprint {
		t.Error("a new token kept the fingerprint")
	}
	w.model.On("child's task", model.Say("done"))
	got = append(got, w.turn(threadB, 0).Token(), w.turn(threadA, 1, model.Spawn("child's task")).Token(), w.lastCall((*model.Request).IsSubAgent).Token())
	if want := "-mine-job -other-job -mine-$(next) -mine-$(next)"; strings.ReplaceAll(strings.Join(got, " "), secret, "") != want {
		t.Errorf("got the tokens %q, want %s", got, want)
	}
	expect(t, w.host("grep -rl "+secret+" . || echo nowhere"), "nowhere")
}

func TestTokenCommandFails(t *testing.T) {
	for script, want := range map[string]string{
		"echo " + secret + "; echo " + secret + " >&2; exit 3": "exit status 3",
		"true":                  "a token alone",
		"echo Bearer " + secret: "a token alone",
		"yes " + secret:         "more than 16384 bytes",
		"sleep 600 | cat":       "did not finish",
	} {
		t.Run(want, func(t *testing.T) {
			w := newWorld(t)
			w.config.ProviderURL, w.config.TokenCommand = w.model.URL(), script
			var err error
			w.profile, err = New(w.config)
			w.check(err)
			if want == "did not finish" {
				w.profile.tokenTimeout = 50 * time.Millisecond
			}
			_, refusal := w.thread(w.request(schema.ReadOnly))
			expect(t, fmt.Sprint(refusal), "auth_failed: TOKEN_COMMAND", want, "!"+secret)
		})
	}
}

func TestNewRefuses(t *testing.T) {
	w := newWorld(t)
	const url = "http://127.0.0.1:1/v1"
	broken := filepath.Dir(w.write("broken/config.toml", "\nkey = \""+secret))
	for want, c := range map[string]Config{
		"PROVIDER_URL: is required":      {ProviderKey: secret},
		"PROVIDER_URL: must be an http":  {ProviderURL: secret},
		"PROVIDER_URL: must have no":     {ProviderURL: "http://u:" + secret + "@127.0.0.1:1/v1"},
		"PROVIDER_KEY: cannot be set":    {ProviderURL: url, ProviderKey: secret, TokenCommand: "true"},
		"PROVIDER_KEY: must be one word": {ProviderURL: url, ProviderKey: "Bearer " + secret},
		"FORWARD_ENV: entry 1":           {ForwardEnv: []string{"KEY=" + secret}},
		"config.toml: line 2":            {Home: broken},
		"as a pattern":                   {Home: filepath.Join(w.dir, "[x]")},
		"the same directory":             {Home: w.config.StateDir},
	} {
		c.StateDir = w.config.StateDir
		_, err := New(c)
		expect(t, fmt.Sprint(err), want, "!"+secret)
	}
}

func BenchmarkThread(b *testing.B) {
	w := newWorld(b)
	w.write("home/.ssh/key", secret)
	w.write("home/.config/gh/hosts.yml", secret)
	w.write("space/AGENTS.md", strings.Repeat("Keep it short.\n", 100))
	req := w.request(schema.WorkspaceWrite)
	w.spec(req)
	for b.Loop() {
		if _, err := w.profile.Thread(b.Context(), req); err != nil {
			b.Fatal(err)
		}
	}
}
