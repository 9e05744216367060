package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/test/fleet"
	"github.com/turnbridge/turnbridge/test/natstest"
)

// faultKind is a way to hurt a worker or, with no onWorker, a node.
type faultKind struct {
	name        string
	least, most float64 // how long it lasts, in leases
	// onWorker calls wait while the fault is in force, and heals it.
	onWorker func(ctx context.Context, w *worker, wait func()) error
}

type fault struct {
	faultKind
	target    int
	at, lasts time.Duration
}

var faultKinds = []faultKind{
	{"worker killed", 0, 0.4, func(ctx context.Context, w *worker, wait func()) error {
		w.Kill()
		wait()
		return w.start(ctx)
	}},
	{"machine lost", 0, 0.4, func(ctx context.Context, w *worker, wait func()) error {
		w.Kill()
		wait()
		w.machine++
		return w.start(ctx)
	}},
	{"short freeze", 0.1, 0.9, freeze},
	{"long freeze", 1.1, 2.4, freeze},
	{"drain", 0, 0, func(ctx context.Context, w *worker, _ func()) error {
		if err := w.drain(ctx); err != nil {
			return err
		}
		return w.start(ctx)
	}},
	{"Codex killed", 0, 0, func(ctx context.Context, w *worker, _ func()) error {
		return fleet.Until(ctx, w.KillCodex)
	}},
	{"connection cut", 0, 0.5, disturb((*natstest.Proxy).Refuse)},
	{"black hole", 0.3, 2.2, disturb((*natstest.Proxy).BlackHole)},
	{"node killed", 0.1, 1.2, nil},
}

func freeze(_ context.Context, w *worker, wait func()) error {
	w.Freeze()
	wait()
	w.Thaw()
	return nil
}

func disturb(how func(*natstest.Proxy)) func(context.Context, *worker, func()) error {
	return func(_ context.Context, w *worker, wait func()) error {
		for _, proxy := range w.proxies {
			how(proxy)
			defer proxy.Resume()
		}
		wait()
		return nil
	}
}

// worker is one place in the fleet, filled by one process after another.
type worker struct {
	*fleet.Process
	site    fleet.Site
	number  int
	machine int
	proxies []*natstest.Proxy // one to each node
	turn    chan struct{}     // held by the fault in force
}

func (w *worker) name() string { return fmt.Sprintf("w%d-%d", w.number, w.machine) }

func (w *worker) start(ctx context.Context) error {
	var urls []string
	for _, proxy := range w.proxies {
		urls = append(urls, proxy.URL())
	}
	p, err := w.site.Serve(ctx, w.name(), strings.Join(urls, ","),
		fmt.Sprint("RETENTION=", streams.Retention), fmt.Sprint("QUEUE_LIMIT=", streams.QueueLimit),
		fmt.Sprint("INBOX_BYTES=", streams.InboxBytes), fmt.Sprint("EVENT_BYTES=", streams.EventBytes))
	if err == nil {
		w.Process = p
	}
	return err
}

func (w *worker) drain(ctx context.Context) error {
	w.Signal(syscall.SIGTERM)
	if err := w.Wait(ctx); err != nil {
		tail := w.Tail()
		w.Signal(syscall.SIGQUIT) // for its goroutines in the log
		dumping, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		defer cancel()
		_ = w.Wait(dumping)
		return fmt.Errorf("%s did not drain: %w\n%s", w.name(), err, tail)
	}
	return nil
}

// cause waits until the fault's target is free of the last, and then goes on in
// the background. Only one node is down at a time.
func (r *runner) cause(ctx context.Context, f fault) {
	turn := r.nodeTurn
	if f.onWorker != nil {
		turn = r.workers[f.target].turn
	}
	turn <- struct{}{}
	r.healing.Go(func() {
		defer func() { <-turn }()
		ctx, cancel := context.WithTimeout(ctx, f.lasts+patience)
		defer cancel()
		if err := r.inflict(ctx, f); err != nil {
			r.fail(fmt.Errorf("%s: %w", f.name, err))
		}
	})
}

func (r *runner) inflict(ctx context.Context, f fault) error {
	wait := func() { _ = store.Sleep(ctx, f.lasts) }
	announce := func(name string, p *fleet.Process) error {
		r.logf("%s: %s, %s", f.name, name, f.lasts.Round(time.Millisecond))
		if p.Exited() {
			return errors.New(name + " had ended by itself:\n" + p.Tail())
		}
		return nil
	}
	if f.onWorker != nil {
		w := r.workers[f.target]
		if err := announce(w.name(), w.Process); err != nil {
			return err
		}
		return f.onWorker(ctx, w, wait)
	}
	node := r.cluster[f.target]
	if err := announce(node.Name, node.Process); err != nil {
		return err
	}
	node.Kill()
	wait()
	return node.Start(ctx)
}
