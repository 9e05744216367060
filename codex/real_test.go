package codex

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

// live is the real Codex with the scripted model.
type live struct {
	*Client
	t     *testing.T
	ctx   context.Context
	model *model.Server
	dir   string
}

func newLive(t *testing.T, open func(t *testing.T, home string) *Client, config ...string) *live {
	t.Parallel()
	l := &live{t: t, ctx: testContext(t), model: rig.Model(t), dir: rig.Dir(t)}
	l.Client = open(t, rig.Home(t, l.model, config...))
	return l
}

func spawnReal(t *testing.T, home string) *Client {
	c, err := Spawn(testContext(t), Command{Path: rig.Codex(t).Wrapper, Home: home, Watchdog: testWatchdog()}, Options{})
	assert.OK(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// serveReal runs a listening server until the test ends, and returns a supervisor that has reached it.
func serveReal(t *testing.T, home, address, token string, args ...string) (*Client, Endpoint) {
	runner := NewSupervisor(Command{Watchdog: testWatchdog()}, Options{})
	argv := append([]string{rig.Codex(t).Native, "app-server", "-c", "thread_unload_delay_secs=0", "--listen", address}, args...)
	ended := background(func() error {
		return runner.Run(context.Background(), Program{Argv: argv, Env: append(Environ(), "CODEX_HOME="+home)})
	})
	t.Cleanup(func() { _ = runner.Close() })
	e, err := ParseEndpoint(address, home)
	assert.OK(t, err)
	e.Token = token
	s := NewEndpointSupervisor(e, Options{})
	t.Cleanup(func() { _ = s.Close() })
	var c *Client
	assert.Eventually(t, "the server listens", func() bool {
		if len(ended) > 0 {
			t.Fatal(<-ended)
		}
		c, err = s.Client(testContext(t))
		return !errors.Is(err, ErrNoDaemon)
	})
	assert.OK(t, err)
	return c, e
}

func dialUnix(t *testing.T, home string) *Client {
	c, _ := serveReal(t, home, "unix://", "")
	return c
}

func dialWithToken(t *testing.T, home string) *Client {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	assert.OK(t, err)
	assert.OK(t, free.Close())
	file := filepath.Join(home, "token")
	assert.OK(t, os.WriteFile(file, []byte("open-sesame\n"), 0o600))
	c, e := serveReal(t, home, "ws://"+free.Addr().String(), "open-sesame\r\n", "--ws-auth", "capability-token", "--ws-token-file", file)
	e.Token = "wrong"
	wantErr(t, errorOf(Dial(testContext(t), e, Options{})), ErrUnauthorized)
	return c
}

func (l *live) thread() *feed {
	thread, err := l.StartThread(l.ctx, ThreadOptions{Cwd: l.dir, Sandbox: SandboxWorkspaceWrite, ApprovalPolicy: ApprovalOnRequest})
	assert.OK(l.t, err)
	wantEqual(l.t, fmt.Sprint(thread.Settings.Sandbox.Mode(), " ", thread.Settings.Sandbox.Network()), "workspace-write false")
	return subscribe(l.t, l.Client, thread.ID)
}

func (l *live) start(f *feed, prompt string, steps ...model.Handler) string {
	l.model.On(prompt, steps...)
	turn, err := l.StartTurn(l.ctx, f.ThreadID(), TurnOptions{Input: []Input{Text(prompt)}, ClientID: "id of " + prompt})
	assert.OK(l.t, err)
	return turn
}

func (l *live) exists(name string) bool {
	_, err := os.Stat(filepath.Join(l.dir, name))
	return err == nil
}

func TestRealThreadFromStartToResume(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T, string) *Client{"stdio": spawnReal, "unix": dialUnix, "ws": dialWithToken} {
		t.Run(name, func(t *testing.T) {
			l := newLive(t, open)
			wantEqual(t, l.Version(), rig.CodexVersion)
			f := l.thread()
			id := f.ThreadID()
			assert.OK(t, l.InjectItems(l.ctx, id, []Message{{"user", "earlier"}, {"assistant", "indeed"}}))
			turn := l.start(f, "work", model.Escalate("touch allowed", "why"), model.Escalate("touch denied", "why"), model.Say("a\n", `"é"`))
			req := f.until(Requested).Request
			wantEqual(t, fmt.Sprintln(req.Kind, req.TurnID, req.Cwd, req.Reason), fmt.Sprintln(RequestCommand, turn, l.dir, "why"))
			req.Allow(Answer{})
			wantEqual(t, f.until(RequestResolved).RequestID, req.ID)
			f.until(Requested).Request.Deny()
			wantEqual(t, f.until(TurnCompleted).Turn.Status, StatusCompleted)
			wantEqual(t, f.text(MessageDelta), "a\n\"é\"")
			wantEqual(t, []bool{l.exists("allowed"), l.exists("denied")}, []bool{true, false})
			wantEqual(t, l.model.Requests()[0].AssistantTexts(), []string{"indeed"})

			loaded, err := l.LoadedThreads(l.ctx)
			assert.OK(t, err)
			wantEqual(t, loaded, []string{id})
			assert.OK(t, l.Unload(l.ctx, id))
			assert.OK(t, l.Unload(l.ctx, id))
			assert.OK(t, l.Halt(l.ctx, id))
			stored, err := l.ReadThread(l.ctx, id)
			assert.OK(t, err)
			wantEqual(t, stored.Status.Type, ThreadNotLoaded)
			resumed, err := l.ResumeThread(l.ctx, id, ThreadOptions{Cwd: l.dir, Sandbox: SandboxReadOnly})
			assert.OK(t, err)
			wantEqual(t, resumed.Settings.Sandbox.Mode(), SandboxReadOnly)

			second := l.start(f, "again", model.Status(401, "{}"))
			wantEqual(t, f.until(TurnCompleted).Turn.Error.Info, ErrorInfo{"httpConnectionFailed", 401})
			turns, err := l.ListTurns(l.ctx, id, 2, ItemsSummary)
			assert.OK(t, err)
			wantEqual(t, []string{turns[0].ID, turns[1].ID}, []string{second, turn})
			items, err := l.ListItems(l.ctx, id, turn)
			assert.OK(t, err)
			wantEqual(t, []string{items[0].ClientID, items[0].UserText(), items[len(items)-1].Text}, []string{"id of work", "work", "a\n\"é\""})
		})
	}
}

func TestRealRefusalsAndSteer(t *testing.T) {
	l := newLive(t, spawnReal)
	f := l.thread()
	id := f.ThreadID()
	const unknown = "01a2d70c-a6db-7301-ae08-95b44f97538f"
	wantErr(t, l.Steer(l.ctx, id, "u", "", Text("x")), ErrNoActiveTurn)
	wantErr(t, errorOf(l.StartTurn(l.ctx, unknown, TurnOptions{})), ErrThreadNotFound)
	wantErr(t, errorOf(l.ReadThread(l.ctx, unknown)), ErrThreadNotFound)
	wantErr(t, errorOf(l.ReadThread(l.ctx, "?")), ErrBadThreadID)
	wantErr(t, errorOf(l.ResumeThread(l.ctx, unknown, ThreadOptions{})), ErrNoRollout)
	wantErr(t, errorOf(l.ListTurns(l.ctx, id, 1, ItemsNone)), ErrNoRollout)
	wantErr(t, errorOf(l.StartTurn(l.ctx, id, TurnOptions{Input: []Input{Text(strings.Repeat("x", 1<<20+1))}})), ErrInputTooLarge)

	turn := l.start(f, "wait", model.All(model.Partial("so"), model.Hang), model.Echo)
	f.until(MessageDelta)
	wantErr(t, l.Interrupt(l.ctx, id, unknown), ErrTurnMismatch)
	wantErr(t, errorOf(spawnReal(t, l.Home()).ResumeThread(l.ctx, id, ThreadOptions{})), ErrActiveWriter)
	assert.OK(t, l.Steer(l.ctx, id, turn, "steer-1", Text("turn left")))
	wantEqual(t, f.until(UsageUpdated).Usage.Total.Input > 0, true)
	f.until(TurnCompleted)
	wantEqual(t, slices.ContainsFunc(f.seen, func(ev Event) bool { return ev.Item != nil && ev.Item.ClientID == "steer-1" }), true)

	defaults, err := l.Defaults(l.ctx)
	assert.OK(t, err)
	wantEqual(t, defaults.Model, model.Name)
}

func TestRealDefaultsComeFromTheCatalogue(t *testing.T) {
	l := newLive(t, func(t *testing.T, home string) *Client {
		path := filepath.Join(home, "config.toml")
		config, err := os.ReadFile(path)
		assert.OK(t, err)
		lines := slices.DeleteFunc(strings.Split(string(config), "\n"), func(line string) bool { return strings.HasPrefix(line, "model =") })
		assert.OK(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600))
		return spawnReal(t, home)
	})
	defaults, err := l.Defaults(l.ctx)
	assert.OK(t, err)
	f := l.thread()
	l.start(f, "hello", model.Echo)
	f.until(TurnCompleted)
	asked := l.model.Requests()[0]
	wantEqual(t, defaults, Defaults{asked.Model, asked.Effort})
}

