package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

// shortLease is as short as a heavily loaded machine allows.
const shortLease = 5 * time.Second

func oneSlot(c *bridge.Config) { c.Concurrency = 1 }

func TestSessionsRunSideBySideUpToTheLimit(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	e.Start(func(c *bridge.Config) { c.Concurrency = 2 })
	for _, session := range []string{"a", "b"} {
		first[*schema.TurnStarted](e, session, e.Submit(session, script.Hang))
	}
	third := e.Submit("c", "x")
	queued(e, "c", e.Send(subjects.Steer, "c", "the worker is listening"))
	equal(t, "turns of the third session", len(all[*schema.TurnStarted](e, "c", "")), 0)
	e.Send(subjects.Cancel, "a", nil)
	equal(t, "status", e.Result("c", third).Status, schema.Completed)
}

func TestLongJobsAreSharedAndRunOnce(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	e.Config.Lease, e.Config.Concurrency = shortLease, 2
	e.Start(e.OwnMachine)
	e.Start(e.OwnMachine)
	effects := filepath.Join(rig.Dir(t), "effects")
	jobs, workers := map[string]string{}, map[string]int{}
	for i := range 10 {
		session := fmt.Sprint("s", i)
		jobs[session] = e.Submit(session, script.Effect(effects, session, shortLease+100*time.Millisecond))
	}
	for session, job := range jobs {
		equal(t, session, e.Result(session, job).Status, schema.Completed)
		workers[first[*schema.TurnStarted](e, session, job).Worker]++
	}
	marks, err := script.ReadMarks(effects)
	if err != nil || len(marks) != 20 || len(workers) != 2 {
		t.Errorf("%d starts and ends (%v), by %v", len(marks), err, workers)
	}
}

func TestASessionStaysWithItsWarmWorkerUnlessThatIsFull(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	warm := e.Start(oneSlot, e.OwnMachine)
	e.Complete("s", "first")
	e.Complete("blocker", "first")
	e.Start(e.OwnMachine)
	worker := func(session, prompt string) string {
		return first[*schema.TurnStarted](e, session, e.Submit(session, prompt)).Worker
	}
	for _, session := range []string{"s", "s", "s", "blocker", "s", "blocker", "s"} {
		eventually(e, "a free slot", func() bool { return warm.Stats().Running == 0 })
		equal(t, "the worker", worker(session, "again"), "w1")
	}
	eventually(e, "a free slot", func() bool { return warm.Stats().Running == 0 })
	equal(t, "the blocker's worker", worker("blocker", script.Hang), "w1")
	equal(t, "the worker when the warm one is full", worker("s", "again"), "w2")
}

func TestABacklogStarvesNobody(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	e.Stop(e.Start())
	backlog := make([]client.Submission, 10_000)
	for i := range backlog {
		backlog[i] = client.Submission{Session: "greedy", Job: schema.Job{Prompt: "x"}}
	}
	if _, err := goClient(e).SubmitBatch(e.Context(), backlog, nil); err != nil {
		t.Fatal(err)
	}
	job := e.Submit("modest", "x")
	e.Start(oneSlot)
	before := 0
	e.Await("the modest job", func(event schema.Event) bool {
		if event.Session == "greedy" && event.Type == schema.TypeTurnStarted {
			before++
		}
		return event.Job == job
	})
	equal(t, "greedy turns ahead of it", before, 1)
}

func git(t *testing.T, dir string, args ...string) {
	t.Helper()
	cmd := exec.Command("git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("git %v: %v\n%s", args, err, out)
	}
}

func withRepo(t *testing.T, e *bridgetest.Env) string {
	repo := rig.Dir(t)
	write(t, filepath.Join(repo, "log"), "start\n")
	git(t, repo, "init", "-b", "main")
	git(t, repo, "add", ".")
	git(t, repo, "commit", "-m", "first")
	e.Config.Workspace.Repos = map[string]string{"app": repo}
	return repo
}

