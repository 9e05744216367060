package main

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

// page is the length of a list's first page.
const page = 100

// take reads n items of a list, which must have that many.
func take[T any](n int, list iter.Seq2[T, error]) error {
	read := 0
	for _, err := range list {
		if read++; err != nil || read == n {
			return err
		}
	}
	return fmt.Errorf("a list has %d items, not %d", read, n)
}

// lookUpJob is a trial of looking up a job, which must be in that state.
func (d *driver) lookUpJob(ctx context.Context, ref client.Ref, state schema.State) trial {
	return timed(func() error {
		status, err := d.client.Job(ctx, ref.Session, ref.ID)
		if err == nil && status.State != state {
			err = fmt.Errorf("the job %s is %s, not %s", ref.ID, status.State, state)
		}
		return err
	})
}

func (d *driver) lookUpSession(ctx context.Context, session string) trial {
	return timed(func() error {
		status, err := d.client.Session(ctx, session)
		if err == nil && len(status.Jobs) == 0 {
			err = fmt.Errorf("the session %s shows no job", session)
		}
		return err
	})
}

func (d *driver) lookUpWorkers(ctx context.Context) trial {
	return timed(func() error {
		workers, err := d.client.Workers(ctx)
		if err == nil && len(workers.Items) == 0 {
			err = errors.New("no worker is listed")
		}
		return err
	})
}

// leavePending has each session ask for that many approvals, and returns them
// once all wait in the mailbox.
func (d *driver) leavePending(ctx context.Context, sessions []string, each int) (pending []schema.Event, _ error) {
	queued, err := d.listen(schema.TypeApprovalQueued)
	if err != nil {
		return nil, err
	}
	defer func() { _ = queued.Unsubscribe() }()
	for _, session := range sessions {
		if _, err := d.client.Submit(ctx, session, schema.Job{Prompt: script.Ask(script.CommandApproval, script.AtOnce(each))}); err != nil {
			return nil, err
		}
	}
	for range len(sessions) * each {
		event, err := nextEvent(ctx, queued)
		if err != nil {
			return nil, err
		}
		pending = append(pending, event)
	}
	return pending, nil
}

func lookUps(b *bench) error {
	s, _, err := b.staffedSite()
	if err != nil {
		return err
	}
	ctx, many := b.ctx, max(b.size.batch/10, 2)
	small, smallErr := s.run(ctx, "small", oneToken)
	large, largeErr := s.run(ctx, "large", floodOf(b.size.deltas))
	if err := errors.Join(smallErr, largeErr); err != nil {
		return err
	}
	// The lists are timed short, and again once they have grown.
	lists := func(sessions, approvals int) ([]float64, error) {
		return compare(b.size.rounds,
			timed(func() error { return take(sessions, s.client.Sessions(ctx)) }),
			timed(func() error { return take(approvals, s.client.Approvals(ctx, "")) }))
	}
	if _, err := s.leavePending(ctx, []string{"one"}, 1); err != nil {
		return err
	}
	short, err := lists(3, 1)
	if err != nil {
		return err
	}
	if err := s.queue(ctx, names("listed", many), 1, oneToken); err != nil {
		return err
	}
	if _, err := s.leavePending(ctx, []string{"busy"}, page-1); err != nil {
		return err
	}
	long, err := lists(many, page)
	if err != nil {
		return err
	}
	if _, err := s.client.SubmitBatch(ctx, batchOf([]string{"busy"}, many, oneToken), nil); err != nil {
		return err
	}
	m, err := compare(b.size.samples,
		s.lookUpJob(ctx, small.ref, schema.Finished), s.lookUpJob(ctx, large.ref, schema.Finished),
		s.lookUpSession(ctx, "small"), s.lookUpSession(ctx, "busy"), s.lookUpWorkers(ctx))
	if err != nil {
		return err
	}
	b.report(
		row{"Look-up of a job with a result of " + megabytes(float64(len(large.text))), seconds, m[1], "one token", m[0], target{}},
		row{"Look-up of a session with " + count(many) + " queued jobs", seconds, m[3], "none", m[2], target{}},
		row{"List of " + count(many) + " sessions", seconds, long[0], "three", short[0], target{}},
		row{"List of " + count(page) + " approvals", seconds, long[1], "one", short[1], target{}},
		row{"List of the workers", seconds, m[4], "", 0, target{}},
	)
	return nil
}
