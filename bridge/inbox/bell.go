package inbox

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/nudge"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/subjects"
)

// Bell says that the inbox has something for a session. JetStream rings it
// again until it is acknowledged, which makes it the failure detector: while a
// session has work, its newest bell stays unacknowledged. An older bell can be
// acknowledged by anyone who holds a newer one, however late.
type Bell struct {
	Subject string `json:"subject"`
	Seq     uint64 `json:"seq"`
	Reply   string `json:"reply"` // any worker can settle the bell through this

	// A job's bell brings the job, to the worker that hears it first.
	job   *Entry
	after uint64 // the session has no entry between this and the job
}

// JobAfter returns the bell's job if that is known to be the first entry of its
// session's log after seq, and otherwise nil. It may have been deleted since.
func (b *Bell) JobAfter(seq uint64) *Entry {
	if b == nil || seq < b.after || seq >= b.Seq {
		return nil
	}
	return b.job
}

// Doorbell hands out the bells that all workers share. Work bells are taken
// only with a slot free; control bells always.
type Doorbell struct {
	conn   *nats.Conn
	prefix subjects.Prefix
}

const (
	// pullFor bounds how long a pull request that NATS lost goes unnoticed.
	pullFor = time.Second
	// pullBytes keeps the jobs of one pull below what the server holds for a connection.
	pullBytes = 32 << 20
	// pullPause follows a request that failed.
	pullPause     = 50 * time.Millisecond
	statusExpired = "408"
)

// NewDoorbell creates the shared consumers. A bell rings again after ackWait.
func NewDoorbell(ctx context.Context, s *store.Store, ackWait time.Duration) (*Doorbell, error) {
	consumer := func(name string, filters []string) (jetstream.Consumer, error) {
		headersOnly := name == subjects.ControlConsumer
		return store.Retry(ctx, func(ctx context.Context) (jetstream.Consumer, error) {
			have, err := s.Inbox.Consumer(ctx, name)
			if err == nil && have.CachedInfo().Config.AckWait == ackWait && have.CachedInfo().Config.HeadersOnly == headersOnly {
				return have, nil
			}
			return s.Inbox.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
				Durable: name, FilterSubjects: filters, HeadersOnly: headersOnly,
				AckWait: ackWait, MaxAckPending: -1, MaxDeliver: -1, MaxWaiting: 8192,
			})
		})
	}
	_, err := consumer(subjects.WorkConsumer, s.Prefix.Captured(subjects.Turn, subjects.Mail, subjects.Wake))
	if err != nil {
		return nil, err
	}
	_, err = consumer(subjects.ControlConsumer, append(s.Prefix.Captured(Controls...), s.Prefix.Unnamed()))
	return &Doorbell{conn: s.Conn, prefix: s.Prefix}, err
}

// Work passes work bells to ring until ctx ends, asking each time for as many
// as room allows. Room waits until it can return more than 0, or ctx has ended.
func (d *Doorbell) Work(ctx context.Context, room func(context.Context) int, ring func(Bell)) {
	d.pull(ctx, subjects.WorkConsumer, func(ctx context.Context) int {
		return min(room(ctx), max(1, pullBytes/max(1, int(d.conn.MaxPayload()))))
	}, ring)
}

// Control does the same for control bells.
func (d *Doorbell) Control(ctx context.Context, room func(context.Context) int, ring func(Bell)) {
	d.pull(ctx, subjects.ControlConsumer, room, ring)
}

// pull has one subscription for all its requests, unlike the client's Fetch, so
// a bell that comes late, or as the worker stops, is not left to time out.
func (d *Doorbell) pull(ctx context.Context, consumer string, room func(context.Context) int, ring func(Bell)) {
	var wanted atomic.Int64
	var heard witness
	spent, closed := nudge.New(), make(chan struct{})
	inbox := d.conn.NewInbox()
	sub, err := d.conn.Subscribe(inbox, func(msg *nats.Msg) {
		meta, err := msg.Metadata()
		if err == nil {
			bell := Bell{Subject: msg.Subject, Seq: meta.Sequence.Stream, Reply: msg.Reply}
			kind, session, _ := d.prefix.ParseInput(msg.Subject)
			if bell.after = heard.hear(session, bell.Seq); kind == subjects.Turn {
				bell.job = &Entry{kind, &store.Msg{Subject: msg.Subject, Sequence: bell.Seq, Header: msg.Header, Data: msg.Data, Time: meta.Timestamp}}
			}
			ring(bell)
		} else if msg.Header.Get("Status") != statusExpired {
			_ = store.Sleep(ctx, pullPause)
		}
		if err != nil || wanted.Add(-1) == 0 {
			spent.Send()
		}
	})
	if err != nil {
		return // the connection is closed
	}
	sub.SetClosedHandler(func(string) { close(closed) })
	lost := time.NewTimer(pullFor)
	defer lost.Stop()
	for n := room(ctx); n > 0; n = room(ctx) {
		wanted.Store(int64(n))
		lost.Reset(pullFor + pullFor/4)
		if d.conn.PublishRequest(d.prefix.Pull(consumer), inbox, fmt.Appendf(nil, `{"batch":%d,"expires":%d}`, n, pullFor)) != nil {
			lost.Reset(pullPause)
		}
		select {
		case <-spent:
		case <-lost.C:
		case <-ctx.Done():
		}
	}
	if lost.Reset(pullFor); d.conn.IsConnected() && sub.Drain() == nil {
		select {
		case <-closed:
		case <-lost.C:
		}
	}
	_ = sub.Unsubscribe()
}

// Ack ends a bell. Like the others it takes nil, and ignores failure: the bell
// only rings again.
func (d *Doorbell) Ack(b *Bell) { d.tell(b, "+ACK") }

// Return puts a bell back at the front of the queue. A busy server now and then
// leaves such a one until its ackWait is over, so a wake follows it.
func (d *Doorbell) Return(b *Bell) {
	if d.tell(b, "-NAK"); b == nil {
		return
	}
	if _, session, err := d.prefix.ParseInput(b.Subject); err == nil {
		_ = d.conn.Publish(d.prefix.Input(subjects.Wake, session), nil)
	}
}

// Hold keeps a bell from ringing again for another ackWait.
func (d *Doorbell) Hold(b *Bell) { d.tell(b, "+WPI") }

func (d *Doorbell) tell(b *Bell, word string) {
	if b != nil {
		_ = d.conn.Publish(b.Reply, []byte(word))
	}
}