func TestASessionMovesWholeAndComesBack(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	repo := withRepo(t, e)
	e.Config.Workspace.SetupCommand = "echo ready > .prepared"
	a, b := e.Config, e.Config
	e.OwnMachine(&b)
	for i, machine := range []bridge.Config{a, b, a} {
		name := fmt.Sprint("turn", i)
		e.Config = machine
		w := e.Start()
		e.Model.On(name, model.Exec("echo "+name+" >> log; echo new > "+name+"; cat log .prepared; git status --short"), model.EchoTools)
		job := e.Submit("s", schema.Job{Prompt: name, Settings: schema.Settings{Repo: "app"}})
		contains(t, name, e.Result("s", job).Text, "turn0\n", name+"\nready", "?? turn0")
		if i > 0 {
			equal(t, "restored", *first[*schema.SessionRestored](e, "s", job), schema.SessionRestored{History: "complete", Workspace: "restored", From: fmt.Sprint("w", i)})
		}
		if i < 2 {
			e.Stop(w)
		}
	}
	equal(t, "history", history(e), "turn0\nturn1\nturn2")
	equal(t, "tool calls in the history", strings.Count(string(lastRequest(e).Body), `"function_call_output"`), 3)
	failed(t, e.Run("s", `{"prompt":"x","repo":"app","ref":"other"}`), schema.CodeInvalidJob, "reset")

	patch, err := goClient(e).Patch(e.Context(), "s")
	if err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(repo, "p"), string(patch))
	git(t, repo, "apply", "p")
	log, _ := os.ReadFile(filepath.Join(repo, "log"))
	equal(t, "the patched file", string(log), "start\nturn0\nturn1\nturn2\n")
}

