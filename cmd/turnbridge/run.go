package main

import (
	"context"
	"crypto/rand"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/schema"
)

func (a *app) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [PROMPT...]",
		Short: "Run a job and follow it as a conversation",
		Long: `Run a job, show it as it happens, ask for its approvals, and exit with its status.
Ctrl-C cancels the job.

The conversation goes to standard error, and the final answer to standard output.
With no NATS configured and no local worker, run starts a worker of its own in
the current directory. With no session named it starts a new one.`,
		Example: `  turnbridge run "fix the failing test"
  turnbridge run --session review --mode plan --file prompt.md
  git diff | turnbridge run "write a commit message for this" - > message.txt`,
	}
	session, flags := a.sessionFlag(cmd, sessionOptional), addJobFlags(cmd)
	standalone := cmd.Flags().Bool("standalone", false, "run a worker of its own even if there is another")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		if err := session.resolve(); err != nil {
			return err
		}
		job, err := a.job(ctx, flags, args)
		if err != nil {
			return err
		}
		name := session.name
		if name == "" {
			name = "run-" + strings.ToLower(rand.Text()[:10])
		}
		var l *link
		if *standalone {
			l, err = a.startOwnFor(ctx, name, &job)
		} else {
			l, err = a.linkFor(ctx, name, &job)
		}
		if err != nil {
			return err
		}
		defer l.Close()
		return a.run(ctx, l, name, job)
	}
	return cmd
}

func (a *app) run(ctx context.Context, l *link, session string, job schema.Job) error {
	if l.address.Workspace != "" {
		if err := a.place(ctx, l, session, &job); err != nil {
			return err
		}
	}
	if !l.standalone && !a.settings.External() {
		if err := a.state().MarkServed(a.settings.Prefix, session); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	// A reader that leaves must not end this process before it has cancelled the job.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	// Once it may be stored, the job has to be cancelled, not abandoned.
	run, err := l.Run(traced(a.urgent), session, job)
	if err != nil {
		return err
	}
	defer run.Close()
	result, err := a.converse(ctx, l, run)
	if ctx.Err() != nil && (result == nil || result.Status != schema.Completed) {
		return exitError{exitInterrupted, err}
	}
	if err != nil {
		return err
	}
	return outcome(result)
}
