// Package approval asks whether something may happen, waits, and denies unless
// it is told otherwise in time.
package approval

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/events"
	"github.com/turnbridge/turnbridge/bridge/nudge"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

const (
	// listAfter spares the pending list the requests that a program answers at once.
	listAfter = 10 * time.Millisecond
	// repeatUnheard is the pace while nobody subscribes, and the silence after
	// which a request counts as queued.
	repeatUnheard = time.Second
	// repeatUnanswered is the pace while somebody subscribes and says nothing.
	repeatUnanswered = 20 * time.Second
	// openReplies is how many of a request's reply subjects stay valid: the first
	// and the latest.
	openReplies = 64
	// lastTry is how long a deposed owner tries to take its request off the list.
	lastTry = 2 * time.Second
)

// Desk holds a worker's pending approvals.
type Desk struct {
	store *store.Store
	inbox string
	sub   *nats.Subscription

	mu      sync.Mutex
	byID    map[string]*pending
	byReply map[string]*pending
}

// Request is one approval to ask for. Its data has its id and deadline set.
type Request struct {
	Session string
	Job     events.Job
	Out     *events.Outbox
	Data    *schema.ApprovalRequested
	// Elsewhere is the cause with which the asking ends if somebody has answered Codex directly.
	Elsewhere error
}

type pending struct {
	Request
	changed nudge.Chan

	// Guarded by the desk's lock.
	replies  []string
	unheard  bool
	deferred bool
	outcome  *outcome
}

type outcome struct {
	schema.Reply
	cause schema.Cause
}

// NewDesk starts to listen for replies.
func NewDesk(s *store.Store) (*Desk, error) {
	d := &Desk{store: s, inbox: s.Conn.NewInbox() + ".", byID: map[string]*pending{}, byReply: map[string]*pending{}}
	var err error
	d.sub, err = s.Conn.Subscribe(d.inbox+"*", d.replied)
	return d, err
}

// Close stops listening.
func (d *Desk) Close() { _ = d.sub.Unsubscribe() }

// Ask publishes the request, and returns its outcome once that is stored too, so
// that nothing happens without a record of who allowed it. It denies when
// asking ends; owning bounds its use of NATS.
func (d *Desk) Ask(owning, asking context.Context, r Request) schema.Reply {
	p := &pending{Request: r, changed: nudge.New()}
	d.mu.Lock()
	d.byID[r.Data.Approval] = p
	d.mu.Unlock()
	listed := false
	// Asked while the event is being stored: it is the outcome that must be stored first.
	if event, err := r.Out.Post(r.Job, r.Data); err == nil {
		d.send(p, event)
		listed = d.wait(owning, asking, p, event)
	}
	d.mu.Lock()
	if r.Elsewhere != nil && errors.Is(context.Cause(asking), r.Elsewhere) {
		p.settle(outcome{schema.Reply{By: "terminal"}, schema.CauseElsewhere})
	}
	p.settle(outcome{schema.Reply{Decision: schema.Deny}, schema.CauseTurnEnded})
	delete(d.byID, r.Data.Approval)
	for _, reply := range p.replies {
		delete(d.byReply, reply)
	}
	d.mu.Unlock()
	if listed {
		d.unlist(owning, r)
	}
	return resolve(r, *p.outcome)
}

// unlist goes on briefly after the ownership has ended: the request may have
// reached the list after the session's next owner cleared it.
func (d *Desk) unlist(owning context.Context, r Request) {
	subject := d.store.Names.Pending(r.Session, r.Data.Approval)
	purge := func(ctx context.Context) error { return d.store.State.Purge(ctx, jetstream.WithPurgeSubject(subject)) }
	if store.Do(owning, purge) != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(owning), lastTry)
		defer cancel()
		_ = store.Do(ctx, purge) // look-ups hide what is past its deadline
	}
}

// Rule publishes the request with an outcome that the worker's own rules give.
func Rule(r Request, decision schema.Decision, reason string) schema.Reply {
	r.Out.Emit(r.Job, r.Data)
	return resolve(r, outcome{schema.Reply{Decision: decision, Reason: reason}, schema.CausePolicy})
}

func resolve(r Request, o outcome) schema.Reply {
	resolved := &schema.ApprovalResolved{
		Common: schema.Common{Agent: r.Data.Agent}, Approval: r.Data.Approval,
		Decision: o.Decision, Cause: o.cause, By: o.By, Reason: o.Reason, Answers: shareable(r.Data, o.Answers),
	}
	if err := r.Out.Send(r.Job, resolved); err != nil {
		return schema.Reply{Decision: schema.Deny}
	}
	return o.Reply
}

