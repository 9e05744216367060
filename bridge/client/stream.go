package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/schema"
)

const (
	// One pull brings at most this much, which bounds a reader's memory.
	pullMessages = 1024
	pullBytes    = 4 << 20
	// abandoned is how long the server keeps a consumer that nobody pulls.
	abandoned = 30 * time.Second
	// reopenPause keeps a server that refuses every pull from being hammered.
	reopenPause = 100 * time.Millisecond
	// maxEndings bounds the consumers that are tried for one on the stream's leader.
	maxEndings = 40
	// clockSlack covers the difference between the clocks of NATS servers.
	clockSlack = 2 * time.Second
)

// mark is a stream sequence, and a time when the stream had reached it. The time
// tells that stream from a later one of the same name, which counts from 1 again.
type mark struct {
	seq  uint64 // 0 if unknown
	time int64  // in Unix nanoseconds, by the server's clock
}

// predates reports whether the mark is from an earlier stream. The date of
// creation alone might move with a restore, so the contents must agree.
func (m mark) predates(info *jetstream.StreamInfo) bool {
	at := time.Unix(0, m.time)
	return info.Created.After(at) && (info.State.Msgs == 0 || info.State.FirstTime.After(at))
}

// position is a place in the events stream. The first field that is set counts;
// with none it is the start.
type position struct {
	after mark
	since time.Time // by the server's clock
	sent  time.Time // by this process's clock
}

// reader reads the events stream in order. It pulls from a throwaway consumer,
// and replaces that at the first doubt, so nothing depends on its survival.
type reader struct {
	client *Client
	filter string
	at     position
	finite bool   // stop at the stream's end
	opened func() // called, if set, when a consumer is ready
	anew   func() // called, if set, when the reading starts again in a new stream
}

// stored is an event from the stream.
type stored struct {
	schema.Event
	mark // zero in one that was seen live
	size int
}

var (
	errLostPlace = errors.New("the consumer missed a message")
	errAtEnd     = errors.New("the consumer's replica has no more")
)

