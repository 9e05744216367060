package e2e

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestCancelStraightAfterSubmitAndTwice(t *testing.T) {
	e := onCodex(t)
	e.Model.Handle(func(r *model.Request, reply *model.Reply) {
		if r.LastUserText() == "hang" {
			model.Hang(r, reply)
		}
		reply.Say("done")
	})
	for range 5 {
		// Without waiting for receipts: only the stream's order can keep the next job safe.
		for _, input := range [][2]string{{"turn", `{"prompt":"hang"}`}, {"cancel", ""}, {"cancel", ""}} {
			if err := e.Conn.Publish(subjects.Default.Input(subjects.Kind(input[0]), "s"), []byte(input[1])); err != nil {
				t.Fatal(err)
			}
		}
		e.Complete("s", "after")
	}
	cancelled := 0
	for _, result := range all[*schema.TurnFinished](e, "s", "") {
		if result.Status == schema.Cancelled {
			cancelled++
		}
	}
	equal(t, "cancelled jobs", cancelled, 5)
}

func TestCancelStopsTheCommand(t *testing.T) {
	e := onCodex(t)
	e.Approve(bridgetest.Always("allow"))
	// A command that survives its cancel leaves the marker when the last job lets it.
	const command = "while echo tick; do sleep 0.1; done & until [ -e go ]; do sleep 0.05; done; touch marker"
	e.Model.On("sandboxed", model.Exec(command))
	e.Model.On("escalated", model.Escalate(command, "why not"))
	e.Model.On("outwait", model.Exec("touch go; sleep 1"), model.Say("waited"))
	for _, prompt := range []string{"sandboxed", "escalated"} {
		job := e.Submit("s", prompt)
		first[*schema.TokenOutput](e, "s", job)
		e.Send(subjects.Cancel, "s", schema.Cancel{Job: job, Reason: "enough"})
		result := e.Result("s", job)
		failed(t, result, schema.CodeCancelled, "enough")
		equal(t, "status", result.Status, schema.Cancelled)
		equal(t, "the tool", first[*schema.ToolCompleted](e, "s", job).Status, schema.Aborted)
	}
	e.Complete("s", "outwait")
	equal(t, "the signal", exists(t, filepath.Join(e.Config.Workspace.Root, "go")), true)
	equal(t, "the marker", exists(t, filepath.Join(e.Config.Workspace.Root, "marker")), false)
}

func TestCancelAgainstAServerThatIgnoresIt(t *testing.T) {
	e := onFake(t)
	effects := filepath.Join(rig.Dir(t), "effects")
	healthy := e.Submit("healthy", script.Ask(script.CommandApproval))
	pending := first[*schema.ApprovalRequested](e, "healthy", healthy)
	job := e.Submit("deaf", script.Join(script.IgnoreInterrupts, script.Effect(effects, "work", 0), script.Chatter))
	first[*schema.TokenMessage](e, "deaf", job)
	e.Send(subjects.Cancel, "deaf", nil)

	// New turns go to a fresh process while the healthy one finishes on the old.
	pid := func(tag string) int {
		marks, err := script.ReadMarks(effects)
		for _, mark := range marks {
			if mark.Tag == tag {
				return mark.PID
			}
		}
		t.Fatalf("no effect %q (%v)", tag, err)
		return 0
	}
	for ctx, n := e.Context(), 0; ; n++ {
		tag := schema.SeqID(uint64(n))
		if e.Complete("probe", script.Effect(effects, tag, 200*time.Millisecond)); pid(tag) != pid("work") {
			break
		} else if ctx.Err() != nil {
			t.Fatal("Codex was never replaced")
		}
	}
	equal(t, "results while the work goes on", len(all[*schema.TurnFinished](e, "deaf", job)), 0)
	e.Send(subjects.Decide, "healthy", "deny "+pending.Approval)
	equal(t, "the healthy turn", e.Result("healthy", healthy).Status, schema.Completed)
	equal(t, "status", e.Result("deaf", job).Status, schema.Cancelled)
	e.Complete("deaf", "next")
}

