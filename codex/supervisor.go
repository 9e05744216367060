package codex

import (
	"context"
	"sync"
	"time"
)

const (
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 2 * time.Second
	steadyAfter  = 10 * time.Second // A server that lived this long was not in a crash loop.
)

// Supervisor keeps a [Client] at hand: it starts or dials a server when one is
// asked for, and again after that one has ended.
type Supervisor struct {
	open     func(context.Context) (*Client, error)
	watchdog []string
	custody  custody
	life     context.Context
	end      context.CancelCauseFunc
	workers  sync.WaitGroup

	mu       sync.Mutex
	current  *Client
	since    time.Time // When current was opened.
	opening  *opening
	clients  map[*Client]struct{} // The current one and the retired.
	failures int
	failedAt time.Time
}

// opening is one attempt, shared by all who ask meanwhile.
type opening struct {
	done   chan struct{}
	client *Client
	err    error
}

// NewSupervisor returns a supervisor of spawned servers. It starts none yet.
func NewSupervisor(cmd Command, opts Options) *Supervisor {
	s := newSupervisor(cmd.Watchdog)
	s.open = func(ctx context.Context) (*Client, error) { return cmd.spawn(ctx, &s.custody, opts) }
	return s
}

// NewEndpointSupervisor returns a supervisor of connections to a running
// server. Where it would kill a process, it closes the connection.
func NewEndpointSupervisor(e Endpoint, opts Options) *Supervisor {
	s := newSupervisor(nil)
	s.open = func(ctx context.Context) (*Client, error) { return Dial(ctx, e, opts) }
	return s
}

func newSupervisor(watchdog []string) *Supervisor {
	s := &Supervisor{watchdog: watchdog, clients: map[*Client]struct{}{}}
	s.life, s.end = context.WithCancelCause(context.Background())
	return s
}

// Client returns the current client, or makes one attempt at a new one. After
// repeated failures that attempt first waits, for two seconds at most.
func (s *Supervisor) Client(ctx context.Context) (*Client, error) {
	s.mu.Lock()
	if s.life.Err() != nil {
		s.mu.Unlock()
		return nil, ErrClosed
	}
	if c := s.current; c != nil && c.life.Err() == nil {
		s.mu.Unlock()
		return c, nil
	}
	if s.opening == nil {
		o, last := &opening{done: make(chan struct{})}, s.current
		s.opening = o
		s.workers.Go(func() { s.replace(last, o) })
	}
	o := s.opening
	s.mu.Unlock()
	select {
	case <-o.done:
		return o.client, o.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (s *Supervisor) replace(last *Client, o *opening) {
	defer close(o.done)
	if last != nil {
		<-last.done // It holds its threads' locks until then.
	}
	s.mu.Lock()
	s.forget(last)
	var pause time.Duration
	if s.failures > 1 {
		pause = time.Until(s.failedAt.Add(min(firstBackoff<<min(s.failures-2, 8), maxBackoff)))
	}
	s.mu.Unlock()

	if closedWithin(s.life.Done(), pause) || s.life.Err() != nil {
		o.err = ErrClosed
	} else {
		o.client, o.err = s.open(s.life)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.opening = nil
	if o.err != nil {
		s.failures, s.failedAt = s.failures+1, time.Now()
		return
	}
	c := o.client
	s.current, s.since, s.clients[c] = c, time.Now(), struct{}{}
	s.workers.Go(func() {
		select {
		case <-c.done:
		case <-s.life.Done():
			_ = c.Close()
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.forget(c)
	})
}

// forget drops a client that has ended. It needs s.mu.
func (s *Supervisor) forget(c *Client) {
	delete(s.clients, c)
	if c == nil || c != s.current {
		return
	}
	if time.Since(s.since) >= steadyAfter {
		s.failures = 0
	}
	s.current, s.failures, s.failedAt = nil, s.failures+1, time.Now()
}

// Retire gives later callers a fresh server, and kills c's when the grace has
// passed or it has no open subscription, whichever is first. It does not wait: c.Done does.
func (s *Supervisor) Retire(c *Client, grace time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ours := s.clients[c]; !ours || s.life.Err() != nil {
		return
	}
	if s.current == c {
		s.current = nil
	}
	s.workers.Go(func() {
		c.awaitIdle(grace)
		c.Kill()
	})
}

// awaitIdle returns when the client has no subscription or has ended, or after the limit.
func (c *Client) awaitIdle(limit time.Duration) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for {
		c.mu.Lock()
		open := len(c.subs)
		c.mu.Unlock()
		if open == 0 {
			return
		}
		select {
		case <-c.idle:
		case <-c.done:
			return
		case <-timer.C:
			return
		}
	}
}

// Feed sets the time from now after which every process, running or started
// later, is killed unless Feed is called again. There is no deadline before the
// first call. With a watchdog it holds even while this process is frozen.
func (s *Supervisor) Feed(d time.Duration) { s.custody.feed(time.Now().Add(d)) }

// Run runs another program under the same watchdog, deadline and Kill as Codex.
// It returns when the program's tree is gone: an [*ExitError] unless the status
// was 0, or the context's error if that ended first.
func (s *Supervisor) Run(ctx context.Context, program Program) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.life, func() { cancel(ErrClosed) })()
	s.mu.Lock()
	if s.life.Err() != nil {
		s.mu.Unlock()
		return ErrClosed
	}
	s.workers.Add(1)
	s.mu.Unlock()
	defer s.workers.Done()
	return s.custody.run(ctx, program, s.watchdog)
}

// Kill ends every process now, and returns when their trees are gone. The next call of Client starts a new one.
func (s *Supervisor) Kill() {
	var clients []*Client
	s.mu.Lock()
	for c := range s.clients {
		clients = append(clients, c)
	}
	s.mu.Unlock()
	s.custody.killAll()
	for _, c := range clients {
		c.Kill()
	}
}

// Close stops every server as [Client.Close] does, kills what Run is running, and waits for all of it.
func (s *Supervisor) Close() error {
	s.mu.Lock()
	s.end(ErrClosed)
	s.mu.Unlock()
	s.workers.Wait()
	return nil
}
