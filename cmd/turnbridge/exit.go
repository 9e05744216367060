package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/bus"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/local"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

const (
	exitOK          = 0
	exitFailed      = 1
	exitUsage       = 2
	exitCancelled   = 3
	exitUnfinished  = 4
	exitNotFound    = 5
	exitUnavailable = 6
	exitInterrupted = 130
)

const exitCodesHelp = `Exit codes:
  0    done; the job completed
  1    the job or the command failed
  2    bad arguments, input or settings
  3    the job was cancelled
  4    the job has not finished
  5    no such job, session or approval
  6    NATS, a worker or Codex cannot be reached, or the queue is full
  130  interrupted`

// exitError gives an error its exit code. With no error, nothing is printed.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string {
	if e.err == nil {
		return ""
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

func usagef(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

// outcome is the exit of a command that has shown a job's result.
func outcome(result *schema.TurnFinished) error {
	switch result.Status {
	case schema.Completed:
		return nil
	case schema.Cancelled:
		return exitError{code: exitCancelled}
	}
	return exitError{code: exitFailed}
}

// rejected is the exit of a command whose message or decision a worker refused.
func rejected(d *schema.InputRejected) error {
	code := exitUsage
	switch d.Code {
	case schema.CodeNotFound:
		code = exitNotFound
	case schema.CodeMailboxFull:
		code = exitUnavailable
	case schema.CodeExpired:
		code = exitFailed
	}
	return exitError{code, schema.Errorf(d.Code, "%s", d.Message)}
}

func explain(ctx context.Context, err error) (code int, message string) {
	is := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
	exit, coded := errors.AsType[exitError](err)
	switch {
	case err == nil:
		return exitOK, ""
	case coded:
		return exit.code, err.Error()
	case ctx.Err() != nil && is(context.Canceled):
		return exitInterrupted, ""
	case is(client.ErrInvalid, client.ErrTooLarge, client.ErrConflict, bridge.ErrSettings):
		return exitUsage, err.Error()
	case is(client.ErrNotFound):
		return exitNotFound, err.Error()
	case is(local.ErrNoServer):
		return exitUnavailable, err.Error() + "\nStart one with `turnbridge serve`, or set TURNBRIDGE_NATS_URL to reach a fleet."
	case is(client.ErrNoStream, client.ErrNoWorker):
		return exitUnavailable, err.Error() + "\nStart one with `turnbridge serve`, or check TURNBRIDGE_PREFIX."
	case is(bus.ErrConnect, client.ErrUnconfirmed, client.ErrQueueFull, codex.ErrNoDaemon, codex.ErrNotInstalled):
		return exitUnavailable, err.Error()
	}
	return exitFailed, err.Error()
}