// wait reports whether the request may have reached the pending list.
func (d *Desk) wait(owning, asking context.Context, p *pending, event events.Encoded) (listed bool) {
	began := time.Now()
	asked := began
	queued := false
	timer := time.NewTimer(listAfter)
	defer timer.Stop()
	for asking.Err() == nil {
		now := time.Now()
		d.mu.Lock()
		if !now.Before(p.Data.Deadline) {
			p.settle(outcome{schema.Reply{Decision: schema.Deny}, schema.CauseTimeout})
		}
		settled, unheard, deferred := p.outcome != nil, p.unheard, p.deferred
		d.mu.Unlock()
		if settled {
			break
		}
		pace := repeatUnanswered
		if unheard {
			pace = repeatUnheard
		}
		if !deferred && now.Sub(asked) >= pace {
			asked = now
			d.send(p, event)
		}
		unanswered := unheard || deferred || now.Sub(began) >= repeatUnheard
		if !listed && (unanswered || now.Sub(began) >= listAfter) {
			listed = true
			_, _ = d.store.State.Put(owning, d.store.Names.Pending(p.Session, p.Data.Approval), event.Body)
		}
		if unanswered && !queued {
			queued = true
			p.Out.Emit(p.Job, &schema.ApprovalQueued{Common: schema.Common{Agent: p.Data.Agent}, Approval: p.Data.Approval})
		}
		next := repeatUnheard - now.Sub(asked)%repeatUnheard
		if now.Sub(began) < listAfter {
			next = listAfter
		}
		timer.Reset(min(next, time.Until(p.Data.Deadline)))
		select {
		case <-timer.C:
		case <-p.changed:
		case <-asking.Done():
		}
	}
	return listed
}

func (d *Desk) send(p *pending, event events.Encoded) {
	token := rand.Text()
	d.mu.Lock()
	// Those that came back unheard are spent already.
	p.replies = slices.DeleteFunc(p.replies, func(reply string) bool { return d.byReply[reply] == nil })
	if len(p.replies) >= openReplies {
		delete(d.byReply, p.replies[1])
	}
	p.replies, p.unheard, d.byReply[token] = append(p.replies, token), false, p
	d.mu.Unlock()
	msg := event.Message(d.store.Prefix.Approval(p.Session))
	msg.Reply = d.inbox + token
	if d.store.Conn.PublishMsg(msg) != nil {
		d.replied(&nats.Msg{Subject: msg.Reply, Header: nats.Header{"Status": {noResponders}}})
	}
}

const noResponders = "503"

func (d *Desk) replied(msg *nats.Msg) {
	d.mu.Lock()
	defer d.mu.Unlock()
	token := subjects.Last(msg.Subject)
	p := d.byReply[token]
	if p == nil {
		return
	}
	delete(d.byReply, token)
	if len(msg.Data) == 0 && msg.Header.Get("Status") == noResponders {
		p.unheard = true
		p.changed.Send()
		return
	}
	reply, err := schema.ParseReply(schema.Header(msg.Header), msg.Data)
	if err == nil {
		err = p.take(reply)
	}
	if err != nil && !errors.Is(err, ErrNotPending) {
		reason := err.Error()
		if p.Data.Kind == schema.KindQuestion { // the error may quote a secret answer
			reason = `the reply is neither a decision that fits nor {"answers":{ID:TEXT}} for each question`
		}
		p.settle(outcome{schema.Reply{Decision: schema.Deny, Reason: reason}, schema.CauseInvalidReply})
	}
}

// ErrNotPending means that a decision came too late, or names nothing.
var ErrNotPending = errors.New("approval: is not pending in this session; it may have been decided, or be past its deadline")

// Decide applies a decision that came through the inbox. One that does not fit
// the request is refused, and the request stays pending.
func (d *Desk) Decide(session string, reply schema.Reply) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.byID[strings.ToUpper(reply.Approval)]
	if p == nil || p.Session != session {
		return ErrNotPending
	}
	return p.take(reply)
}

func (p *pending) take(reply schema.Reply) error {
	if p.outcome != nil || !time.Now().Before(p.Data.Deadline) {
		return ErrNotPending
	}
	reply, err := fit(p.Data, reply)
	switch {
	case err != nil:
		return err
	case reply.Decision == schema.Defer:
		p.deferred = true
		p.changed.Send()
	default:
		p.settle(outcome{reply, schema.CauseAnswered})
	}
	return nil
}

// settle keeps the first outcome.
func (p *pending) settle(o outcome) {
	if p.outcome == nil {
		p.outcome = &o
		p.changed.Send()
	}
}
