package codex

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	maxJoined     = 128 << 10 // The most text that deltas are joined to.
	eventOverhead = 256       // What a queued event costs beside its content.
	callerSlack   = 8         // See full.
	keptTurns     = 256       // How many turns back a sub-agent's root is recognised.
	keptEvents    = 1024      // The largest queue whose array is used again.
)

// Subscription is the ordered queue of the events and requests of one thread
// and of its sub-agents, at any depth.
//
//	for range sub.Ready() {
//		events, err = sub.Take(events[:0])
//		...
//	}
type Subscription struct {
	c       *Client
	thread  string
	ready   chan struct{}
	touched bool // The reader's own.

	// Guarded by c.mu.
	queue    []Event
	text     []byte // The text of the last event while that is a delta.
	size     int
	err      error
	agents   []string
	turns    []string
	requests map[string]*Request // Those not yet answered.
}

// Subscribe queues a thread's events from now on. It is local: Codex sends them
// only after StartThread or ResumeThread. A thread has one subscription at a
// time, and the caller must close it.
func (c *Client) Subscribe(threadID string) (*Subscription, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return nil, c.err
	}
	if other := c.byThread[threadID]; other != nil {
		if other.thread == threadID {
			return nil, fmt.Errorf("%w: %s", ErrSubscribed, threadID)
		}
		other.unlink(threadID)
	}
	s := &Subscription{c: c, thread: threadID, ready: make(chan struct{}, 1), requests: map[string]*Request{}}
	c.subs[s] = struct{}{}
	c.byThread[threadID] = s
	return s, nil
}

// ThreadID is the thread that was subscribed to.
func (s *Subscription) ThreadID() string { return s.thread }

// Agents lists the threads of the sub-agents seen so far that have not closed.
func (s *Subscription) Agents() []string {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	return slices.Clone(s.agents)
}

// Ready receives when Take may have something to return. After the end it always does.
func (s *Subscription) Ready() <-chan struct{} { return s.ready }

// Take appends every waiting event to buf, and never blocks. It returns events
// or an error, not both. The error comes after the last event: the client's
// Err, [ErrOverflow], or [ErrClosed] after Close.
func (s *Subscription) Take(buf []Event) ([]Event, error) {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if s.err != nil {
		wake(s.ready)
	}
	if len(s.queue) == 0 {
		return buf, s.err
	}
	s.seal()
	buf = append(buf, s.queue...)
	clear(s.queue)
	s.queue, s.size = s.queue[:0], 0
	if cap(s.queue) > keptEvents {
		s.queue = nil
	}
	wake(s.c.room)
	return buf, nil
}

// Close drops what is queued and denies the requests that are still
// unanswered, unless the server is shared. It does not unload the thread.
func (s *Subscription) Close() {
	c := s.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, open := c.subs[s]; !open {
		return
	}
	s.fail(ErrClosed)
	s.queue, s.text, s.size = nil, nil, 0
	delete(c.subs, s)
	delete(c.byThread, s.thread)
	for _, thread := range s.agents {
		if c.byThread[thread] == s {
			delete(c.byThread, thread)
		}
	}
	for _, turn := range s.turns {
		delete(c.byTurn, turn)
	}
	wake(c.room)
	if len(c.subs) == 0 {
		wake(c.idle)
	}
}

// The methods below need c.mu.

func (s *Subscription) fail(err error) {
	if s.err == nil {
		s.err = err
	}
	s.abandonRequests()
	wake(s.ready)
}

func (s *Subscription) abandonRequests() {
	for _, req := range s.requests {
		req.abandon()
	}
	clear(s.requests)
}

