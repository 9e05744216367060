package bridge

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/turnbridge/turnbridge/bridge/profile"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/codex"
)

// server is a running Codex.
type server struct {
	*codex.Client
	model string // its default
}

func (w *Worker) openCodex() (err error) {
	// A turn stops reading only while NATS is away, and the lease bounds that.
	options := codex.Options{ClientVersion: w.cfg.Version, Patience: 24 * time.Hour, Logger: w.log}
	if w.attached() {
		endpoint, err := codex.ParseEndpoint(w.cfg.Endpoint, w.cfg.Codex.Home)
		if err != nil {
			return err
		}
		endpoint.Token, options.Shared, options.PingInterval = w.cfg.EndpointToken, true, daemonPatience
		w.codex = codex.NewEndpointSupervisor(endpoint, options)
	} else {
		w.cfg.Codex.StateDir = w.cfg.StateDir
		w.cfg.Codex.Programs = slices.Concat(w.cfg.Codex.Programs, w.cfg.Watchdog[:min(1, len(w.cfg.Watchdog))])
		if w.profile, err = profile.New(w.cfg.Codex); err != nil {
			return fmt.Errorf("%w: %w", ErrSettings, err)
		}
		options.CallTimeout = 2 * time.Minute // a hundred threads may be starting at once
		command := w.profile.Command()
		command.Watchdog = w.cfg.Watchdog
		if _, err := codex.Find(command.Path); err != nil {
			return err
		}
		w.codex = codex.NewSupervisor(command, options)
	}
	w.onClose(func() { _ = w.codex.Close() })
	return nil
}

// connect returns the current Codex, starting one if need be.
func (w *Worker) connect(ctx context.Context) (*server, error) {
	client, err := w.codex.Client(ctx)
	last := w.server.Load()
	if err == nil && last != nil && last.Client == client {
		return last, nil
	}
	var defaults codex.Defaults
	if err == nil && !w.attached() {
		defaults, err = client.Defaults(ctx)
	}
	if err != nil {
		if ctx.Err() == nil && w.codexErr.Swap(&err) == nil {
			w.log.Error("Codex cannot be used", "error", err)
		}
		return nil, err
	}
	w.codexErr.Store(nil)
	next := &server{Client: client, model: defaults.Model}
	if w.server.CompareAndSwap(last, next) && last != nil {
		w.restarts.Add(1)
		w.log.Warn("Codex was restarted")
	}
	return next, nil
}

// warmUp keeps a Codex running, so that no job waits for one to start.
func (w *Worker) warmUp(ctx context.Context) {
	for ctx.Err() == nil {
		if _, err := w.lease.Term(ctx); err != nil {
			return
		}
		if server, err := w.connect(ctx); err == nil {
			select {
			case <-server.Done():
				continue
			case <-ctx.Done():
			}
		}
		// The supervisor backs off too, up to two seconds.
		_ = store.Sleep(ctx, time.Second)
	}
}
