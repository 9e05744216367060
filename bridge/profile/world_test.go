package profile

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/turnbridge/turnbridge/bridge/policy"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// secret marks whatever a command must not see.
const secret = "planted-secret"

// world is a made-up user: a home directory, a workspace and a worker's state.
type world struct {
	t                testing.TB
	dir, home, space string
	config           Config
	model            *model.Server
	profile          *Profile
	client           *codex.Client
	turns, approvals int
	refuses          bool // approvals
}

func newWorld(t testing.TB, overrides ...string) *world {
	dir := rig.Dir(t)
	w := &world{t: t, dir: dir, home: filepath.Join(dir, "home"), space: filepath.Join(dir, "space"), model: rig.Model(t)}
	w.config = Config{Bin: rig.Codex(t).Native, StateDir: filepath.Join(w.home, ".local", "state", "worker")}
	for _, name := range append([]string{"XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "CODEX_SQLITE_HOME"}, storeVariables...) {
		t.Setenv(name, "")
		os.Unsetenv(name)
	}
	t.Setenv("HOME", w.home)
	w.check(os.Mkdir(w.space, 0o700))
	w.check(rig.WriteHome(filepath.Join(w.home, ".codex"), w.model, overrides...))
	w.model.Handle(model.Say("done"))
	return w
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// write makes a file, by a path that is absolute or relative to the world.
func (w *world) write(path, text string) string {
	w.t.Helper()
	if !filepath.IsAbs(path) {
		path = filepath.Join(w.dir, path)
	}
	w.check(os.MkdirAll(filepath.Dir(path), 0o700))
	w.check(os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (w *world) link(target, path string) {
	w.t.Helper()
	w.check(os.MkdirAll(filepath.Dir(filepath.Join(w.dir, path)), 0o700))
	w.check(os.Symlink(filepath.Join(w.dir, target), filepath.Join(w.dir, path)))
}

// host runs a script outside any sandbox, in the world's directory.
func (w *world) host(script string) string {
	w.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = w.dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

func (w *world) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	w.t.Cleanup(cancel)
	return ctx
}

func (w *world) request(sandbox schema.Sandbox) Request {
	return Request{Session: "mine", Job: "job", Workspace: w.space, Root: w.space, Cwd: w.space, DefaultModel: model.Name,
		Effective: policy.Effective{Permissions: schema.Permissions{Mode: schema.ModeAsk, Sandbox: sandbox}}}
}

func (w *world) thread(req Request) (Spec, *schema.Error) {
	w.t.Helper()
	if w.profile == nil {
		var err error
		w.profile, err = New(w.config)
		w.check(err)
	}
	return w.profile.Thread(w.context(), req)
}

func (w *world) spec(req Request) Spec {
	w.t.Helper()
	spec, err := w.thread(req)
	if err != nil {
		w.t.Fatal(err)
	}
	return spec
}

// start begins a thread. The first call makes its Spec before Codex has ever run.
func (w *world) start(req Request) string {
	w.t.Helper()
	spec := w.spec(req)
	if w.client == nil {
		client, err := codex.Spawn(w.context(), w.profile.Command(), codex.Options{})
		w.check(err)
		w.client = client
		w.t.Cleanup(func() { client.Close() })
	}
	thread, err := w.client.StartThread(w.context(), spec.Options)
	w.check(err)
	return thread.ID
}

func (w *world) reload(thread string, req Request) Spec {
	w.t.Helper()
	spec := w.spec(req)
	w.check(w.client.Unload(w.context(), thread))
	_, err := w.client.ResumeThread(w.context(), thread, spec.Options)
	w.check(err)
	return spec
}

// turn runs the steps, answers every approval, and returns the model's last call.
// It waits for the sub-agents that the steps start.
func (w *world) turn(thread string, agents int, steps ...model.Handler) *model.Request {
	w.t.Helper()
	ctx := w.context()
	w.turns++
	prompt := fmt.Sprintf("prompt %d.", w.turns)
	w.model.On(prompt, append(steps, model.Say("done"))...)
	sub, err := w.client.Subscribe(thread)
	w.check(err)
	defer sub.Close()
	_, err = w.client.StartTurn(ctx, thread, codex.TurnOptions{Input: []codex.Input{codex.Text(prompt)}})
	w.check(err)
	for running := 1 + agents; running > 0; {
		select {
		case <-ctx.Done():
			w.t.Fatal("the turn did not end")
		case <-sub.Ready():
		}
		events, err := sub.Take(nil)
		w.check(err)
		for _, event := range events {
			if event.Request != nil {
				w.approvals++
				if w.refuses {
					event.Request.Deny()
				} else {
					event.Request.Allow(codex.Answer{})
				}
			} else if event.Kind == codex.TurnCompleted {
				running--
			}
		}
	}
	return w.lastCall(func(r *model.Request) bool { return r.LastUserText() == prompt })
}

func (w *world) lastCall(match func(*model.Request) bool) (last *model.Request) {
	w.t.Helper()
	for _, r := range w.model.Requests() {
		if match(r) {
			last = r
		}
	}
	if last == nil {
		w.t.Fatal("the model was not called")
	}
	return last
}

// run returns what one tool call gave the model.
func (w *world) run(thread string, step model.Handler) string {
	w.t.Helper()
	return strings.Join(w.turn(thread, 0, step).ToolOutputs(), "\n")
}

// expect checks that text holds each wanted string, and none that begins with "!".
func expect(t testing.TB, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if part, absent := strings.CutPrefix(want, "!"); strings.Contains(text, part) == absent {
			t.Errorf("want %q in:\n%.3000s", want, text)
		}
	}
}

// tryWrites is a script that says which of the files it could write.
func tryWrites(paths ...string) string {
	return fmt.Sprintf(`for f in %s; do (echo x >>$f) 2>/dev/null && echo "wrote $f."; done;`, strings.Join(paths, " "))
}
