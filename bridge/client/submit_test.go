package client_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/assert"
)

func (b *bench) stored() uint64 { return assert.Must(b.Inbox.Info(b.Ctx)).State.Msgs }

// resumeAfter mends the proxy once the client has sent that many more messages.
func (b *bench) resumeAfter(messages uint64) {
	until := b.nc.Stats().OutMsgs + messages
	go func() {
		defer b.proxy.Resume()
		for b.nc.Stats().OutMsgs < until && b.Ctx.Err() == nil {
			time.Sleep(5 * time.Millisecond)
		}
	}()
}

func TestInputsReachTheInboxAsTheWorkerReadsThem(t *testing.T) {
	b := setup(t)
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	ref := assert.Must(b.c.Submit(client.WithTraceparent(b.Ctx, parent), "s", schema.Job{Prompt: "{not <json>"}))
	msg := b.Input(subjects.Turn, "s", 0)
	job, env, err := schema.ParseJob(schema.Header(msg.Header), msg.Data)
	assert.OK(t, err)
	assert.Equal(t, job.Prompt+"|"+job.ID, "{not <json>|")
	assert.Equal(t, env, schema.Envelope{Traceparent: parent, Digest: ref.Digest})
	assert.Equal(t, ref.ID, schema.SeqID(msg.Sequence))
	assert.Equal(t, assert.Must(b.c.Submit(b.Ctx, "s", schema.Job{Prompt: "{not <json>"})).Seq, ref.Seq+1)

	assert.Equal(t, assert.Must(b.c.Steer(b.Ctx, "s", schema.Message{Text: "left"})).ID, "seq-3")
	assert.Equal(t, assert.Must(b.c.Mail(b.Ctx, "s", schema.Message{Text: "hi", ID: "m1"})), client.Receipt{ID: "m1", Seq: 4})
	assert.Must(b.c.Cancel(b.Ctx, "s", schema.Cancel{Job: ref.ID}))
	assert.Must(b.c.Decide(b.Ctx, "s", schema.Reply{Approval: "a1", Decision: schema.Deny}))
	for kind, want := range map[subjects.Kind]string{
		subjects.Steer: `{"text":"left"}`, subjects.Mail: `{"text":"hi","id":"m1"}`,
		subjects.Cancel: `{"job":"seq-1"}`, subjects.Decide: `{"approval":"a1","decision":"deny"}`,
	} {
		assert.Equal(t, string(b.Input(kind, "s", 0).Data), want)
	}
}

func TestBadInputIsRefusedBeforeItIsSent(t *testing.T) {
	b := setup(t)
	for _, session := range []string{"", "_", "*", "a.b", "a b", strings.Repeat("x", 5000)} {
		_, err := b.c.Submit(b.Ctx, session, hello)
		is(t, err, client.ErrInvalid, "session name")
	}
	for field, job := range map[string]schema.Job{
		"prompt: is empty": {}, "UTF-8": {Prompt: "\xff"}, "id:": {Prompt: "x", ID: "seq-7"},
		"sandbox:":  {Prompt: "x", Settings: schema.Settings{Sandbox: "none"}},
		"timeout:":  {Prompt: "x", Settings: schema.Settings{Timeout: -1}},
		"metadata:": {Prompt: "x", Metadata: []byte("[]")},
	} {
		_, err := b.c.Run(b.Ctx, "s", job)
		is(t, err, client.ErrInvalid, field)
	}
	_, err := b.c.Steer(b.Ctx, "s", schema.Message{Text: " "})
	is(t, err, client.ErrInvalid, "text")
	_, err = b.c.Decide(b.Ctx, "s", schema.Reply{Decision: schema.Allow})
	is(t, err, client.ErrInvalid, "approval")
	assert.Equal(t, b.stored(), 0)
}

func TestEverySizeNearTheLimitIsStoredOrTooLarge(t *testing.T) {
	b := setup(t)
	fits := 0
	for room := 120; room > 0; room -= 8 {
		_, err := b.c.Submit(b.Ctx, "s", schema.Job{Prompt: "x", Images: []string{strings.Repeat("x", 1<<20-room)}})
		if err == nil {
			fits++
		} else {
			is(t, err, client.ErrTooLarge, "1048576")
		}
	}
	if fits == 0 || fits == 15 {
		t.Fatalf("%d of 15 fit", fits)
	}
}

func TestAMissingStreamIsNamed(t *testing.T) {
	b := setup(t)
	c := assert.Must(client.New(b.nc, client.WithPrefix("other"), client.WithAttempt(time.Second)))
	_, err := c.Submit(b.Ctx, "s", hello)
	is(t, err, client.ErrNoStream, "OTHER_INBOX")
	_, err = collect(c.Watch(b.Ctx, client.WatchOptions{Replay: true}))
	is(t, err, client.ErrNoStream, "OTHER_EVENTS")
	_, err = c.Wait(b.Ctx, client.Ref{Session: "s", ID: "j"})
	is(t, err, client.ErrNoStream)

	// A listener turns the server's "no responders" into silence.
	b.count("other.>")
	_, err = c.Submit(b.Ctx, "s", hello)
	is(t, err, client.ErrNoStream)
}

