package client

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// A batch has at most this much on its way at once.
const (
	windowJobs  = 256
	windowBytes = 4 << 20
)

// Submission is one job of a batch.
type Submission struct {
	Session string
	Job     schema.Job
}

// BatchError names the job at which a batch stopped.
type BatchError struct {
	Index int // from 0
	Err   error
}

func (e *BatchError) Error() string {
	return fmt.Sprintf("job %d of the batch: %v", e.Index+1, e.Err)
}

func (e *BatchError) Unwrap() error { return e.Err }

// waiting is a checked job without its message, whose header outweighs most bodies.
type waiting struct {
	ref  Ref
	body []byte
}

// SubmitBatch stores jobs in order, without waiting for each receipt in turn.
// If any job is invalid, none is sent. Progress, unless nil, is told how many
// are stored so far.
//
// There is one Ref for each job, also on error, which is a [*BatchError]. Those
// whose Seq is 0 have no receipt. Some jobs after the one that failed were
// already on their way, and may have one.
func (c *Client) SubmitBatch(ctx context.Context, jobs []Submission, progress func(stored int)) ([]Ref, error) {
	refs := make([]Ref, len(jobs))
	all := make([]waiting, len(jobs))
	for i, job := range jobs {
		p, err := c.prepare(ctx, job.Session, job.Job)
		if err != nil {
			return refs, &BatchError{i, err}
		}
		all[i] = waiting{p.ref, p.msg.Data}
	}
	// The first goes alone: whatever refuses every job is then met only once.
	for start, end := 0, 1; start < len(all); start, end = end, windowEnd(all, end) {
		if i, err := c.submitWindow(ctx, all[start:end], refs[start:end]); err != nil {
			return refs, &BatchError{start + i, err}
		}
		if progress != nil {
			progress(end)
		}
	}
	return refs, nil
}

// submitWindow fills in refs, or returns the index of the job that failed.
func (c *Client) submitWindow(ctx context.Context, jobs []waiting, refs []Ref) (int, error) {
	// Every resend must fall within the duplicate window of the first sending.
	ctx, cancel := context.WithTimeout(ctx, c.limits.retry)
	defer cancel()
	window := make([]prepared, len(jobs))
	for i, job := range jobs {
		job.ref.sent = time.Now()
		window[i] = prepared{job.ref, c.message(ctx, subjects.Turn, job.ref.Session, job.body)}
	}
	if len(window) > 1 {
		c.pipeline(ctx, window, refs)
	}
	last := map[string]int{}
	for i, p := range window {
		if refs[i].Seq == 0 {
			var err error
			if refs[i], err = c.submit(ctx, p); err != nil {
				return i, err
			}
		}
		if before, ok := last[p.ref.Session]; ok && refs[before].Seq > refs[i].Seq {
			return before, ErrReordered
		}
		last[p.ref.Session] = i
	}
	return 0, nil
}

func windowEnd(all []waiting, start int) int {
	end := start
	for size := 0; end < len(all) && end-start < windowJobs && size < windowBytes; end++ {
		size += len(all[end].body)
	}
	return end
}

// pipeline sends each job once, and fills in the refs of those that got a
// receipt. The rest are left to be sent singly, which also finds out why.
func (c *Client) pipeline(ctx context.Context, window []prepared, refs []Ref) {
	inbox := c.nc.NewInbox() + "."
	replies := make(chan *nats.Msg, len(window))
	sub, err := c.nc.ChanSubscribe(inbox+"*", replies)
	if err != nil {
		return
	}
	defer func() { _ = sub.Unsubscribe() }()
	sent, connection := 0, c.nc.Stats().Reconnects
	for i, p := range window {
		msg := nats.Msg{Subject: p.msg.Subject, Header: p.msg.Header, Data: p.msg.Data, Reply: inbox + strconv.Itoa(i)}
		// A job sent on a new connection could overtake one lost with the old.
		if ctx.Err() != nil || !c.nc.IsConnected() || c.nc.Stats().Reconnects != connection || c.nc.PublishMsg(&msg) != nil {
			break
		}
		sent++
	}
	quiet := time.NewTimer(c.limits.attempt)
	defer quiet.Stop()
	for range sent {
		select {
		case reply := <-replies:
			i, _ := strconv.Atoi(subjects.Last(reply.Subject))
			if seq, err := parseReceipt(reply.Data); err == nil && i >= 0 && i < len(refs) {
				refs[i] = window[i].stored(seq)
			}
			quiet.Reset(c.limits.attempt)
		case <-quiet.C:
			return
		case <-ctx.Done():
			return
		}
	}
}
