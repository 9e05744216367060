package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
	"github.com/turnbridge/turnbridge/schema"
)

func (a *app) sessionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sessions [SESSION]",
		Short: "List sessions, or show one with its jobs and mailbox",
		Example: `  turnbridge sessions
  turnbridge sessions docs --json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeSessions,
	}
	session := a.sessionFlag(cmd, sessionFilter)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			session.name = args[0]
		}
		if session.name == "" {
			return a.linked(session, a.listSessions)(cmd, args)
		}
		if err := session.resolve(); err != nil {
			return err
		}
		return a.showSession(cmd.Context(), session.name)
	}
	return cmd
}

func (a *app) listSessions(ctx context.Context, l *link, _ []string) error {
	listed, err := collect(l.Sessions(ctx))
	if err != nil {
		return err
	}
	// One that changed while the pages were read is listed again, later.
	last := map[string]int{}
	for i, s := range listed {
		last[s.Session] = i
	}
	var sessions []schema.SessionSummary
	for i, s := range listed {
		if last[s.Session] == i {
			sessions = append(sessions, s)
		}
	}
	return a.printSessions(sessions...)
}

func (a *app) printSessions(sessions ...schema.SessionSummary) error {
	header := []string{"SESSION", "STATE", "JOB", "MAIL", "WORKER", "UPDATED", "WHERE"}
	return printList(a, sessions, "no sessions", header, func(s schema.SessionSummary) []string {
		where, updated := s.Cwd, ""
		if s.Repo != "" {
			where = fmt.Sprintf("%s@%.12s", s.Repo, s.Commit)
		}
		if !s.Updated.IsZero() {
			updated = humanize.Time(s.Updated)
		}
		return []string{s.Session, string(s.State), s.Job, strconv.Itoa(s.Waiting), s.Worker, updated, where}
	})
}

func (a *app) showSession(ctx context.Context, session string) error {
	l, err := a.consult(ctx, session)
	if err != nil {
		return err
	}
	defer l.Close()
	status, err := l.Session(ctx, session)
	if err != nil {
		return err
	}
	if a.json {
		return view.JSON(a.stdout, status)
	}
	err = a.printSessions(status.SessionSummary)
	fmt.Fprintln(a.stdout)
	err = errors.Join(err, printList(a, status.Jobs, "no jobs", []string{"JOB", "STATE", "SUBMITTED"}, func(j schema.JobStatus) []string {
		return []string{j.Job, string(j.State), humanize.Time(j.Submitted)}
	}))
	if status.More {
		a.note("more jobs are queued")
	}
	if len(status.Mailbox) == 0 {
		return err
	}
	fmt.Fprintln(a.stdout)
	return errors.Join(err, printList(a, status.Mailbox, "", []string{"MESSAGE", "FROM", "WAKES", "TEXT"}, func(m schema.WaitingMessage) []string {
		return []string{m.ID, m.From, strconv.FormatBool(m.Wakes), fmt.Sprintf("%.80s", m.Text)}
	}))
}
