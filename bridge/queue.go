package bridge

import (
	"cmp"
	"context"
	"time"

	"github.com/turnbridge/turnbridge/bridge/attach"
	"github.com/turnbridge/turnbridge/bridge/dispatch"
	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// state is what a session's loop does after a step.
type state int

const (
	again   state = iota // another step at once
	busy                 // wait for the running job, or for somebody else's turn
	resting              // wait for a bell
	seeking              // look again soon for a slot, a server, or a worker that has the disk
	leave                // release the session
)

// step reads what is new in the log, and does the next thing that is due.
func (s *session) step() (state, error) {
	if err := s.confirm(); err != nil {
		return leave, err
	}
	seat := s.seat.View()
	if s.running == nil {
		if err := s.findHead(seat); err != nil {
			return leave, err
		}
	}
	if err := s.readControls(seat.Control); err != nil || s.running != nil {
		return busy, err
	}
	if s.head == nil && s.scanned < s.view().Cancel.Before {
		return again, nil
	}
	if s.head != nil {
		if settled, err := s.settle(s.head); settled || err != nil {
			if s.afterJob(); s.w.running.Err() != nil {
				return leave, err
			}
			return again, err
		}
	}
	if s.guest != nil {
		return s.stepAsGuest(seat)
	}
	switch j := s.next(); {
	case j == nil:
		return s.rest(seat), nil
	case seat.Leaving || s.out.Exhausted():
		return leave, nil
	default:
		return s.schedule(j, s.seat.View())
	}
}

// next returns the job to run next, or nil.
func (s *session) next() *job {
	if s.head != nil {
		return s.head
	}
	return s.wake()
}

// rest lets go of the bells of a session that has nothing to run.
func (s *session) rest(seat dispatch.View) state {
	s.hadTurn, s.diskSought = false, time.Time{}
	s.seat.Clear(s.scanned)
	if seat.Leaving || (s.seat.Expire && !s.hadInput) {
		return leave
	}
	return resting
}

// confirm checks, after a lapse of the lease, that the session is still ours.
func (s *session) confirm() (err error) {
	if s.term != nil && s.term.Err() == nil {
		return nil
	}
	lapsed := s.term != nil
	if s.term, err = s.w.lease.Term(s.ctx); err != nil || !lapsed {
		return err
	}
	return s.update(nil)
}

// findHead reads the log up to the next job, if a bell or a cancel says that
// there may be one. With no slot free the bells stay in the queue and tell
// nothing, so a session that has had its turn looks for itself.
func (s *session) findHead(seat dispatch.View) error {
	rec := s.view()
	horizon := max(seat.Work, rec.Cancel.Before)
	look := s.hadTurn && seat.Contended
	for read := rec.Read; s.head == nil && (look || s.scanned < horizon); {
		// Reading every kind takes the controls before the job on the way, at no
		// extra cost; but not those that were read already.
		kind := inbox.AnyKind
		if read > s.scanned {
			kind = subjects.Turn
		}
		// A job that is older than a cancel may have left the log since its bell rang.
		var err error
		e := s.seat.Bells().Work.JobAfter(s.scanned)
		if e == nil || e.Sequence <= max(read, s.catchUp) {
			e, err = s.log.NextBy(s.ctx, kind, s.scanned, horizon)
		}
		switch {
		case err != nil:
			return err
		case e == nil:
			s.scanned, look = max(s.scanned, horizon), false
		case e.Kind == subjects.Turn:
			s.scanned, s.head, s.hadInput = e.Sequence, newJob(e), true
			s.saw(e.Kind, e.Sequence)
		default:
			if err := s.control(e); err != nil {
				return err
			}
			s.scanned = e.Sequence
		}
		if s.catchUp = max(s.catchUp, s.scanned); kind == inbox.AnyKind {
			read = s.scanned
			s.markRead(read)
		}
	}
	return nil
}

// wake returns the job that waiting mail asks for, or nil.
func (s *session) wake() *job {
	s.mu.Lock()
	defer s.mu.Unlock()
	seq := s.box.Waking(s.rec.Woke)
	if seq == 0 {
		return nil
	}
	return &job{Job: inbox.Job{ID: schema.WakeID(s.rec.Revision)}, seq: seq, wake: true, submitted: time.Now().UTC()}
}

// settle ends a job that need not run, and so needs no slot.
func (s *session) settle(j *job) (bool, error) {
	if j.Named && !j.unique {
		earlier, err := record.LoadResult(s.ctx, s.w.store, s.name, j.ID)
		if err != nil {
			return false, err
		}
		if earlier != nil {
			return true, s.skipRepeat(j, earlier)
		}
		j.unique = true
	}
	rec := s.view()
	var failure *schema.Error
	switch {
	case (!j.wake && j.seq < rec.Cancel.Before) || j.ID == rec.Cancel.Job && rec.Run != nil:
		failure = cancelled(rec.Cancel.Reason)
	case j.Err != nil:
		failure = schema.Errorf(schema.CodeInvalidJob, "%v", j.Err)
	case j.Expires > 0 && (rec.Run == nil || rec.Run.Lost == nil) && time.Since(j.submitted) > time.Duration(j.Expires):
		failure = schema.Errorf(schema.CodeExpired, "expires: the job waited for longer than %s", time.Duration(j.Expires))
	case s.guest != nil && attach.CheckJob(j.Job.Job) != nil && attach.IsThreadID(s.name):
		failure = attach.CheckJob(j.Job.Job)
	default:
		return false, nil
	}
	return true, s.finish(j, outcome{Err: failure})
}

func (s *session) skipRepeat(j *job, earlier *record.Result) error {
	if err := s.rejectRepeat(subjects.Turn, j.seq, j.Digest, earlier); err != nil {
		return err
	}
	j.over = true
	return s.update(func(r *record.Session) { r.Done = j.seq })
}

func cancelled(reason string) *schema.Error {
	return schema.Errorf(schema.CodeCancelled, "%s", cmp.Or(reason, "the job was cancelled"))
}

func (s *session) needsDisk(j *job) bool {
	rec := s.view()
	return s.w.elsewhere(&rec) && (!j.Reset || rec.Run != nil || s.w.attached())
}

// schedule starts a job if the seat has a slot that it may keep, and otherwise
// sees to it that the job gets one later.
func (s *session) schedule(j *job, seat dispatch.View) (state, error) {
	rec := s.view()
	switch {
	case seat.Work == 0:
		return resting, nil // its bell is in the queue
	case s.needsDisk(j) && s.w.holder(s.ctx, s.name, &rec) != "":
		return leave, nil
	case s.needsDisk(j) && !s.diskSought.IsZero() && time.Since(s.diskSought) > s.w.cfg.WorkspaceWait:
		defer s.afterJob()
		return again, s.finish(j, outcome{Err: schema.Errorf(schema.CodeWorkspaceUnavailable,
			"the session's files are in the workspace of the worker %q, and no worker that has it came within %s; reset starts afresh", rec.RanOn, s.w.cfg.WorkspaceWait)})
	case s.needsDisk(j):
		if s.diskSought.IsZero() {
			s.diskSought = time.Now()
			if !j.wake {
				s.out.Emit(j.ref(), &schema.TurnWarning{Message: "waiting for a worker that has the session's workspace, last on " + rec.RanOn})
			}
		}
		s.seat.DropSlot()
		return seeking, nil
	case seat.Queued:
		return seeking, nil
	case !seat.Slot || (s.hadTurn && seat.Contended) || s.w.intake.cause() != "":
		s.hadTurn = false
		return again, s.requeue()
	}
	ctx, cancel := context.WithCancelCause(s.ctx)
	s.head, s.running, s.hadTurn, s.diskSought = j, cancel, true, time.Time{}
	s.note(func(*record.Session) { s.preparing = true })
	term := s.term
	if s.guest != nil {
		j.joined = s.guest.handOver()
	}
	go func() {
		defer context.AfterFunc(s.w.running, func() { cancel(context.Cause(s.w.running)) })()
		defer context.AfterFunc(term, func() { cancel(errLapsed) })()
		err := s.execute(ctx, term, j)
		cancel(nil)
		s.ended <- err
	}()
	return busy, nil
}

// requeue sends the session to the back of the queue, which is what keeps a
// long backlog from starving the others.
func (s *session) requeue() error {
	seq, err := s.log.Wake(s.ctx)
	if err == nil {
		s.saw(subjects.Wake, seq)
		s.seat.Clear(seq - 1)
	}
	return err
}

// afterJob moves on from the head, unless it is to run again.
func (s *session) afterJob() {
	if s.head != nil && s.head.over {
		s.head = nil
	}
}
