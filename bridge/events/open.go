package events

import (
	"context"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
)

// Unfinished is what the stored events say of an attempt that never ended.
type Unfinished struct {
	Closers []schema.Data // the events that end what is open
	Usage   *schema.Usage // the last reported
	Wrote   bool          // a tool started that can write files
}

// Writes reports whether the event starts a tool that can write files.
func Writes(data schema.Data) bool {
	tool, ok := data.(*schema.ToolStarted)
	return ok && (tool.Kind == schema.KindCommand || tool.Kind == schema.KindFileChange)
}

// LeftOpen reads the events of a session's last attempt, if that was this job's.
func LeftOpen(ctx context.Context, s *store.Store, session, job string, seq uint64) (Unfinished, error) {
	var u Unfinished
	start, err := s.Events.Last(ctx, s.Prefix.Event(session, string(schema.TypeTurnStarted)))
	if start == nil {
		return u, err
	}
	if event, err := schema.ParseEvent(start.Data); err == nil {
		if started, ok := event.Data.(*schema.TurnStarted); !ok || event.Job != job || started.Seq != seq {
			return u, nil
		}
	}
	type key struct{ noun, agent, id string }
	var order []key
	open := map[key]schema.Data{}
	begin := func(k key, closer schema.Data) {
		if open[k] == nil {
			open[k], order = closer, append(order, k)
		}
	}
	// One subject at a time, to pass over the tools' output; ends come after beginnings.
	for _, pattern := range []string{"approval.*", "tool.*", "token.message", "message.*", "usage.updated"} {
		for msg, err := range s.Events.Scan(ctx, s.Prefix.Event(session, pattern), start.Sequence) {
			if err != nil {
				return u, err
			}
			event, err := schema.ParseEvent(msg.Data)
			if err != nil || event.Job != job {
				continue
			}
			common := schema.Common{Agent: event.Data.Shared().Agent}
			u.Wrote = u.Wrote || Writes(event.Data)
			switch d := event.Data.(type) {
			case *schema.ApprovalRequested:
				begin(key{"approval", d.Agent, d.Approval}, &schema.ApprovalResolved{
					Common: common, Approval: d.Approval, Decision: schema.Deny, Cause: schema.CauseTurnEnded,
				})
			case *schema.ApprovalResolved:
				delete(open, key{"approval", d.Agent, d.Approval})
			case *schema.ToolStarted:
				begin(key{"tool", d.Agent, d.Item}, &schema.ToolCompleted{Common: common, Item: d.Item, Status: schema.Aborted})
			case *schema.ToolCompleted:
				delete(open, key{"tool", d.Agent, d.Item})
			case *schema.TokenMessage:
				begin(key{"message", d.Agent, d.Item}, &schema.MessageDiscarded{Common: common, Item: d.Item})
			case *schema.MessageCompleted:
				delete(open, key{"message", d.Agent, d.Item})
			case *schema.MessageDiscarded:
				delete(open, key{"message", d.Agent, d.Item})
			case *schema.UsageUpdated:
				u.Usage = &d.Usage
			}
		}
	}
	for _, k := range order {
		if closer := open[k]; closer != nil {
			u.Closers = append(u.Closers, closer)
			delete(open, k)
		}
	}
	return u, nil
}
