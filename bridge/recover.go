package bridge

import (
	"errors"
	"slices"

	"github.com/turnbridge/turnbridge/bridge/events"
	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// recover picks the session up where its record stands.
func (s *session) recover(crashed bool) error {
	rec := s.view()
	// First, while readers still accept the old epoch's events.
	if rec.Closing != nil {
		if err := s.announce(rec.Closing); err != nil {
			return err
		}
	}
	for _, seq := range rec.Mail {
		e, err := s.log.At(s.ctx, seq)
		if err != nil {
			return err
		}
		if e != nil {
			m, _ := e.Message() // it was read once before
			s.box.Reload(m)
			s.saw(e.Kind, seq)
		}
	}
	last, err := s.log.Last(s.ctx)
	if err != nil {
		return err
	}
	if last != nil {
		s.catchUp = last.Sequence
	}
	if crashed || s.seat.Expire || (last != nil && last.Kind == subjects.Wake) {
		for _, kind := range slices.Concat(store.Bulk, store.Urgent) {
			s.saw(kind, min(s.catchUp, rec.Done))
		}
	}
	if rec.Run == nil {
		return nil
	}
	if s.head, err = s.reload(rec.Run); err != nil || !rec.Run.Live {
		return err
	}
	if err := s.closeAttempt(s.head, *rec.Run); err != nil {
		return err
	}
	err = s.conclude(s.head, outcome{
		Err: schema.Errorf(schema.CodeWorkerLost, "the worker %q was lost during the turn", rec.RanOn), Effects: true,
	})
	s.afterJob()
	return err
}

func (s *session) announce(closing *record.Result) error {
	event, err := schema.ParseEvent(closing.Event)
	if err == nil {
		err = s.w.events.Announce(s.ctx, events.Encoded{Event: event, Body: closing.Event})
	}
	if err == nil {
		err = closing.File(s.ctx, s.w.store, s.name)
	}
	if err != nil {
		return err
	}
	return s.closed()
}

// reload reads the job that had started.
func (s *session) reload(run *record.Run) (*job, error) {
	j := &job{Job: inbox.Job{ID: run.Job}, seq: run.Seq, wake: run.Wake, submitted: run.Since}
	if run.Wake {
		if s.guest == nil {
			j.Err = s.inherit(j)
		}
		return j, s.ctx.Err()
	}
	e, err := s.log.NextBy(s.ctx, subjects.Turn, run.Seq-1, run.Seq)
	if e != nil && e.Sequence == run.Seq {
		j = newJob(e)
	} else {
		j.Err = errors.New("body: the job was removed from the inbox")
	}
	j.unique, s.scanned = true, run.Seq
	s.saw(subjects.Turn, run.Seq)
	return j, err
}

// closeAttempt ends the messages, tools and approvals that a lost owner left
// open, going by the events that it stored.
func (s *session) closeAttempt(j *job, run record.Run) error {
	// The lost owner may still be publishing. From this event on, readers drop what it does.
	if err := s.out.Send(j.ref(), &schema.TurnWarning{Message: "the worker " + s.w.cfg.WorkerID + " has taken the session over"}); err != nil {
		return err
	}
	open, err := events.LeftOpen(s.ctx, s.w.store, s.name, j.ID, j.seq, run.Epoch)
	if err != nil {
		return err
	}
	if err := s.w.store.State.Trim(s.ctx, s.w.store.Names.Pending(s.name, subjects.Any), s.rec.Revision); err != nil {
		return err
	}
	for _, data := range open.Closers {
		s.out.Emit(j.ref(), data)
	}
	if open.Usage != nil {
		run.Used = *open.Usage
	}
	s.note(func(r *record.Session) {
		r.Run = &run
		if run.Disk != "" && open.Wrote {
			r.Workspace.Disk = run.Disk
		}
	})
	return nil
}
