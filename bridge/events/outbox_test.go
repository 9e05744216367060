package events_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/events"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/natstest"
)

func openStore(t *testing.T, conn *nats.Conn) *store.Store {
	s, err := store.Open(t.Context(), conn, store.Config{
		Prefix: subjects.Default, Retention: time.Hour, QueueLimit: 1, InboxBytes: 1 << 20, EventBytes: 1 << 20,
	})
	assert.OK(t, err)
	return s
}

func TestABatchThatIsPartlyStoredIsFinishedInOrder(t *testing.T) {
	for name, batches := range map[string]bool{"in batches": true, "on a server without them": false} {
		t.Run(name, func(t *testing.T) {
			conn := natstest.Connect(t, natstest.New(t).URL())
			s := openStore(t, conn)
			configure := func(change func(*jetstream.StreamConfig)) {
				config := s.Events.CachedInfo().Config
				change(&config)
				_, err := s.JS.UpdateStream(t.Context(), config)
				assert.OK(t, err)
			}
			configure(func(c *jetstream.StreamConfig) { c.AllowBatchPublish = batches })
			s = openStore(t, conn)
			// With so short a window, only the publisher can keep out a repeat.
			configure(func(c *jetstream.StreamConfig) {
				c.Subjects, c.Duplicates = []string{s.Prefix.Event("*", "turn.*")}, 100*time.Millisecond
			})
			// It hears what the stream does not, so that the publisher waits in vain.
			missed, err := conn.SubscribeSync(s.Prefix.Event("*", "diff.*"))
			assert.OK(t, err)

			hold := make(chan struct{})
			publisher, err := events.NewPublisher(s, "", func(schema.Event) { <-hold })
			assert.OK(t, err)
			defer publisher.Close()
			out := publisher.Open(t.Context(), "s", 1)
			defer out.Close()
			const total = 8
			for i := 1; i <= total; i++ {
				if i == total-1 {
					out.Emit(events.Job{}, &schema.DiffUpdated{})
				} else {
					out.Emit(events.Job{}, &schema.TurnWarning{Message: strconv.Itoa(i)})
				}
			}
			close(hold)
			for range 2 {
				_, err = missed.NextMsgWithContext(t.Context())
				assert.OK(t, err)
			}
			assert.OK(t, missed.Unsubscribe())
			configure(func(*jetstream.StreamConfig) {})
			assert.OK(t, out.Flush())

			var stored uint64
			for msg, err := range s.Events.Scan(t.Context(), s.Prefix.Events("s"), 0) {
				assert.OK(t, err)
				event, err := schema.ParseEvent(msg.Data)
				assert.OK(t, err)
				if stored++; event.Sequence != schema.EpochSpan+stored {
					t.Fatalf("event %d has the sequence %d", stored, event.Sequence)
				}
			}
			if stored != total {
				t.Errorf("%d events of %d are stored", stored, total)
			}
		})
	}
}
