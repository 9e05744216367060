// Package bridge is the worker. It takes a session when its bell rings, runs
// its jobs one at a time on Codex, and decides each outcome in one place.
package bridge

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/approval"
	"github.com/turnbridge/turnbridge/bridge/archive"
	"github.com/turnbridge/turnbridge/bridge/attach"
	"github.com/turnbridge/turnbridge/bridge/dispatch"
	"github.com/turnbridge/turnbridge/bridge/events"
	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/bridge/lease"
	"github.com/turnbridge/turnbridge/bridge/lookup"
	"github.com/turnbridge/turnbridge/bridge/policy"
	"github.com/turnbridge/turnbridge/bridge/profile"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/bridge/workspace"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// stopWithin is how long Codex has to stop a turn before its process is given up.
const stopWithin = 5 * time.Second

var (
	errShutdown = schema.Errorf(schema.CodeWorkerShutdown, "the worker was shut down")
	errLapsed   = schema.Errorf(schema.CodeWorkerLost, "the worker could not confirm its lease with NATS, and stopped the turn")
)

// Worker runs jobs until it is drained.
type Worker struct {
	cfg      Config
	log      *slog.Logger
	instance string
	started  time.Time

	roles     policy.Roles
	profile   *profile.Profile // nil if attached
	bounds    attach.Bounds
	codex     *codex.Supervisor
	store     *store.Store
	archive   *archive.Archive
	workspace *workspace.Manager
	lease     *lease.Lease
	bells     *inbox.Doorbell
	board     *dispatch.Board
	desk      *approval.Desk
	events    *events.Publisher
	news      *events.Outbox // of the session "_"
	intake    intake

	// Three ends, each implying the one before: no more jobs, no more turns, no
	// more waiting for NATS.
	taking, running, living context.Context
	drain, die              context.CancelFunc
	abort                   context.CancelCauseFunc

	sessions sync.WaitGroup
	closers  []func() // run last to first
	done     chan struct{}
	err      error // set before done is closed

	server    atomic.Pointer[server] // the last one used
	codexErr  atomic.Pointer[error]  // why the last attempt to get one failed
	restarts  atomic.Uint64
	waiting   atomic.Int64 // messages in the owned sessions' mailboxes
	queued    atomic.Uint64
	inboxFull atomic.Bool
}

// Start returns once the worker takes jobs; ctx bounds only that. The
// connection should reconnect for ever, and stays the caller's to close.
func Start(ctx context.Context, nc *nats.Conn, cfg Config) (*Worker, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	w := &Worker{cfg: cfg, log: cfg.Log, instance: rand.Text()[:16], started: time.Now().UTC(), done: make(chan struct{})}
	w.living, w.die = context.WithCancel(context.Background())
	w.running, w.abort = context.WithCancelCause(w.living)
	w.taking, w.drain = context.WithCancel(w.running)
	if err := w.open(ctx, nc); err != nil {
		w.close()
		return nil, err
	}
	go w.serve()
	return w, nil
}

func (w *Worker) onClose(f func()) { w.closers = append(w.closers, f) }

func (w *Worker) close() {
	for i := len(w.closers) - 1; i >= 0; i-- {
		w.closers[i]()
	}
	w.die()
}

func (w *Worker) open(ctx context.Context, nc *nats.Conn) (err error) {
	cfg := &w.cfg
	if w.roles, err = policy.LoadRoles(cfg.RolesDir, cfg.Limits); err != nil {
		return fmt.Errorf("%w: %w", ErrSettings, err)
	}
	if err := w.openCodex(); err != nil {
		return err
	}
	w.store, err = store.Open(ctx, nc, store.Config{
		Prefix: cfg.Prefix, Replicas: cfg.Replicas, Retention: cfg.Retention,
		QueueLimit: cfg.QueueLimit, InboxBytes: cfg.InboxBytes, EventBytes: cfg.EventBytes,
	})
	if err != nil {
		return err
	}
	w.archive = archive.New(w.store.JS, w.store.Names)
	cfg.Workspace.StateDir, cfg.Workspace.Run = cfg.StateDir, w.codex.Run
	if w.workspace, err = workspace.New(cfg.Workspace, w.store.JS, cfg.Prefix); err != nil {
		return fmt.Errorf("%w: %w", ErrSettings, err)
	}
	w.bounds = attach.Bounds{Workspace: w.workspace.Root(), Limits: cfg.Limits}
	if w.bells, err = inbox.NewDoorbell(ctx, w.store, cfg.Lease/3); err != nil {
		return fmt.Errorf("the inbox's consumers: %w", err)
	}
	w.board = dispatch.NewBoard(cfg.Concurrency, w.bells, func(seat *dispatch.Seat) {
		w.sessions.Go(func() { w.sit(seat) })
	})
	if err := w.takeLease(ctx); err != nil {
		return err
	}
	if w.events, err = events.NewPublisher(w.store, w.instance, w.observe); err != nil {
		return err
	}
	w.onClose(w.events.Close)
	w.news = w.events.Open(w.living, subjects.NoSession, 0)
	w.onClose(w.news.Close)
	if w.desk, err = approval.NewDesk(w.store); err != nil {
		return err
	}
	w.onClose(w.desk.Close)
	lookups, err := lookup.Serve(w.store, w.lease.Roster)
	if err != nil {
		return err
	}
	w.onClose(lookups.Stop)
	for subject, handler := range map[string]nats.MsgHandler{
		cfg.Prefix.Worker(w.instance): w.offered, cfg.Prefix.Threads(w.instance): w.askedForThread,
	} {
		sub, err := nc.Subscribe(subject, handler)
		if err != nil {
			return err
		}
		w.onClose(func() { _ = sub.Unsubscribe() })
	}
	return store.Do(ctx, nc.FlushWithContext)
}

