package turn

import (
	"cmp"
	"context"
	"strings"

	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

// handle turns one of Codex's events into ours.
func (r *run) handle(ctx context.Context, ev *codex.Event) {
	common := r.common(ev.ThreadID)
	if ev.Kind == codex.Oversize {
		ev.Kind, common.Truncated = codex.EventKind(ev.Method), true
		r.host.Emit(&schema.TurnWarning{Common: common, Message: "Codex's " + ev.Method + " was too long to read whole"})
	}
	own := ev.ThreadID == r.thread
	if own && ev.TurnID != "" && ev.TurnID != r.id {
		// Left over from another turn, or replayed by a resume.
		switch ev.Kind {
		case codex.UsageUpdated:
			r.totals[r.thread] = usageOf(ev.Usage.Total)
		case codex.Requested:
			ev.Request.Deny()
		}
		return
	}
	switch ev.Kind {
	case codex.MessageDelta, codex.ReasoningDelta, codex.ReasoningSummaryDelta, codex.PlanDelta,
		codex.CommandOutputDelta, codex.FileOutputDelta, codex.MCPProgress:
		r.delta(ev, common)
	case codex.ItemStarted:
		r.itemStarted(ev, common)
	case codex.ItemCompleted:
		r.itemCompleted(ev, common)
	case codex.TurnCompleted:
		if own {
			r.complete(ev.Turn)
		}
	case codex.ThreadClosed:
		if own {
			r.stop(schema.Errorf(schema.CodeCodexError, "Codex closed the thread in mid-turn"))
		}
	case codex.UsageUpdated:
		r.usage(ev, common)
	case codex.PlanUpdated:
		plan := &schema.PlanUpdated{Common: common, Explanation: ev.Text, Steps: []schema.PlanStep{}}
		for _, step := range ev.Plan {
			plan.Steps = append(plan.Steps, schema.PlanStep{Step: step.Step, Status: strings.Replace(step.Status, "inProgress", "in_progress", 1)})
		}
		r.host.Emit(plan)
	case codex.DiffUpdated:
		r.host.Emit(&schema.DiffUpdated{Common: common, Diff: ev.Text})
	case codex.ErrorReported:
		if ev.WillRetry {
			r.discardMessages(ev.ThreadID)
			r.host.Emit(&schema.TurnRetrying{Common: common, Message: strings.TrimSpace(ev.Error.Message + " " + ev.Error.Details)})
		} else if !own {
			r.host.Emit(&schema.TurnWarning{Common: common, Message: ev.Error.Message})
		}
	case codex.Warning, codex.GuardianWarning, codex.ModelRerouted:
		r.host.Emit(&schema.TurnWarning{Common: common, Message: ev.Text})
	case codex.Requested:
		r.ask(ctx, ev.Request, common)
	case codex.RequestResolved:
		if cancel := r.approvals[ev.RequestID]; cancel != nil && r.Shared != nil && !r.over {
			cancel(ErrAnsweredElsewhere)
		} else if cancel != nil {
			cancel(nil)
		}
	case codex.ReviewCompleted:
		r.reviewed(ev, common)
	}
}

func (r *run) common(thread string) schema.Common {
	if thread == r.thread {
		return schema.Common{}
	}
	return schema.Common{Agent: thread}
}

func (r *run) delta(ev *codex.Event, common schema.Common) {
	if r.over && r.host.Room() != nil {
		if r.overdrawn += len(ev.Text); r.overdrawn > stopAllowance {
			return
		}
	}
	if ev.Text == "" {
		return
	}
	token := &schema.Token{Common: common, Item: ev.ItemID, Text: ev.Text}
	switch ev.Kind {
	case codex.MessageDelta:
		it := r.open(itemKey{ev.ThreadID, ev.ItemID})
		it.streamed, token.Phase = it.streamed+len(ev.Text), it.phase
		r.host.Emit((*schema.TokenMessage)(token))
	case codex.MCPProgress:
		token.Text += "\n"
		r.host.Emit((*schema.TokenOutput)(token))
	case codex.CommandOutputDelta, codex.FileOutputDelta:
		r.host.Emit((*schema.TokenOutput)(token))
	default:
		r.host.Emit((*schema.TokenReasoning)(token))
	}
}

// usage counts the growth of each thread's lifetime total, because Codex
// repeats its last figures after an interrupt.
func (r *run) usage(ev *codex.Event, common schema.Common) {
	total := usageOf(ev.Usage.Total)
	before, known := r.totals[ev.ThreadID]
	if !known {
		before = total.Plus(-1, usageOf(ev.Usage.Last))
	}
	r.totals[ev.ThreadID] = total
	grown := total.Plus(-1, before)
	// A context overflow resets the counters and puts the window's size in the total.
	if grown.InputTokens < 0 || grown.OutputTokens < 0 || grown.InputTokens+grown.OutputTokens == 0 {
		return
	}
	r.Result.Used = r.Result.Used.Plus(1, grown)
	r.host.Emit(&schema.UsageUpdated{Common: common, Usage: r.Result.Used})
	if used := r.Result.Used.TotalTokens; r.MaxTokens > 0 && used > r.MaxTokens {
		r.stop(schema.Errorf(schema.CodeBudgetExceeded, "the job used %d tokens; its max_tokens is %d", used, r.MaxTokens))
	}
}

func usageOf(t codex.Tokens) schema.Usage {
	return schema.Usage{
		InputTokens: t.Input, CachedInputTokens: t.CachedInput, OutputTokens: t.Output,
		ReasoningTokens: t.Reasoning, TotalTokens: cmp.Or(t.Total, t.Input+t.Output),
	}
}
