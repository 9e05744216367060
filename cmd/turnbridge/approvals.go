package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
	"github.com/turnbridge/turnbridge/schema"
)

func (a *app) approvalsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approvals",
		Short: "Show the approvals that wait for an answer",
		Long:  `Show each approval that waits for an answer, whole. "turnbridge decide" answers one.`,
		Example: `  turnbridge approvals
  turnbridge approvals --session docs --json`,
		Args: cobra.NoArgs,
	}
	session := a.sessionFlag(cmd, sessionFilter)
	cmd.RunE = a.linked(session, func(ctx context.Context, l *link, _ []string) error {
		pending, err := collect(l.Approvals(ctx, session.name))
		if err == nil && len(pending) == 0 {
			a.note("no approval is waiting")
		}
		screen := view.NewScreen(a.stdout)
		for _, p := range pending {
			whole, err := l.whole(ctx, client.Event{Event: schema.Event{Type: schema.TypeApprovalRequested, Dataref: p.Dataref, Data: &p.ApprovalRequested}})
			if err != nil {
				a.note("%v", err)
			}
			p.ApprovalRequested, p.Dataref = *whole.Data.(*schema.ApprovalRequested), whole.Dataref
			if a.json {
				err = view.JSON(a.stdout, p)
			} else {
				screen.Approval(p.Session, &p.ApprovalRequested)
				err = screen.Err()
			}
			if err != nil {
				return err
			}
		}
		return err
	})
	return cmd
}
