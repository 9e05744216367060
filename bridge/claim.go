package bridge

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/turnbridge/turnbridge/bridge/dispatch"
	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/subjects"
)

// sit serves a seat: it gets the seat's bells to the session's owner, becoming
// that owner if there is none.
func (w *Worker) sit(seat *dispatch.Seat) {
	defer seat.Leave()
	rec, err := w.claim(seat)
	if rec != nil {
		err = w.own(seat, *rec)
	}
	switch {
	case err == nil || w.running.Err() != nil:
	case errors.Is(err, store.ErrConflict):
		w.log.Warn("another worker took the session over", "session", seat.Session)
	default:
		w.log.Error("the session cannot be served", "session", seat.Session, "error", err)
		// Its bells will come straight back.
		seat.DropSlot()
		_ = store.Sleep(w.taking, w.cfg.Lease/3)
	}
}

// claim returns the session's record once this worker owns it, or nil if the
// seat is no longer needed.
func (w *Worker) claim(seat *dispatch.Seat) (*record.Stored, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, w.cfg.Lease/20) {
		if _, err := w.lease.Term(w.running); err != nil {
			return nil, err
		}
		rec, err := record.Load(w.running, w.store, seat.Session)
		if err != nil || (seat.Expire && !w.expired(rec)) {
			return nil, err
		}
		ring := seat.Bells()
		var answer dispatch.Answer
		vacant := rec.Owner == "" || rec.Owner == w.instance
		if !vacant {
			ring.Owned, ring.Pinned = true, w.attached() || w.elsewhere(&rec.Session)
			if answer = w.offer(w.running, rec.Owner, ring); answer == "" {
				seat.DropSlot()
				vacant, err = w.lease.Dead(w.running, rec.Owner)
			}
			if vacant = vacant || answer == dispatch.NotMine; err != nil {
				return nil, err
			}
		}
		if vacant && !seat.Expire {
			if holder := w.holder(w.running, seat.Session, &rec.Session); holder != "" {
				ring.Owned, ring.Pinned, vacant = false, true, false
				answer = w.offer(w.running, holder, ring)
			}
		}
		switch {
		case vacant:
			if err := w.take(seat, &rec); !errors.Is(err, store.ErrConflict) {
				if err != nil {
					return nil, err
				}
				return &rec, nil
			}
		case answer == dispatch.Taken:
			if seat.Gave(ring) {
				return nil, nil
			}
			pause = time.Millisecond
		case seat.View().Leaving:
			return nil, nil
		default:
			if err := store.Sleep(w.running, pause); err != nil {
				return nil, err
			}
		}
	}
}

// take writes this worker into the record. The caller is left with the previous
// owner's name in it, by which it knows a crash from a release.
func (w *Worker) take(seat *dispatch.Seat, rec *record.Stored) error {
	previous := rec.Owner
	epoch, err := rec.NextEpoch(w.running, w.store, seat.Session)
	if err != nil {
		return err
	}
	rec.Epoch, rec.Owner, rec.Worker = epoch, w.instance, w.cfg.WorkerID
	err = rec.Save(w.living, w.store, seat.Session, w.instance)
	rec.Owner = previous
	return err
}

// wakeOrphans rings for the sessions of the workers that crashed on this
// machine, whose own bells would ring again only after a third of a lease.
func (w *Worker) wakeOrphans(ctx context.Context) {
	if len(w.lease.Crashed) == 0 {
		return
	}
	for msg, err := range w.store.State.Scan(ctx, w.store.Names.Session(subjects.Any), 0) {
		if err != nil {
			return
		}
		if rec, err := record.Decode(msg); err == nil && slices.Contains(w.lease.Crashed, rec.Owner) {
			_, _ = inbox.NewLog(w.store, subjects.Last(msg.Subject)).Wake(ctx)
		}
	}
}