func TestCancelReachesQueuedJobsWithEverySlotTaken(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	e.Start(func(c *bridge.Config) { c.Concurrency = 1 })
	running := e.Submit("busy", script.Hang)
	first[*schema.TurnStarted](e, "busy", running)
	behind := []string{e.Submit("busy", "one"), e.Submit("busy", schema.Job{ID: "two", Prompt: "two"}), e.Submit("busy", "three")}
	waiting := []string{e.Submit("other", "one"), e.Submit("other", "two")}

	e.Send(subjects.Cancel, "busy", "two\n")
	e.Send(subjects.Cancel, "busy", schema.Cancel{Job: behind[2]})
	e.Send(subjects.Cancel, "other", nil)
	later := e.Submit("other", "after the cancel")
	for session, jobs := range map[string][]string{"busy": behind[1:], "other": waiting} {
		for _, job := range jobs {
			equal(t, job, e.Result(session, job).Status, schema.Cancelled)
		}
	}
	rejected(e, "busy", e.Send(subjects.Cancel, "busy", "two"), schema.CodeNotFound, "finished")
	rejected(e, "busy", e.Send(subjects.Cancel, "busy", "nine"), schema.CodeNotFound)
	rejected(e, "busy", e.Send(subjects.Cancel, "busy", `{"jbo":"x"}`), schema.CodeInvalidInput, "jbo")

	e.Send(subjects.Cancel, "busy", schema.Cancel{Job: running})
	equal(t, "the job behind", e.Result("busy", behind[0]).Status, schema.Completed)
	equal(t, "the job after", e.Result("other", later).Status, schema.Completed)
	e.Complete("busy", "last")
	rejected(e, "busy", e.Send(subjects.Cancel, "busy", nil), schema.CodeNotFound, "unfinished")
	equal(t, "turns", len(all[*schema.TurnStarted](e, "busy", "")), 3)
}

func TestACancelSentWithNoWorkerUpStopsTheJobFromStarting(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	e.Stop(e.Start())
	unnamed, named := e.Submit("a", "x"), e.Submit("b", schema.Job{ID: "mine", Prompt: "x"})
	e.Send(subjects.Cancel, "a", nil)
	e.Send(subjects.Cancel, "b", named)
	e.Start()
	for session, job := range map[string]string{"a": unnamed, "b": named} {
		equal(t, "status", e.Result(session, job).Status, schema.Cancelled)
		e.Complete(session, "next")
		equal(t, "turns", len(all[*schema.TurnStarted](e, session, job)), 0)
	}
}

func TestDrainAndAbort(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	w := e.Start()
	asking, hung := e.Submit("a", script.Ask(script.CommandApproval)), e.Submit("b", script.Hang)
	request := first[*schema.ApprovalRequested](e, "a", asking)
	first[*schema.TurnStarted](e, "b", hung)
	queued := e.Submit("a", "queued")
	w.Drain()
	e.Send(subjects.Decide, "a", schema.Reply{Approval: request.Approval, Decision: schema.Allow})
	equal(t, "a job that finishes in the drain", e.Result("a", asking).Status, schema.Completed)
	w.Abort()
	failed(t, e.Result("b", hung), schema.CodeWorkerShutdown)
	equal(t, "stop", w.Wait(), nil)
	first[*schema.WorkerStopped](e, "_", "")
	e.Start()
	equal(t, "the queued job's worker", first[*schema.TurnStarted](e, "a", queued).Worker, "w2")
}

func TestManyEarlyCancelsLeaveTheRunningJobCancellable(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	e.Start(oneSlot, func(c *bridge.Config) { c.QueueLimit = 3 })
	running := e.Submit("s", script.Hang)
	first[*schema.TurnStarted](e, "s", running)
	cancel := func(job string) {
		eventually(e, "room for a cancel", func() bool {
			_, err := goClient(e).Cancel(e.Context(), "s", schema.Cancel{Job: job})
			return err == nil
		})
		equal(t, job, e.Result("s", job).Status, schema.Cancelled)
	}
	for range 5 {
		cancel(e.Submit("s", "queued"))
	}
	cancel(running)
}
