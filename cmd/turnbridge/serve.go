package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/agentproto"
	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/bridge/telemetry"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/bus"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/local"
)

// heapFloor is added to the heap and never touched. A worker's own heap is so
// small that the collector would otherwise run many times a second.
const heapFloor = 10 << 20

func (a *app) serveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "serve",
		Short: "Run a worker",
		Long: `Run a worker, which takes jobs from NATS and runs them on Codex.

With no TURNBRIDGE_NATS_URL it embeds NATS, behind a token that this user's
other commands find by themselves. Ctrl-C or SIGTERM lets running jobs finish;
a second one ends them.`,
		Example: `  turnbridge serve
  TURNBRIDGE_NATS_URL=nats://127.0.0.1:4222 TURNBRIDGE_HTTP_ADDR=127.0.0.1:8080 turnbridge serve`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := a.serve(cmd.Context())
			if cmd.Context().Err() != nil && errors.Is(err, context.Canceled) {
				return nil // stopped while starting
			}
			return err
		},
	}
}

func (a *app) serve(ctx context.Context) error {
	floor := make([]byte, heapFloor)
	defer runtime.KeepAlive(floor)
	s, log := a.settings, a.logger(a.settings.Level())
	n, err := newNode(s, log)
	if err != nil {
		return err
	}
	var running atomic.Pointer[bridge.Worker] // nil while starting
	observer, err := telemetry.New(ctx, telemetry.Config{
		Worker: s.WorkerID, Version: versionName(), Slots: int(s.Concurrency), Log: log, Source: running.Load,
	})
	if err != nil {
		return exitError{exitUsage, err}
	}
	defer observer.Close()
	if s.HTTPAddr != "" || observer.Tracing() {
		n.config.Observer = observer
	}
	if s.HTTPAddr != "" {
		stop, err := serveHTTP(s.HTTPAddr, observer.Handler(), log)
		if err != nil {
			return err
		}
		defer stop()
	}

	defer n.stop()
	if err := a.joinNATS(ctx, n); err != nil {
		return err
	}
	a.forgetOldRuns(log)
	closed := n.conn.StatusChanged(nats.CLOSED)
	if err := n.start(ctx); err != nil {
		return err
	}
	stopAgents, err := a.offerAgents(ctx, n)
	if err != nil {
		return err
	}
	defer stopAgents()
	running.Store(n.worker)
	if n.server != nil {
		log.Info("serving", "workspace", n.config.Workspace.Root, "prefix", s.Prefix, "embedded_nats", n.server.Address.Host)
	} else {
		log.Info("serving", "workspace", n.config.Workspace.Root, "prefix", s.Prefix, "nats", n.conn.ConnectedAddr())
	}

	for drain, abort := ctx.Done(), a.urgent.Done(); ; {
		select {
		case <-drain:
			drain = nil
			n.worker.Drain()
			log.Info("draining; a second signal ends the running jobs", "running", n.worker.Stats().Running)
		case <-abort:
			abort = nil
			n.worker.Abort()
		case <-closed:
			return fmt.Errorf("%w: the server ended the connection for good: %v", bus.ErrConnect, n.conn.LastError()) //nolint:errorlint // it may be nil
		case <-n.worker.Done():
			return n.worker.Wait()
		}
	}
}

func (a *app) joinNATS(ctx context.Context, n *node) (err error) {
	if !a.settings.External() {
		if err = n.embed(ctx, a.settings, a.settings.Listen); errors.Is(err, local.ErrBusy) {
			return fmt.Errorf("%w\nUse that one, or give this one its own TURNBRIDGE_STATE_DIR and TURNBRIDGE_LISTEN", err)
		}
		return err
	}
	if err := a.state().Prepare(); err != nil {
		return err
	}
	if n.conn, err = bus.DialWorker(ctx, a.settings, n.config.Log); ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

func (a *app) offerAgents(ctx context.Context, n *node) (stop func(), err error) {
	s := a.settings
	if len(s.AgentSessions) == 0 {
		return func() {}, nil
	}
	c, err := client.New(n.conn.Conn, client.WithPrefix(s.Prefix))
	if err != nil {
		return nil, err
	}
	host, err := agentproto.Start(ctx, n.conn.Conn, c, agentproto.Config{
		Owner: s.AgentOwner, Sessions: s.AgentSessions, CallerApprovals: bool(s.AgentApprovals),
		Version: versionName(), Log: n.config.Log,
	})
	if err != nil {
		return nil, fmt.Errorf("offer TURNBRIDGE_AGENT_SESSIONS: %w", err)
	}
	return host.Stop, nil
}

func serveHTTP(address string, handler http.Handler, log *slog.Logger) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("TURNBRIDGE_HTTP_ADDR: %w", err)
	}
	log.Info("health and metrics", "http", listener.Addr().String())
	server := &http.Server{
		Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("health and metrics stopped", "error", err)
		}
	}()
	return func() {
		_ = server.Close()
		<-done
	}, nil
}
