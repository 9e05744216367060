package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// Job looks a job up. Like every look-up, it needs a live worker.
func (c *Client) Job(ctx context.Context, session, id string) (schema.JobStatus, error) {
	if err := (Ref{Session: session, ID: id}).check(); err != nil {
		return schema.JobStatus{}, err
	}
	return lookup[schema.JobStatus](ctx, c, subjects.LookupJob, schema.JobQuery{Session: session, Job: id})
}

// Session looks up a session, with its jobs and mailbox.
func (c *Client) Session(ctx context.Context, session string) (schema.SessionStatus, error) {
	if err := checkSession(session); err != nil {
		return schema.SessionStatus{}, err
	}
	return lookup[schema.SessionStatus](ctx, c, subjects.LookupSession, schema.SessionQuery{Session: session})
}

// Workers lists the live workers, and gives the length of the queue.
func (c *Client) Workers(ctx context.Context) (schema.Fleet, error) {
	return lookup[schema.Fleet](ctx, c, subjects.LookupWorkers, struct{}{})
}

// Sessions lists every session, the longest unchanged first. One that changes
// meanwhile may appear again.
func (c *Client) Sessions(ctx context.Context) iter.Seq2[schema.SessionSummary, error] {
	return list[schema.SessionSummary](ctx, c, subjects.LookupSessions, "")
}

// Approvals lists a session's pending approvals, or all if session is empty.
func (c *Client) Approvals(ctx context.Context, session string) iter.Seq2[schema.PendingApproval, error] {
	return list[schema.PendingApproval](ctx, c, subjects.LookupApprovals, session)
}

// pageSize is for later pages. The first has the worker's smaller default, and so comes sooner.
const pageSize = 1000

func list[T any](ctx context.Context, c *Client, name, session string) iter.Seq2[T, error] {
	return sequence(func(yield func(T) bool) error {
		if _, err := scope(session); err != nil {
			return err
		}
		for query := (schema.ListQuery{Session: session}); ; {
			page, err := lookup[schema.Page[T]](ctx, c, name, query)
			if err != nil {
				return err
			}
			for _, item := range page.Items {
				if !yield(item) {
					return nil
				}
			}
			switch page.Next {
			case "":
				return nil
			case query.Next:
				return fmt.Errorf("the %s look-up gave the same page twice", name)
			}
			query.Next, query.Limit = page.Next, pageSize
		}
	})
}

// sequence makes an iterator whose last item is produce's error, if it has one.
func sequence[T any](produce func(yield func(T) bool) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		more := true
		err := produce(func(item T) bool {
			more = more && yield(item, nil)
			return more
		})
		if err != nil && more {
			var none T
			yield(none, err)
		}
	}
}

func lookup[T any](ctx context.Context, c *Client, name string, query any) (answer T, err error) {
	body, err := encode(query)
	if err != nil {
		return answer, err
	}
	msg := &nats.Msg{Subject: c.prefix.API(name), Data: body}
	reply, err := c.request(ctx, msg)
	if errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, ErrDenied) && ctx.Err() == nil {
		// The worker that took it may have died, or the connection.
		reply, err = c.request(ctx, msg)
	}
	switch {
	case err == nil:
	case ctx.Err() != nil || lasting(err):
		return answer, err
	case errors.Is(err, nats.ErrNoResponders):
		return answer, fmt.Errorf("%w on %s: look-ups need a running `turnbridge serve`", ErrNoWorker, msg.Subject)
	default:
		return answer, fmt.Errorf("%w on %s: %w", ErrNoWorker, msg.Subject, err)
	}
	if status := reply.Header.Get(micro.ErrorCodeHeader); status != "" {
		return answer, lookupError(status, reply)
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil {
		return answer, fmt.Errorf("read the reply on %s: %w", msg.Subject, err)
	}
	return answer, nil
}

// refusal is a look-up's error: a [*schema.Error] that also is one of ours.
type refusal struct {
	kind  error
	cause *schema.Error
}

func (r refusal) Error() string   { return r.cause.Error() }
func (r refusal) Unwrap() []error { return []error{r.kind, r.cause} }

func lookupError(status string, reply *nats.Msg) error {
	cause := &schema.Error{}
	if json.Unmarshal(reply.Data, cause) != nil || cause.Code == "" {
		cause = schema.Errorf(schema.CodeUnavailable, "%s", reply.Header.Get(micro.ErrorHeader))
	}
	switch status {
	case "400":
		return refusal{ErrInvalid, cause}
	case "404":
		return refusal{ErrNotFound, cause}
	}
	return refusal{ErrNoWorker, cause}
}
