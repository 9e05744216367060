package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

var writable = codex.ThreadOptions{Sandbox: codex.SandboxWorkspaceWrite, ApprovalPolicy: codex.ApprovalOnRequest}

func attached(t *testing.T, changes ...func(*bridge.Config)) (*bridgetest.Env, *daemon) {
	t.Parallel()
	e := bridgetest.Real(t)
	d := unixDaemon(e)
	e.Start(append(changes, d.attach)...)
	return e, d
}

func discovered(e *bridgetest.Env, thread string) {
	eventually(e, "the thread to be a session", func() bool {
		var session schema.SessionStatus
		e.Lookup("session", schema.SessionQuery{Session: thread}, &session)
		return session.Cwd != ""
	})
}

func TestAttachedThreadsTakeJobsAndMail(t *testing.T) {
	for name, open := range map[string]func(*bridgetest.Env) *daemon{"unix": unixDaemon, "ws": wsDaemon} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := bridgetest.Real(t)
			d := open(e)
			e.Start(d.attach)
			p := d.thread(writable)
			// Even before anything was typed in it.
			wake := delivered(e, p.id, e.Send(subjects.Mail, p.id, schema.Message{Text: "CI is red", From: "ci"}))
			equal(t, "the wake", e.Result(p.id, wake.Job).Status, schema.Completed)
			p.sees(codex.TurnCompleted)

			release := make(chan struct{})
			held := model.All(model.Until(release), model.Say("done"))
			e.Model.On("typed", held, held, held)
			p.types("typed")
			p.sees(codex.TurnStarted)
			// The worker hears of their turn on its own connection. A steer waits for that; a job or mail would not.
			delivered(e, p.id, e.Send(subjects.Steer, p.id, "go on"))
			job := e.Submit(p.id, "the job")
			equal(t, "via", via(delivered(e, p.id, e.Send(subjects.Mail, p.id, "join in"))), schema.ViaSteer)
			equal(t, "the job's events during their turn", len(e.Events(p.id, job)), 0)
			close(release)
			result := e.Result(p.id, job)
			equal(t, "result", fmt.Sprint(result.Text, result.Usage.TotalTokens), "the job15")
			equal(t, "published turns", len(all[*schema.TurnStarted](e, p.id, "")), 2)
			equal(t, "permissions", first[*schema.TurnStarted](e, p.id, job).Sandbox, schema.WorkspaceWrite)
			for _, text := range []string{"CI is red", "typed", "join in", "the job"} {
				equal(t, text, strings.Count(history(e), text), 1)
			}
			failed(t, e.Run(p.id, `{"prompt":"x","model":"other"}`), schema.CodeForbidden, "model")
			failed(t, e.Run("ordinary", "x"), schema.CodeInvalidJob, "turnbridge threads")
		})
	}
}

func TestThePersonAtTheTerminalStaysInCharge(t *testing.T) {
	e, d := attached(t, func(c *bridge.Config) { c.Limits.ApprovalTimeout = 50 * time.Millisecond })
	p, outside := d.thread(writable), rig.Dir(t)
	p.says("hello")
	discovered(e, p.id)

	e.Model.On("their command", model.Escalate("touch "+outside+"/theirs", "why"), model.Say("done"))
	p.types("their command")
	request := p.sees(codex.Requested).Request
	// A cancel stops our jobs, not their turn.
	job := e.Submit(p.id, "waits")
	e.Send(subjects.Cancel, p.id, nil)
	equal(t, "status", e.Result(p.id, job).Status, schema.Cancelled)
	equal(t, "their answer counts", request.Allow(codex.Answer{}), true)
	p.sees(codex.TurnCompleted)
	equal(t, "their command ran", exists(t, outside+"/theirs"), true)
	equal(t, "approvals asked on the bus", len(all[*schema.ApprovalRequested](e, p.id, "")), 0)

	e.Model.On("our command", model.Escalate("touch "+outside+"/ours", "why"), model.Say("done"))
	job = e.Submit(p.id, `{"prompt":"our command","approval_timeout":"1h"}`)
	first[*schema.ApprovalQueued](e, p.id, job)
	p.sees(codex.Requested).Request.Allow(codex.Answer{})
	equal(t, "cause", first[*schema.ApprovalResolved](e, p.id, job).Cause, schema.CauseElsewhere)
	equal(t, "status", e.Result(p.id, job).Status, schema.Completed)
	equal(t, "our command ran", exists(t, outside+"/ours"), true)
}

