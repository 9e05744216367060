package client_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
)

// exampleTB lets an example, which has no test, use the test rig.
type exampleTB struct {
	testing.TB
	cleanups []func()
}

func (*exampleTB) Helper()                           {}
func (*exampleTB) Failed() bool                      { return false }
func (*exampleTB) Output() io.Writer                 { return log.Writer() }
func (*exampleTB) Context() context.Context          { return context.Background() }
func (*exampleTB) Fatal(args ...any)                 { log.Panic(args...) }
func (*exampleTB) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
func (*exampleTB) Errorf(format string, args ...any) { log.Panicf(format, args...) }
func (t *exampleTB) Cleanup(f func())                { t.cleanups = append(t.cleanups, f) }

// exampleFleet starts NATS and a worker, with the real Codex and a scripted model.
func exampleFleet() (nc *nats.Conn, stop func()) {
	t := &exampleTB{}
	env := bridgetest.Real(t)
	env.Model.On("Say hello", model.Say("Hello, ", "world."))
	env.Model.On("Leave the sandbox", model.Escalate("true", "to look around"), model.Say("I stayed."))
	env.Start()
	return env.Conn, func() {
		for _, cleanup := range slices.Backward(t.cleanups) {
			cleanup()
		}
	}
}

func withWorker(t testing.TB, options ...natstest.Option) (*bridgetest.Env, *client.Client, context.Context) {
	env := bridgetest.Fake(t, options...)
	return env, assert.Must(client.New(env.Conn)), env.Context()
}

func say(text string) schema.Job { return schema.Job{Prompt: script.Say(text)} }

func streamed(t *testing.T, events []client.Event) (text string) {
	t.Helper()
	assert.Equal(t, events[len(events)-1].Type, schema.TypeTurnFinished)
	for _, event := range events {
		if data, isToken := event.Data.(*schema.TokenMessage); isToken {
			text += data.Text
		}
	}
	return text
}

func TestWorkerRunsManyJobsEachWithItsOwnAnswer(t *testing.T) {
	t.Parallel()
	env, _, ctx := withWorker(t)
	env.Start()
	c := assert.Must(client.New(env.Conn, patient))
	var runs sync.WaitGroup
	for i := range 60 {
		runs.Go(func() {
			want := fmt.Sprint("answer ", i)
			run := assert.Must(c.Run(ctx, fmt.Sprint("s", i%3), say(want)))
			if result, err := run.Wait(ctx); err != nil || result.Text != want {
				t.Errorf("got %+v and %v, want %q", result, err, want)
			}
		})
	}
	runs.Wait()
}

func TestWorkerTellsDuplicatesFromConflicts(t *testing.T) {
	t.Parallel()
	env, c, ctx := withWorker(t)
	env.Stop(env.Start())
	first, other := say("first"), say("other")
	first.ID, other.ID = "j", "j"
	// All three wait in the queue, and then each comes again after the result.
	queued := []*client.Run{assert.Must(c.Run(ctx, "s", first)), assert.Must(c.Run(ctx, "s", first)), assert.Must(c.Run(ctx, "s", other))}
	worker := env.Start()
	check := func(runs ...*client.Run) {
		t.Helper()
		for _, run := range runs[:len(runs)-1] {
			assert.Equal(t, streamed(t, assert.Must(collect(run.Events(ctx)))), "first")
		}
		_, err := runs[len(runs)-1].Wait(ctx)
		is(t, err, client.ErrConflict)
	}
	check(queued...)
	check(assert.Must(c.Run(ctx, "s", first)), assert.Must(c.Run(ctx, "s", other)))

	env.Stop(worker)
	assert.Equal(t, assert.Must(c.Wait(ctx, client.Ref{Session: "s", ID: "j"})).Text, "first")
	assert.Equal(t, assert.Must(c.Wait(ctx, queued[1].Ref)).Text, "first")
	_, err := c.Wait(ctx, queued[2].Ref)
	is(t, err, client.ErrConflict)
}

func TestWorkerAnswerArrivesWholeThroughARestartOfNATS(t *testing.T) {
	t.Parallel()
	env, c, ctx := withWorker(t)
	env.Start()
	const deltas = 300_000
	run := assert.Must(c.Run(ctx, "s", schema.Job{Prompt: script.Flood(deltas)}))
	var events []client.Event
	for event, err := range run.Events(ctx) {
		assert.OK(t, err)
		if events = append(events, event); len(events) == 2 {
			assert.OK(t, env.NATS.Restart())
		}
	}
	assert.Equal(t, streamed(t, events), script.FloodText(deltas))
	assert.Equal(t, assert.Must(run.Wait(ctx)).Text, script.FloodText(deltas))
	assert.Equal(t, assert.Must(c.Wait(ctx, client.Ref{Session: "s", ID: run.Ref.ID})).Text, script.FloodText(deltas))
}

func TestWorkerTakesSteersCancelsAndLookUps(t *testing.T) {
	t.Parallel()
	env, c, ctx := withWorker(t)
	env.Start()
	run := assert.Must(c.Run(ctx, "s", schema.Job{Prompt: script.Sleep(time.Hour)}))
	var steer client.Receipt
	for event, err := range run.Events(ctx) {
		assert.OK(t, err)
		switch data := event.Data.(type) {
		case *schema.TurnStarted:
			assert.Equal(t, assert.Must(c.Job(ctx, "s", run.Ref.ID)).Digest, run.Ref.Digest)
			assert.Equal(t, assert.Must(c.Session(ctx, "s")).State, schema.Running)
			assert.Equal(t, len(assert.Must(c.Workers(ctx)).Items), 1)
			assert.Equal(t, assert.Must(collect(c.Sessions(ctx)))[0].Session, "s")
			steer = assert.Must(c.Steer(ctx, "s", schema.Message{Text: "left"}))
		case *schema.MailDelivered:
			assert.Equal(t, data.Message, steer.ID)
			assert.Must(c.Cancel(ctx, "s", schema.Cancel{Job: run.Ref.ID}))
		}
	}
	assert.Equal(t, assert.Must(run.Wait(ctx)).Status, schema.Cancelled)
	_, err := c.Wait(ctx, client.Ref{Session: "s", ID: "misspelt"})
	is(t, err, client.ErrNotFound)
}

func TestWorkerApprovalOutlivesTheApproverThatDeferredIt(t *testing.T) {
	t.Parallel()
	env, c, ctx := withWorker(t)
	env.Start()
	env.Approve(bridgetest.Always("defer"))
	run := assert.Must(c.Run(ctx, "s", schema.Job{Prompt: script.Ask(script.CommandApproval)}))
	defer run.Close()
	for len(assert.Must(collect(c.Approvals(ctx, "s")))) == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	serve(t, c, client.ApprovalOptions{}, func(context.Context, schema.PendingApproval) (schema.Reply, error) { return allow, nil })
	if answer := assert.Must(run.Wait(ctx)).Text; !strings.Contains(answer, `"accept"`) {
		t.Fatalf("Codex was told %s", answer)
	}
}

func BenchmarkRun(b *testing.B) {
	for _, sessions := range []int{1, 16} {
		b.Run(fmt.Sprint(sessions, " sessions"), func(b *testing.B) {
			env, c, ctx := withWorker(b)
			env.Start()
			b.ResetTimer()
			var callers sync.WaitGroup
			for s := range sessions {
				callers.Go(func() {
					for i := s; i < b.N; i += sessions {
						assert.Must(assert.Must(c.Run(ctx, fmt.Sprint("s", s), hello)).Wait(ctx))
					}
				})
			}
			callers.Wait()
			b.StopTimer()
		})
	}
}
