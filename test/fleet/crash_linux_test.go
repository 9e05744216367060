package fleet_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/local"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/fleet"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
)

func (w *world) stream(name string) jetstream.Stream {
	js, err := jetstream.New(w.Conn)
	w.must(err)
	stream, err := js.Stream(w.Context(), name)
	w.must(err)
	return stream
}

func TestAWorkerFrozenPastItsLeaseCannotChangeTheResult(t *testing.T) {
	w := onFake(t)
	w.site.Lease = 5 * time.Second
	a := w.serve("a")
	job := w.Submit("s", script.Join(script.Effect(effects, "long", time.Hour), script.Say("too late")))
	first[*schema.ToolStarted](w, "s", job)
	w.serve("b")

	started, frozen := a.Descendants(), time.Now()
	a.Freeze()
	w.ends("s", job, schema.CodeWorkerLost)
	t.Logf("replaced after %.2f leases", time.Since(frozen).Seconds()/w.site.Lease.Seconds())
	if left := fleet.Surviving(started); len(started) == 0 || len(left) > 0 {
		t.Errorf("of the frozen worker's processes %v, these outlived its lease: %v", started, left)
	}
	before := len(w.Events("s", job))

	a.Thaw()
	w.must(a.Await(w.Context(), "another worker took the session over"))
	a.Signal(syscall.SIGTERM)
	w.must(a.Wait(w.Context()))
	w.Complete("s", "next")

	assert.Equal(t, len(w.Events("s", job)), before, "the job's events")
	finished := subjects.Default.Event("s", string(schema.TypeTurnFinished))
	info, err := w.stream(subjects.Default.EventsStream()).Info(w.Context(), jetstream.WithSubjectFilter(finished))
	w.must(err)
	assert.Equal(t, info.State.Subjects[finished], 2, "stored results of the two jobs")
	var filed struct{ Result schema.TurnFinished }
	w.Lookup("job", fmt.Sprintf(`{"session":"s","job":%q}`, job), &filed)
	assert.Equal(t, fmt.Sprint(filed.Result.Error), fmt.Sprint(w.Result("s", job).Error), "the result that is looked up")
	assert.Equal(t, w.starts(), 1, "starts of the command")
}

func TestKillingAWorkerInMidCommandLeavesNothingRunningOrOpen(t *testing.T) {
	t.Parallel()
	// One sleep leaves the command's session and loses its parent.
	const command = "(setsid sleep 3600 &); sleep 3600"
	for name, run := range map[string]model.Handler{"sandboxed": model.Exec(command), "unsandboxed": model.Escalate(command, "allowed")} {
		t.Run(name, func(t *testing.T) {
			w := onCodex(t)
			w.site.Model.On("work", run)
			w.site.Model.On("ask", model.Escalate("touch marker", "unanswered"))
			w.ApproveIn("working", bridgetest.Always("allow"))
			a := w.serve("a")
			jobs := map[string]string{"working": w.Submit("working", "work"), "asking": w.Submit("asking", "ask")}
			first[*schema.ToolStarted](w, "working", "")
			first[*schema.ApprovalQueued](w, "asking", "")
			w.until("both sleeps run", func() bool {
				return len(slices.DeleteFunc(fleet.Inside(w.site.Dir), func(r fleet.Running) bool { return r.Command != "sleep 3600 " })) == 2
			})

			w.kill(a)
			w.until("nothing runs in the workspace", func() bool { return len(fleet.Inside(w.site.Dir)) == 0 })

			w.serve("a")
			for session, job := range jobs {
				w.ends(session, job, schema.CodeWorkerLost)
				assert.Equal(t, first[*schema.ToolCompleted](w, session, job).Status, schema.Aborted, "the tool of "+session)
			}
			resolved := first[*schema.ApprovalResolved](w, "asking", "")
			assert.Equal(t, resolved.Decision, schema.Deny, "the open approval's decision")
			assert.Equal(t, resolved.Cause, schema.CauseTurnEnded, "its cause")
			var pending struct{ Items []struct{} }
			w.Lookup("approvals", nil, &pending)
			assert.Equal(t, len(pending.Items), 0, "approvals still listed")
		})
	}
}

