package bridge

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/turnbridge/turnbridge/bridge/dispatch"
	"github.com/turnbridge/turnbridge/bridge/events"
	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/bridge/mailbox"
	"github.com/turnbridge/turnbridge/bridge/nudge"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// session is this worker's ownership of one session, from claim to release. Its
// loop reads the log and acts on controls; each job runs in a goroutine beside it.
type session struct {
	w    *Worker
	name string
	seat *dispatch.Seat
	log  inbox.Log
	out  *events.Outbox
	// ctx ends with the ownership, and bounds all use of NATS.
	ctx  context.Context
	fail context.CancelCauseFunc

	// The loop's own.
	term       context.Context // of the lease, when the ownership was last confirmed
	scanned    uint64          // the log holds no unfinished job up to here, but for head
	catchUp    uint64          // controls up to here must be acted on
	head       *job            // the next job, or the one that runs
	running    context.CancelCauseFunc
	ended      chan error
	hadTurn    bool // since the seat last got a slot from the queue
	hadInput   bool // since the claim
	diskSought time.Time
	untrimmed  map[subjects.Kind]uint64 // the newest seq of each kind still in the log
	trimmed    map[subjects.Kind]uint64

	// The running job's, and between jobs the loop's.
	thread   *thread
	guest    *guest // set on an attached worker
	replaced bool   // the archive still holds an earlier thread's history

	finishing sync.Mutex // one result at a time, since the record holds only one

	mu        sync.Mutex // held while the record is written, never while waiting for the outbox
	rec       record.Stored
	unsaved   bool
	box       *mailbox.Box
	counted   int        // the box's share of Worker.waiting
	speaking  events.Job // what the box's events belong to
	steering  nudge.Chan // wakes the running turn's courier
	preparing bool       // a turn is about to start, and will take what waits
}

// own serves a session that was just claimed, until it is released or lost.
func (w *Worker) own(seat *dispatch.Seat, rec record.Stored) error {
	s := &session{
		w: w, name: seat.Session, seat: seat, log: inbox.NewLog(w.store, seat.Session), rec: rec,
		scanned: rec.Done, ended: make(chan error, 1),
		untrimmed: map[subjects.Kind]uint64{}, trimmed: map[subjects.Kind]uint64{},
	}
	crashed := rec.Owner != ""
	s.rec.Owner = w.instance
	s.ctx, s.fail = context.WithCancelCause(w.living)
	s.out = w.events.Open(s.ctx, s.name, rec.Epoch)
	s.box = mailbox.New(w.store.Names.Key, func(data schema.Data) { s.out.Emit(s.speaking, data) })
	seat.Clear(rec.Cleared)
	if w.attached() && !w.elsewhere(&rec.Session) {
		s.guest = &guest{}
	}

	err := s.recover(crashed)
	if err == nil {
		err = s.serve()
	}
	if s.running != nil {
		s.fail(err)
		err = cmp.Or(err, <-s.ended)
	}
	if s.guest != nil {
		s.guest.settleFollower(true)
		s.part()
	}
	// Before the release: the next owner may share this Codex home.
	s.unload()
	if err == nil {
		err = s.release()
	}
	err = cmp.Or(context.Cause(s.ctx), err)
	s.fail(nil)
	s.out.Close()
	w.waiting.Add(int64(-s.counted))
	if w.cfg.Observer != nil {
		w.cfg.Observer.Released(s.name)
	}
	return err
}

func (s *session) serve() error {
	wait := time.NewTimer(time.Hour)
	defer wait.Stop()
	active, tidied := time.Now(), time.Now()
	for {
		state, err := s.step()
		if err != nil || state == leave {
			return err
		}
		untidy := len(s.untrimmed) > 0
		if !untidy {
			tidied = time.Now()
		} else if time.Since(tidied) >= tidyAfter {
			if err := s.tidy(); err != nil {
				return err
			}
			tidied = time.Now()
		}
		if state == again {
			continue
		}
		pause := s.w.cfg.IdleTimeout - time.Since(active)
		switch {
		case state == resting && pause <= 0 && !s.mirrors():
			return nil
		case state == resting:
			if s.seat.Rest(); s.guest != nil {
				pause = lookEvery
			}
		case state == seeking:
			pause = dispatch.WarmWait
		default:
			pause = time.Hour
		}
		if untidy {
			pause = min(pause, tidyAfter-time.Since(tidied))
		}
		wait.Reset(pause)
		select {
		case <-wait.C:
			continue
		case <-s.seat.Changed():
		case <-s.guest.stirred():
		case err := <-s.ended:
			if s.running = nil; err != nil {
				return err
			}
			s.afterJob()
		case <-s.out.Done():
			return s.out.Err()
		}
		active = time.Now()
	}
}

// update changes the record, and stores it. Failure ends the ownership.
func (s *session) update(change func(*record.Session)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if change != nil {
		change(&s.rec.Session)
	}
	return s.save()
}

// save needs the lock held.
func (s *session) save() error {
	if err := context.Cause(s.ctx); err != nil {
		return err
	}
	s.rec.Mail, s.rec.Cleared, s.unsaved = s.box.Seqs(), max(s.rec.Cleared, s.seat.View().Cleared), false
	s.w.waiting.Add(int64(s.box.Len() - s.counted))
	s.counted = s.box.Len()
	err := s.rec.Save(s.ctx, s.w.store, s.name, s.w.instance)
	if err != nil {
		s.fail(err)
	}
	return err
}

// note changes the record, to be stored with its next write.
func (s *session) note(change func(*record.Session)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.rec.Session)
	s.unsaved = true
}

// view returns a copy of the record, whose slices and pointers are never changed in place.
func (s *session) view() record.Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rec.Session
}

// stored returns the record, having stored what was only noted.
func (s *session) stored() (record.Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unsaved {
		if err := s.save(); err != nil {
			return record.Session{}, err
		}
	}
	return s.rec.Session, nil
}

func (s *session) release() error {
	if err := s.out.Flush(); err != nil {
		return err
	}
	err := s.tidy()
	if err == nil && s.head == nil {
		err = s.tidyUnseen()
	}
	if err != nil {
		return err
	}
	if s.seat.Expire && s.unused() {
		return s.forget()
	}
	return s.update(func(r *record.Session) { r.Owner = "" })
}
