package events

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

const (
	// envelopeRoom holds an event's attributes and headers.
	envelopeRoom = 4 << 10
	// recordRoom holds a session's record, which is stored with each result.
	recordRoom = 40 << 10
	// maxEvent keeps a large max_payload from making large events.
	maxEvent = 1 << 20

	// maxBatch bounds the events that travel together, and what a resend must look for.
	maxBatch = 16

	uploadFor = 2 * time.Minute
)

// Message returns the event as a NATS message.
func (e Encoded) Message(subject string) *nats.Msg {
	return &nats.Msg{Subject: subject, Data: e.Body, Header: nats.Header{"Content-Type": {schema.ContentType}}}
}

// Publisher stores a worker's events.
type Publisher struct {
	store    *store.Store
	batcher  *store.Batcher
	atOnce   int // how many events of a session may be in flight
	instance string
	observe  func(schema.Event)
}

// NewPublisher returns one that shows each event to observe, unless that is nil.
func NewPublisher(s *store.Store, instance string, observe func(schema.Event)) (p *Publisher, err error) {
	p = &Publisher{store: s, atOnce: 1, instance: instance, observe: observe}
	if s.Events.CachedInfo().Config.AllowBatchPublish {
		p.atOnce = maxBatch
	}
	p.batcher, err = store.NewBatcher(s.Conn)
	return p, err
}

// Close is for when all its outboxes are closed.
func (p *Publisher) Close() { p.batcher.Close() }

func (p *Publisher) message(event Encoded) *nats.Msg {
	msg := event.Message(p.store.Prefix.Event(event.Session, string(event.Type)))
	msg.Header[jetstream.MsgIDHeader] = []string{event.Session + "." + event.ID}
	return msg
}

// Announce publishes an event that an earlier owner committed, unless it is
// already the last of its type.
func (p *Publisher) Announce(ctx context.Context, event Encoded) error {
	return p.resend(ctx, []*nats.Msg{p.message(event)})
}

// publish stores a session's next events, and calls sent once they are on their way.
func (p *Publisher) publish(ctx context.Context, msgs []*nats.Msg, sent func()) error {
	if p.batcher.Try(ctx, msgs, sent) == nil {
		return nil
	}
	return p.resend(ctx, msgs)
}

// resend stores, one at a time, the messages after the last that is stored already.
// It looks for itself, as the server's duplicate window may be shorter than an outage.
func (p *Publisher) resend(ctx context.Context, msgs []*nats.Msg) error {
	return store.Do(ctx, func(ctx context.Context) error {
		for i, msg := range slices.Backward(msgs) {
			last, err := p.store.Events.Last(ctx, msg.Subject)
			if err != nil {
				return err
			}
			if last != nil && bytes.Equal(last.Data, msg.Data) {
				msgs = msgs[i+1:]
				break
			}
		}
		for ; len(msgs) > 0; msgs = msgs[1:] {
			if _, err := p.store.Events.Try(ctx, msgs[0]); err != nil {
				return err
			}
		}
		return nil
	})
}

// budget is the room for an event's data.
func (p *Publisher) budget() int {
	return int(p.store.Conn.MaxPayload()) - envelopeRoom
}

// encode cuts data that the server would refuse, and stores it whole.
func (p *Publisher) encode(ctx context.Context, event schema.Event) (Encoded, error) {
	data, err := schema.EncodeData(event.Data)
	if err != nil {
		return Encoded{}, err
	}
	budget := p.budget()
	if event.Type == schema.TypeTurnFinished {
		budget -= recordRoom
	}
	if len(data) > budget {
		name := event.Session + "/" + event.ID
		err := store.Do(ctx, func(context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, uploadFor)
			defer cancel()
			meta := jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(min(budget, maxToken))}}
			_, err := p.store.Data.Put(ctx, meta, bytes.NewReader(data))
			if store.Full(err) {
				return store.Permanent(err)
			}
			return err
		})
		if ctx.Err() != nil {
			return Encoded{}, context.Cause(ctx)
		}
		// With the bucket full, the cut event is still better than none.
		if err == nil {
			event.Dataref = subjects.Dataref(p.store.Prefix.DataBucket(), name)
		}
		data = cut(data, min(budget, maxEvent))
	}
	body, err := event.Encode(data)
	return Encoded{Event: event, Body: body}, err
}
