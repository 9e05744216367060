package agentproto

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

const (
	// maxAsks bounds the exchange with a caller that answers every query alike.
	maxAsks = 3
	// decidedBy is the name in a caller's decisions.
	decidedBy = "agent-protocol caller"
)

// startQuery puts an approval to the caller, where the operator allows that.
// The approvers are asked in any case, and the first decision wins.
func (r *relay) startQuery(ctx context.Context, event client.Event, request *schema.ApprovalRequested) {
	r.out.status(statusApproval + request.Approval)
	if !r.host.config.CallerApprovals {
		return
	}
	if r.queries == nil {
		r.queries = map[string]context.CancelFunc{}
	}
	ctx, cancel := context.WithCancel(ctx)
	r.queries[request.Approval] = cancel
	r.asking.Go(func() {
		defer cancel()
		if err := r.query(ctx, event); err != nil && ctx.Err() == nil {
			r.host.config.Log.Warn("left an approval to the approvers", "session", r.ref.Session, "approval", request.Approval, "error", err)
		}
	})
}

func (r *relay) query(ctx context.Context, event client.Event) error {
	event, err := r.host.client.Expand(ctx, event)
	if err != nil {
		return err
	}
	request := event.Data.(*schema.ApprovalRequested)
	if request.Truncated {
		return errors.New("the request cannot be shown whole")
	}
	reply := schema.Reply{Answers: map[string]schema.Answer{}}
	for _, question := range request.Questions {
		err := r.ask(ctx, describeQuestion(question), func(text string) error {
			reply.Answers[question.ID] = schema.Answer{strings.TrimSpace(text)}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if len(request.Questions) == 0 {
		err := r.ask(ctx, describe(request), func(text string) (err error) {
			reply, err = parseDecision(text)
			return err
		})
		if err != nil {
			return err
		}
	}
	reply.Approval, reply.By = request.Approval, decidedBy
	_, err = r.host.client.Decide(ctx, r.ref.Session, reply)
	return err
}

// ask sends a query, and again with the reason if accept refuses the answer.
func (r *relay) ask(ctx context.Context, prompt string, accept func(string) error) (err error) {
	complaint := ""
	for range maxAsks {
		var body []byte
		if body, err = r.askOnce(ctx, complaint+prompt); err != nil {
			return err
		}
		var answer envelope
		if answer, err = parseEnvelope(body); err == nil {
			err = accept(answer.Prompt)
		}
		if err == nil {
			return nil
		}
		complaint = "That answer was not understood: " + visible(err.Error()) + "\n\n"
	}
	return err
}

func (r *relay) askOnce(ctx context.Context, prompt string) ([]byte, error) {
	id, answers := rand.Text(), make(chan *nats.Msg, 1)
	subject := subjects.AgentAnswer(rand.Text())
	sub, err := r.host.nc.ChanSubscribe(subject, answers)
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Unsubscribe() }()
	if err := flush(ctx, r.host.nc); err != nil {
		return nil, err
	}
	err = r.out.send(chunk("query", struct {
		ID      string `json:"id"`
		Subject string `json:"reply_subject"`
		Prompt  string `json:"prompt"`
	}{id, subject, prompt}))
	if err != nil {
		return nil, err
	}
	select {
	case answer := <-answers:
		return answer.Data, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func parseDecision(text string) (schema.Reply, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "yes", "y":
		text = string(schema.Allow)
	case "no", "n":
		text = string(schema.Deny)
	}
	reply, err := schema.ParseReply(nil, []byte(text))
	// A second word would be read as an approval's id, and "allow nothing" as allow.
	if err != nil || reply.Approval != "" || reply.Decision == "" || reply.Decision == schema.Defer {
		return reply, fmt.Errorf("%.40q is not a decision", text)
	}
	return reply, nil
}

// describe shows all that a decision needs. Only its own words start a line.
func describe(request *schema.ApprovalRequested) string {
	var b strings.Builder
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&b, "%s: %s\n", name, visible(value))
		}
	}
	field("Codex asks for approval", request.Kind)
	if request.Unsandboxed {
		b.WriteString("If allowed, it runs OUTSIDE the sandbox.\n")
	}
	field("Command", request.Command)
	field("Directory", request.Cwd)
	for _, change := range request.Changes {
		field("File ("+visible(change.Kind)+")", change.Path)
		field("Moved to", change.MoveTo)
		field("Diff", change.Diff)
	}
	field("Permissions", string(request.Permissions))
	if mcp := request.MCP; mcp != nil {
		field("MCP server", mcp.Server)
		field("Tool", mcp.Tool)
		field("Arguments", string(mcp.Arguments))
		field("Message", mcp.Message)
		field("URL", mcp.URL)
		field(`Form, to answer as {"decision":"allow","content":{...}}`, string(mcp.Schema))
	}
	field("The model's reason", request.Reason)
	return b.String() + "Answer allow (or yes), allow_session, deny (or no), or cancel."
}

func describeQuestion(question schema.Question) string {
	var b strings.Builder
	b.WriteString("Codex asks: " + visible(question.Question))
	for _, option := range question.Options {
		b.WriteString("\n- " + visible(option.Label))
		if option.Description != "" {
			b.WriteString(": " + visible(option.Description))
		}
	}
	return b.String()
}

// visible keeps a model's text from driving the caller's terminal or posing as
// a field: what does not print is escaped, and further lines are indented.
func visible(text string) string {
	var b strings.Builder
	for _, r := range strings.TrimSuffix(text, "\n") {
		switch {
		case r == '\n':
			b.WriteString("\n  | ")
		case r == '\t' || unicode.IsPrint(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
