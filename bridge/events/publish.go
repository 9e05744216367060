package events

import (
	"bytes"
	"context"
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

	uploadFor = 2 * time.Minute
)

// Message returns the event as a NATS message.
func (e Encoded) Message(subject string) *nats.Msg {
	return &nats.Msg{Subject: subject, Data: e.Body, Header: nats.Header{"Content-Type": {schema.ContentType}}}
}

// Announce publishes an event that an earlier owner committed, unless it is
// already the last of its type.
func Announce(ctx context.Context, s *store.Store, event Encoded) error {
	return publish(ctx, s, event, true)
}

func publish(ctx context.Context, s *store.Store, event Encoded, perhapsStored bool) error {
	msg := event.Message(s.Prefix.Event(event.Session, string(event.Type)))
	msg.Header[jetstream.MsgIDHeader] = []string{event.Session + "." + event.ID}
	return store.Do(ctx, func(ctx context.Context) error {
		// The server's own duplicate window may be shorter than the outage.
		if perhapsStored {
			last, err := s.Events.Last(ctx, msg.Subject)
			if err != nil || (last != nil && bytes.Equal(last.Data, msg.Data)) {
				return err
			}
		}
		perhapsStored = true
		_, err := s.Events.Try(ctx, msg)
		return err
	})
}

// budget is the room for an event's data.
func (o *Outbox) budget() int {
	return int(o.store.Conn.MaxPayload()) - envelopeRoom
}

// encode cuts data that the server would refuse, and stores it whole.
func (o *Outbox) encode(ctx context.Context, event schema.Event) (Encoded, error) {
	data, err := schema.EncodeData(event.Data)
	if err != nil {
		return Encoded{}, err
	}
	budget := o.budget()
	if event.Type == schema.TypeTurnFinished {
		budget -= recordRoom
	}
	if len(data) > budget {
		name := event.Session + "/" + event.ID
		err := store.Do(ctx, func(context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, uploadFor)
			defer cancel()
			meta := jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(min(budget, maxToken))}}
			_, err := o.store.Data.Put(ctx, meta, bytes.NewReader(data))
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
			event.Dataref = subjects.Dataref(o.store.Prefix.DataBucket(), name)
		}
		data = cut(data, min(budget, maxEvent))
	}
	body, err := event.Encode(data)
	return Encoded{Event: event, Body: body}, err
}
