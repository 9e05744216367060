package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// An Approver decides one approval. The request is whole, unless even the worker
// could not keep all of it: then Truncated is set.
//
// It may block, on a person for instance; ctx ends at the deadline, or when the
// approval is resolved otherwise. An empty reply abstains, and so does an error:
// the approval is left to others, and denied if nobody answers.
type Approver func(ctx context.Context, request schema.PendingApproval) (schema.Reply, error)

// ApprovalOptions configure [Client.ServeApprovals]. The zero value serves
// every session.
type ApprovalOptions struct {
	Session     string        // only this session's
	By          string        // the name in replies that give none
	Concurrency int           // calls of the approver at once; default 64
	DeferAfter  time.Duration // when a slow call's request is deferred; default 500 ms
	OnReady     func()        // called once requests are being received
	OnError     func(error)   // told of each approval that could not be answered; may be called concurrently
}

// maxOpenApprovals bounds those in hand. The workers repeat any beyond it.
const maxOpenApprovals = 10_000

// ServeApprovals calls the approver once for each approval, those already
// pending included. It returns nil when ctx has ended and so has every call.
func (c *Client) ServeApprovals(ctx context.Context, options ApprovalOptions, approver Approver) error {
	session, err := scope(options.Session)
	if err != nil {
		return err
	}
	if approver == nil || options.Concurrency < 0 || options.DeferAfter < 0 {
		return invalid(errors.New("ServeApprovals needs an approver, and no negative option"))
	}
	options.DeferAfter = cmp.Or(options.DeferAfter, 500*time.Millisecond)
	ctx, cancel := context.WithCancel(ctx)
	d := &desk{
		client: c, options: options, approver: approver,
		slots: make(chan struct{}, cmp.Or(options.Concurrency, 64)), cases: map[caseKey]*approvalCase{},
	}
	defer func() {
		d.mu.Lock() // so that no case is opened from here on
		cancel()
		d.mu.Unlock()
		d.calls.Wait()
	}()
	for _, subject := range []string{c.prefix.Event(session, string(schema.TypeApprovalResolved)), c.prefix.Approval(session)} {
		sub, err := c.nc.Subscribe(subject, func(msg *nats.Msg) { d.receive(ctx, msg) })
		if err != nil {
			return err
		}
		defer func() { _ = sub.Unsubscribe() }()
	}
	if err := persist(ctx, func() error { return c.nc.FlushTimeout(c.limits.attempt) }); lasting(err) {
		return err
	}
	if err := c.denial(`Subscription to "` + c.prefix.Approval(session)); err != nil {
		return err
	}
	if options.OnReady != nil && ctx.Err() == nil {
		options.OnReady()
	}
	return d.tend(ctx)
}

// desk holds the approvals of one ServeApprovals.
type desk struct {
	client   *Client
	options  ApprovalOptions
	approver Approver
	slots    chan struct{}
	calls    sync.WaitGroup

	mu       sync.Mutex
	cases    map[caseKey]*approvalCase
	resolved recent[caseKey, bool]
	open     int
}

type caseKey struct{ session, approval string }

// approvalCase is kept until its approval is resolved or past its deadline.
type approvalCase struct {
	heard    time.Time
	deadline time.Time
	cancel   context.CancelFunc
	replyTo  string // the latest unused reply subject
	answer   []byte // what a repeat is told: nothing yet, defer, or the decision
}

// tend forgets old cases. At the start and after each reconnect it also reads the
// list of pending approvals, since nobody repeats those that were deferred.
func (d *desk) tend(ctx context.Context) error {
	nc := d.client.nc
	tick := time.NewTicker(d.client.limits.silence / 2)
	defer tick.Stop()
	for listed, connection := false, uint64(0); ; {
		if now := nc.Stats().Reconnects; !listed || now != connection {
			listed, connection = d.catchUp(ctx), now
		}
		select {
		case <-ctx.Done():
			return nil
		case now := <-tick.C:
			if nc.IsClosed() {
				return nats.ErrConnectionClosed
			}
			d.mu.Lock()
			maps.DeleteFunc(d.cases, func(_ caseKey, c *approvalCase) bool { return now.After(c.deadline) })
			d.mu.Unlock()
		}
	}
}