func TestAJobWhoseWorkerDiesOnEveryAttemptGetsAResult(t *testing.T) {
	const attempts = 3
	w := onCodex(t)
	calls := make(chan *model.Request, attempts)
	w.site.Model.On("deadly", func(req *model.Request, r *model.Reply) {
		if req.LastUserText() != "deadly" {
			model.Echo(req, r)
			return
		}
		calls <- req
		model.Hang(req, r)
	})
	a := w.serve("a")
	w.Complete("s", "before")
	job := w.Submit("s", schema.Job{Prompt: "deadly", Settings: schema.Settings{MaxAttempts: attempts}})
	next := w.Submit("s", "after")

	for attempt := 1; attempt <= attempts; attempt++ {
		first(w, "s", job, func(s *schema.TurnStarted) bool { return s.Attempt == attempt })
		w.until("the model is called", func() bool { return len(calls) > 0 })
		texts := (<-calls).UserTexts()
		assert.Equal(t, texts[0], "before", "the history's start")
		told := strings.Contains(texts[len(texts)-2], `interrupted: the worker "a" was lost`)
		assert.Equal(t, told, attempt > 1, fmt.Sprintf("attempt %d is told of an interruption", attempt))
		w.kill(a)
		a = w.serve("a")
	}
	w.ends("s", job, schema.CodeWorkerLost)
	assert.Equal(t, w.Result("s", next).Text, "after", "the next job's answer")
	assert.Equal(t, len(bridgetest.All[*schema.TurnStarted](w.Recorder, "s", job)), attempts, "attempts")
}

// The model reads the mail while its worker is cut off, so the archive lacks it.
func TestMailIsInTheSurvivingHistoryOnce(t *testing.T) {
	t.Parallel()
	for name, diskLost := range map[string]bool{"the archive survives": true, "the local history survives": false} {
		t.Run(name, func(t *testing.T) {
			w := onCodex(t)
			var crashed atomic.Bool
			w.site.Model.On("work", model.Exec("until [ -e go ]; do sleep 0.05; done"))
			w.site.Model.Handle(func(req *model.Request, r *model.Reply) {
				if !crashed.Load() {
					model.Hang(req, r)
				}
				r.Say(fmt.Sprint(strings.Count(strings.Join(req.UserTexts(), ""), "the letter")))
			})
			a, proxy := w.serveThroughProxy("a")
			job := w.Submit("s", "work")
			first[*schema.ToolStarted](w, "s", job)
			w.Send(subjects.Mail, "s", "the letter")
			inbox := w.stream(subjects.Default.InboxStream())
			w.until("the worker has taken the mail", func() bool {
				control, err := inbox.Consumer(w.Context(), subjects.ControlConsumer)
				return err == nil && control.CachedInfo().AckFloor.Stream > 0
			})
			proxy.BlackHole()
			w.must(os.WriteFile(filepath.Join(w.site.Workspace(), "go"), nil, 0o600))
			_, err := w.site.Model.WaitPrompt(w.Context(), "the letter")
			w.must(err)
			w.kill(a)
			proxy.Refuse()
			crashed.Store(true)
			if diskLost {
				w.must(os.RemoveAll(w.site.Home("a")))
			}

			w.serve("a")
			w.ends("s", job, schema.CodeWorkerLost)
			if delivered := first[*schema.MailDelivered](w, "s", ""); diskLost {
				assert.Equal(t, delivered.Via, schema.ViaWake, "the mail's way")
			}
			assert.Equal(t, w.Complete("s", "count").Text, "1", "times that the model sees the mail")
			assert.Equal(t, len(bridgetest.All[*schema.MailDelivered](w.Recorder, "s", "")), 1, "mail.delivered events")
		})
	}
}

func TestTheEmbeddedServerLosesNoAcknowledgedJobToKill(t *testing.T) {
	w := newSite(t)
	w.site.Lease = time.Hour
	ports, err := natstest.FreePorts(1)
	w.must(err)
	serve := func() *fleet.Process {
		p := w.serveOn("a", "", fmt.Sprint("LISTEN=127.0.0.1:", ports[0]))
		w.must(p.Await(patience(t), "serving"))
		return p
	}
	a := serve()
	address, err := local.Dir(w.site.StateDir("a")).Alive()
	w.must(err)
	w.Env = bridgetest.On(t, address.URL())
	running := w.Submit("s", script.Effect(effects, "running", time.Hour))
	w.until("the command runs", func() bool { return w.starts() == 1 })
	var queued []string
	for i := range 100 {
		queued = append(queued, w.Submit("s", script.Say(fmt.Sprint(i))))
	}
	w.kill(a)

	serve()
	w.ends("s", running, schema.CodeWorkerLost)
	for i, job := range queued {
		assert.Equal(t, w.Result("s", job).Text, fmt.Sprint(i), "the answer of "+job)
	}
	assert.Equal(t, w.starts(), 1, "starts of the command")
}
