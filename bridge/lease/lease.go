// Package lease tells a worker whether it may still run turns, and whether
// another has certainly stopped running its own.
//
// A worker stores a heartbeat ten times a lease. It stops its turns when none
// that it sent in the last 1.25 leases was confirmed, so an outage shorter than
// a lease stops nothing. Others count it dead when they have seen no new one for
// 1.5 leases. Each side reads only its own monotonic clock.
package lease

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// ErrLapsed is why a term ends.
var ErrLapsed = errors.New("the worker could not confirm its lease with NATS")

// Beat is a heartbeat.
type Beat struct {
	Format int           `json:"format"`
	Sent   time.Duration `json:"sent"` // since the worker started
	Lease  time.Duration `json:"lease"`
	Disk   string        `json:"disk"` // of its workspace
	// Attached says that it is a client of someone else's app-server.
	Attached bool `json:"attached,omitempty"`
	Stopped  bool `json:"stopped,omitempty"`
	schema.WorkerStatus
}

// Config describes a worker's lease.
type Config struct {
	Instance string
	Length   time.Duration
	// Dir is the state directory, where workers of one machine see each other end.
	Dir string
	// Describe says what goes in each heartbeat.
	Describe func() Beat
	// Alive is called often with how long the worker's processes may live on if
	// it is not called again.
	Alive func(time.Duration)
	// Lapsed must end the worker's processes.
	Lapsed func()
}

// Lease is one worker's lease, and its view of the others'.
type Lease struct {
	*Roster
	// Crashed lists the workers that had died on this machine when this one started.
	Crashed []string

	cfg      Config
	start    time.Time
	presence *flock.Flock
	replies  *nats.Subscription
	acks     chan *nats.Msg
	stop     context.CancelFunc
	done     chan struct{}

	mu    sync.Mutex
	term  context.Context // nil while lapsed
	end   context.CancelCauseFunc
	until time.Time
	valid chan struct{} // closed when a term begins
}

// Start takes the lease, and keeps it until Close.
func Start(ctx context.Context, s *store.Store, cfg Config) (*Lease, error) {
	roster, err := newRoster(ctx, s)
	if err != nil {
		return nil, err
	}
	l := &Lease{Roster: roster, cfg: cfg, start: time.Now(), acks: make(chan *nats.Msg, 64), done: make(chan struct{}), valid: make(chan struct{})}
	inbox := s.Conn.NewInbox()
	if l.presence, err = l.announce(ctx); err == nil {
		l.replies, err = s.Conn.ChanSubscribe(inbox+".*", l.acks)
	}
	if err != nil {
		l.withdraw()
		roster.close()
		return nil, err
	}
	keeping, stop := context.WithCancel(context.Background())
	l.stop = stop
	go l.keep(keeping, inbox)
	if _, err := l.Term(ctx); err != nil {
		l.Close(ctx)
		return nil, err
	}
	return l, nil
}

// Term waits until the lease is confirmed, and returns a context that ends with
// ErrLapsed when it no longer is.
func (l *Lease) Term(ctx context.Context) (context.Context, error) {
	for {
		l.mu.Lock()
		term, valid := l.term, l.valid
		l.mu.Unlock()
		if term != nil {
			return term, nil
		}
		select {
		case <-valid:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// Held reports whether the lease is confirmed now.
func (l *Lease) Held() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.term != nil && time.Now().Before(l.until)
}

func (l *Lease) keep(ctx context.Context, inbox string) {
	defer close(l.done)
	ticker := time.NewTicker(l.cfg.Length / 10)
	defer ticker.Stop()
	lapse := time.NewTimer(l.cfg.Length)
	defer lapse.Stop()
	defer l.endTerm()
	var until time.Time
	l.beat(inbox)
	for {
		var ack *nats.Msg
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			l.beat(inbox)
		case <-lapse.C:
		case ack = <-l.acks:
		}
		// Before any renewal: after a freeze, a fresh receipt must not hide the gap.
		if !until.IsZero() && !time.Now().Before(until) {
			until = time.Time{}
			l.endTerm()
			l.cfg.Lapsed()
		}
		renewed := l.confirmed(ack)
		fresh := until.IsZero()
		if renewed.After(until) && time.Now().Before(renewed) {
			until = renewed
			lapse.Reset(time.Until(until))
		}
		if until.IsZero() {
			continue
		}
		l.cfg.Alive(min(l.cfg.Length, time.Until(until)))
		l.mu.Lock()
		if l.until = until; fresh {
			l.term, l.end = context.WithCancelCause(context.Background())
			close(l.valid)
		}
		l.mu.Unlock()
	}
}

func (l *Lease) endTerm() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.term != nil {
		l.end(ErrLapsed)
		l.term, l.valid = nil, make(chan struct{})
	}
}

func (l *Lease) describe() Beat {
	beat := l.cfg.Describe()
	beat.Format, beat.Instance, beat.Sent, beat.Lease = store.Format, l.cfg.Instance, time.Since(l.start), l.cfg.Length
	return beat
}

// beat does not wait for its receipt, whose subject says when it was sent.
func (l *Lease) beat(inbox string) {
	beat := l.describe()
	body, _ := json.Marshal(beat)
	_ = l.store.Conn.PublishRequest(l.store.Names.Heartbeat(beat.Instance), inbox+"."+strconv.FormatInt(int64(beat.Sent), 10), body)
}

// confirmed returns when the lease ends by this receipt, or zero.
func (l *Lease) confirmed(ack *nats.Msg) time.Time {
	var receipt struct{ Seq uint64 }
	if ack == nil || json.Unmarshal(ack.Data, &receipt) != nil || receipt.Seq == 0 {
		return time.Time{}
	}
	sent, err := strconv.ParseInt(subjects.Last(ack.Subject), 10, 64)
	if err != nil {
		return time.Time{}
	}
	return l.start.Add(time.Duration(sent) + l.cfg.Length*5/4)
}

// Close gives up the lease. The worker's processes must have ended.
func (l *Lease) Close(ctx context.Context) {
	l.stop()
	<-l.done
	_ = l.replies.Unsubscribe()
	l.close()
	defer l.withdraw()
	beat := l.describe()
	beat.Stopped = true
	body, _ := json.Marshal(beat)
	// Failing that, the others wait out the lease.
	if seq, err := l.store.State.Put(ctx, l.store.Names.Heartbeat(beat.Instance), body); err == nil {
		_ = l.store.State.Delete(ctx, seq)
	}
}
