package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/fleet"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

// patience is how long the fleet may make no progress.
const patience = 90 * time.Second

// streams are the workers' settings too, so opening the store changes nothing.
var streams = store.Config{Prefix: subjects.Default, Retention: 24 * time.Hour, QueueLimit: 100_000, InboxBytes: 1 << 30, EventBytes: 4 << 30}

// runner is one run.
type runner struct {
	options
	logf func(string, ...any)
	fail context.CancelCauseFunc // gives up the run

	plan    plan
	closing []*input          // each session's last job
	jobs    map[string]*input // by tag

	site     fleet.Site
	cluster  fleet.Cluster
	workers  []*worker
	store    *store.Store
	nodeTurn chan struct{} // held by the fault in force on a node
	healing  sync.WaitGroup
	allowed  sync.Map // approval's id -> job's tag
	closers  []func()

	history history
	read    uint64          // the last seq of the events in it
	results map[uint64]bool // the jobs that have one, by seq
}

// run keeps everything in dir. Its error means that there was no run to judge.
func run(ctx context.Context, o options, dir string, logf func(string, ...any)) (report, error) {
	r := &runner{
		options: o, logf: logf, plan: newPlan(o), jobs: map[string]*input{}, results: map[uint64]bool{},
		site: fleet.Site{Dir: dir, Lease: o.lease}, nodeTurn: make(chan struct{}, 1),
	}
	// A steer wakes nothing, so a job after the faults takes what still waits.
	for _, session := range r.plan.sessions {
		r.closing = append(r.closing, &input{Kind: subjects.Turn, Session: session, Tag: "last_" + session, Attempts: schema.MaxAttempts})
	}
	r.history.inputs = append(r.history.inputs, append(r.plan.inputs, r.closing...)...)
	for _, in := range r.history.inputs {
		if in.Kind == subjects.Turn && !in.Resent {
			r.jobs[in.Tag] = in
		}
	}
	ctx, r.fail = context.WithCancelCause(ctx)
	defer r.close()
	if err := r.build(); err != nil {
		return report{}, err
	}
	began := time.Now()
	if err := r.start(ctx); err != nil {
		return report{}, err
	}
	amidFaults := r.storm(ctx)
	if ctx.Err() != nil {
		return report{}, context.Cause(ctx)
	}
	logf("all faults are healed; waiting for the fleet to finish")
	if err := r.collect(ctx); err != nil || ctx.Err() != nil {
		return report{}, errors.Join(context.Cause(ctx), err)
	}
	violations, figures := check(r.history)
	figures["seen"]["jobs finished amid the faults"], figures["faults"] = amidFaults, tally{}
	for _, f := range r.plan.faults {
		figures["faults"][f.name]++
	}
	return report{options: o, took: time.Since(began), figures: figures, violations: violations}, nil
}

func (r *runner) close() {
	r.fail(nil)
	for _, w := range r.workers {
		if w.Process != nil {
			w.Kill()
		}
	}
	for _, closer := range r.closers {
		closer()
	}
	r.cluster.Close()
}

func (r *runner) build() (err error) {
	if r.site.Bin, err = buildWorker(r.mutation); err != nil {
		return err
	}
	if !r.real {
		r.site.Codex, err = rig.Compile(script.Package)
		return err
	}
	codex, err := rig.FindCodex()
	if err != nil {
		return err
	}
	if r.site.Model, err = model.Start(); err != nil {
		return err
	}
	r.site.Codex, r.closers = codex.Native, append(r.closers, r.site.Model.Close)
	r.site.Model.StopRecording()
	r.site.Model.Handle(r.play)
	return nil
}

// start starts all workers at once, on a cluster with no leader and no stream yet.
func (r *runner) start(running context.Context) (err error) {
	ctx, cancel := context.WithTimeout(running, patience)
	defer cancel()
	if r.cluster, err = fleet.StartCluster(ctx, r.site.Dir); err != nil {
		return err
	}
	for i := range r.options.workers {
		w := &worker{site: r.site, number: i + 1, turn: make(chan struct{}, 1)}
		for _, node := range r.cluster {
			proxy, err := natstest.StartProxy(node.Addr)
			if err != nil {
				return err
			}
			w.proxies, r.closers = append(w.proxies, proxy), append(r.closers, proxy.Close)
		}
		r.workers = append(r.workers, w)
	}
	if err := r.eachWorker(ctx, (*worker).start); err != nil {
		return err
	}
	nc, err := nats.Connect(r.cluster.URL(), nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond), nats.Timeout(patience))
	if err != nil {
		return err
	}
	r.closers = append(r.closers, nc.Close)
	if r.store, err = store.Open(ctx, nc, streams); err != nil {
		return err
	}
	_, err = nc.Subscribe(r.store.Prefix.Approval(subjects.Any), func(msg *nats.Msg) { r.approve(running, msg) })
	return err
}

func (r *runner) eachWorker(ctx context.Context, do func(*worker, context.Context) error) error {
	var all errgroup.Group
	for _, w := range r.workers {
		all.Go(func() error { return do(w, ctx) })
	}
	return all.Wait()
}

// maxBacklog is how many jobs the plan may run ahead of the fleet. Without a
// limit, a slow machine would do most of them after the last fault.
const maxBacklog = 400

// storm plays the plan, and returns how many jobs finished meanwhile. When a
// fault has to wait the load waits too, so that no fault meets an idle fleet.
func (r *runner) storm(ctx context.Context) int {
	var released int64
	var finished atomic.Int64
	var senders sync.WaitGroup
	following, stopFollowing := context.WithCancel(ctx)
	senders.Go(func() {
		for store.Sleep(following, time.Second) == nil {
			_ = r.readEvents(following) // the last read reports what lasts
			finished.Store(int64(len(r.results)))
		}
	})
	queues := map[string]chan *input{}
	for _, session := range r.plan.sessions {
		queue := make(chan *input, 4*jobsPerSession)
		queues[session] = queue
		senders.Go(func() {
			for in := range queue {
				r.send(ctx, in)
			}
		})
	}
	zero := time.Now()
	reach := func(at time.Duration) bool {
		return store.Sleep(ctx, time.Until(zero.Add(at))) == nil && ctx.Err() == nil
	}
	for inputs, faults := r.plan.inputs, r.plan.faults; len(inputs)+len(faults) > 0 && ctx.Err() == nil; {
		if len(faults) == 0 || (len(inputs) > 0 && inputs[0].at < faults[0].at) {
			if reach(inputs[0].at) {
				queues[inputs[0].Session] <- inputs[0]
			}
			if r.jobs[inputs[0].Tag] == inputs[0] {
				released++
			}
			inputs = inputs[1:]
		} else if reach(faults[0].at) {
			catching, cancel := context.WithTimeout(ctx, 2*r.lease)
			_ = fleet.Until(catching, func() bool { return released-finished.Load() <= maxBacklog })
			cancel()
			r.cause(ctx, faults[0])
			zero, faults = time.Now().Add(-faults[0].at), faults[1:]
		}
	}
	r.healing.Wait()
	stopFollowing()
	for _, in := range r.closing {
		queues[in.Session] <- in
		close(queues[in.Session])
	}
	senders.Wait()
	return len(r.results)
}

func (r *runner) stranded(format string, args ...any) {
	r.history.stranded = append(r.history.stranded, fmt.Sprintf(format, args...))
}
