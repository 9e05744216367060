// Package clienttest lets a test play the worker on a fleet's real streams, to
// bring about what a real worker will not do on demand: resend, skip, or be late.
package clienttest

import (
	"bytes"
	"context"
	"encoding/json"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/natstest"
)

// Patience is generous because tests share a loaded machine.
const Patience = time.Minute

// QueueLimit is how many jobs one session's queue holds.
const QueueLimit = 2000

// Fleet is the default prefix's streams, with no worker.
type Fleet struct {
	*store.Store
	Ctx context.Context // ends with the test, or when its patience does

	t    testing.TB
	mu   sync.Mutex
	last map[string]uint64 // sequence, by session
}

// New creates the streams on the server at url.
func New(t testing.TB, url string, options ...nats.Option) *Fleet {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	f := &Fleet{Ctx: ctx, t: t, last: map[string]uint64{}}
	var err error
	f.Store, err = store.Open(ctx, natstest.Connect(t, url, options...), store.Config{
		Prefix: subjects.Default, Retention: time.Hour, QueueLimit: QueueLimit, InboxBytes: 64 << 20, EventBytes: 1 << 30,
	})
	f.check(err)
	return f
}

func (f *Fleet) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// Event makes a session's next event, and does not publish it.
func (f *Fleet) Event(session, job string, data schema.Data) schema.Event {
	f.mu.Lock()
	defer f.mu.Unlock()
	sequence := max(f.last[session], schema.EpochSpan) + 1
	f.last[session] = sequence
	return schema.Event{
		ID: strconv.FormatUint(sequence, 10), Source: f.Prefix.Source(session), Type: schema.TypeOf(data), Time: time.Now(),
		Session: session, Job: job, Epoch: int32(sequence / schema.EpochSpan), Sequence: sequence, Data: data,
	}
}

// NewOwner starts a session's next epoch.
func (f *Fleet) NewOwner(session string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.last[session] = (f.last[session]/schema.EpochSpan + 1) * schema.EpochSpan
}

// Body encodes an event.
func (f *Fleet) Body(event schema.Event) []byte {
	f.t.Helper()
	body, err := event.MarshalJSON()
	f.check(err)
	return body
}

// Publish stores events, resent ones too.
func (f *Fleet) Publish(events ...schema.Event) {
	f.t.Helper()
	for _, event := range events {
		_, err := f.Events.Put(f.Ctx, f.Prefix.Event(event.Session, string(event.Type)), f.Body(event))
		f.check(err)
	}
}

// Emit publishes a session's next events.
func (f *Fleet) Emit(session, job string, data ...schema.Data) {
	f.t.Helper()
	for _, d := range data {
		f.Publish(f.Event(session, job, d))
	}
}

// Turn publishes a whole turn of the job with this receipt, whose answer is the tokens.
func (f *Fleet) Turn(session, job string, seq uint64, tokens ...string) {
	f.t.Helper()
	f.Emit(session, job, &schema.TurnStarted{Attempt: 1, Seq: seq})
	answer := ""
	for _, token := range tokens {
		answer += token
		f.Emit(session, job, &schema.TokenMessage{Item: "m", Text: token})
	}
	f.Emit(session, job, &schema.TurnFinished{Status: schema.Completed, Text: answer, Seq: seq})
}

// Cut makes an event whose whole data is under its dataref.
func (f *Fleet) Cut(session, job string, cut, whole schema.Data) schema.Event {
	f.t.Helper()
	cut.Shared().Truncated = true
	event := f.Event(session, job, cut)
	data, err := schema.EncodeData(whole)
	f.check(err)
	meta := jetstream.ObjectMeta{Name: session + "/" + event.ID, Opts: &jetstream.ObjectMetaOptions{ChunkSize: 16 << 10}}
	_, err = f.Data.Put(f.Ctx, meta, bytes.NewReader(data))
	f.check(err)
	event.Dataref = subjects.Dataref(f.Prefix.DataBucket(), meta.Name)
	return event
}

// Input waits for the first input of a kind after the seq.
func (f *Fleet) Input(kind subjects.Kind, session string, after uint64) *store.Msg {
	f.t.Helper()
	for {
		msg, err := f.Inbox.Next(f.Ctx, f.Prefix.Input(kind, session), after)
		f.check(err)
		if msg != nil {
			return msg
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// Answer serves a look-up. A nil answer is "not found".
func Answer[Q any](f *Fleet, lookup string, answer func(Q) any) {
	f.t.Helper()
	_, err := f.Conn.Subscribe(f.Prefix.API(lookup), func(msg *nats.Msg) {
		var query Q
		if err := schema.DecodeStrict(msg.Data, &query); err != nil {
			f.t.Errorf("the %s look-up got %s: %v", lookup, msg.Data, err)
		}
		reply, value := nats.NewMsg(msg.Reply), answer(query)
		if value == nil {
			value = schema.Errorf(schema.CodeNotFound, "no such %s", lookup)
			reply.Header.Set(micro.ErrorCodeHeader, "404")
		}
		reply.Data, _ = json.Marshal(value)
		_ = msg.RespondMsg(reply)
	})
	f.check(err)
	f.check(f.Conn.FlushWithContext(f.Ctx))
}
