package client

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/nudge"
)

// feed brings a session's events to all of this client's runs in it, decoded
// once. It starts as a plain subscription, which costs the server next to
// nothing, and moves to the stream if that may have missed something.
type feed struct {
	client  *Client
	session string
	users   int // guarded by client.mu
	sub     *nats.Subscription
	reading sync.WaitGroup

	mu      sync.Mutex
	unnamed []*tap            // still without a receipt, so they get every event
	byJob   map[string][]*tap // by job id
	bySeq   map[uint64]*tap   // by receipt, for rejections
	last    uint64            // the last sequence seen live
	broken  bool              // live events are no longer passed on
	stop    context.CancelFunc
	failed  bool // the stream could not be read
}

// tap is one run's share of a feed. Its fields are guarded by feed.mu.
type tap struct {
	ref     Ref
	ready   nudge.Chan
	queue   []stored
	size    int
	dropped bool // the feed has given up on it; the queue is still good
}

func (c *Client) join(ref Ref) (*feed, *tap, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.feeds[ref.Session]
	if f == nil {
		f = &feed{client: c, session: ref.Session, byJob: map[string][]*tap{}, bySeq: map[uint64]*tap{}}
		var err error
		if f.sub, err = c.nc.Subscribe(c.prefix.Events(ref.Session), f.live); err != nil {
			return nil, nil, err
		}
		c.feeds[ref.Session] = f
	}
	f.users++
	f.mu.Lock()
	defer f.mu.Unlock()
	t := &tap{ref: ref, ready: nudge.New(), dropped: f.failed}
	f.unnamed = append(f.unnamed, t)
	return f, t, nil
}

func without(taps []*tap, t *tap) []*tap {
	return slices.DeleteFunc(taps, func(other *tap) bool { return other == t })
}

// name narrows a tap to its job, once the receipt is in.
func (f *feed) name(t *tap, ref Ref) {
	f.mu.Lock()
	defer f.mu.Unlock()
	t.ref, f.unnamed = ref, without(f.unnamed, t)
	f.byJob[ref.ID], f.bySeq[ref.Seq] = append(f.byJob[ref.ID], t), t
}

func (f *feed) leave(t *tap) {
	f.mu.Lock()
	f.unnamed = without(f.unnamed, t)
	delete(f.bySeq, t.ref.Seq)
	if f.byJob[t.ref.ID] = without(f.byJob[t.ref.ID], t); len(f.byJob[t.ref.ID]) == 0 {
		delete(f.byJob, t.ref.ID)
	}
	f.mu.Unlock()

	c := f.client
	c.mu.Lock()
	f.users--
	last := f.users == 0
	if last {
		delete(c.feeds, f.session)
	}
	c.mu.Unlock()
	if !last {
		return
	}
	f.endLive()
	f.mu.Lock()
	if f.stop != nil {
		f.stop()
	}
	f.mu.Unlock()
	f.reading.Wait()
}

func (f *feed) endLive() {
	f.mu.Lock()
	f.broken = true
	f.mu.Unlock()
	_ = f.sub.Unsubscribe()
}

func (f *feed) live(msg *nats.Msg) {
	event, ok := f.client.parse(msg)
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case !ok || f.broken || event.Epoch == 0 || event.Sequence == f.last:
	case f.last == 0 || event.Sequence == f.last+1:
		f.last = event.Sequence
		f.deliver(stored{Event: event, size: len(msg.Data)})
	default:
		// A new epoch counts as a gap: nothing says where the old one ended.
		f.broken = true
		f.startReading()
	}
}

// deliver never blocks, so that a slow run holds up no other.
func (f *feed) deliver(e stored) {
	put := func(t *tap) {
		if t.dropped = t.dropped || t.size > f.client.limits.backlog; !t.dropped {
			t.queue, t.size = append(t.queue, e), t.size+e.size
		}
		t.ready.Send()
	}
	for _, t := range f.unnamed {
		put(t)
	}
	for _, t := range f.byJob[e.Job] {
		put(t)
	}
	if t := f.bySeq[receipt(e.Event)]; t != nil && t.ref.ID != e.Job {
		put(t)
	}
}

func (f *feed) take(t *tap) (events []stored, dropped bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	events, t.queue, t.size = t.queue, nil, 0
	return events, t.dropped
}

// doubt moves the feed to the stream. Live events flow until that is ready.
func (f *feed) doubt() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.startReading()
}

func (f *feed) taps() []*tap {
	all := slices.Clone(f.unnamed)
	for _, t := range f.bySeq {
		all = append(all, t)
	}
	return all
}

func (f *feed) startReading() {
	if f.stop != nil {
		return
	}
	c := f.client
	r := reader{client: c, filter: c.prefix.Events(f.session), at: position{sent: time.Now()}, opened: f.endLive}
	for _, t := range f.taps() {
		if t.ref.sent.Before(r.at.sent) {
			r.at.sent = t.ref.sent
		}
	}
	var ctx context.Context
	ctx, f.stop = context.WithCancel(context.Background())
	f.reading.Go(func() {
		// Each run then reads for itself, and so meets the error itself.
		_ = r.read(ctx, func(e stored) bool {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.deliver(e)
			return true
		})
		f.mu.Lock()
		defer f.mu.Unlock()
		f.failed = true
		for _, t := range f.taps() {
			t.dropped = true
			t.ready.Send()
		}
	})
}
