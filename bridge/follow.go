package bridge

import (
	"context"
	"time"

	"github.com/turnbridge/turnbridge/bridge/attach"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/bridge/turn"
	"github.com/turnbridge/turnbridge/schema"
)

// settleFollower notes that their turn is over, if it is; or ends following it.
func (g *guest) settleFollower(stop bool) {
	if g == nil || g.stopFollowing == nil {
		return
	}
	if stop {
		g.stopFollowing(errShutdown)
		<-g.followed
	}
	select {
	case <-g.followed:
		g.stopFollowing(nil)
		g.stopFollowing = nil
	default:
	}
}

// follow waits for the end of a turn that the thread's owner started, passing
// mail to it meanwhile. It is no job: it has no slot, record or result.
func (s *session) follow() {
	g := s.guest
	joined := g.handOver()
	ctx, cancel := context.WithCancelCause(s.ctx)
	g.stopFollowing, g.followed = cancel, make(chan struct{})
	s.seat.DropSlot()
	a := &attempt{session: s, job: &job{}, joined: joined, relay: newRelay(s.ctx), silent: !s.w.cfg.MirrorTerminal || g.refusal != nil}
	// Mail that may be with Codex already must not be sent again, nor overtaken.
	a.deaf = g.refusal != nil || s.view().Offered != ""
	if !a.silent {
		a.job.ID = schema.TerminalID(joined.Active)
	}
	s.note(func(*record.Session) {
		if s.speaking = a.job.ref(); !a.deaf {
			s.steering = a.mail
		}
	})
	g.deaf = a.deaf
	s.announceDeafness()
	followed := g.followed
	go func() {
		defer close(followed)
		a.followTurn(ctx)
	}()
}

// announceDeafness says why mail does not join the turn that is being followed.
func (s *session) announceDeafness() {
	reason := schema.ReasonSteerRejected
	if s.guest.refusal != nil {
		reason = string(schema.CodeForbidden)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.guest.deaf {
		s.box.Waiting(reason)
	}
}

func (a *attempt) followTurn(ctx context.Context) {
	joined, began := a.joined, time.Now()
	started := &schema.TurnStarted{
		Worker: a.w.cfg.WorkerID, Thread: a.name, Attempt: 1, Model: joined.Settings.Model, Cwd: joined.Settings.Cwd,
		CodexVersion: joined.Client.Version(), Permissions: attach.PermissionsOf(joined.Settings).Permissions,
	}
	if !a.silent && a.view().Mirrored != joined.Active {
		started.Prompt = joined.Prompt(ctx)
		a.Emit(started)
		a.note(func(r *record.Session) { r.Mirrored = joined.Active })
	}
	result := turn.Run(ctx, turn.Spec{
		Client: joined.Client, Events: joined.Events, Timeout: forever, Stall: forever, StopWithin: stopWithin,
		Shared: &turn.Shared{Follow: joined.Active, Backlog: joined.Backlog},
	}, a)
	_ = a.endRelay(result, !a.deaf) // there is no archive to fail
	if result.Flushed {             // else it goes on without us
		a.Emit(&schema.TurnFinished{
			Status: statusOf(result.Err), Text: result.Text, Usage: result.Used, Error: result.Err, DurationMS: time.Since(began).Milliseconds(),
		})
	}
}
