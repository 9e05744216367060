package bridge

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/turnbridge/turnbridge/bridge/approval"
	"github.com/turnbridge/turnbridge/bridge/events"
	"github.com/turnbridge/turnbridge/bridge/nudge"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/bridge/turn"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

// maxGrants bounds the actions allowed for a session; the oldest is asked again.
const maxGrants = 128

// relay is the part of an attempt that serves its running turn. The attempt's
// methods in this file make it a turn.Host.
type relay struct {
	carrier  string // the client id of the turn's first input
	prompted bool   // Codex has shown that input
	wrote    bool
	mail     nudge.Chan
	progress nudge.Chan

	alive   context.Context
	end     context.CancelFunc
	helpers *sync.WaitGroup
}

func newRelay(ctx context.Context) relay {
	r := relay{carrier: rand.Text(), mail: nudge.New(), progress: nudge.New(), helpers: new(sync.WaitGroup)}
	r.alive, r.end = context.WithCancel(ctx)
	return r
}

// endRelay archives the turn's history, and settles the mail by it. An attached
// server keeps its own: if its turn was seen from the offer of mail to its end,
// no mail is in doubt.
func (a *attempt) endRelay(result turn.Result, sawOffer bool) error {
	a.end()
	a.helpers.Wait()
	err := a.archiveHistory()
	reason := schema.ReasonTurnEnded
	if a.joined != nil && a.joined.Client.Err() != nil {
		reason = schema.ReasonNoDaemon
	}
	a.note(func(r *record.Session) {
		a.steering = nil
		a.box.TurnEnded(result.Flushed || a.joined != nil, reason)
		if a.speaking = (events.Job{}); result.Flushed && sawOffer {
			r.Offered = ""
		}
		if result.Flushed || (a.shared != nil && a.shared.Guest()) {
			r.Ours = nil
		}
	})
	return err
}

// each calls f whenever c receives, until the turn is over or f says no more.
func (r *relay) each(c <-chan struct{}, f func() bool) {
	r.helpers.Go(func() {
		for {
			select {
			case <-c:
				if r.alive.Err() != nil || !f() {
					return
				}
			case <-r.alive.Done():
				return
			}
		}
	})
}

func (a *attempt) Emit(data schema.Data) {
	if a.silent {
		return
	}
	switch d := data.(type) {
	case *schema.TurnRetrying:
		d.Message = a.thread.secret.Hide(d.Message)
	case *schema.TurnWarning:
		d.Message = a.thread.secret.Hide(d.Message)
	}
	if !a.wrote && events.Writes(data) {
		if a.wrote = true; a.policy.Sandbox != schema.ReadOnly {
			a.bindToDisk()
		}
	}
	a.out.Emit(a.job.ref(), data)
}

func (a *attempt) onPlainDisk() bool { return a.files.Repo == "" && a.joined == nil }

// bindToDisk notes that the session may have written to the plain workspace.
func (a *attempt) bindToDisk() {
	if a.onPlainDisk() {
		a.note(func(r *record.Session) { r.Workspace.Disk = a.w.workspace.Disk() })
	}
}

func (a *attempt) Room() <-chan struct{} {
	if a.ctx.Err() != nil {
		return nil
	}
	return a.out.Room()
}

func (a *attempt) Began(turnID string) {
	if a.deaf {
		return
	}
	if shared := a.shared; shared != nil {
		a.note(func(r *record.Session) { r.Ours = &record.OurTurn{ID: turnID, Spared: shared.Spared} })
		a.Progressed()
	}
	a.mail.Send() // for what did not fit in the first input
	a.each(a.mail, func() bool { return a.steer(turnID) })
	a.each(a.progress, func() bool {
		if a.archiveHistory() != nil {
			return false // the turn's end tries again, and reports it
		}
		_, err := a.stored()
		return err == nil
	})
}

// steer hands the waiting mail to the turn, one call at a time so that it stays
// in order. It reports whether more may follow.
func (a *attempt) steer(turnID string) bool {
	for {
		carrier := rand.Text()
		var input []codex.Input
		a.mu.Lock()
		for _, text := range a.box.Take(carrier, schema.ViaSteer, inputRoom) {
			input = append(input, codex.Text(text))
		}
		a.mu.Unlock()
		if input == nil {
			return true
		}
		if a.joined != nil && a.view().Offered == "" && a.update(a.offering) != nil {
			return false
		}
		err := a.thread.client.Steer(a.alive, a.thread.id, turnID, carrier, input...)
		if err == nil {
			continue
		}
		// Without a refusal Codex may have it after all; the history will tell.
		if _, refused := errors.AsType[*codex.RPCError](err); !refused {
			return false
		}
		reason := schema.ReasonSteerRejected
		if errors.Is(err, codex.ErrNoActiveTurn) {
			reason = schema.ReasonTurnEnded
		}
		a.mu.Lock()
		a.box.Refused(carrier, reason)
		a.mu.Unlock()
		return true
	}
}

func (a *attempt) Shown(clientID string) {
	a.prompted = a.prompted || clientID == a.carrier
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.box.Shown(clientID) {
		a.job.carried = true
		a.Progressed()
	}
}

func (a *attempt) Progressed() { a.progress.Send() }

func (a *attempt) Approve(ctx context.Context, data *schema.ApprovalRequested) schema.Reply {
	data.Metadata, data.Deadline = a.job.Metadata, time.Now().Add(a.policy.ApprovalTimeout)
	request := approval.Request{Session: a.name, Job: a.job.ref(), Out: a.out, Data: data, Elsewhere: turn.ErrAnsweredElsewhere}
	if a.policy.Mode != schema.ModeAsk {
		return approval.Rule(request, schema.Deny, "the job's mode is "+string(a.policy.Mode))
	}
	if objection := a.spec.Objection(data.Permissions); objection != "" {
		return approval.Rule(request, schema.Deny, objection)
	}
	action := approval.Action(data)
	if slices.Contains(a.view().Grants, action) {
		return approval.Rule(request, schema.Allow, "this action was allowed for the session")
	}
	reply := a.w.desk.Ask(a.ctx, ctx, request)
	if reply.Decision.Allows() && data.Kind != schema.KindQuestion && data.Kind != schema.KindMCP {
		a.bindToDisk()
	}
	if reply.Decision == schema.AllowSession && action != "" {
		a.note(func(r *record.Session) {
			r.Grants = slices.Concat(r.Grants[max(0, len(r.Grants)-maxGrants+1):], []string{action})
		})
	}
	return reply
}
