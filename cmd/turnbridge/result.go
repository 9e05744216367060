package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
	"github.com/turnbridge/turnbridge/schema"
)

func (a *app) resultCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "result [JOB]",
		Short: "Print a job's answer, or a session's changes",
		Long:  "Print the final answer of the job named, or of the session's latest, and exit with its status.",
		Example: `  turnbridge result --session docs --wait
  turnbridge result --session fix-42 --patch | git apply`,
		Args: cobra.MaximumNArgs(1),
	}
	session := a.sessionFlag(cmd, sessionRequired)
	wait := cmd.Flags().BoolP("wait", "w", false, "wait for the job to finish")
	patch := cmd.Flags().Bool("patch", false, "print the changes in the session's checkout instead, as a git patch")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		if err := session.resolve(); err != nil {
			return err
		}
		l, err := a.consult(ctx, session.name)
		if err != nil {
			return err
		}
		defer l.Close()
		r := receipt{Ref: client.Ref{Session: session.name}}
		if len(args) > 0 {
			r.ID = args[0]
		} else if r.ID, err = l.latestJob(ctx, session.name); err != nil {
			return err
		}
		if !*wait {
			if err := a.requireFinished(ctx, l, r.Ref); err != nil {
				return err
			}
		}
		if r.Result, err = l.Wait(ctx, r.Ref); err != nil {
			return err
		}
		if *patch {
			err := a.printPatch(ctx, l, session.name)
			if err == nil && r.Result.Status != schema.Completed {
				view.NewScreen(a.stderr).Finished(r.Result) // the reason for the exit code
			}
			return cmp.Or(err, outcome(r.Result))
		}
		return a.printResult(r)
	}
	return cmd
}

func (l *link) latestJob(ctx context.Context, session string) (string, error) {
	status, err := l.Session(ctx, session)
	switch {
	case err != nil:
		return "", err
	case status.More:
		return "", usagef("session %s has more jobs queued than a look-up lists; name the job", session)
	case len(status.Jobs) == 0:
		return "", exitError{exitNotFound, fmt.Errorf("session %s has no job, or its result is no longer kept", session)}
	}
	return status.Jobs[len(status.Jobs)-1].Job, nil
}

func (a *app) requireFinished(ctx context.Context, l *link, ref client.Ref) error {
	status, err := l.Job(ctx, ref.Session, ref.ID)
	if errors.Is(err, client.ErrNoWorker) && l.announced(ctx, ref) {
		return nil
	}
	if err != nil || status.State == schema.Finished {
		return err
	}
	if a.json {
		err = view.JSON(a.stdout, struct {
			Session string `json:"session"`
			schema.JobStatus
		}{ref.Session, status})
	}
	return cmp.Or[error](err, exitError{exitUnfinished, fmt.Errorf("job %s is %s; --wait waits for it", ref.ID, status.State)})
}

// announced reports whether the stream holds a job's result, which needs no worker.
func (l *link) announced(ctx context.Context, ref client.Ref) bool {
	for event, err := range l.Watch(ctx, client.WatchOptions{Session: ref.Session, Type: schema.TypeTurnFinished, Replay: true, StopAtEnd: true}) {
		if err == nil && event.Job == ref.ID {
			return true
		}
	}
	return false
}

// printResult prints the answer on standard output, and how the job ended on standard error.
func (a *app) printResult(r receipt) error {
	if a.json {
		return cmp.Or(view.JSON(a.stdout, r), outcome(r.Result))
	}
	err := a.printAnswer(r.Result)
	view.NewScreen(a.stderr).Finished(r.Result)
	return cmp.Or(err, outcome(r.Result))
}

func (a *app) printPatch(ctx context.Context, l *link, session string) error {
	patch, err := l.Patch(ctx, session)
	switch {
	case err != nil:
	case a.json:
		err = view.JSON(a.stdout, struct {
			Patch []byte `json:"patch_base64"`
		}{patch})
	case len(patch) == 0:
		a.note("the checkout has no changes")
	case view.IsTerminal(a.stdout):
		_, err = fmt.Fprint(a.stdout, view.Exact(string(patch)))
	default: // git needs the very bytes
		_, err = a.stdout.Write(patch)
	}
	return err
}
