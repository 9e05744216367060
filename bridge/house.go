package bridge

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/turnbridge/turnbridge/bridge/archive"
	"github.com/turnbridge/turnbridge/bridge/dispatch"
	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/bridge/workspace"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// keepHouse does the fleet's periodic work. Every worker does all of it, and
// none depends on another having done so.
func (w *Worker) keepHouse(ctx context.Context) {
	var swept time.Time
	for {
		limited, cancel := context.WithTimeout(ctx, w.cfg.Lease)
		w.watchInbox(limited)
		if err := w.lease.Sweep(limited); err != nil {
			w.log.Debug("dead workers were not swept", "error", err)
		}
		cancel()
		if time.Since(swept) > min(time.Hour, w.cfg.SessionTTL/4) {
			if err := w.sweep(ctx); err != nil && ctx.Err() == nil {
				w.log.Warn("idle sessions were not swept", "error", err)
			}
			swept = time.Now()
		}
		if store.Sleep(ctx, w.cfg.Lease/5+rand.N(w.cfg.Lease/10)) != nil {
			return
		}
	}
}

func (w *Worker) watchInbox(ctx context.Context) {
	full, err := inbox.Gate(ctx, w.store, w.cfg.InboxBytes)
	if err == nil && w.inboxFull.Swap(full) != full {
		w.log.Warn("the inbox's state changed", "refusing_jobs", full)
	}
	if err == nil && w.cfg.Observer != nil {
		var queued uint64
		if queued, err = inbox.Queued(ctx, w.store); err == nil {
			w.queued.Store(queued)
		}
	}
	if err != nil {
		w.log.Debug("the inbox was not checked", "error", err)
	}
}

func (w *Worker) expired(rec record.Stored) bool {
	return rec.Revision != 0 && time.Since(rec.Updated) > w.cfg.SessionTTL
}

// sweep starts the expiry of idle sessions, and removes the patches and local
// checkouts that nothing needs.
func (w *Worker) sweep(ctx context.Context) error {
	// The stream holds the records in the order of their last change.
	for msg, err := range w.store.State.Scan(ctx, w.store.Names.Session(subjects.Any), 0) {
		if err != nil {
			return err
		}
		if time.Since(msg.Time) <= w.cfg.SessionTTL || w.board.FreeSeats(ctx) == 0 {
			break
		}
		w.board.Ring(dispatch.Ring{Session: subjects.Last(msg.Subject), Expire: true})
	}
	// No live owner takes an hour to record a patch that it has stored.
	err := w.workspace.DropOrphans(ctx, time.Now().Add(-time.Hour), func(session string) (workspace.State, error) {
		rec, err := record.Load(ctx, w.store, session)
		return rec.Workspace, err
	})
	if err != nil {
		return err
	}
	checkouts, err := w.workspace.Sessions()
	for _, local := range checkouts {
		if err == nil && time.Since(local.Used) > w.cfg.SessionTTL && !w.board.Has(local.Session) {
			err = w.workspace.Remove(ctx, local.Session, workspace.State{})
		}
	}
	return err
}

// unused reports whether nothing has come for the session since it was claimed to expire.
func (s *session) unused() bool {
	if s.head != nil || s.hadInput || s.wake() != nil {
		return false
	}
	next, err := s.log.Next(s.ctx, subjects.Turn, s.view().Done)
	return next == nil && err == nil
}

// forget removes all that is stored of the session but its events and results.
func (s *session) forget() error {
	old := s.view()
	for _, m := range s.box.Empty() {
		kind := subjects.Steer
		if m.Wakes {
			kind = subjects.Mail
		}
		if err := s.reject(kind, m.Seq, m.ID, schema.CodeExpired, "the session expired with the message still waiting"); err != nil {
			return err
		}
	}
	// Emptied first, so that a crash below leaves no record pointing at nothing.
	err := s.update(func(r *record.Session) {
		*r = record.Session{Epoch: r.Epoch, Owner: r.Owner, Worker: r.Worker, Done: r.Done, Read: r.Read}
	})
	state := s.w.store.State
	for _, step := range []func() error{
		func() error { return s.log.Trim(s.ctx, inbox.AnyKind, old.Read) },
		func() error {
			return s.patiently(func() error { return s.w.archive.Forget(s.ctx, s.name, old.History) })
		},
		func() error {
			return s.patiently(func() error { return s.w.workspace.Remove(s.ctx, s.name, old.Workspace) })
		},
		func() error {
			if s.w.attached() || old.Attached != nil {
				return nil
			}
			return archive.RemoveLocal(old.History, s.w.profile.Home())
		},
		func() error { return state.Trim(s.ctx, s.w.store.Names.Settings(s.name), s.rec.Revision) },
		func() error { return state.Delete(s.ctx, s.rec.Revision) },
	} {
		if err == nil {
			err = step()
		}
	}
	return err
}