func TestAFullInboxRefusesJobsButNotCancels(t *testing.T) {
	b := setup(t)
	assert.Must(b.c.Submit(b.Ctx, "s", schema.Job{Prompt: strings.Repeat("x", 9000)}))
	config := b.Inbox.CachedInfo().Config
	config.MaxBytes = 10_000
	assert.Must(b.JS.UpdateStream(b.Ctx, config))
	assert.Equal(t, assert.Must(inbox.Gate(b.Ctx, b.Store, config.MaxBytes)), true)
	_, err := b.c.Submit(b.Ctx, "s", hello)
	is(t, err, client.ErrQueueFull)
	assert.Must(b.c.Cancel(b.Ctx, "s", schema.Cancel{}))
}

func TestALostReceiptStoresTheJobOnce(t *testing.T) {
	b := setup(t, client.WithAttempt(100*time.Millisecond))
	sent := b.count("codex.turn.s")
	b.proxy.Pause()
	b.resumeAfter(3) // the job, the question whether its stream exists, and the job again
	assert.Equal(t, assert.Must(b.c.Submit(b.Ctx, "s", hello)).Seq, 1)
	assert.Equal(t, sent() >= 2, true)
	assert.Equal(t, b.stored(), 1)
}

func TestNothingIsLeftToSendAfterGivingUp(t *testing.T) {
	b := setup(t, client.WithRetry(100*time.Millisecond))
	down, up := b.nc.StatusChanged(nats.RECONNECTING), b.nc.StatusChanged(nats.CONNECTED)
	b.proxy.Refuse()
	<-down
	_, err := b.c.Submit(b.Ctx, "s", hello)
	is(t, err, client.ErrUnconfirmed)
	b.proxy.Resume()
	<-up
	assert.OK(t, b.nc.Flush())
	assert.Equal(t, b.stored(), 0)

	ended, cancel := context.WithCancel(b.Ctx)
	cancel()
	_, err = b.c.Submit(ended, "s", hello)
	is(t, err, context.Canceled)
}

func batch(n, sessions int) []client.Submission {
	jobs := make([]client.Submission, n)
	for i := range jobs {
		jobs[i] = client.Submission{Session: "s" + strconv.Itoa(i%sessions), Job: schema.Job{Prompt: strconv.Itoa(i)}}
	}
	return jobs
}

func TestABatchIsStoredOnceAndInOrderThroughCuts(t *testing.T) {
	b := setup(t, client.WithAttempt(300*time.Millisecond))
	const window = 256
	jobs, reported := batch(1500, 1), 0
	refs, err := b.c.SubmitBatch(b.Ctx, jobs, func(stored int) {
		switch reported = stored; stored {
		case 1 + window: // a window is lost
			b.proxy.BlackHole()
			b.resumeAfter(window)
		case 1 + 3*window: // a window is stored, but its receipts come too late
			b.proxy.Pause()
			b.resumeAfter(window + 1)
		}
	})
	assert.OK(t, err)
	assert.Equal(t, reported, len(jobs))
	assert.Equal(t, b.stored(), uint64(len(jobs)))
	for i, ref := range refs {
		assert.Equal(t, ref.Seq, uint64(i+1))
		assert.Equal(t, ref.Digest, schema.Digest(assert.Must(b.Inbox.At(b.Ctx, ref.Seq)).Data))
	}
}

func TestABatchNamesTheJobThatStoppedIt(t *testing.T) {
	b := setup(t)
	jobs := batch(clienttest.QueueLimit+300, 1)
	var stopped *client.BatchError

	jobs[700].Job.Mode = "wild"
	_, err := b.c.SubmitBatch(b.Ctx, jobs, nil)
	is(t, err, client.ErrInvalid, "job 701", "mode")
	assert.Equal(t, b.stored(), 0)

	jobs[700].Job.Mode = ""
	refs, err := b.c.SubmitBatch(b.Ctx, jobs, nil)
	is(t, err, client.ErrQueueFull)
	assert.Equal(t, errors.As(err, &stopped), true)
	assert.Equal(t, stopped.Index, clienttest.QueueLimit)
	for i, ref := range refs {
		assert.Equal(t, ref.Seq != 0, i < stopped.Index)
	}
	assert.Equal(t, len(assert.Must(b.c.SubmitBatch(b.Ctx, nil, nil))), 0)
}

func TestABatchSaysWhenAJobWasOvertaken(t *testing.T) {
	b := setup(t)
	// As when a leader is elected in mid-window: the second job is refused once.
	assert.OK(t, b.JS.DeleteStream(b.Ctx, b.Prefix.InboxStream()))
	seq := 0
	assert.Must(b.Conn.Subscribe("codex.turn.*", func(msg *nats.Msg) {
		if seq++; seq == 2 {
			_ = msg.Respond([]byte(`{"error":{"code":503,"err_code":10008}}`))
		} else if msg.Header.Get(jetstream.MsgIDHeader) != "" {
			_ = msg.Respond([]byte(`{"seq":` + strconv.Itoa(seq) + `}`))
		}
	}))
	assert.OK(t, b.Conn.Flush())
	_, err := b.c.SubmitBatch(b.Ctx, batch(3, 1), nil)
	is(t, err, client.ErrReordered, "job 2")
}
