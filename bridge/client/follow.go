package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/turnbridge/turnbridge/schema"
)

// Follow yields a job's events after the cursor, in order, with no gap and no
// duplicate, and ends with its turn.finished. An error is the last item.
//
// If the job was a duplicate, the events are the original's. If its id belongs
// to another job, the error is ErrConflict and nothing of that job is yielded.
// A job that the workers do not know is ErrNotFound; with no worker up, it may
// still be queued, and is waited for.
func (c *Client) Follow(ctx context.Context, ref Ref, after Cursor) iter.Seq2[Event, error] {
	return sequence(func(yield func(Event) bool) error {
		return c.follow(ctx, &trail{ref: ref, cursor: after}, yield)
	})
}

// Wait returns a job's whole result, on the same terms as [Client.Follow]. A job
// that failed or was cancelled has a result too: see its Status.
func (c *Client) Wait(ctx context.Context, ref Ref) (*schema.TurnFinished, error) {
	t := &trail{ref: ref, resultOnly: true}
	if err := c.follow(ctx, t, func(Event) bool { return true }); err != nil {
		return nil, err
	}
	return uncut(ctx, c, t.result, t.dataref)
}

func (r Ref) check() error {
	if r.ID == "" || len(r.ID) > schema.MaxName {
		return invalid(fmt.Errorf("a job's id must have from 1 to %d bytes", schema.MaxName))
	}
	return checkSession(r.Session)
}

func (r Ref) conflict() error {
	return fmt.Errorf("job %q in session %s: %w; choose another id", r.ID, r.Session, ErrConflict)
}

// trail picks one job's events out of its session's.
type trail struct {
	ref        Ref
	cursor     Cursor
	resultOnly bool
	held       []stored // events that came before it was clear whose they are

	result  *schema.TurnFinished
	dataref string
}

// maxHeld is far more than the events that come before a turn.started.
const maxHeld = 64

// unproven reports whether events under the job's id could be another job's.
func (t *trail) unproven() bool {
	return t.ref.Seq != 0 && t.ref.ID != schema.SeqID(t.ref.Seq) && t.cursor.sequence == 0
}

// adopt makes the trail that of whichever job has its id.
func (t *trail) adopt() { t.ref, t.held = Ref{Session: t.ref.Session, ID: t.ref.ID}, nil }

// receipt returns the seq by which an event names an input, or 0.
func receipt(e schema.Event) uint64 {
	switch data := e.Data.(type) {
	case *schema.TurnStarted:
		return data.Seq
	case *schema.TurnFinished:
		return data.Seq
	case *schema.InputRejected:
		return data.Seq
	}
	return 0
}

var errDuplicate = errors.New("the job is a duplicate")

// step takes the session's next event, and reports whether more are wanted.
func (t *trail) step(e stored, yield func(Event) bool) (more bool, err error) {
	ours := t.ref.Seq != 0 && receipt(e.Event) == t.ref.Seq
	if rejected, ok := e.Data.(*schema.InputRejected); ok && ours {
		switch rejected.Code {
		case schema.CodeDuplicate:
			return false, errDuplicate
		case schema.CodeIDConflict:
			return false, t.ref.conflict()
		}
		return false, schema.Errorf(rejected.Code, "%s", rejected.Message)
	}
	switch {
	case e.Job != t.ref.ID:
		return true, nil
	case !t.unproven() || ours:
	case e.Type == schema.TypeTurnFinished:
		t.held = nil
		return true, nil
	default:
		if len(t.held) < maxHeld {
			t.held = append(t.held, e)
		}
		return true, nil
	}
	for len(t.held) > 0 {
		first := t.held[0]
		if t.held = t.held[1:]; !t.pass(first, yield) {
			return false, nil
		}
	}
	return t.pass(e, yield), nil
}

// pass yields one of the job's events, unless it is resent or comes late from a
// former owner. The result counts however late it is.
func (t *trail) pass(e stored, yield func(Event) bool) (more bool) {
	result, finished := e.Data.(*schema.TurnFinished)
	if !finished && e.Sequence <= t.cursor.sequence {
		return true
	}
	t.cursor = Cursor{stored: cmp.Or(e.mark, t.cursor.stored), sequence: max(t.cursor.sequence, e.Sequence), finished: finished}
	t.result, t.dataref = result, e.Dataref
	return yield(Event{e.Event, t.cursor}) && !finished
}

// follow reads the rest of a trail from the stream.
func (c *Client) follow(ctx context.Context, t *trail, yield func(Event) bool) error {
	if err := t.ref.check(); err != nil || t.cursor.finished {
		return err
	}
	t.held = nil
	at, status, err := c.locate(ctx, t)
	if err != nil {
		return err
	}
	r := reader{client: c, filter: c.prefix.Events(t.ref.Session), at: at, finite: status.Result != nil}
	if t.resultOnly && !t.unproven() {
		r.filter = c.prefix.Event(t.ref.Session, string(schema.TypeTurnFinished))
	}
	more := true
	var verdict error
	if !t.resultOnly || status.Result == nil {
		err = r.read(ctx, func(e stored) bool {
			more, verdict = t.step(e, yield)
			return more
		})
	}
	switch {
	case errors.Is(verdict, errDuplicate):
		t.adopt()
		return c.follow(ctx, t, yield)
	case err != nil || !more:
		return errors.Join(err, verdict)
	}
	// The result is committed, and its event is yet to come or no longer kept.
	t.pass(stored{Event: schema.Event{
		ID: "result-" + schema.SeqID(status.Seq), Source: c.prefix.Source(t.ref.Session), Type: schema.TypeTurnFinished,
		Time: time.Now(), Session: t.ref.Session, Job: t.ref.ID, Dataref: status.Dataref, Data: status.Result,
	}}, yield)
	return nil
}

// locate finds a place in the stream shortly before the trail's next event, and
// the job's status if a worker gave it.
func (c *Client) locate(ctx context.Context, t *trail) (position, schema.JobStatus, error) {
	var none schema.JobStatus
	at := position{after: t.cursor.stored, sent: t.ref.sent}
	if at.after.seq > 0 || (!at.sent.IsZero() && !t.unproven() && !t.resultOnly) {
		return at, none, nil
	}
	// The look-up is only a short cut, so it is not waited on for long.
	brief, cancel := context.WithTimeout(ctx, c.limits.attempt)
	status, unknown := c.Job(brief, t.ref.Session, t.ref.ID)
	cancel()
	other := t.unproven() && status.Seq != t.ref.Seq
	// A later job under the same id says nothing about this one.
	if unknown == nil && (!other || status.Seq < t.ref.Seq) {
		switch {
		case other && (status.Digest == "" || t.ref.Digest == ""):
			status.Result = nil // only the worker's verdict can tell
		case other && status.Digest != t.ref.Digest:
			return at, none, t.ref.conflict()
		default:
			t.adopt()
		}
		if !status.Submitted.IsZero() {
			at = position{since: status.Submitted.Add(-clockSlack)}
		}
		return at, status, nil
	}
	if !at.sent.IsZero() {
		return at, none, nil
	}
	// The starts and ends of turns are few, and show where the job's events begin.
	found := false
	r := reader{client: c, filter: c.prefix.Event(t.ref.Session, "turn.*"), finite: true}
	err := r.read(ctx, func(e stored) bool {
		if found = e.Job == t.ref.ID; !found && e.Type == schema.TypeTurnFinished {
			at.after = e.mark
		}
		return !found
	})
	if err == nil && !found && t.ref.Seq == 0 && errors.Is(unknown, ErrNotFound) {
		err = unknown
	}
	return at, none, err
}
