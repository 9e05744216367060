package client_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/assert"
)

// serve runs an approver until the test ends.
func serve(t *testing.T, c *client.Client, options client.ApprovalOptions, approver client.Approver) {
	t.Helper()
	ready, done := make(chan struct{}), make(chan error, 1)
	options.OnReady = func() { close(ready) }
	go func() { done <- c.ServeApprovals(t.Context(), options, approver) }()
	select {
	case <-ready:
		t.Cleanup(func() { assert.OK(t, <-done) })
	case err := <-done:
		t.Fatal(err)
	}
}

func request(id string) *schema.ApprovalRequested {
	return &schema.ApprovalRequested{Approval: id, Kind: schema.KindCommand, Command: "make", Deadline: time.Now().Add(time.Hour)}
}

// ask sends a request, and returns the subscription to its reply.
func (b *bench) ask(event schema.Event) *nats.Subscription {
	sub := assert.Must(b.Conn.SubscribeSync(b.Conn.NewInbox()))
	assert.OK(b.t, b.Conn.PublishRequest(b.Prefix.Approval("s"), sub.Subject, b.Body(event)))
	return sub
}

func (b *bench) reply(sub *nats.Subscription) string {
	return string(assert.Must(sub.NextMsgWithContext(b.Ctx)).Data)
}

var allow = schema.Reply{Decision: schema.Allow}

func TestAnApprovalIsDecidedOnceHoweverOftenItIsAsked(t *testing.T) {
	b := setup(t)
	var calls atomic.Int32
	serve(t, b.c, client.ApprovalOptions{By: "bot", DeferAfter: time.Hour}, func(_ context.Context, r schema.PendingApproval) (schema.Reply, error) {
		calls.Add(1)
		return schema.Reply{Decision: schema.Allow, Reason: r.Session + r.Job + r.Command}, nil
	})
	whole := request("a")
	whole.Command = "make all"
	event := b.Cut("s", "j", request("a"), whole)
	for range 3 {
		assert.Equal(t, b.reply(b.ask(event)), `{"approval":"a","decision":"allow","by":"bot","reason":"sjmake all"}`)
	}
	assert.Equal(t, calls.Load(), 1)
	assert.Equal(t, b.stored(), 0)
}

func TestASlowApproverDefersAndDecidesThroughTheInbox(t *testing.T) {
	b := setup(t)
	person := make(chan schema.Reply, 1)
	serve(t, b.c, client.ApprovalOptions{DeferAfter: time.Millisecond}, func(context.Context, schema.PendingApproval) (schema.Reply, error) {
		return <-person, nil
	})
	event := b.Event("s", "j", request("a"))
	assert.Equal(t, b.reply(b.ask(event)), "defer")
	assert.Equal(t, b.reply(b.ask(event)), "defer")
	person <- allow
	assert.Equal(t, string(b.Input(subjects.Decide, "s", 0).Data), `{"approval":"a","decision":"allow"}`)
}

func TestAnApproversContextEndsWithItsApproval(t *testing.T) {
	b := setup(t)
	ended := make(chan error, 2)
	serve(t, b.c, client.ApprovalOptions{DeferAfter: time.Millisecond}, func(ctx context.Context, _ schema.PendingApproval) (schema.Reply, error) {
		<-ctx.Done()
		ended <- ctx.Err()
		return allow, nil
	})
	b.reply(b.ask(b.Event("s", "j", request("a"))))
	b.Emit("s", "j", &schema.ApprovalResolved{Approval: "a"})
	is(t, <-ended, context.Canceled)

	// A request that has run out when it arrives is never shown, so keep asking.
	for i := 0; len(ended) == 0; i++ {
		soon := request("b" + strconv.Itoa(i))
		soon.Deadline = time.Now().Add(200 * time.Millisecond)
		b.ask(b.Event("s", "j", soon))
		time.Sleep(300 * time.Millisecond)
		assert.OK(t, b.Ctx.Err())
	}
	is(t, <-ended, context.DeadlineExceeded)
	assert.Equal(t, b.stored(), 0)
}