// read calls each until it returns false, or a finite reader has read all.
func (r *reader) read(ctx context.Context, each func(stored) bool) error {
	for endings := 0; ; {
		var info *jetstream.ConsumerInfo
		err := persist(ctx, func() (err error) {
			info, err = r.open(ctx)
			return err
		})
		if err != nil {
			return err
		}
		if r.opened != nil {
			r.opened()
		}
		from := r.at.after
		err = r.consume(ctx, info, each)
		// Not waited for: the server would drop the consumer anyway.
		_ = r.client.nc.PublishRequest(r.api("DELETE", info.Name), r.client.nc.NewInbox(), nil)
		if errors.Is(err, errAtEnd) {
			var whole bool
			if whole, err = r.onLeader(ctx, info); err == nil && !whole && endings < maxEndings {
				endings++
				continue
			}
		}
		if err == nil || lasting(err) {
			return err
		}
		if r.at.after == from {
			pause(ctx, reopenPause)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// onLeader reports whether a consumer saw the stream's true end. A cluster puts
// each on a replica picked at random, which may be behind.
func (r *reader) onLeader(ctx context.Context, consumer *jetstream.ConsumerInfo) (bool, error) {
	if consumer.Cluster == nil {
		return true, nil
	}
	stream, err := r.client.streamInfo(ctx, r.client.prefix.EventsStream())
	return err == nil && (stream.Cluster == nil || stream.Cluster.Leader == consumer.Cluster.Leader), err
}

func (r *reader) api(verb, consumer string) string {
	return jetstream.DefaultAPIPrefix + "CONSUMER." + verb + "." + r.client.prefix.EventsStream() + "." + consumer
}

// orient makes the position one that the stream, as it is now, can start from.
func (r *reader) orient(ctx context.Context) error {
	if r.at.after.seq == 0 && (!r.at.since.IsZero() || r.at.sent.IsZero()) {
		return nil
	}
	info, err := r.client.streamInfo(ctx, r.client.prefix.EventsStream())
	switch {
	case err != nil:
		return err
	case r.at.after.seq == 0:
		// Only the time elapsed is taken from our clock, which may be set wrongly.
		// The monotonic clock stands still while the machine sleeps.
		elapsed := max(time.Since(r.at.sent), time.Since(r.at.sent.Round(0)))
		r.at.since = info.TimeStamp.Add(-elapsed - elapsed/1000 - clockSlack)
	case r.at.after.predates(info):
		if r.at = (position{}); r.anew != nil {
			r.anew()
		}
	}
	return nil
}

func (r *reader) open(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	c, stream := r.client, r.client.prefix.EventsStream()
	if err := r.orient(ctx); err != nil {
		return nil, err
	}
	config := jetstream.ConsumerConfig{
		Name: rand.Text(), FilterSubject: r.filter, AckPolicy: jetstream.AckNonePolicy,
		MemoryStorage: true, Replicas: 1, InactiveThreshold: abandoned,
	}
	switch {
	case r.at.after.seq > 0:
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, r.at.after.seq+1
	case !r.at.since.IsZero():
		config.DeliverPolicy, config.OptStartTime = jetstream.DeliverByStartTimePolicy, &r.at.since
	}
	consumer, err := attempt(ctx, c, r.api("CREATE", config.Name), func(ctx context.Context) (jetstream.Consumer, error) {
		return c.js.CreateConsumer(ctx, stream, config)
	})
	if errors.Is(err, jetstream.ErrMaximumConsumersLimit) {
		return nil, fmt.Errorf("the stream %s has as many readers as it allows", stream) // worth waiting out
	}
	if err != nil {
		return nil, c.streamError(err, stream)
	}
	return consumer.CachedInfo(), nil
}

// consume returns nil when no more is wanted, and an error if this consumer has
// no more, or can no longer be trusted.
func (r *reader) consume(ctx context.Context, info *jetstream.ConsumerInfo, each func(stored) bool) error {
	if r.finite && info.NumPending == 0 {
		return errAtEnd
	}
	c := r.client
	inbox, next := c.nc.NewInbox(), r.api("MSG.NEXT", info.Name)
	msgs := make(chan *nats.Msg, pullMessages+1)
	sub, err := c.nc.ChanSubscribe(inbox, msgs)
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }()
	pull := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, pullMessages, pullBytes+c.nc.MaxPayload(), c.limits.attempt)
	connection := c.nc.Stats().Reconnects
	tick := time.NewTicker(c.limits.silence / 4)
	defer tick.Stop()
	var delivered uint64
	var heard time.Time
	for due := 0; ; {
		if due == 0 {
			if err := c.nc.PublishRequest(next, inbox, pull); err != nil {
				return err
			}
			due, heard = pullMessages, time.Now()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tick.C:
			switch {
			case len(msgs) > 0:
			case c.nc.IsClosed():
				return nats.ErrConnectionClosed
			case c.nc.Stats().Reconnects != connection:
				return errLostPlace
			case time.Since(heard) > 2*c.limits.attempt:
				return c.explain(context.DeadlineExceeded, next)
			}
		case msg := <-msgs:
			meta, err := msg.Metadata()
			if err != nil {
				// The end of a pull says how much of it was left, which shows a lost tail.
				if msg.Header.Get("Nats-Pending-Messages") != strconv.Itoa(due) || (r.finite && due == pullMessages) {
					return errLostPlace
				}
				due = 0
				continue
			}
			if delivered++; meta.Sequence.Consumer != delivered {
				return errLostPlace
			}
			due, heard = due-1, time.Now()
			r.at.after = mark{meta.Sequence.Stream, meta.Timestamp.UnixNano()}
			if event, ok := c.parse(msg); ok && !each(stored{event, r.at.after, len(msg.Data)}) {
				return nil
			}
			if r.finite && (meta.NumPending == 0 || delivered >= info.NumPending) {
				return errAtEnd
			}
		}
	}
}

// parse reads an event. Other things can land on an event's subject, such as a
// reply that somebody directed there.
func (c *Client) parse(msg *nats.Msg) (schema.Event, bool) {
	event, err := schema.ParseEvent(msg.Data)
	return event, err == nil && msg.Subject == c.prefix.Event(event.Session, string(event.Type))
}
