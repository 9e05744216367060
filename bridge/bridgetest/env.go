// Package bridgetest runs workers inside a test, on a real NATS server, with
// the real Codex and a scripted model or with the scripted app-server. Every
// event that they store is checked against the protocol's rules when the test ends.
package bridgetest

import (
	"context"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/profile"
	"github.com/turnbridge/turnbridge/bridge/workspace"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

// Patience bounds every wait. It is long so that a loaded machine fails no test.
const Patience = 60 * time.Second

// Env is a NATS server and all that a worker needs. No worker runs until Start.
type Env struct {
	T     testing.TB
	NATS  *natstest.Server // nil if the test brought its own
	URL   string           // where workers connect
	Conn  *nats.Conn       // for the test's own use
	Model *model.Server    // nil with the scripted app-server
	// Config is what Start uses; change it before that.
	Config bridge.Config
	*Recorder

	workers atomic.Int32
}

// Real prepares for workers that run the real Codex. The overrides are TOML for
// its config.toml.
func Real(t testing.TB, overrides ...string) *Env {
	t.Helper()
	return withServer(t).UseCodex(overrides...)
}

// Fake prepares for workers that run the scripted app-server.
func Fake(t testing.TB, options ...natstest.Option) *Env {
	t.Helper()
	return withServer(t, options...)
}

func withServer(t testing.TB, options ...natstest.Option) *Env {
	server := natstest.New(t, options...)
	e := On(t, server.URL())
	e.NATS = server
	return e
}

// On is Fake on a NATS server or cluster of the test's own.
func On(t testing.TB, url string, options ...nats.Option) *Env {
	t.Helper()
	helper := func(pkg string) string {
		path, err := rig.Compile(pkg)
		if err != nil {
			t.Fatal(err)
		}
		return path
	}
	e := &Env{T: t, URL: url, Conn: natstest.Connect(t, url, options...)}
	e.Config = bridge.Config{
		Prefix: subjects.Default, Version: "test", StateDir: rig.Dir(t),
		Retention: time.Hour, SessionTTL: time.Hour, QueueLimit: 100_000, InboxBytes: 64 << 20, EventBytes: 1 << 30,
		Concurrency: 16, Lease: 15 * time.Second, DrainTimeout: Patience, StallTimeout: Patience, IdleTimeout: time.Hour, WorkspaceWait: Patience,
		Codex:     profile.Config{Bin: helper(script.Package), Home: rig.Dir(t)},
		Workspace: workspace.Config{Root: rig.Dir(t)},
		Watchdog:  []string{helper("./test/watchdog")},
		Log:       slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	e.Recorder = newRecorder(t, e.Conn, &e.Config.Prefix)
	return e
}

// UseCodex switches later workers to the real Codex, with a new scripted model.
func (e *Env) UseCodex(overrides ...string) *Env {
	e.Model = rig.Model(e.T)
	e.Config.Codex.Bin, e.Config.Codex.Home = rig.Codex(e.T).Wrapper, rig.Home(e.T, e.Model, overrides...)
	return e
}

// Context ends with the test, or when Patience has run out.
func (e *Env) Context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	e.T.Cleanup(cancel)
	return ctx
}

// Start starts a worker on a connection of its own. It is aborted when the test ends.
func (e *Env) Start(changes ...func(*bridge.Config)) *bridge.Worker {
	e.T.Helper()
	return e.StartOn(natstest.Connect(e.T, e.URL, nats.ReconnectBufSize(-1)), changes...)
}

// StartOn is Start on a connection of the test's making.
func (e *Env) StartOn(nc *nats.Conn, changes ...func(*bridge.Config)) *bridge.Worker {
	e.T.Helper()
	cfg := e.Config
	cfg.WorkerID = "w" + strconv.Itoa(int(e.workers.Add(1)))
	for _, change := range changes {
		change(&cfg)
	}
	cfg.Log = cfg.Log.With("worker", cfg.WorkerID)
	w, err := bridge.Start(e.Context(), nc, cfg)
	if err != nil {
		e.T.Fatalf("starting a worker: %v", err)
	}
	e.T.Cleanup(func() {
		w.Abort()
		<-w.Done()
	})
	return w
}

// Stop drains a worker and waits for it.
func (e *Env) Stop(w *bridge.Worker) {
	e.T.Helper()
	w.Drain()
	if err := w.Wait(); err != nil {
		e.T.Fatalf("stopping a worker: %v", err)
	}
}

// OwnMachine gives a worker a state directory and Codex home that no other has.
func (e *Env) OwnMachine(cfg *bridge.Config) {
	cfg.StateDir, cfg.Codex.Home = rig.Dir(e.T), rig.Dir(e.T)
	if e.Model != nil {
		cfg.Codex.Home = rig.Home(e.T, e.Model)
	}
}
