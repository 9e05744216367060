package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/rules"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/settings"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
	"github.com/turnbridge/turnbridge/schema"
)

// maxInHand is high so that requests waiting for the person do not hold up the rules.
const maxInHand = 10_000

func (a *app) approverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approver",
		Short: "Answer approvals at the terminal, or by a file of rules",
		Long: `Answer approvals until stopped. Rules decide what they cover, and deny beats allow.
The rest is asked at the terminal, one at a time, or without one is left to other approvers.

A rules file is TOML:

  [[allow]]
  command = ["go test", "go vet"]
  unsandboxed = true

  [[deny]]
  command = "git push"`,
		Example: `  turnbridge approver
  turnbridge approver --rules rules.toml
  turnbridge approver --rules rules.toml --try 'go test ./...'`,
		Args: cobra.NoArgs,
	}
	session := a.sessionFlag(cmd, sessionFilter)
	file := cmd.Flags().String("rules", "", "decide by the rules in this TOML `file`")
	try := cmd.Flags().String("try", "", "only say what the rules make of this `command`, as if run in the current directory")
	unattended := cmd.Flags().Bool("no-prompt", false, "never ask at the terminal")
	by := cmd.Flags().String("by", "", "who decides (default: your user name)")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		p := &approver{app: a, by: cmp.Or(*by, settings.UserName()), turn: make(chan struct{}, 1)}
		sample, _ := json.Marshal(schema.Reply{Decision: schema.Deny, By: p.by})
		if _, err := schema.ParseReply(nil, sample); err != nil {
			return usagef("--%w", err)
		}
		if cmd.Flags().Changed("rules") {
			if p.rules, err = a.loadRules(cmd.Context(), *file); err != nil {
				return err
			}
		}
		if cmd.Flags().Changed("try") {
			return p.try(session.name, *try)
		}
		if !*unattended {
			p.prompt = view.OpenPrompt(a.stderr)
			defer p.prompt.Close()
		}
		if p.rules == nil && p.prompt == nil {
			return usagef("there is no terminal to ask at: run this in one, or give --rules")
		}
		return a.linked(session, func(ctx context.Context, l *link, _ []string) error { return p.serve(ctx, l, session.name) })(cmd, args)
	}
	return cmd
}

func (a *app) loadRules(ctx context.Context, path string) (*rules.Set, error) {
	raw, err := a.readFile(ctx, path, rules.MaxFile)
	if err != nil {
		return nil, err
	}
	set, err := rules.Parse(raw)
	if err != nil {
		return nil, usagef("%s: %w", sourceName(path), err)
	}
	return set, nil
}

// approver is one run of the command.
type approver struct {
	*app
	rules  *rules.Set   // nil without a file
	prompt *view.Prompt // nil without a terminal
	by     string
	stop   context.CancelCauseFunc
	turn   chan struct{} // held by the request that the person is asked about

	mu      sync.Mutex
	asking  bool
	held    []func() // output that would break into the question
	dropped int
}

// verdict is what the approver says of each request. With no decision, it is left to others.
type verdict struct {
	Session  string          `json:"session,omitempty"`
	Approval string          `json:"approval,omitempty"`
	Decision schema.Decision `json:"decision,omitempty"`
	Reason   string          `json:"reason,omitempty"`
}

func (p *approver) try(session, command string) error {
	if p.rules == nil {
		return usagef("--try needs --rules")
	}
	cwd, _ := os.Getwd() // without it, no allow rule with a cwd matches
	reply := p.rules.Decide(session, &schema.ApprovalRequested{Kind: schema.KindCommand, Command: command, Cwd: cwd, Unsandboxed: true})
	err := p.report(verdict{Decision: reply.Decision, Reason: reply.Reason}, "%s", reply.Reason)
	if err == nil && reply.Decision != schema.Allow {
		return exitError{code: exitFailed}
	}
	return err
}

func (p *approver) serve(ctx context.Context, l *link, session string) error {
	serving, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	p.stop = stop
	err := l.ServeApprovals(serving, client.ApprovalOptions{
		Session: session, By: p.by, Concurrency: maxInHand,
		OnReady: func() { p.say(func() { p.note("waiting for approvals in %s", cmp.Or(session, "every session")) }) },
		OnError: func(err error) { p.say(func() { p.note("%v", err) }) },
	}, p.decide)
	if err != nil || ctx.Err() != nil {
		return err
	}
	if errors.Is(context.Cause(serving), view.ErrInterrupted) {
		return nil
	}
	return context.Cause(serving)
}

func (p *approver) decide(ctx context.Context, request schema.PendingApproval) (reply schema.Reply, _ error) {
	if p.rules != nil {
		reply = p.rules.Decide(request.Session, &request.ApprovalRequested)
	}
	if reply.Decision == "" && p.prompt != nil {
		return p.ask(ctx, request, reply.Reason), nil
	}
	p.say(p.entry(request, reply))
	return reply, nil
}

// entry returns what logs a reply. It holds on to no more of the request than it prints.
func (p *approver) entry(request schema.PendingApproval, reply schema.Reply) func() {
	v := verdict{request.Session, request.Approval, reply.Decision, reply.Reason}
	line := fmt.Sprintf("%s %s %s %.200q %s", v.Session, v.Approval, cmp.Or(v.Decision, "abstain"), cmp.Or(request.Command, request.Kind), v.Reason)
	// The decision is on record in approval.resolved even if this cannot be written.
	return func() { _ = p.report(v, "%s", strings.TrimSpace(line)) }
}

// ask waits for the person, and abstains if the request goes away first.
func (p *approver) ask(ctx context.Context, request schema.PendingApproval, why string) schema.Reply {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return schema.Reply{}
	}
	p.setAsking(true)
	defer p.setAsking(false)
	if why != "" {
		p.note("%s", why)
	}
	reply, err := p.prompt.Ask(ctx, request.Session, &request.ApprovalRequested)
	switch {
	case ctx.Err() == nil && err == nil:
		reply.Decision = cmp.Or(reply.Decision, schema.Allow) // as answers imply
		p.entry(request, reply)()
		return reply
	case ctx.Err() == nil:
		p.stop(err)
	default:
		p.note("approval %s is no longer asked here: it was settled elsewhere or timed out, or this approver is stopping", request.Approval)
	}
	return schema.Reply{}
}

// say prints now, or once the open question is over.
func (p *approver) say(write func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !p.asking:
		write()
	case len(p.held) < maxInHand:
		p.held = append(p.held, write)
	default:
		p.dropped++
	}
}

func (p *approver) setAsking(asking bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, write := range p.held {
		write()
	}
	if p.dropped > 0 {
		p.note("%d more lines are left out; each decision is in its approval.resolved event", p.dropped)
	}
	p.asking, p.held, p.dropped = asking, nil, 0
}