func TestRealSubAgentAsksThroughItsParent(t *testing.T) {
	l := newLive(t, spawnReal)
	f := l.thread()
	l.model.On("the errand", model.Escalate("touch done", "why"), model.Hang)
	l.start(f, "delegate", model.Spawn("the errand"), model.Hang)
	req := f.until(Requested).Request
	wantEqual(t, f.Agents(), []string{req.ThreadID})
	req.Allow(Answer{})
	assert.Eventually(t, "the command has run", func() bool { return l.exists("done") })
	for _, thread := range []string{req.ThreadID, f.ThreadID()} {
		assert.OK(t, l.Halt(l.ctx, thread))
		ended := f.until(TurnCompleted)
		wantEqual(t, ended.ThreadID+" "+ended.Turn.Status, thread+" "+StatusInterrupted)
	}
}

func TestRealPermissionsAndQuestions(t *testing.T) {
	l := newLive(t, spawnReal, "features.request_permissions_tool = true", "features.default_mode_request_user_input = true")
	f, outside := l.thread(), rig.Dir(t)
	l.start(f, "ask",
		model.Call("", "request_permissions", fmt.Sprintf(`{"reason":"r","permissions":{"file_system":{"write":[%q]}}}`, outside)),
		model.Exec("touch "+outside+"/granted"),
		model.Call("message_user", "request_user_input", `{"questions":[{"id":"q","header":"H","question":"?","options":[{"label":"Left","description":"a"},{"label":"Right","description":"b"}]}]}`),
		model.EchoTools)
	f.until(Requested).Request.Allow(Answer{})
	question := f.until(Requested).Request
	question.Allow(Answer{Answers: map[string][]string{"q": {question.Questions[0].Options[1].Label}}})
	f.until(TurnCompleted)
	assert.OK(t, errorOf(os.Stat(outside+"/granted")))
	wantEqual(t, strings.Contains(f.text(MessageDelta), `["Right"]`), true)
}
