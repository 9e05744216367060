package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/settings"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
	"github.com/turnbridge/turnbridge/schema"
)

// decidePatience is how long a decision's effect is waited for.
const decidePatience = 20 * time.Second

var finalDecisions = []schema.Decision{schema.Allow, schema.AllowSession, schema.Deny, schema.CancelJob}

func (a *app) decideCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "decide APPROVAL [allow|allow_session|deny|cancel]",
		Short: "Answer a pending approval",
		Long: `Answer a pending approval, and say how it was resolved. The first decision wins:
if it was another than yours, the exit code is 1.`,
		Example: `  turnbridge decide APPROVAL allow
  turnbridge decide APPROVAL deny --reason "not on Fridays"
  turnbridge decide APPROVAL --answer database=postgres`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: a.completeDecide,
	}
	var reply schema.Reply
	session := a.sessionFlag(cmd, sessionFilter)
	cmd.Flag("session").Usage = "the approval's session (default: looked up)"
	answers := cmd.Flags().StringArray("answer", nil, "answer a question, as `ID=TEXT` (repeatable)")
	content := cmd.Flags().String("content", "", "an MCP server's form, as a `JSON` object or a file that holds one")
	cmd.Flags().StringVar(&reply.Reason, "reason", "", "why")
	cmd.Flags().StringVar(&reply.By, "by", "", "who decides (default: your user name)")
	cmd.RunE = a.linked(session, func(ctx context.Context, l *link, args []string) (err error) {
		if reply.Content, err = a.jsonFlag(ctx, "content", *content); err != nil {
			return err
		}
		if err := fillReply(&reply, args, *answers); err != nil {
			return err
		}
		return a.decide(ctx, l, session.name, reply)
	})
	return cmd
}

func fillReply(reply *schema.Reply, args, answers []string) error {
	decision := func(word string) schema.Decision { return schema.Decision(strings.ToLower(word)) }
	if len(args) == 2 && slices.Contains(finalDecisions, decision(args[0])) {
		slices.Reverse(args)
	}
	reply.Approval, reply.By = args[0], cmp.Or(reply.By, settings.UserName())
	if len(args) == 2 {
		reply.Decision = decision(args[1])
	}
	if !slices.Contains(finalDecisions, reply.Decision) && (len(args) == 2 || len(answers) == 0) {
		return usagef("give the approval's id and one of %q, or --answer", finalDecisions)
	}
	for _, answer := range answers {
		id, text, ok := strings.Cut(answer, "=")
		if !ok {
			return usagef("--answer must be a question's id, then =, then the answer")
		}
		if reply.Answers == nil {
			reply.Answers = map[string]schema.Answer{}
		}
		reply.Answers[id] = append(reply.Answers[id], text)
	}
	return nil
}

func (a *app) decide(interrupt context.Context, l *link, session string, reply schema.Reply) error {
	ctx, cancel := context.WithTimeout(interrupt, decidePatience)
	defer cancel()
	if session == "" {
		pending, err := collect(l.Approvals(ctx, ""))
		at := slices.IndexFunc(pending, func(p schema.PendingApproval) bool { return strings.EqualFold(p.Approval, reply.Approval) })
		if at < 0 {
			return cmp.Or(err, fmt.Errorf("a pending approval %q: %w", reply.Approval, client.ErrNotFound))
		}
		session = pending[at].Session
	}
	events := l.Watch(ctx, client.WatchOptions{Session: session})
	receipt, err := l.Decide(ctx, session, reply)
	if err != nil {
		return err
	}
	for event, err := range events {
		if err != nil && ctx.Err() == nil {
			return fmt.Errorf("the decision is stored, but its effect cannot be seen: %w", err)
		}
		switch d := event.Data.(type) {
		case *schema.InputRejected:
			if d.Seq == receipt.Seq {
				return rejected(d)
			}
		case *schema.ApprovalResolved:
			if strings.EqualFold(d.Approval, reply.Approval) {
				return a.reportDecision(event, d, reply)
			}
		}
	}
	code := exitUnavailable
	if interrupt.Err() != nil {
		code = exitInterrupted
	}
	return exitError{code, errors.New("the decision is stored, but no worker has acted on it yet")}
}

func (a *app) reportDecision(event client.Event, d *schema.ApprovalResolved, sent schema.Reply) error {
	err := a.report(event.Event, "%s", view.Resolution(d))
	// Two who allow a command agree; two who answer a question may not.
	theirs := len(sent.Answers) > 0 && d.By != sent.By
	if d.Cause != schema.CauseAnswered || d.Decision != cmp.Or(sent.Decision, schema.Allow) || theirs {
		return errors.New(strings.TrimSuffix("your decision was not the one that counted: "+d.Reason, ": "))
	}
	return err
}

func (a *app) completeDecide(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return texts(finalDecisions), cobra.ShellCompDirectiveNoFileComp
	}
	return a.complete(cmd, func(ctx context.Context, l *link) (ids []string) {
		pending, _ := collect(l.Approvals(ctx, ""))
		for _, p := range pending {
			ids = append(ids, cobra.CompletionWithDesc(view.Line(p.Approval), view.Line(p.Kind+" in "+p.Session)))
		}
		return ids
	})
}