func TestCancelOnAnAttachedThreadSparesTheirCommands(t *testing.T) {
	e, d := attached(t)
	p := d.thread(writable)
	e.Model.On("their server", model.Call("", "exec_command", `{"cmd":"sleep 600","yield_time_ms":250}`), model.Say("running"))
	e.Model.On("our work", model.Exec("while echo tick; do sleep 0.1; done"))
	p.says("their server")
	job := e.Submit(p.id, "our work")
	first[*schema.TokenOutput](e, p.id, job)
	e.Send(subjects.Cancel, p.id, nil)
	equal(t, "status", e.Result(p.id, job).Status, schema.Cancelled)
	terminals, err := d.terminal.ListTerminals(e.Context(), p.id)
	if err != nil || len(terminals) != 1 || !strings.Contains(terminals[0].Command, "sleep 600") {
		t.Errorf("the commands still running are %v (%v)", terminals, err)
	}
}

func TestThreadsBeyondTheWorkersBoundsAreNotDriven(t *testing.T) {
	e, d := attached(t)
	wide, away := d.thread(codex.ThreadOptions{Sandbox: codex.SandboxFullAccess}), d.thread(codex.ThreadOptions{Cwd: rig.Dir(t)})
	wide.says("hello")
	away.says("hello")
	failed(t, e.Run(wide.id, "x"), schema.CodeForbidden, "danger-full-access")
	equal(t, "why mail waits", queued(e, wide.id, e.Send(subjects.Mail, wide.id, "x")), "forbidden")
	failed(t, e.Run(away.id, "x"), schema.CodeInvalidJob, "workspace")
	equal(t, "why mail waits", queued(e, away.id, e.Send(subjects.Mail, away.id, "x")), schema.ReasonThreadNotLoaded)
	equal(t, "model calls", len(e.Model.Requests()), 2)
}

func TestMailWaitsForTheDaemonAndResumesAStoredThread(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	d := unixDaemon(e)
	unseen := d.thread(codex.ThreadOptions{Sandbox: codex.SandboxFullAccess})
	unseen.says("hello")
	must(t, d.terminal.Unload(e.Context(), unseen.id))
	e.Start(d.attach)
	seen := d.thread(writable)
	seen.says("hello")
	discovered(e, seen.id)
	equal(t, "why a steer waits", queued(e, unseen.id, e.Send(subjects.Steer, unseen.id, "no hurry")), schema.ReasonThreadNotLoaded)

	d.kill()
	mail := map[string]string{}
	for _, id := range []string{seen.id, unseen.id} {
		mail[id] = e.Send(subjects.Mail, id, "are you back?")
		first(e, id, "", func(q *schema.MailQueued) bool { return q.Message == mail[id] && q.Reason == schema.ReasonNoDaemon })
	}
	d.start()
	for id, sandbox := range map[string]schema.Sandbox{seen.id: schema.WorkspaceWrite, unseen.id: schema.ReadOnly} {
		equal(t, "permissions", first[*schema.TurnStarted](e, id, delivered(e, id, mail[id]).Job).Sandbox, sandbox)
	}
	for id := range mail {
		e.Complete(id, "last")
	}
	e.Complete(seen.id, "very last")
	equal(t, "times in the history", strings.Count(history(e), "are you back?"), 1)
}

func TestMailInDoubtIsLookedUpNotSentAgain(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	d := wsDaemon(e)
	proxy := natstest.NewProxy(t, strings.TrimPrefix(d.address, "ws://"))
	e.Start(d.attach, func(c *bridge.Config) { c.Endpoint = "ws://" + proxy.Addr() })
	p := d.thread(writable)
	p.says("hello")
	// While their approval is pending, Codex holds a steer without showing it.
	e.Model.On("ask", model.Escalate("true", "why"), model.Say("done"))
	p.types("ask")
	request := p.sees(codex.Requested).Request
	mail := e.Send(subjects.Mail, p.id, "only once")
	eventually(e, "the mail to be taken in", func() bool {
		var session schema.SessionStatus
		e.Lookup("session", schema.SessionQuery{Session: p.id}, &session)
		return session.Waiting == 1
	})
	proxy.Refuse()
	equal(t, "why it waits", queued(e, p.id, mail), schema.ReasonNoDaemon)
	request.Deny()
	p.sees(codex.TurnCompleted)
	proxy.Resume()
	delivered(e, p.id, mail)
	e.Complete(p.id, "last")
	equal(t, "times in the history", strings.Count(history(e), "only once"), 1)
}