func TestAnActiveWriterIsWaitedOut(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	w := e.Start()
	e.Complete("s", "one")
	e.Stop(w)
	other, err := codex.Spawn(e.Context(), codex.Command{Path: e.Config.Codex.Bin, Home: e.Config.Codex.Home}, codex.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	if _, err := other.ResumeThread(e.Context(), first[*schema.TurnStarted](e, "s", "").Thread, codex.ThreadOptions{Sandbox: codex.SandboxReadOnly}); err != nil {
		t.Fatal(err)
	}
	e.Start()
	job := e.Submit("s", "two")
	e.Complete("other", "meanwhile")
	equal(t, "events while the thread is held", len(e.Events("s", job)), 0)
	other.Kill()
	e.Result("s", job)
	equal(t, "history", history(e), "one\ntwo")
}

func TestALostHistoryIsNeverASilentFreshStart(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	w := e.Start()
	e.Complete("s", "one")
	e.Stop(w)
	js, _ := jetstream.New(e.Conn)
	if err := js.DeleteStream(e.Context(), "CODEX_HISTORY"); err != nil {
		t.Fatal(err)
	}
	e.Start(e.OwnMachine)
	failed(t, e.Run("s", "two"), schema.CodeHistoryLost, "history", "reset")
	job := e.Submit("s", schema.Job{Prompt: "three", History: []schema.HistoryMessage{{Role: "user", Text: "one, retold"}}})
	e.Result("s", job)
	equal(t, "restored", first[*schema.SessionRestored](e, "s", job).History, "rebuilt")
	equal(t, "history", history(e), "one, retold\nthree")
}

func TestASessionThatWroteStaysWithItsDisk(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	otherDisk := func(c *bridge.Config) { c.Workspace.Root, c.WorkspaceWait = rig.Dir(t), time.Second }
	holder := e.Start(oneSlot)
	e.Complete("wrote", script.Command(0))
	e.Complete("talked", "x")
	e.Stop(holder)
	stranger := e.Start(e.OwnMachine, otherDisk)
	e.Complete("talked", "moves freely")
	failed(t, e.Run("wrote", "x"), schema.CodeWorkspaceUnavailable, "w1", "reset")
	e.Stop(stranger)

	e.Start(e.OwnMachine, otherDisk, func(c *bridge.Config) { c.WorkspaceWait = bridgetest.Patience })
	job := e.Submit("wrote", "x")
	contains(t, "warning", first[*schema.TurnWarning](e, "wrote", job).Message, "workspace")
	holder = e.Start(oneSlot)
	equal(t, "worker", first[*schema.TurnStarted](e, "wrote", job).Worker, "w4")
	for range 4 {
		equal(t, "worker", first[*schema.TurnStarted](e, "wrote", e.Submit("wrote", "x")).Worker, "w4")
	}
	e.Complete("wrote", "x")
	e.Stop(holder)
	e.Complete("wrote", schema.Job{Prompt: "afresh", Reset: true})
}

func TestAShortNATSRestartInterruptsNothing(t *testing.T) {
	e := onFake(t)
	const deltas = 1500
	job := e.Submit("s", script.Paced(deltas, 1000))
	first[*schema.TokenMessage](e, "s", job)
	e.NATS.Stop()
	time.Sleep(300 * time.Millisecond) // the outage
	if err := e.NATS.Restart(); err != nil {
		t.Fatal(err)
	}
	result := e.Result("s", job)
	times, err := script.PacedTimes(streamed(e, "s", job))
	if err != nil || len(times) != deltas || result.Text != streamed(e, "s", job) {
		t.Errorf("%d of %d deltas were stored (%v); the job ended %s", len(times), deltas, err, result.Status)
	}
	e.Complete("s", "next")
}

func TestAnOutagePastTheLeaseStopsTheTurnAndLosesNoEvent(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	proxy := natstest.NewProxy(t, e.NATS.Addr())
	e.StartOn(natstest.Connect(t, proxy.URL(), nats.ReconnectBufSize(-1)), func(c *bridge.Config) { c.Lease = shortLease })
	job := e.Submit("s", script.Paced(100_000, 100))
	first[*schema.TokenMessage](e, "s", job)
	proxy.Refuse()
	cut := time.Now()
	queued := e.Submit("s", "sent meanwhile")
	time.Sleep(2 * shortLease) // the outage
	proxy.Resume()
	failed(t, e.Result("s", job), schema.CodeWorkerLost, "lease")
	times, err := script.PacedTimes(streamed(e, "s", job))
	if err != nil || !times[len(times)-1].After(cut) {
		t.Errorf("the tokens made during the outage were not stored (%v)", err)
	}
	equal(t, "the next job", e.Result("s", queued).Status, schema.Completed)
}

func TestIdleSessionsExpireWithAllTheyHold(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	withRepo(t, e)
	e.Start(func(c *bridge.Config) {
		c.IdleTimeout, c.SessionTTL, c.Lease = 50*time.Millisecond, time.Second, shortLease
	})
	job := e.Submit("s", schema.Job{Prompt: "x", Settings: schema.Settings{Repo: "app"}})
	e.Result("s", job)
	rejected(e, "s", e.Send(subjects.Steer, "s", "never read"), schema.CodeExpired)
	old := first[*schema.TurnStarted](e, "s", job)
	js, _ := jetstream.New(e.Conn)
	eventually(e, "the session to go", func() bool {
		return e.Lookup("session", schema.SessionQuery{Session: "s"}, new(struct{})) == "404"
	})
	for _, name := range []string{"CODEX_INBOX", "CODEX_HISTORY"} {
		stream, err := js.Stream(e.Context(), name)
		if err != nil || stream.CachedInfo().State.Msgs != 0 {
			t.Errorf("%s is not empty (%v)", name, err)
		}
	}
	equal(t, "the checkout", exists(t, old.Cwd), false)
	equal(t, "the local history", script.FindRollout(e.Config.Codex.Home, old.Thread), "")
	again := e.Submit("s", "the name is free")
	if e.Result("s", again); first[*schema.TurnStarted](e, "s", again).Thread == old.Thread {
		t.Error("the old thread came back")
	}
}
