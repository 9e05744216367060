package events

import (
	"cmp"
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

// lastStart returns the stream's seq of the job's newest turn.started in an epoch, or 0.
func lastStart(ctx context.Context, s *store.Store, session, job string, seq uint64, epoch int32) (found uint64, err error) {
	subject := s.Prefix.Event(session, string(schema.TypeTurnStarted))
	last, err := s.Events.Last(ctx, subject)
	if last == nil {
		return 0, err
	}
	// A deposed owner's late start may hide the one that is sought.
	from := last.Sequence - 1
	if event, _ := schema.ParseEvent(last.Data); event.Epoch < epoch {
		from = 0
	}
	for msg, err := range s.Events.Scan(ctx, subject, from) {
		if err != nil {
			return 0, err
		}
		event, _ := schema.ParseEvent(msg.Data)
		if started, ok := event.Data.(*schema.TurnStarted); ok && event.Epoch == epoch && event.Job == job && started.Seq == seq {
			found = msg.Sequence
		}
	}
	return found, nil
}

// LeftOpen reads the events of a job's attempt that began in an epoch. Each
// later owner, the caller too, must have begun with a turn.warning: that is how
// the late events that readers drop are known.
func LeftOpen(ctx context.Context, s *store.Store, session, job string, seq uint64, epoch int32) (Unfinished, error) {
	var u Unfinished
	start, err := lastStart(ctx, s, session, job, seq, epoch)
	if start == 0 {
		return u, err
	}
	began := map[int32]uint64{} // where each later epoch did
	late := func(event schema.Event, at uint64) bool {
		for later, from := range began {
			if later > event.Epoch && from < at {
				return true
			}
		}
		return event.Epoch < epoch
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
	for _, pattern := range []string{"turn.warning", "approval.*", "tool.*", "token.message", "message.*", "usage.updated"} {
		for msg, err := range s.Events.Scan(ctx, s.Prefix.Event(session, pattern), start) {
			if err != nil {
				return u, err
			}
			event, err := schema.ParseEvent(msg.Data)
			if err != nil || event.Job != job {
				continue
			}
			if u.Wrote = u.Wrote || Writes(event.Data); late(event, msg.Sequence) {
				continue
			}
			common := schema.Common{Agent: event.Data.Shared().Agent}
			switch d := event.Data.(type) {
			case *schema.TurnWarning:
				began[event.Epoch] = cmp.Or(began[event.Epoch], msg.Sequence)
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
