package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/cmd/turnbridge/local"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

// worker is a `turnbridge serve` process, and a connection to its NATS.
type worker struct {
	conn   *nats.Conn
	drain  context.CancelFunc
	exited chan struct{}
	// Read only once it has exited.
	log bytes.Buffer
	err error
}

func startWorker(ctx context.Context, bin, dir, workspace string, m *model.Server) (*worker, error) {
	codex, err := rig.FindCodex()
	if err != nil {
		return nil, err
	}
	home, state := filepath.Join(dir, "codex"), filepath.Join(dir, "state")
	if err := rig.WriteHome(home, m); err != nil {
		return nil, err
	}
	running, drain := context.WithCancel(context.Background())
	w := &worker{drain: drain, exited: make(chan struct{})}
	cmd := exec.CommandContext(running, bin, "serve")
	// The user's own settings could point the demo at a real fleet or collector.
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "TURNBRIDGE_") || strings.HasPrefix(variable, "OTEL_") || strings.HasPrefix(variable, "CODEX_")
	}),
		"TURNBRIDGE_LISTEN=127.0.0.1:0", "TURNBRIDGE_STATE_DIR="+state, "TURNBRIDGE_WORKSPACE="+workspace,
		"TURNBRIDGE_CODEX_BIN="+codex.Wrapper, "TURNBRIDGE_CODEX_HOME="+home, "TURNBRIDGE_WORKER_ID=demo-worker",
		"TURNBRIDGE_INBOX_BYTES=16MiB", "TURNBRIDGE_EVENT_BYTES=64MiB", "TURNBRIDGE_DRAIN_TIMEOUT=1s",
		"NO_PROXY=127.0.0.1", "no_proxy=127.0.0.1",
	)
	cmd.Stderr, cmd.WaitDelay = &w.log, patience/4
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		drain()
		return nil, err
	}
	go func() {
		defer close(w.exited)
		if err := cmd.Wait(); !errors.Is(err, context.Canceled) {
			w.err = err
		}
	}()
	if err := w.connect(ctx, local.Dir(state)); err != nil {
		return nil, w.stop(err)
	}
	return w, nil
}

func (w *worker) connect(ctx context.Context, state local.Dir) error {
	for {
		if address, err := state.Alive(); err == nil {
			w.conn, err = nats.Connect(address.URL(), nats.Timeout(patience), nats.NoReconnect())
			return err
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-w.exited:
			return errors.New("the worker did not start")
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// stop ends the worker. If it or the demo failed, the error has the worker's log.
func (w *worker) stop(failure error) error {
	w.conn.Close()
	w.drain()
	<-w.exited
	if err := errors.Join(failure, w.err); err != nil {
		return fmt.Errorf("%w\nThe worker's log:\n%s", err, &w.log)
	}
	return nil
}
