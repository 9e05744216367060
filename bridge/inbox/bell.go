package inbox

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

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
}

// Doorbell hands out the bells that all workers share. Work bells are taken
// only with a slot free; control bells always.
type Doorbell struct {
	conn          *nats.Conn
	work, control jetstream.Consumer
}

// pullFor bounds how long a pull request that NATS lost goes unnoticed.
const pullFor = time.Second

// NewDoorbell creates the shared consumers. A bell rings again after ackWait.
func NewDoorbell(ctx context.Context, s *store.Store, ackWait time.Duration) (*Doorbell, error) {
	consumer := func(name string, kinds ...subjects.Kind) (jetstream.Consumer, error) {
		return store.Retry(ctx, func(ctx context.Context) (jetstream.Consumer, error) {
			have, err := s.Inbox.Consumer(ctx, name)
			if err == nil && have.CachedInfo().Config.AckWait == ackWait {
				return have, nil
			}
			return s.Inbox.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
				Durable: name, FilterSubjects: s.Prefix.Captured(kinds...), HeadersOnly: true,
				AckWait: ackWait, MaxAckPending: -1, MaxDeliver: -1, MaxWaiting: 8192,
			})
		})
	}
	work, err := consumer(subjects.WorkConsumer, subjects.Turn, subjects.Mail, subjects.Wake)
	if err != nil {
		return nil, err
	}
	control, err := consumer(subjects.ControlConsumer, Controls...)
	return &Doorbell{conn: s.Conn, work: work, control: control}, err
}

// Work passes up to n work bells to ring as they come, for about a second.
func (d *Doorbell) Work(ctx context.Context, n int, ring func(Bell)) error {
	return pull(ctx, d.work, n, ring)
}

// Control does the same for control bells.
func (d *Doorbell) Control(ctx context.Context, n int, ring func(Bell)) error {
	return pull(ctx, d.control, n, ring)
}

func pull(ctx context.Context, consumer jetstream.Consumer, n int, ring func(Bell)) error {
	// The client asks the server to stop a tenth before this deadline, so no bell
	// is sent to a reader that has left.
	limited, cancel := context.WithTimeout(ctx, pullFor)
	defer cancel()
	batch, err := consumer.Fetch(n, jetstream.FetchContext(limited))
	if err != nil {
		return err
	}
	for msg := range batch.Messages() {
		if meta, err := msg.Metadata(); err == nil {
			ring(Bell{Subject: msg.Subject(), Seq: meta.Sequence.Stream, Reply: msg.Reply()})
		}
	}
	if err := batch.Error(); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}

// Ack ends a bell. Like the others it takes nil, and ignores failure: the bell
// only rings again.
func (d *Doorbell) Ack(b *Bell) { d.tell(b, "+ACK") }

// Return puts a bell back at the front of the queue.
func (d *Doorbell) Return(b *Bell) { d.tell(b, "-NAK") }

// Hold keeps a bell from ringing again for another ackWait.
func (d *Doorbell) Hold(b *Bell) { d.tell(b, "+WPI") }

func (d *Doorbell) tell(b *Bell, word string) {
	if b != nil {
		_ = d.conn.Publish(b.Reply, []byte(word))
	}
}
