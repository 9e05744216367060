package client

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/turnbridge/turnbridge/schema"
)

// Run is a job that has been listened to since before it was submitted, which is
// the quickest way to its events. It is for one goroutine at a time.
type Run struct {
	Ref Ref

	client *Client
	trail  trail
	feed   *feed // nil once closed
	tap    *tap
}

// Run submits a job, to be read with [Run.Events] or [Run.Wait]. Close the run if
// neither is called.
func (c *Client) Run(ctx context.Context, session string, job schema.Job) (*Run, error) {
	p, err := c.prepare(ctx, session, job)
	if err != nil {
		return nil, err
	}
	r := &Run{client: c}
	if r.feed, r.tap, err = c.join(p.ref); err != nil {
		return nil, err
	}
	if r.Ref, err = c.submit(ctx, p); err != nil {
		r.Close()
		return nil, err
	}
	r.trail.ref = r.Ref
	r.feed.name(r.tap, r.Ref)
	return r, nil
}

// Close stops listening; the job goes on. It is safe to call at any time after
// reading, and twice.
func (r *Run) Close() {
	if r.feed != nil {
		r.feed.leave(r.tap)
		r.feed, r.tap = nil, nil
	}
}

// Events is [Client.Follow] for this job. Each loop over it goes on where the
// last one stopped.
func (r *Run) Events(ctx context.Context) iter.Seq2[Event, error] {
	return sequence(func(yield func(Event) bool) error { return r.read(ctx, yield) })
}

// Wait is [Client.Wait] for this job. It skips the events not yet read.
func (r *Run) Wait(ctx context.Context) (*schema.TurnFinished, error) {
	r.trail.resultOnly = true
	defer func() { r.trail.resultOnly = false }()
	if err := r.read(ctx, func(Event) bool { return true }); err != nil {
		return nil, err
	}
	return uncut(ctx, r.client, r.trail.result, r.trail.dataref)
}

func (r *Run) read(ctx context.Context, yield func(Event) bool) error {
	if r.feed != nil {
		if over, err := r.listen(ctx, yield); over {
			return err
		}
	}
	return r.client.follow(ctx, &r.trail, yield)
}

// listen reads from the feed until the reading is over, or must go on from the
// stream.
func (r *Run) listen(ctx context.Context, yield func(Event) bool) (over bool, err error) {
	defer r.Close()
	t, feed, tap := &r.trail, r.feed, r.tap
	quiet := time.NewTimer(r.client.limits.silence)
	defer quiet.Stop()
	trustLive := true
	for {
		events, dropped := feed.take(tap)
		for _, e := range events {
			if e.seq == 0 && e.Job == t.ref.ID && t.cursor.sequence == 0 && !opens(e.Event) {
				trustLive = false
				feed.doubt()
			}
			if e.seq == 0 && !trustLive {
				continue
			}
			more, err := t.step(e, yield)
			if errors.Is(err, errDuplicate) {
				t.adopt()
				return false, nil
			}
			if !more {
				return true, err
			}
		}
		if dropped {
			return false, nil
		}
		if len(events) > 0 && !t.unproven() {
			quiet.Reset(r.client.limits.silence)
		}
		select {
		case <-tap.ready:
		case <-ctx.Done():
			return true, ctx.Err()
		case <-quiet.C:
			if t.unproven() && r.settled(ctx) {
				return false, nil
			}
			// A subscription that loses the last events gives no sign of it.
			feed.doubt()
		}
	}
}

// settled reports whether an earlier job has this one's id, which the worker
// says only when this one reaches the head of the queue.
func (r *Run) settled(ctx context.Context) bool {
	brief, cancel := context.WithTimeout(ctx, r.client.limits.silence)
	defer cancel()
	status, err := r.client.Job(brief, r.Ref.Session, r.Ref.ID)
	return err == nil && status.Seq < r.Ref.Seq
}

// opens reports whether a job's events can start with this one. In a cluster a
// subscription takes a moment to reach every server, and may miss the first.
func opens(e schema.Event) bool {
	started, ok := e.Data.(*schema.TurnStarted)
	return (ok && started.Attempt <= 1) || e.Type == schema.TypeSessionRestored
}
