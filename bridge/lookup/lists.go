package lookup

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

const maxLimit = 1000

// page lists the state stream's messages on a subject. The item function
// returns nil for one to leave out.
func page[T any](ctx context.Context, l *Service, subject string, q schema.ListQuery, item func(*store.Msg) (*T, error)) (schema.Page[T], error) {
	p := schema.Page[T]{Items: []T{}}
	after, err := strconv.ParseUint(cmp.Or(q.Next, "0"), 10, 63)
	if err != nil {
		return p, schema.Errorf(schema.CodeInvalidInput, "next: %.40q is not from an earlier page", q.Next)
	}
	if q.Limit < 0 || q.Limit > maxLimit {
		return p, schema.Errorf(schema.CodeInvalidInput, "limit: must be from 1 to %d", maxLimit)
	}
	room := int(l.store.Conn.MaxPayload()) - 1<<10
	for msg, err := range l.store.State.Scan(ctx, subject, after) {
		var next *T
		if err == nil {
			next, err = item(msg)
		}
		if err != nil {
			return p, err
		}
		if next != nil {
			if room -= len(encode(next)); len(p.Items) == cmp.Or(q.Limit, listed) || (room < 0 && len(p.Items) > 0) {
				p.Next = strconv.FormatUint(after, 10)
				break
			}
			p.Items = append(p.Items, *next)
		}
		after = msg.Sequence
	}
	return p, nil
}

func (l *Service) sessions(ctx context.Context, q schema.ListQuery) (schema.Page[schema.SessionSummary], error) {
	return page(ctx, l, l.store.Names.Session(subjects.Any), q, func(msg *store.Msg) (*schema.SessionSummary, error) {
		rec, err := record.Decode(msg)
		return new(summary(subjects.Last(msg.Subject), rec)), err
	})
}

func (l *Service) approvals(ctx context.Context, q schema.ListQuery) (schema.Page[schema.PendingApproval], error) {
	if err := subjects.CheckSession(q.Session); q.Session != "" && err != nil {
		return schema.Page[schema.PendingApproval]{}, invalid(err)
	}
	subject := l.store.Names.Pending(cmp.Or(q.Session, subjects.Any), subjects.Any)
	return page(ctx, l, subject, q, func(msg *store.Msg) (*schema.PendingApproval, error) {
		event, err := schema.ParseEvent(msg.Data)
		request, ok := event.Data.(*schema.ApprovalRequested)
		if !ok || time.Now().After(request.Deadline) {
			return nil, err
		}
		return &schema.PendingApproval{Session: event.Session, Job: event.Job, Dataref: event.Dataref, ApprovalRequested: *request}, err
	})
}

func (l *Service) workers(ctx context.Context, _ struct{}) (fleet schema.Fleet, err error) {
	fleet.Items = []schema.WorkerStatus{}
	for _, beat := range l.roster.Workers() {
		fleet.Items = append(fleet.Items, beat.WorkerStatus)
	}
	fleet.Queued, err = inbox.Queued(ctx, l.store)
	return fleet, err
}