func (w *Worker) takeLease(ctx context.Context) (err error) {
	w.lease, err = lease.Start(ctx, w.store, lease.Config{
		Instance: w.instance, Length: w.cfg.Lease, Dir: w.cfg.StateDir, Describe: w.describe, Alive: w.codex.Feed,
		Lapsed: func() {
			w.log.Warn("lease lapsed; stopping all turns")
			// An attached server is not ours to kill; its turns are interrupted.
			if !w.attached() {
				w.codex.Kill()
			}
		},
	})
	if err != nil {
		return fmt.Errorf("the worker's lease: %w", err)
	}
	w.onClose(func() {
		_ = w.codex.Close() // before the others are told that nothing runs here
		ctx, cancel := context.WithTimeout(w.living, time.Second)
		defer cancel()
		w.lease.Close(ctx)
	})
	return nil
}

func (w *Worker) describe() lease.Beat {
	_, running := w.board.Load()
	return lease.Beat{Disk: w.workspace.Disk(), Attached: w.attached(), WorkerStatus: schema.WorkerStatus{
		Worker: w.cfg.WorkerID, Version: w.cfg.Version, Slots: w.cfg.Concurrency, Running: running,
		Paused: w.intake.cause(), Draining: w.taking.Err() != nil, Started: w.started,
	}}
}

func (w *Worker) observe(event schema.Event) {
	if w.cfg.Observer != nil {
		w.cfg.Observer.Event(event)
	}
}

func (w *Worker) change() schema.WorkerChange {
	return schema.WorkerChange{Worker: w.cfg.WorkerID, Version: w.cfg.Version}
}

// serve is the worker's life, from taking jobs to having closed everything.
func (w *Worker) serve() {
	defer close(w.done)
	w.news.Emit(events.Job{}, new(schema.WorkerStarted(w.change())))
	w.log.Info("worker started", "worker", w.cfg.WorkerID, "slots", w.cfg.Concurrency)

	listening, stopListening := context.WithCancel(w.living)
	var loops sync.WaitGroup
	loops.Go(func() { w.bells.Work(w.taking, w.board.FreeSlots, w.ringWork) })
	loops.Go(func() { w.bells.Control(listening, w.board.FreeSeats, w.ringControl) })
	loops.Go(func() { w.holdBells(listening) })
	loops.Go(func() { w.keepHouse(w.taking) })
	loops.Go(func() { w.warmUp(w.taking) })
	loops.Go(func() { w.wakeOrphans(w.taking) })
	if w.attached() {
		loops.Go(func() { w.discover(w.taking) })
	}

	// Once the turns are told to stop, NATS gets a bounded time to take the results.
	var lastChance sync.WaitGroup
	defer lastChance.Wait()
	defer w.close()
	lastChance.Go(func() {
		<-w.running.Done()
		_ = store.Sleep(w.living, 3*stopWithin)
		w.die()
		w.codex.Kill()
	})

	<-w.taking.Done()
	w.board.Drain()
	overdue := time.AfterFunc(w.cfg.DrainTimeout, w.Abort)
	defer overdue.Stop()
	// Steers, cancels and decisions go on reaching the jobs that still run.
	w.board.Close(w.living)
	stopListening()
	loops.Wait()
	w.Abort()
	w.sessions.Wait()
	w.intake.stop()
	w.news.Emit(events.Job{}, new(schema.WorkerStopped(w.change())))
	if err := w.news.Flush(); err != nil {
		w.err = errors.New("NATS could not be reached while stopping; another worker will close what was running")
	}
	w.log.Info("worker stopped", "worker", w.cfg.WorkerID)
}

// Drain lets running jobs finish, for DrainTimeout at most, and takes no more.
func (w *Worker) Drain() {
	w.board.Drain()
	w.drain()
}

// Abort drains, and ends the running jobs with worker_shutdown.
func (w *Worker) Abort() { w.abort(errShutdown) }

// Done is closed when the worker has stopped.
func (w *Worker) Done() <-chan struct{} { return w.done }

// Wait waits until the worker has stopped, and says if that was not clean.
func (w *Worker) Wait() error {
	<-w.done
	return w.err
}

// Ready says why the worker cannot start a job now, or nil.
func (w *Worker) Ready() error {
	switch codexErr := w.codexErr.Load(); {
	case w.taking.Err() != nil:
		return errors.New("draining")
	case !w.store.Conn.IsConnected():
		return errors.New("not connected to NATS")
	case !w.lease.Held():
		return lease.ErrLapsed
	case w.intake.cause() != "":
		return fmt.Errorf("intake is paused: %s", w.intake.cause())
	case codexErr != nil:
		return *codexErr
	case w.server.Load() == nil:
		return errors.New("codex is starting")
	}
	return nil
}

// Stats returns the worker's present state.
func (w *Worker) Stats() Stats {
	sessions, running := w.board.Load()
	return Stats{
		Sessions: sessions, Running: running, Mailbox: int(w.waiting.Load()),
		Queued: w.queued.Load(), CodexRestarts: w.restarts.Load(),
	}
}