func TestOnlyAValidDecisionOnAWholeRequestIsSent(t *testing.T) {
	b := setup(t)
	problems := make(chan error, 9)
	options := client.ApprovalOptions{Concurrency: 1, DeferAfter: time.Hour, OnError: func(err error) { problems <- err }}
	broken, abstained := errors.New("broken"), make(chan bool, 1)
	serve(t, b.c, options, func(_ context.Context, r schema.PendingApproval) (schema.Reply, error) {
		switch r.Approval {
		case "abstain":
			abstained <- true
			return schema.Reply{}, nil
		case "error":
			return allow, broken
		case "garbage":
			return schema.Reply{Decision: "perhaps"}, nil
		}
		return allow, nil
	})
	silent := []*nats.Subscription{b.ask(b.Event("s", "j", request("abstain")))}
	<-abstained
	lost := b.Event("s", "j", request("lost"))
	lost.Dataref = subjects.Dataref(b.Prefix.DataBucket(), "gone")
	for want, event := range map[error]schema.Event{
		broken: b.Event("s", "j", request("error")), client.ErrInvalid: b.Event("s", "j", request("garbage")), client.ErrNotFound: lost,
	} {
		silent = append(silent, b.ask(event))
		is(t, <-problems, want)
	}
	silent = append(silent, b.ask(b.Event("elsewhere", "j", request("misplaced"))))
	b.reply(b.ask(b.Event("s", "j", request("fine"))))
	for _, sub := range silent {
		n, _, _ := sub.Pending()
		assert.Equal(t, n, 0)
	}
	assert.Equal(t, b.stored(), 0)
}

// A worker lists a request only after it has asked.
func TestARequestThatIsNotListedYetIsNotLost(t *testing.T) {
	b := setup(t)
	clienttest.Answer(b.Fleet, subjects.LookupApprovals, func(schema.ListQuery) any { return schema.Page[schema.PendingApproval]{} })
	c := assert.Must(client.New(b.nc, client.WithSilence(20*time.Millisecond)))
	event, called, dropped := b.Event("s", "j", request("a")), make(chan struct{}), make(chan struct{})
	ctx, stop := context.WithCancel(b.Ctx)
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	var calls atomic.Int32
	serving.Go(func() {
		options := client.ApprovalOptions{DeferAfter: time.Hour, OnReady: func() { b.ask(event); <-called }}
		_ = c.ServeApprovals(ctx, options, func(ctx context.Context, _ schema.PendingApproval) (schema.Reply, error) {
			if calls.Add(1) == 1 {
				close(called)
				<-ctx.Done()
				close(dropped)
			}
			return allow, nil
		})
	})
	<-dropped
	assert.Equal(t, b.reply(b.ask(event)), `{"approval":"a","decision":"allow"}`)
}

func TestAReplyGoesOnlyToAnInbox(t *testing.T) {
	b := setup(t)
	serve(t, b.c, client.ApprovalOptions{}, func(context.Context, schema.PendingApproval) (schema.Reply, error) { return allow, nil })
	assert.OK(t, b.Conn.PublishRequest(b.Prefix.Approval("s"), "codex.decide.other", b.Body(b.Event("s", "j", request("a")))))
	b.Input(subjects.Decide, "s", 0)
	assert.Equal(t, b.stored(), 1)
}

func TestPendingApprovalsAreTakenUpAFewAtATime(t *testing.T) {
	b := setup(t)
	const pending, bound = 30, 3
	var page schema.Page[schema.PendingApproval]
	for _, id := range numbers(pending) {
		page.Items = append(page.Items, schema.PendingApproval{Session: "s", ApprovalRequested: *request(id)})
	}
	clienttest.Answer(b.Fleet, subjects.LookupApprovals, func(schema.ListQuery) any { return page })
	var inside, calls atomic.Int32
	full := make(chan struct{})
	serve(t, b.c, client.ApprovalOptions{Concurrency: bound}, func(context.Context, schema.PendingApproval) (schema.Reply, error) {
		defer inside.Add(-1)
		if n := inside.Add(1); n > bound {
			t.Errorf("%d calls at once", n)
		}
		if calls.Add(1) == bound {
			close(full)
		}
		<-full
		return allow, nil
	})
	b.Input(subjects.Decide, "s", pending-1)
	assert.Equal(t, calls.Load(), pending)
}
