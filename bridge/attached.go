package bridge

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/turnbridge/turnbridge/bridge/attach"
	"github.com/turnbridge/turnbridge/bridge/dispatch"
	"github.com/turnbridge/turnbridge/bridge/mailbox"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/bridge/turn"
	"github.com/turnbridge/turnbridge/bridge/workspace"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

const (
	// daemonPatience is how long an attached server may take to answer before it counts as absent.
	daemonPatience = 5 * time.Second
	// lookEvery is the pace of looking for threads, and for a server that is absent.
	lookEvery = 500 * time.Millisecond
	forever   = 100 * 365 * 24 * time.Hour
)

// guest is what a session on an attached server has besides: the thread is
// somebody else's, who may be typing in it. It belongs to the session's loop.
type guest struct {
	joined  *attach.Joined // nil while a turn has its events, or it cannot be joined
	refusal *schema.Error  // why the thread cannot be driven, if waiting will not help
	absent  bool           // the server is
	looked  time.Time
	urgent  bool // there was work when it last looked
	ready   bool // it has rung for its work since the thread became usable

	stopFollowing context.CancelCauseFunc // set while their turn is followed
	followed      chan struct{}
	deaf          bool // that turn is given no mail
}

// discover makes a session of each thread in the workspace when it is first
// seen loaded, and whenever it runs a turn.
func (w *Worker) discover(ctx context.Context) {
	known := map[string]bool{}
	for store.Sleep(ctx, lookEvery) == nil {
		server := w.server.Load()
		if server == nil {
			continue
		}
		loaded, _ := server.LoadedThreads(ctx) // a server that is away has none
		seen := map[string]bool{}
		for _, id := range loaded {
			if seen[id] = true; w.board.Has(id) {
				continue
			}
			thread, err := w.bounds.Find(ctx, server.Client, id)
			if err == nil && (!known[id] || thread.Status.Type == codex.ThreadActive) {
				w.board.Ring(dispatch.Ring{Session: id})
			}
		}
		known = seen
	}
}

// stepAsGuest ends a step in which no job runs.
func (s *session) stepAsGuest(seat dispatch.View) (state, error) {
	if s.seat.Expire {
		if s.next() == nil {
			s.rest(seat)
		}
		return leave, nil
	}
	g := s.guest
	g.settleFollower(false)
	free, wait, err := s.look()
	if err != nil || wait == leave {
		return leave, err
	}
	j := s.head
	if g.refusal == nil { // mail for a thread that cannot be driven waits until it can
		j = s.next()
	}
	switch now := s.seat.View(); {
	case j == nil:
		if next := s.rest(seat); next == leave || wait != busy {
			return next, nil
		}
		return busy, nil
	case seat.Leaving || s.out.Exhausted():
		return leave, nil
	case !free:
		s.seat.DropSlot()
		return wait, nil
	case g.refusal != nil:
		defer s.afterJob()
		return again, s.finish(j, outcome{Err: g.refusal})
	case now.Work == 0 && !g.ready:
		g.ready = true
		return again, s.requeue()
	default:
		return s.schedule(j, now)
	}
}

// look brings the session up to date with its thread, while no job runs. It
// reports whether a job may start now, or else what to do.
func (s *session) look() (free bool, wait state, err error) {
	g := s.guest
	if g.stopFollowing != nil {
		s.announceDeafness()
		return false, busy, nil
	}
	if g.joined != nil && (g.joined.Catch() != nil || !s.w.bounds.Holds(g.joined.Settings.Cwd)) {
		s.part()
	}
	work := s.head != nil || s.wake() != nil
	if g.joined == nil && (time.Since(g.looked) >= lookEvery || (work && !g.urgent)) {
		s.join(work)
		if rec := s.view(); g.joined == nil && s.w.holder(s.ctx, s.name, &rec) != "" {
			return false, leave, nil
		}
	}
	if g.joined != nil {
		seen := attach.PermissionsOf(g.joined.Settings)
		g.refusal = s.w.bounds.Check(seen)
		err = s.remember(seen, g.joined.Settings.Cwd)
	}
	reason := schema.ReasonIdle
	switch {
	case g.absent:
		reason = schema.ReasonNoDaemon
	case g.joined != nil && g.joined.Active != "":
		s.follow()
		return false, busy, err
	case g.refusal != nil && g.refusal.Code == schema.CodeForbidden:
		reason = string(schema.CodeForbidden)
	case g.joined == nil:
		reason = schema.ReasonThreadNotLoaded
	}
	s.mu.Lock()
	s.box.Waiting(reason)
	s.mu.Unlock()
	if g.joined == nil && (g.refusal == nil || g.absent) {
		return false, seeking, err
	}
	return true, again, err
}