func (d *desk) catchUp(ctx context.Context) (done bool) {
	d.mu.Lock()
	gone, asked := maps.Clone(d.cases), time.Now()
	d.mu.Unlock()
	for request, err := range d.client.Approvals(ctx, d.options.Session) {
		if err != nil {
			return errors.Is(err, ErrDenied)
		}
		delete(gone, caseKey{request.Session, request.Approval})
		d.take(ctx, request, "")
	}
	// These were resolved while the connection was down; or they are not listed
	// yet, and then a repeat brings them back.
	done = true
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, c := range gone {
		if asked.Sub(c.heard) < d.client.limits.silence {
			done = false
		} else {
			d.drop(key)
		}
	}
	return done
}

func (d *desk) receive(ctx context.Context, msg *nats.Msg) {
	event, err := schema.ParseEvent(msg.Data)
	if err != nil {
		return
	}
	prefix := d.client.prefix
	switch data := event.Data.(type) {
	case *schema.ApprovalResolved:
		if msg.Subject == prefix.Event(event.Session, string(event.Type)) {
			d.resolve(caseKey{event.Session, data.Approval})
		}
	case *schema.ApprovalRequested:
		if msg.Subject == prefix.Approval(event.Session) {
			d.take(ctx, schema.PendingApproval{Session: event.Session, Job: event.Job, Dataref: event.Dataref, ApprovalRequested: *data}, msg.Reply)
		}
	}
}

func (d *desk) resolve(key caseKey) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.resolved.put(key, true)
	d.drop(key)
}

// drop needs the lock held.
func (d *desk) drop(key caseKey) {
	if c := d.cases[key]; c != nil {
		c.cancel()
		delete(d.cases, key)
	}
}

func (d *desk) take(ctx context.Context, request schema.PendingApproval, replyTo string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	key := caseKey{request.Session, request.Approval}
	c := d.cases[key]
	if c == nil {
		if resolved, _ := d.resolved.get(key); resolved || ctx.Err() != nil || d.open >= maxOpenApprovals || time.Now().After(request.Deadline) {
			return
		}
		c = &approvalCase{heard: time.Now(), deadline: request.Deadline}
		ctx, c.cancel = context.WithDeadline(ctx, request.Deadline)
		d.cases[key] = c
		d.open++
		d.calls.Go(func() {
			err := d.handle(ctx, c, request)
			if err != nil && ctx.Err() == nil && d.options.OnError != nil {
				d.options.OnError(fmt.Errorf("approval %q in session %s: %w", request.Approval, request.Session, err))
			}
			c.cancel()
			d.mu.Lock()
			d.open--
			d.mu.Unlock()
		})
	}
	// Any other reply subject would have us publish where the sender chose.
	if subjects.IsInbox(replyTo) {
		c.replyTo = replyTo
		d.respond(c)
	}
}

// respond uses up the reply subject, if there is one and something to say.
func (d *desk) respond(c *approvalCase) (sent bool) {
	if c.replyTo == "" || c.answer == nil {
		return false
	}
	err := d.client.nc.Publish(c.replyTo, c.answer)
	c.replyTo = ""
	return err == nil
}

func (d *desk) handle(ctx context.Context, c *approvalCase, request schema.PendingApproval) error {
	select {
	case d.slots <- struct{}{}:
		defer func() { <-d.slots }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return nil
	}
	whole, err := uncut(ctx, d.client, &request.ApprovalRequested, request.Dataref)
	if err != nil {
		// Nobody decides on half a request. A repeat tries again.
		d.mu.Lock()
		delete(d.cases, caseKey{request.Session, request.Approval})
		d.mu.Unlock()
		return err
	}
	request.ApprovalRequested, request.Dataref = *whole, ""

	deciding, deferred := true, false
	timer := time.AfterFunc(d.options.DeferAfter, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if deciding {
			deferred, c.answer = true, []byte(schema.Defer)
			d.respond(c)
		}
	})
	reply, err := d.approver(ctx, request)
	timer.Stop()
	var answer []byte
	if err == nil && ctx.Err() == nil && (reply.Decision != "" || len(reply.Answers) > 0) {
		reply.Approval, reply.By = request.Approval, cmp.Or(reply.By, d.options.By)
		var msg *nats.Msg
		// An invalid reply would deny, and take the decision from other approvers.
		if msg, err = d.client.input(ctx, subjects.Decide, request.Session, reply, checkDecide); err == nil {
			answer = msg.Data
		}
	}
	d.mu.Lock()
	deciding, c.answer = false, answer
	sent := !deferred && d.respond(c)
	d.mu.Unlock()
	if answer != nil && !sent {
		_, err = d.client.Decide(ctx, request.Session, reply)
	}
	return err
}
