package turn

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"strings"
	"time"

	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

// maxPending bounds the approvals that one turn may have waiting.
const maxPending = 1024

type decision struct {
	request *codex.Request
	reply   schema.Reply
}

func (r *run) ask(ctx context.Context, request *codex.Request, common schema.Common) {
	if r.over {
		request.Cancel()
		return
	}
	if len(r.approvals) >= maxPending {
		request.Deny()
		r.host.Emit(&schema.TurnWarning{Common: common, Message: "a request was denied because too many are waiting for approval"})
		return
	}
	if len(r.approvals) == 0 {
		r.waitSince = time.Now()
	}
	data := r.describe(request, common)
	asking, cancel := context.WithCancelCause(ctx)
	r.approvals[request.ID] = func(cause error) {
		request.Cancel()
		cancel(cause)
	}
	r.helpers.Go(func() {
		defer cancel(nil)
		d := decision{request, r.host.Approve(asking, data)}
		select {
		case r.decided <- d:
		case <-ctx.Done():
		}
	})
}

// answer runs in the turn's loop, so no allow can cross a stop.
func (r *run) answer(d decision) {
	if delete(r.approvals, d.request.ID); len(r.approvals) == 0 {
		r.deadline = r.deadline.Add(time.Since(r.waitSince))
		r.touch()
	}
	switch {
	case r.over:
		d.request.Cancel()
	case d.reply.Decision.Allows():
		answer := codex.Answer{Content: d.reply.Content, Answers: map[string][]string{}}
		for id, words := range d.reply.Answers {
			answer.Answers[id] = words
		}
		r.Effects = true
		d.request.Allow(answer)
	case d.reply.Decision == schema.CancelJob:
		d.request.Cancel()
		r.stop(schema.Errorf(schema.CodeCancelled, "%s", cmp.Or(d.reply.Reason, "an approver cancelled the job")))
	default:
		d.request.Deny()
	}
}

func (r *run) endApprovals() {
	for _, cancel := range r.approvals {
		cancel(nil)
	}
}

// describe gathers all that a decision needs, some of it from the tool that waits.
func (r *run) describe(q *codex.Request, common schema.Common) *schema.ApprovalRequested {
	data := &schema.ApprovalRequested{Common: common, Approval: rand.Text(), Kind: string(q.Kind), Item: q.ItemID, Reason: q.Reason, Cwd: q.Cwd}
	tool := &schema.ToolStarted{}
	if it := r.items[itemKey{q.ThreadID, q.ItemID}]; it != nil && it.tool != nil {
		tool = it.tool
	}
	switch q.Kind {
	case codex.RequestCommand:
		data.Command, data.Cwd = cmp.Or(q.Command, tool.Input.Command), cmp.Or(q.Cwd, tool.Input.Cwd)
		// Codex does not say which commands would stay in the sandbox, so none is promised to.
		data.Unsandboxed, data.Permissions = true, extraPermissions(q)
		data.Truncated = data.Command == ""
	case codex.RequestFileChange:
		data.Permissions = extraPermissions(q)
		if data.Changes = changesOf(q.Changes); data.Changes == nil {
			data.Changes, data.Truncated = tool.Input.Changes, tool.Truncated || tool.Input.Changes == nil
		}
	case codex.RequestPermissions:
		data.Permissions = q.Permissions
	case codex.RequestUserInput:
		for _, question := range q.Questions {
			ours := schema.Question{ID: question.ID, Header: question.Header, Question: question.Question, Secret: question.IsSecret}
			for _, option := range question.Options {
				ours.Options = append(ours.Options, schema.Option(option))
			}
			data.Questions = append(data.Questions, ours)
		}
	case codex.RequestElicitation:
		data.MCP = &schema.MCPRequest{Server: q.Server, Message: q.Message, URL: q.URL}
		if q.ToolCall {
			r.describeToolCall(q, data)
		} else {
			data.MCP.Schema = q.RequestedSchema
		}
	}
	return data
}

// extraPermissions gathers what a command or change asks for beyond itself, or nil.
func extraPermissions(q *codex.Request) json.RawMessage {
	extra, _ := json.Marshal(struct {
		Additional json.RawMessage      `json:"additional,omitempty"`
		Network    *codex.NetworkAccess `json:"network,omitempty"`
		GrantRoot  string               `json:"grant_root,omitempty"`
		WriteStdin bool                 `json:"write_stdin,omitempty"`
	}{q.AdditionalPermissions, q.Network, q.GrantRoot, q.CommandKind == "writeStdin"})
	if string(extra) == "{}" {
		return nil
	}
	return extra
}

// describeToolCall finds the call that an MCP approval is for: the request names no item.
func (r *run) describeToolCall(q *codex.Request, data *schema.ApprovalRequested) {
	var meta struct {
		Name      string          `json:"tool_name"`
		Arguments json.RawMessage `json:"tool_params"`
	}
	_ = json.Unmarshal(q.Meta, &meta)
	data.MCP.Tool, data.MCP.Arguments = meta.Name, meta.Arguments
	var open []*schema.ToolStarted
	for key, it := range r.items {
		if key.thread == q.ThreadID && it.tool != nil && it.tool.Kind == schema.KindMCP {
			if name, ok := strings.CutPrefix(it.tool.Name, q.Server+"."); ok && (meta.Name == "" || meta.Name == name) {
				open = append(open, it.tool)
			}
		}
	}
	if len(open) == 1 {
		data.Item, data.MCP.Tool = open[0].Item, strings.TrimPrefix(open[0].Name, q.Server+".")
		data.MCP.Arguments = open[0].Input.Arguments
	}
}

// reviewed records a decision of Codex's own reviewer, which never asks us.
func (r *run) reviewed(ev *codex.Event, common schema.Common) {
	var action struct {
		Type, Command, Cwd string
		Permissions        json.RawMessage
	}
	_ = json.Unmarshal(ev.Review.Action, &action)
	kinds := map[string]codex.RequestKind{
		"applyPatch": codex.RequestFileChange, "mcpToolCall": codex.RequestElicitation, "requestPermissions": codex.RequestPermissions,
	}
	request := &codex.Request{Kind: cmp.Or(kinds[action.Type], codex.RequestCommand), ThreadID: ev.ThreadID, ItemID: ev.ItemID}
	request.Command, request.Cwd, request.Permissions = action.Command, action.Cwd, action.Permissions
	requested := r.describe(request, common)
	requested.Deadline = time.Now().UTC()
	resolved := &schema.ApprovalResolved{
		Common: common, Approval: requested.Approval, Decision: schema.Deny, Cause: schema.CausePolicy, By: "auto_review", Reason: ev.Review.Rationale,
	}
	if ev.Review.Status == "approved" {
		resolved.Decision = schema.Allow
	}
	r.host.Emit(requested)
	r.host.Emit(resolved)
}
