package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/turnbridge/turnbridge/bridge/attach"
	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/bridge/paths"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/local"
	"github.com/turnbridge/turnbridge/schema"
)

// reach is connect, but it returns no link and no error if the session is
// standalone and no `run` has it now: its worker is then the caller's to start.
func (a *app) reach(ctx context.Context, session string) (*link, error) {
	l, err := a.connect(ctx, session)
	if _, used := a.state().Standalone(a.settings.Prefix, session); !used || a.settings.External() {
		return l, err
	}
	if errors.Is(err, local.ErrNoServer) {
		return nil, nil
	}
	if err != nil || l.standalone {
		return l, err
	}
	if _, err := l.Session(ctx, session); errors.Is(err, client.ErrNotFound) {
		l.Close()
		return nil, nil
	}
	return l, nil
}

// consult gives a link for looking a session up, wherever it is kept.
func (a *app) consult(ctx context.Context, session string) (*link, error) {
	if l, err := a.reach(ctx, session); l != nil || err != nil {
		return l, err
	}
	own, _ := a.state().Standalone(a.settings.Prefix, session)
	if workspace := own.LastWorkspace(); isDir(workspace) {
		return a.startOwn(ctx, session, workspace)
	}
	return a.startOwn(ctx, session, "")
}

// linkFor finds the worker for a run, or starts one.
func (a *app) linkFor(ctx context.Context, session string, job *schema.Job) (*link, error) {
	l, err := a.reach(ctx, session)
	switch {
	case errors.Is(err, local.ErrNoServer) && a.state().Served(a.settings.Prefix, session) && !job.Reset:
		return nil, exitError{exitUnavailable, fmt.Errorf("session %s is kept by `turnbridge serve`, which is not running\n"+
			"Start that to continue the session, or give --reset or another name to begin anew", session)}
	case errors.Is(err, local.ErrNoServer), err == nil && l == nil:
	case err == nil && l.standalone:
		l.Close() // That worker ends with its own job, so this one waits for its turn.
	default:
		return l, err
	}
	return a.startOwnFor(ctx, session, job)
}

// startOwnFor keeps a standalone session in the directory where it began.
func (a *app) startOwnFor(ctx context.Context, session string, job *schema.Job) (*link, error) {
	own, _ := a.state().Standalone(a.settings.Prefix, session)
	last := own.LastWorkspace()
	here, err := realPath(".")
	switch {
	case err != nil:
		return nil, err
	case job.Reset || a.settings.Workspace != "" || !isDir(last):
		last = ""
	case !paths.Inside(last, here) && job.Repo == "":
		return nil, usagef("session %s works in %s\nContinue it from there, or give --reset or another name to begin anew here", session, last)
	}
	return a.startOwn(ctx, session, last)
}

// startOwn runs a worker for one session, until the link is closed. An empty
// workspace means the settings'.
func (a *app) startOwn(ctx context.Context, session, workspace string) (_ *link, err error) {
	level := a.settings.Level()
	if level == slog.LevelInfo {
		level = slog.LevelWarn // the conversation says the rest
	}
	n, err := newNode(a.settings, a.logger(level))
	if err != nil {
		return nil, err
	}
	if err := a.state().Prepare(); err != nil {
		return nil, err
	}
	a.forgetOldRuns(n.config.Log)
	own, _ := a.state().Standalone(a.settings.Prefix, session)
	n.config.StateDir, n.config.Replicas = string(own), 1
	n.config.WorkspaceWait = time.Millisecond // no other worker will come
	if workspace != "" {
		n.config.Workspace.Root = workspace
	}
	defer func() {
		if err != nil {
			n.stop()
		}
	}()
	const anyPort = "127.0.0.1:0"
	if err = n.embed(ctx, a.settings, anyPort); errors.Is(err, local.ErrBusy) {
		a.note("waiting for another turnbridge, which is using session %s", session)
	}
	for errors.Is(err, local.ErrBusy) {
		err = n.embed(ctx, a.settings, anyPort)
	}
	if err != nil {
		return nil, err
	}
	l, err := a.newLink(&link{conn: n.conn, standalone: true})
	if err != nil {
		return nil, err
	}
	// A run that was killed may have left a job behind, which nobody now expects.
	if own.LastWorkspace() != "" {
		_, err = l.Cancel(ctx, session, schema.Cancel{Reason: "the run that sent it has ended"})
		if err != nil && !errors.Is(err, client.ErrNoStream) {
			return nil, err
		}
	}
	if err = n.start(ctx); err != nil {
		return nil, err
	}
	l.own, l.address = n, n.server.Address
	return l, nil
}

func (a *app) forgetOldRuns(log *slog.Logger) {
	if err := a.state().Forget(a.settings.SessionTTL.Value()); err != nil {
		log.Warn("old sessions were not removed", "error", err)
	}
}

// place makes a job for a worker on this machine run where the user is, and
// refuses one that would quietly run somewhere else.
func (a *app) place(ctx context.Context, l *link, session string, job *schema.Job) error {
	if job.Repo != "" {
		return nil
	}
	known, err := l.Session(ctx, session)
	if err != nil && !errors.Is(err, client.ErrNotFound) {
		return err
	}
	// A checkout has its own directory, after a reset too, and so has a thread of
	// an attached Codex, even one that the worker has yet to see.
	unseen := known.Thread == "" && l.address.Attached && attach.IsThreadID(session)
	if known.Repo != "" || known.Thread == session || unseen {
		return nil
	}
	dir, err := realPath(filepath.Clean(job.Cwd))
	if err != nil {
		return usagef("--cwd: %w", err)
	}
	workspace := l.address.Workspace
	chosen, _ := filepath.EvalSymlinks(string(a.settings.Workspace))
	switch {
	case paths.Inside(workspace, dir):
		job.Cwd = dir
	case job.Cwd == "" && chosen == workspace:
		// The user's own settings name that directory.
	default:
		return usagef("the local worker works in %s, and %s is outside that\n"+
			"Give --cwd %s to work there, or --standalone to work here without that worker", workspace, dir, workspace)
	}
	return nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
