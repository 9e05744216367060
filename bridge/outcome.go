package bridge

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnbridge/turnbridge/bridge/events"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// maxWakes bounds the wakes for the same mail when each is lost with its turn.
const maxWakes = 3

// outcome is how an attempt at a job ended.
type outcome struct {
	Err     *schema.Error // nil if it completed
	Text    string
	Output  json.RawMessage
	Effects bool // it used a tool
}

// execute makes one attempt at a job.
func (s *session) execute(ctx, term context.Context, j *job) error {
	result := s.attempt(ctx, j)
	if err := context.Cause(s.ctx); err != nil {
		return err
	}
	if result.Err != nil && result.Err.Code == schema.CodeCodexExited && (term.Err() != nil || !s.w.lease.Held()) {
		result.Err = errLapsed
	}
	return s.conclude(j, result)
}

// conclude decides what an attempt's end means for its job: wait for the
// account, try again, or finish. A crashed owner's attempt ends here too.
func (s *session) conclude(j *job, result outcome) error {
	run, failure := s.view().Run, result.Err
	lost := failure != nil && (failure.Code == schema.CodeWorkerLost || failure.Code == schema.CodeCodexExited)
	pauses := s.w.pauses(failure)
	if pauses {
		s.w.pause(failure)
	} else if failure == nil {
		s.w.intake.served()
	}
	var message string
	switch started := run != nil && run.Live; {
	case !started && failure != nil && (failure.Code == schema.CodeWorkerLost || failure.Code == schema.CodeWorkerShutdown):
		return nil // it never began, so it is simply still queued
	case started && pauses && !result.Effects && s.guest == nil:
		next := *run
		run, message = &next, "waiting until the account can be used again: "+failure.Message
	case started && lost && run.Attempt < max(1, j.MaxAttempts):
		next := *run
		next.Lost, next.Prompted = failure, false
		run, message = &next, failure.Message
	default:
		return s.finish(j, result)
	}
	run.Live = false
	return s.out.Commit(j.ref(), &schema.TurnRetrying{Message: message}, func(events.Encoded) error {
		return s.update(func(r *record.Session) { r.Run = run })
	})
}

// finish gives a job its one result. The record's compare-and-set commits it,
// after the job's other events are stored; the event only announces it.
func (s *session) finish(j *job, result outcome) error {
	s.finishing.Lock()
	defer s.finishing.Unlock()
	finished := &schema.TurnFinished{
		Status: statusOf(result.Err), Text: result.Text, Output: result.Output, Error: result.Err, Metadata: j.Metadata, Seq: j.seq,
	}
	var code schema.Code
	if result.Err != nil {
		code = result.Err.Code
	}
	if run := s.view().Run; run != nil && !j.early {
		finished.Usage, finished.DurationMS = run.Used, time.Since(run.Since).Milliseconds()
	}
	closing := &record.Result{ID: j.ID, Seq: j.seq, Digest: j.Digest, Submitted: j.submitted}
	var filing errgroup.Group
	err := s.out.Commit(j.ref(), finished, func(event events.Encoded) error {
		closing.Event = event.Body
		err := s.update(func(r *record.Session) {
			if r.Closing, r.Early = closing, j.early; !j.early {
				advance(r, j, code)
			}
		})
		if err == nil {
			filing.Go(func() error { return closing.File(s.ctx, s.w.store, s.name) })
		}
		return err
	})
	if err = cmp.Or(err, filing.Wait()); err != nil {
		return err
	}
	j.over = true
	s.w.log.Info("job finished", "session", s.name, "seq", j.seq, "status", finished.Status, "code", code, "ms", finished.DurationMS)
	return s.closed()
}

func statusOf(failure *schema.Error) schema.Status {
	switch {
	case failure == nil:
		return schema.Completed
	case failure.Code == schema.CodeCancelled:
		return schema.Cancelled
	}
	return schema.Failed
}

// advance moves the record past the job at its head.
func advance(r *record.Session, j *job, code schema.Code) {
	r.Run, r.LastJob, r.Cancel.Job = nil, j.ID, ""
	switch {
	case !j.wake:
		r.Done = j.seq
	case (code == schema.CodeWorkerLost || code == schema.CodeCodexExited || code == schema.CodeWorkerShutdown) && r.WakeFailures+1 < maxWakes:
		r.WakeFailures++ // whatever of its mail the history lacks wakes the session again
	case code == "" && j.carried:
		r.WakeFailures = 0 // and so does mail that did not fit
	default:
		r.Woke, r.WakeFailures = j.seq, 0
	}
}

// closed does what is left of a result once it is announced and filed. Each
// step may be repeated by a later owner.
func (s *session) closed() error {
	if rec := s.view(); rec.Early {
		// The job's bell may be the one that stands for the others.
		wake, err := s.log.Wake(s.ctx)
		if err != nil {
			return err
		}
		s.saw(subjects.Wake, wake)
		if err := s.w.store.Inbox.Delete(s.ctx, rec.Closing.Seq); err != nil {
			return err
		}
	}
	s.note(func(r *record.Session) { r.Closing, r.Early = nil, false })
	return nil
}