// remember stores the thread's permissions, to state them when it is next loaded.
func (s *session) remember(seen *attach.Permissions, cwd string) error {
	rec := s.view()
	if rec.Attached != nil && rec.Attached.Equal(seen) && rec.Cwd == cwd {
		return nil
	}
	return s.update(func(r *record.Session) { r.Attached, r.History.Thread, r.Cwd = seen, s.name, cwd })
}

func (s *session) join(wake bool) {
	g, rec := s.guest, s.view()
	ctx, cancel := context.WithTimeout(s.ctx, daemonPatience)
	defer cancel()
	var joined *attach.Joined
	err := codex.ErrNoDaemon
	// Only the worker dials, so that many sessions do not undo its back-off.
	if server := s.w.server.Load(); server != nil {
		joined, err = s.w.bounds.Join(ctx, server.Client, s.name, rec.Attached, wake)
	}
	// A turn of ours that we lost sight of has had its result, and must not go on.
	if ours := rec.Ours; err == nil && ours != nil {
		if ours.ID == joined.Active {
			err, joined.Active = turn.StopShared(ctx, joined.Client, s.name, ours.ID, ours.Spared), ""
		}
		if err != nil {
			joined.Events.Close()
		} else {
			s.note(func(r *record.Session) { r.Ours = nil })
		}
	}
	// While a turn runs, mail offered to it may yet be taken.
	if err == nil && rec.Offered != "" && joined.Active == "" {
		var refs []string
		if err = joined.UserTexts(ctx, rec.Offered, func(text string) { refs = mailbox.Refs(refs, []byte(text)) }); err != nil {
			joined.Events.Close()
		} else {
			s.note(func(r *record.Session) {
				r.Offered = ""
				s.box.Archived(refs)
			})
		}
	}
	g.looked, g.urgent, g.absent, g.refusal = time.Now(), wake, false, nil
	_, refused := errors.AsType[*codex.RPCError](err)
	switch refusal, forbidden := errors.AsType[*schema.Error](err); {
	case err == nil:
		g.joined, s.thread = joined, &thread{client: joined.Client, id: s.name}
	case forbidden:
		g.refusal = refusal
	case errors.Is(err, attach.ErrNotHere):
		g.refusal = schema.Errorf(schema.CodeInvalidJob, "session: %v; `turnbridge threads` lists those that it has", err)
	case errors.Is(err, attach.ErrNotLoaded), errors.Is(err, codex.ErrActiveWriter):
	case refused:
		g.refusal = turn.Failure(err)
	default:
		g.absent = true
	}
	g.ready = g.ready && g.joined != nil && s.w.bounds.Check(attach.PermissionsOf(joined.Settings)) == nil
}

// part lets go of the thread's events. The next look joins it afresh.
func (s *session) part() {
	if g := s.guest; g.joined != nil {
		g.joined.Events.Close()
		g.joined, g.looked = nil, time.Time{}
	}
}

// handOver gives the thread's events to a turn.
func (g *guest) handOver() *attach.Joined {
	joined := g.joined
	g.joined, g.looked = nil, time.Time{}
	return joined
}

// stirred receives when the thread has events for the session's loop.
func (g *guest) stirred() <-chan struct{} {
	switch {
	case g == nil:
		return nil
	case g.stopFollowing != nil:
		return g.followed
	case g.joined != nil:
		return g.joined.Events.Ready()
	}
	return nil
}

// prepareAttached is prepare for a thread that was just seen idle.
func (a *attempt) prepareAttached(ctx context.Context) (err error) {
	a.opened.events = a.joined.Events
	settings := a.joined.Settings
	a.policy.Permissions, a.thread.model = attach.PermissionsOf(settings).Permissions, settings.Model
	a.place, _, err = a.w.workspace.Prepare(ctx, a.name, workspace.State{}, schema.Job{Settings: schema.Settings{Cwd: settings.Cwd}})
	if err != nil {
		return err
	}
	return a.readInput(append([]string{a.joined.Client.Home()}, a.w.cfg.Codex.Secrets...))
}

// offering records, before Codex is given mail, where to look for it should
// the outcome never be seen.
func (a *attempt) offering(r *record.Session) {
	if a.joined != nil && r.Offered == "" {
		r.Offered = cmp.Or(a.joined.LastTurn, "start")
	}
}

// mirrors reports whether the session must stay to publish its owner's next turn.
func (s *session) mirrors() bool {
	return s.w.cfg.MirrorTerminal && s.guest != nil && s.guest.joined != nil
}