// route finds the subscription for an event, and learns of sub-agents from it.
func (c *Client) route(ev *Event) *Subscription {
	s := c.byThread[ev.ThreadID]
	if s == nil && ev.Turn != nil {
		if s = c.byTurn[ev.Turn.RootTurnID]; s != nil {
			s.link(ev.ThreadID)
		}
	}
	if ev.Kind == ThreadClosed {
		for closed, thread := range c.unloading {
			if thread == ev.ThreadID {
				close(closed)
				delete(c.unloading, closed)
			}
		}
	}
	switch {
	case s == nil:
	case ev.Kind == TurnStarted && ev.TurnID != "":
		c.byTurn[ev.TurnID] = s
		if s.turns = append(s.turns, ev.TurnID); len(s.turns) > keptTurns {
			delete(c.byTurn, s.turns[0])
			s.turns = s.turns[1:]
		}
	case ev.Kind == ThreadClosed && ev.ThreadID != s.thread:
		s.unlink(ev.ThreadID)
	case ev.Item != nil:
		s.link(ev.Item.AgentThreadID)
		// The other agent tools name whatever thread the model asks for.
		if ev.Item.Tool == "spawnAgent" {
			for _, thread := range ev.Item.ReceiverThreadIDs {
				s.link(thread)
			}
		}
	}
	return s
}

func (s *Subscription) link(thread string) {
	if thread != "" && s.c.byThread[thread] == nil {
		thread = strings.Clone(thread) // It may be part of a long line.
		s.c.byThread[thread] = s
		s.agents = append(s.agents, thread)
	}
}

func (s *Subscription) unlink(thread string) {
	delete(s.c.byThread, thread)
	s.agents = slices.DeleteFunc(s.agents, func(agent string) bool { return agent == thread })
}

func (s *Subscription) push(ev *Event, delta []byte, size int) {
	switch ev.Kind {
	case Requested:
		if s.requests[ev.RequestID] != nil {
			return // A resume repeats the requests that are pending.
		}
		s.requests[ev.RequestID] = ev.Request
	case RequestResolved:
		if req := s.requests[ev.RequestID]; req != nil && req.claim() {
			ev.Request = req
		}
		delete(s.requests, ev.RequestID)
	}
	if !s.joins(ev, len(delta)) {
		s.seal()
		s.queue = append(s.queue, *ev)
		s.size += eventOverhead
	}
	s.text = append(s.text, delta...)
	s.size += size
}

func (s *Subscription) joins(ev *Event, size int) bool {
	if len(s.queue) == 0 || len(s.text)+size > maxJoined || !ev.Kind.IsDelta() {
		return false
	}
	last := &s.queue[len(s.queue)-1]
	return last.Kind == ev.Kind && last.ItemID == ev.ItemID && last.Index == ev.Index &&
		last.TurnID == ev.TurnID && last.ThreadID == ev.ThreadID
}

// seal gives the last event its text.
func (s *Subscription) seal() {
	if len(s.text) == 0 {
		return
	}
	s.queue[len(s.queue)-1].Text = string(s.text)
	if s.text = s.text[:0]; cap(s.text) > maxJoined/2 {
		s.text = nil
	}
}

// full reports whether the reader must wait. A consumer that is in a call about
// its own thread cannot take events until the reply is read, so its queue may grow further.
func (s *Subscription) full() bool {
	c := s.c
	if s.size < c.opts.QueueBytes || s.err != nil {
		return false
	}
	if s.size/callerSlack >= c.opts.QueueBytes {
		return true
	}
	for _, pending := range c.calls {
		if c.byThread[pending.thread] == s {
			return false
		}
	}
	return c.life.Err() == nil // What an ending server has left to say is little, and worth having.
}

// awaitRoom holds the reader, without the lock, until the queue is no longer full or has failed.
func (s *Subscription) awaitRoom() {
	c := s.c
	patience := time.NewTimer(c.opts.Patience)
	defer patience.Stop()
	c.heldSince = time.Now()
	for tired := false; s.full(); {
		if tired || c.life.Err() != nil {
			s.fail(fmt.Errorf("%w: thread %s", ErrOverflow, s.thread))
			break
		}
		c.mu.Unlock()
		select {
		case <-c.room:
		case <-c.life.Done():
		case <-patience.C:
			tired = true
		}
		c.mu.Lock()
	}
	c.heldFor += time.Since(c.heldSince)
	c.heldSince = time.Time{}
}