func TestTerminalTurnsArePublishedOnRequest(t *testing.T) {
	e, d := attached(t, func(c *bridge.Config) { c.MirrorTerminal = true })
	p := d.thread(writable)
	p.says("hello")
	discovered(e, p.id)
	e.Model.On("typed here", model.Exec("echo out"), model.Say("Said ", "there."))
	p.types("typed here")
	job := schema.TerminalID(p.sees(codex.TurnStarted).TurnID)
	equal(t, "text", e.Result(p.id, job).Text+streamed(e, p.id, job), "Said there.Said there.")
	equal(t, "prompt", first[*schema.TurnStarted](e, p.id, job).Prompt, "typed here")
	equal(t, "output", first[*schema.ToolCompleted](e, p.id, job).Output, "out\n")
}

func TestEachSessionGoesToTheWorkerThatCanServeIt(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	sessions := map[string]string{"ordinary-1": "w3", "ordinary-2": "w3", "ordinary-3": "w3"}
	for _, worker := range []string{"w1", "w2"} {
		d := unixDaemon(e)
		for range 2 {
			// Stored, so that no worker has seen it.
			p := d.thread(writable)
			p.says("hello")
			must(t, d.terminal.Unload(e.Context(), p.id))
			sessions[p.id] = worker
		}
		w := e.Start(d.attach, func(c *bridge.Config) { c.StateDir = filepath.Join(d.home, "state") })
		eventually(e, "the worker", func() bool { return w.Ready() == nil })
	}
	e.Start()
	for session, worker := range sessions {
		for range 2 {
			job := e.Submit(session, "x")
			equal(t, "status", e.Result(session, job).Status, schema.Completed)
			equal(t, session, first[*schema.TurnStarted](e, session, job).Worker, worker)
		}
	}
}

func TestAForbiddenThreadHoldsUpNoOther(t *testing.T) {
	e, d := attached(t)
	wide, narrow := d.thread(codex.ThreadOptions{Sandbox: codex.SandboxFullAccess}), d.thread(writable)
	wide.says("hello")
	discovered(e, wide.id)
	e.Model.On("at length", model.Say(strings.Repeat("x", 400<<10)))
	for range 4 {
		wide.says("at length")
	}
	e.Complete(narrow.id, "x")
}

func TestATurnOfOursThatWasLostFromSightIsStopped(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	d := wsDaemon(e)
	proxy := natstest.NewProxy(t, strings.TrimPrefix(d.address, "ws://"))
	e.Start(d.attach, func(c *bridge.Config) { c.Endpoint = "ws://" + proxy.Addr() })
	p := d.thread(writable)
	e.Model.On("work", model.Exec("while echo tick; do sleep 0.1; done"), model.Hang)
	job := e.Submit(p.id, "work")
	first[*schema.TokenOutput](e, p.id, job)
	proxy.Cut()
	failed(t, e.Result(p.id, job), schema.CodeCodexExited)
	equal(t, "the turn", p.sees(codex.TurnCompleted).Turn.Status, codex.StatusInterrupted)
	e.Complete(p.id, "next")
	terminals, err := d.terminal.ListTerminals(e.Context(), p.id)
	equal(t, "commands still running", fmt.Sprint(terminals, err), "[] <nil>")
}

func TestAMirroredTurnOutlivesItsWorker(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	d := unixDaemon(e)
	e.Config.MirrorTerminal = true
	w := e.Start(d.attach)
	p, release := d.thread(writable), make(chan struct{})
	e.Model.On("slowly", model.All(model.Until(release), model.Say("one")), model.All(model.Until(release), model.Say("Done.")))
	p.types("slowly")
	job := schema.TerminalID(p.sees(codex.TurnStarted).TurnID)
	first[*schema.TurnStarted](e, p.id, job)
	e.Stop(w)
	e.Start(d.attach)
	delivered(e, p.id, e.Send(subjects.Steer, p.id, "I am back"))
	close(release)
	equal(t, "result", e.Result(p.id, job).Text, "Done.")
	equal(t, "starts", len(all[*schema.TurnStarted](e, p.id, job)), 1)
}

func TestManyWaitingSessionsLeaveRoomForACancel(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	e.Start(func(c *bridge.Config) { c.Endpoint = "unix://" + filepath.Join(rig.Dir(t), "absent") })
	var session, job string
	for i := range 600 {
		session = fmt.Sprintf("01a2d720-0000-7000-8000-%012d", i)
		job = e.Submit(session, "waits for the server")
	}
	equal(t, "why mail waits", queued(e, session, e.Send(subjects.Mail, session, "x")), schema.ReasonNoDaemon)
	e.Send(subjects.Cancel, session, nil)
	equal(t, "status", e.Result(session, job).Status, schema.Cancelled)
}
