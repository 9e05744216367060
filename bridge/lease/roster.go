package lease

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/subjects"
)

// Roster follows the fleet's heartbeats.
type Roster struct {
	store *store.Store
	sub   *nats.Subscription

	mu    sync.Mutex
	heard map[string]heard
}

type heard struct {
	Beat
	at time.Time
}

func (h heard) silentFor(leases float64) bool {
	return h.Stopped || time.Since(h.at).Seconds() > leases*h.Lease.Seconds()
}

const deadAfter = 1.5

func newRoster(ctx context.Context, s *store.Store) (*Roster, error) {
	r := &Roster{store: s, heard: map[string]heard{}}
	all := s.Names.Heartbeat(subjects.Any)
	var err error
	if r.sub, err = s.Conn.Subscribe(all, func(msg *nats.Msg) { r.note(msg.Data) }); err != nil {
		return nil, err
	}
	for msg, err := range s.State.Scan(ctx, all, 0) {
		if err != nil {
			r.close()
			return nil, err
		}
		r.note(msg.Data)
	}
	return r, nil
}

func (r *Roster) close() { _ = r.sub.Unsubscribe() }

// note returns the newest that is known of the beat's sender.
func (r *Roster) note(body []byte) heard {
	var beat Beat
	if json.Unmarshal(body, &beat) != nil {
		return heard{at: time.Now(), Beat: Beat{Lease: time.Hour}}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if beat.Sent > r.heard[beat.Instance].Sent {
		r.heard[beat.Instance] = heard{Beat: beat, at: time.Now()}
	}
	return r.heard[beat.Instance]
}

// Workers returns the workers heard within their lease.
func (r *Roster) Workers() []Beat {
	r.mu.Lock()
	defer r.mu.Unlock()
	var live []Beat
	for _, h := range r.heard {
		if !h.silentFor(1) {
			live = append(live, h.Beat)
		}
	}
	slices.SortFunc(live, func(a, b Beat) int {
		return cmp.Or(cmp.Compare(a.Worker, b.Worker), cmp.Compare(a.Instance, b.Instance))
	})
	return live
}

// Dead reports whether every turn that the worker began before this call has
// stopped. Act on it only by compare-and-set on a record read before the call.
func (r *Roster) Dead(ctx context.Context, instance string) (bool, error) {
	r.mu.Lock()
	before, known := r.heard[instance]
	r.mu.Unlock()
	// Judged before the read, which then shows that nothing came meanwhile.
	overdue := known && before.silentFor(deadAfter)
	msg, err := r.store.State.Last(ctx, r.store.Names.Heartbeat(instance))
	if err != nil {
		return false, err
	}
	if msg != nil {
		if now := r.note(msg.Data); !now.Stopped && (!overdue || now.Sent != before.Sent) {
			return false, nil
		}
		if err := r.store.State.Delete(ctx, msg.Sequence); err != nil {
			return false, err
		}
	}
	r.forget(instance)
	return true, nil
}

func (r *Roster) forget(instance string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.heard, instance)
}

// bury removes the lease of a worker whose processes are known to be gone.
func (r *Roster) bury(ctx context.Context, instance string) error {
	r.forget(instance)
	msg, err := r.store.State.Last(ctx, r.store.Names.Heartbeat(instance))
	if msg == nil {
		return err
	}
	return r.store.State.Delete(ctx, msg.Sequence)
}

// Sweep removes the leases of dead workers.
func (r *Roster) Sweep(ctx context.Context) error {
	r.mu.Lock()
	all := maps.Clone(r.heard)
	r.mu.Unlock()
	for instance, h := range all {
		if h.silentFor(deadAfter) {
			if _, err := r.Dead(ctx, instance); err != nil {
				return err
			}
		}
	}
	return nil
}
