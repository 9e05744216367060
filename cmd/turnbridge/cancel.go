package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
)

func (a *app) cancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cancel [JOB]",
		Short: "Stop a job, or all of a session's",
		Long:  "Stop the job named, or with no name every unfinished job that was sent to the session.",
		Example: `  turnbridge cancel --session docs seq-42
  turnbridge cancel --session docs --reason "wrong branch"`,
		Args: cobra.MaximumNArgs(1),
	}
	var cancel schema.Cancel
	session := a.sessionFlag(cmd, sessionRequired)
	cmd.Flags().StringVar(&cancel.Reason, "reason", "", "why; returned in the job's result")
	cmd.RunE = a.linked(session, func(ctx context.Context, l *link, args []string) error {
		what := "every unfinished job"
		if len(args) > 0 {
			// An unset shell variable must not widen the cancel to every job.
			if cancel.Job, what = args[0], "job "+args[0]; cancel.Job == "" {
				return usagef("the job's id is empty")
			}
			brief, stop := context.WithTimeout(ctx, glance)
			defer stop()
			if _, err := l.Job(brief, session.name, cancel.Job); errors.Is(err, client.ErrNotFound) {
				return err
			}
		}
		receipt, err := l.Cancel(ctx, session.name, cancel)
		if err != nil {
			return err
		}
		return a.report(receipt, "the cancel of %s in session %s is stored", what, session.name)
	})
	return cmd
}
