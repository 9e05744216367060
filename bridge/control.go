package bridge

import (
	"errors"

	"github.com/turnbridge/turnbridge/bridge/approval"
	"github.com/turnbridge/turnbridge/bridge/events"
	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// maxKeptReason is how much of a cancel's reason fits in the record, in characters.
const maxKeptReason = 1000

// readControls acts on the steers, mail, cancels and decisions up to the bell.
func (s *session) readControls(bell uint64) error {
	through := max(bell, s.catchUp)
	if read := s.view().Read; read < through {
		for e, err := range s.log.Between(s.ctx, read, through) {
			if err == nil {
				err = s.control(e)
			}
			if err != nil {
				return err
			}
		}
		s.markRead(through)
	}
	if bell == 0 {
		return nil
	}
	// What became of each is an event, stored before the bell is let go.
	err := s.out.Flush()
	if err == nil {
		_, err = s.stored()
	}
	if err == nil {
		s.seat.Handled(through)
	}
	return err
}

func (s *session) markRead(seq uint64) { s.note(func(r *record.Session) { r.Read = max(r.Read, seq) }) }

func (s *session) control(e *inbox.Entry) (err error) {
	s.hadInput = true
	s.saw(e.Kind, e.Sequence)
	switch e.Kind {
	case subjects.Steer, subjects.Mail:
		err = s.receive(e)
	case subjects.Cancel:
		err = s.cancel(e)
	case subjects.Decide:
		err = s.decide(e)
	}
	if err == nil {
		s.markRead(e.Sequence)
	}
	return err
}

func (s *session) reject(kind subjects.Kind, seq uint64, id string, code schema.Code, message string) error {
	return s.out.Send(events.Job{}, &schema.InputRejected{
		Subject: s.w.cfg.Prefix.Input(kind, s.name), Code: code, Message: message, ID: id, Seq: seq,
	})
}

func (s *session) rejectRepeat(kind subjects.Kind, seq uint64, digest string, earlier *record.Result) error {
	if digest == earlier.Digest {
		return s.reject(kind, seq, earlier.ID, schema.CodeDuplicate, "id: the same input was sent before, and is not acted on again")
	}
	return s.reject(kind, seq, earlier.ID, schema.CodeIDConflict, "id: was used before for another body; choose a new one")
}

// receive puts a steer or mail in the mailbox, from where a running turn takes it at once.
func (s *session) receive(e *inbox.Entry) error {
	m, err := e.Message()
	if err != nil {
		return s.reject(e.Kind, m.Seq, m.ID, schema.CodeInvalidInput, err.Error())
	}
	s.mu.Lock()
	err = s.box.Room(m)
	s.mu.Unlock()
	if err != nil {
		return s.reject(e.Kind, m.Seq, m.ID, schema.CodeMailboxFull, err.Error())
	}
	if m.Named {
		earlier, err := record.ClaimMessage(s.ctx, s.w.store, s.name, record.Result{ID: m.ID, Seq: m.Seq, Digest: m.Digest})
		if err != nil {
			return err
		}
		if earlier != nil {
			return s.rejectRepeat(e.Kind, m.Seq, m.Digest, earlier)
		}
	}
	// In one step, so that no stored record has the message delivered but unread.
	s.note(func(r *record.Session) {
		r.Read = m.Seq
		s.box.Add(m)
		switch {
		case s.steering != nil:
			s.steering.Send()
		case s.preparing, s.guest != nil:
		case r.History.Thread == "":
			s.box.Waiting(schema.ReasonNoSession)
		default:
			s.box.Waiting(schema.ReasonIdle)
		}
	})
	return nil
}

func (s *session) cancel(e *inbox.Entry) error {
	c, err := schema.ParseCancel(schema.Header(e.Header), e.Data)
	if err != nil {
		return s.reject(e.Kind, e.Sequence, c.Job, schema.CodeInvalidInput, err.Error())
	}
	current, rec := s.head, s.view()
	if current != nil && (current.seq > e.Sequence || (current.wake && current.ID == rec.LastJob) || (!current.wake && current.seq <= rec.Done)) {
		current = nil
	}
	if c.Job != "" && (current == nil || current.ID != c.Job || current.Named && !current.unique) {
		return s.cancelQueued(e, c)
	}
	if current == nil {
		next, err := s.log.Next(s.ctx, subjects.Turn, rec.Done)
		if err != nil {
			return err
		}
		if next == nil || next.Sequence > e.Sequence {
			return s.reject(e.Kind, e.Sequence, "", schema.CodeNotFound, "no job sent before the cancel is unfinished")
		}
	}
	s.note(func(r *record.Session) {
		before := e.Sequence
		if c.Job != "" {
			before = r.Cancel.Before
		}
		if current != nil {
			if r.Cancel.Job = current.ID; !current.wake {
				before = max(before, current.seq+1)
			}
		}
		r.Cancel.Before = before
		r.Cancel.Reason, _ = schema.CutText(c.Reason, maxKeptReason)
	})
	if current != nil && s.running != nil {
		s.running(cancelled(c.Reason))
	}
	return nil
}

// cancelQueued ends a job out of turn, so that the sender need not wait for
// those ahead of it.
func (s *session) cancelQueued(e *inbox.Entry, c schema.Cancel) error {
	// With no result on its way, a job is either filed or still in the log.
	s.finishing.Lock()
	result, err := record.LoadResult(s.ctx, s.w.store, s.name, c.Job)
	done := s.view().Done
	s.finishing.Unlock()
	if err != nil {
		return err
	}
	if result != nil {
		return s.reject(e.Kind, e.Sequence, c.Job, schema.CodeNotFound, "job: has finished already")
	}
	found, err := s.log.Find(s.ctx, c.Job, done)
	if err != nil {
		return err
	}
	if found == nil || found.Sequence > e.Sequence {
		return s.reject(e.Kind, e.Sequence, c.Job, schema.CodeNotFound, "job: none with this id was sent to the session before the cancel")
	}
	j := newJob(found)
	j.early = true
	if s.head != nil && !s.head.wake && s.head.seq == j.seq {
		j = s.head
		defer s.afterJob()
	}
	return s.finish(j, outcome{Err: cancelled(c.Reason)})
}

func (s *session) decide(e *inbox.Entry) error {
	reply, err := schema.ParseDecide(schema.Header(e.Header), e.Data)
	if err == nil {
		err = s.w.desk.Decide(s.name, reply)
	}
	switch {
	case errors.Is(err, approval.ErrNotPending):
		return s.reject(e.Kind, e.Sequence, reply.Approval, schema.CodeNotFound, err.Error())
	case err != nil:
		return s.reject(e.Kind, e.Sequence, reply.Approval, schema.CodeInvalidInput, err.Error())
	}
	return nil
}
