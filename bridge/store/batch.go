package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// Batcher stores several messages in one round trip, as a JetStream fast batch.
// The server ends such a batch at the first message that is missing or refused,
// so whatever happens, those that it has stored are the first ones.
type Batcher struct {
	conn   *nats.Conn
	sub    *nats.Subscription
	inbox  string // ends with a dot
	idStem string // batches' ids are stream-wide

	mu      sync.Mutex
	count   uint64
	waiting map[string]chan receipt
}

// What a message does to its batch.
const (
	opStart  = 0
	opAppend = 1
	opCommit = 2
)

var errUnconfirmed = errors.New("JetStream did not confirm the whole batch")

// NewBatcher starts to listen for receipts.
func NewBatcher(conn *nats.Conn) (b *Batcher, err error) {
	b = &Batcher{conn: conn, inbox: conn.NewInbox() + ".", idStem: rand.Text()[:12], waiting: map[string]chan receipt{}}
	b.sub, err = conn.Subscribe(b.inbox+">", b.replied)
	return b, err
}

// Close stops listening.
func (b *Batcher) Close() { _ = b.sub.Unsubscribe() }

func (b *Batcher) replied(msg *nats.Msg) {
	r := parseReceipt(msg.Data)
	if r.Type == "ack" { // of a part, for flow control
		return
	}
	id, _, _ := strings.Cut(msg.Subject[len(b.inbox):], ".")
	if verdict := b.forget(id); verdict != nil {
		verdict <- r
	}
}

func (b *Batcher) forget(id string) chan receipt {
	b.mu.Lock()
	defer b.mu.Unlock()
	verdict := b.waiting[id]
	delete(b.waiting, id)
	return verdict
}

// Try publishes messages for one stream, once, and calls sent before it waits for
// them to be stored. More than one need a stream that allows batches.
func (b *Batcher) Try(ctx context.Context, msgs []*nats.Msg, sent func()) error {
	verdict := make(chan receipt, 1)
	b.mu.Lock()
	b.count++
	id := b.idStem + strconv.FormatUint(b.count, 36)
	b.waiting[id] = verdict
	b.mu.Unlock()
	defer b.forget(id)

	var err error
	for i := 0; i < len(msgs) && err == nil; i++ {
		msg := *msgs[i]
		if msg.Reply = b.inbox + id; len(msgs) > 1 {
			op := opAppend
			switch i {
			case 0:
				op = opStart
			case len(msgs) - 1:
				op = opCommit
			}
			msg.Reply = fmt.Sprintf("%s.%d.fail.%d.%d.$FI", msg.Reply, len(msgs), i+1, op)
		}
		err = b.conn.PublishMsg(&msg)
	}
	if sent(); err != nil {
		return err
	}
	late := time.NewTimer(firstTimeout)
	defer late.Stop()
	select {
	case r := <-verdict:
		if r.Type == "" && r.err() == nil && max(r.Count, 1) == len(msgs) {
			return nil
		}
	case <-late.C:
	case <-ctx.Done():
	}
	return errUnconfirmed
}
