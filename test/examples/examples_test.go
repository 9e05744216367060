//go:build unix

// Package examples runs the programs in docs/examples against a real worker.
package examples

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/conform"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// world is a worker behind a token, and a copy of the examples with their packages.
type world struct {
	*bridgetest.Env
	dir string
}

func setup(t *testing.T) world {
	t.Parallel()
	const token = "s3cret-T0KEN"
	nats := natstest.New(t, natstest.Tweak(func(o *server.Options) { o.Authorization = token }))
	w := world{bridgetest.On(t, strings.Replace(nats.URL(), "//", "//"+token+"@", 1)).UseCodex(), rig.Dir(t)}
	if err := os.CopyFS(w.dir, os.DirFS(filepath.Join(rig.Root(t), "docs/examples"))); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(filepath.Join(rig.Root(t), ".tools/js/node_modules"), filepath.Join(w.dir, "node_modules")); err != nil {
		t.Fatal(err)
	}
	w.Start()
	return w
}

type program struct {
	t     testing.TB
	cmd   *exec.Cmd
	in    io.Writer
	lines *bufio.Scanner
	stop  func()
}

func (w world) start(example string, args ...string) *program {
	ctx, cancel := context.WithCancel(w.Context())
	// Not run directly: a file just written can be busy while other tests fork.
	interpreter := map[string]string{".sh": "sh", ".mjs": "node"}[filepath.Ext(example)]
	cmd := exec.CommandContext(ctx, interpreter, append([]string{example}, args...)...)
	cmd.Dir, cmd.Stderr = w.dir, w.T.Output()
	cmd.Env = []string{"NATS_URL=" + w.URL, "HOME=" + w.dir, "PATH=" + filepath.Join(rig.Root(w.T), ".tools/bin") + ":" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) } // the whole pipeline
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		w.T.Fatal(err)
	}
	p := &program{w.T, cmd, in, bufio.NewScanner(out), func() { cancel(); _ = cmd.Wait() }}
	w.T.Cleanup(p.stop)
	return p
}

// expect reads on to a line that matches, and returns its last group.
func (p *program) expect(pattern string) string {
	p.t.Helper()
	for re := regexp.MustCompile(pattern); p.lines.Scan(); {
		if match := re.FindStringSubmatch(p.lines.Text()); match != nil {
			return match[len(match)-1]
		}
		p.t.Logf("passed over %q", p.lines.Text())
	}
	p.t.Fatalf("%s printed no %s; `make test` installs what it needs", p.cmd.Args[1], pattern)
	return ""
}

func (p *program) exits(status int) {
	p.t.Helper()
	if _ = p.cmd.Wait(); p.cmd.ProcessState.ExitCode() != status {
		p.t.Errorf("%s: %v, want status %d", p.cmd.Args[1], p.cmd.ProcessState, status)
	}
}

func TestSubmittersAndDashboards(t *testing.T) {
	w := setup(t)
	w.Complete("earlier", "hello")
	shell, js := w.start("dashboard.sh"), w.start("dashboard.mjs")
	shell.expect(`^earlier turn.started "hello"$`)
	js.expect(`^earlier (idle|running)$`)

	const prompt = `{"it's" {{Count}} $HOME \n é`
	w.Model.On("give up", model.Fail("context_length_exceeded", "too long"))
	for session, example := range map[string]string{"sh": "submit.sh", "js": "submit.mjs"} {
		submit := w.start(example, session, prompt)
		submit.expect("^" + regexp.QuoteMeta(prompt) + "$")
		submit.exits(0)
		shell.expect("^" + session + ` turn.finished "completed"$`)
		js.expect("^" + session + " completed 15 tokens$")

		w.start(example, session, "give up").exits(map[string]int{"sh": 5, "js": 1}[session])
		js.expect("^" + session + " failed")
	}
}

// escalate submits a job that asks to run the command.
func (w world) escalate(session, command string) string {
	w.Model.On(command, model.Escalate(command, "needed"), model.EchoTools)
	return w.Submit(session, command)
}

func (w world) ran(session, job, file string, want bool) {
	w.T.Helper()
	w.Result(session, job)
	resolved := bridgetest.First[*schema.ApprovalResolved](w.Recorder, session, job)
	_, err := os.Stat(filepath.Join(w.Config.Workspace.Root, file))
	if (err == nil) != want || resolved.Cause != schema.CauseAnswered {
		w.T.Errorf("%s: %v after %+v", file, err, resolved)
	}
}

func TestApprovers(t *testing.T) {
	for _, example := range []string{"approver.sh", "approver.mjs"} {
		t.Run(example, func(t *testing.T) {
			w := setup(t)
			approver := w.start(example, "touch good")
			w.ran("s", w.escalate("s", "touch good"), "good", true)
			approver.expect(`^s \w+ allow$`)
			w.ran("s", w.escalate("s", "touch good; touch bad"), "bad", false)
			approver.expect(`^s \w+ deny$`)
		})
	}
}

func TestChatApproverDecidesAfterARestart(t *testing.T) {
	w := setup(t)
	const offer = `^answer with: allow (\w+)`
	bot := w.start("chat-approver.mjs")
	job := w.escalate("s", "touch later")
	bot.expect(`^s asks \(command\) .*touch later`)
	id := bot.expect(offer)
	bridgetest.First[*schema.ApprovalQueued](w.Recorder, "s", job)
	bot.stop()
	w.checkLookups(job)

	bot = w.start("chat-approver.mjs")
	bot.expect("^answer with: allow " + id)
	_, _ = io.WriteString(bot.in, "sure\r\nAllow "+id+"\r\n")
	bot.expect("^say allow ID")
	bot.expect("^" + id + ` closed: allow \(answered\)$`)
	w.ran("s", job, "later", true)
	w.checkLookups(job)

	job = w.escalate("s", "touch never")
	_, _ = io.WriteString(bot.in, "deny "+bot.expect(offer)+"\n")
	w.ran("s", job, "never", false)
}

// checkLookups holds the worker's replies to their schemas.
func (w world) checkLookups(job string) {
	for _, c := range []struct {
		lookup, schema string
		query          any
	}{
		{subjects.LookupJob, "job-status", schema.JobQuery{Session: "s", Job: job}},
		{subjects.LookupJob, "error", schema.JobQuery{Session: "s", Job: "none"}},
		{subjects.LookupSession, "session-status", schema.SessionQuery{Session: "s"}},
		{subjects.LookupSessions, "sessions", nil},
		{subjects.LookupApprovals, "approvals", nil},
		{subjects.LookupWorkers, "workers", "{}"},
	} {
		var reply json.RawMessage
		w.Lookup(c.lookup, c.query, &reply)
		if err := conform.Validate(c.schema, reply); err != nil {
			w.T.Errorf("%s: %v", reply, err)
		}
	}
}
