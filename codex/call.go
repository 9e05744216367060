package codex

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"
)

// outgoing is any message that the client writes.
type outgoing struct {
	ID     json.RawMessage `json:"id,omitempty"`
	Method string          `json:"method,omitempty"`
	Params any             `json:"params,omitempty"`
	Trace  *trace          `json:"trace,omitempty"`
	Result any             `json:"result,omitempty"`
	Error  *RPCError       `json:"error,omitempty"`
}

type trace struct {
	Parent string `json:"traceparent"`
	State  string `json:"tracestate,omitempty"`
}

type traceKey struct{}

// WithTrace makes calls under the returned context carry a W3C trace context.
func WithTrace(ctx context.Context, traceparent, tracestate string) context.Context {
	if traceparent == "" {
		return ctx
	}
	return context.WithValue(ctx, traceKey{}, &trace{traceparent, tracestate})
}

// call is a request that waits for its reply.
type call struct {
	thread string
	done   chan struct{}
	result json.RawMessage
	err    error
}

// Call sends any request, for the methods that have no wrapper here, and
// decodes its reply into result unless that is nil. It tries again while Codex is overloaded.
func (c *Client) Call(ctx context.Context, method string, params, result any) error {
	return c.call(ctx, "", method, params, result)
}

// call is Call for a request about one thread.
func (c *Client) call(ctx context.Context, thread, method string, params, result any) error {
	return c.retry(ctx, ErrOverloaded, func(limit *timeout) error {
		reply, err := c.roundTrip(ctx, limit, thread, outgoing{Method: method, Params: params})
		if refusal, ok := errors.AsType[*RPCError](err); ok {
			refusal.Method = method
		}
		if errors.Is(err, ErrTimeout) || errors.Is(err, ErrOversize) {
			return fmt.Errorf("%w (%s)", err, method)
		}
		if err != nil || result == nil {
			return err
		}
		if err := decode(reply, result); err != nil {
			return fmt.Errorf("codex: %s: unreadable reply: %w", method, err)
		}
		return nil
	})
}

// retry repeats try, with growing pauses, while it fails with transient and CallTimeout has not passed.
func (c *Client) retry(ctx context.Context, transient error, try func(*timeout) error) error {
	limit := c.newTimeout(c.opts.CallTimeout)
	defer limit.timer.Stop()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := try(limit)
		if !errors.Is(err, transient) || limit.left() <= pause {
			return err
		}
		if closedWithin(ctx.Done(), pause/2+rand.N(pause/2)) {
			return context.Cause(ctx)
		}
	}
}

func (c *Client) roundTrip(ctx context.Context, limit *timeout, thread string, msg outgoing) (json.RawMessage, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	for entered := false; !entered; {
		select {
		case c.slots <- struct{}{}: // Calls in flight end with the connection, so this does too.
			entered = true
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-limit.timer.C:
			if limit.expired() {
				return nil, ErrTimeout
			}
		}
	}
	pending := &call{thread: thread, done: make(chan struct{})}
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.calls[id] = pending
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		delete(c.calls, id)
		c.mu.Unlock()
		<-c.slots
	}()
	wake(c.room)

	msg.ID = strconv.AppendInt(nil, id, 10)
	msg.Trace, _ = ctx.Value(traceKey{}).(*trace)
	if err := c.send(msg); err != nil {
		return nil, err
	}
	if err := limit.wait(ctx, pending.done); err != nil {
		return nil, err
	}
	return pending.result, pending.err
}

// settle hands a reply to its call, if that still waits.
func (c *Client) settle(rawID, result json.RawMessage, failure error) {
	id, err := strconv.ParseInt(string(rawID), 10, 64)
	c.mu.Lock()
	defer c.mu.Unlock()
	if pending := c.calls[id]; err == nil && pending != nil {
		delete(c.calls, id)
		pending.result, pending.err = result, failure
		close(pending.done)
	}
}

// timeout is a time limit whose clock stands still while the reader is held,
// since no reply can arrive then.
type timeout struct {
	c     *Client
	end   time.Time // As it would be if the reader were never held.
	timer *time.Timer
}

func (c *Client) newTimeout(limit time.Duration) *timeout {
	return &timeout{c: c, end: c.readerClock().Add(limit), timer: time.NewTimer(limit)}
}

func (c *Client) readerClock() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.heldSince.IsZero() {
		return c.heldSince.Add(-c.heldFor)
	}
	return time.Now().Add(-c.heldFor)
}

func (t *timeout) left() time.Duration { return t.end.Sub(t.c.readerClock()) }

// expired is asked when the timer fires, and winds it up again.
func (t *timeout) expired() bool {
	left := t.left()
	t.timer.Reset(max(left, 20*time.Millisecond))
	return left <= 0
}

// wait returns nil once ready is closed.
func (t *timeout) wait(ctx context.Context, ready <-chan struct{}) error {
	for {
		var err error
		select {
		case <-ready:
			return nil
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-t.c.done:
			err = t.c.Err()
		case <-t.timer.C:
			if !t.expired() {
				continue
			}
			err = ErrTimeout
		}
		select {
		case <-ready: // A reply that did come is worth more than the error.
			return nil
		default:
			return err
		}
	}
}

// send queues a message. It never blocks, so the reader and holders of the lock may use it.
func (c *Client) send(msg outgoing) error {
	line, err := json.Marshal(msg)
	if err != nil {
		return fmt.Errorf("codex: encode %s: %w", msg.Method, err)
	}
	if c.life.Err() != nil && msg.Method != "" {
		return nil // Nothing new is begun on a connection that is ending; the caller learns of it from Done.
	}
	if !c.out.put(append(line, '\n')) {
		c.stop(fmt.Errorf("%w: the server does not read its input", ErrClosed))
	}
	return nil
}

const maxOutbox = 256 << 20

// outbox holds the lines that are waiting to be written.
type outbox struct {
	ready chan struct{}

	mu    sync.Mutex
	lines [][]byte
	size  int
}

func (o *outbox) put(line []byte) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.size > maxOutbox {
		return false
	}
	o.lines = append(o.lines, line)
	o.size += len(line)
	wake(o.ready)
	return true
}

// writeTo writes lines as they come, until flush is closed and those that wait are written.
func (o *outbox) writeTo(w io.Writer, flush <-chan struct{}) error {
	for last := false; !last; {
		select {
		case <-o.ready:
		case <-flush:
			last = true
		}
		o.mu.Lock()
		lines := o.lines
		o.lines, o.size = nil, 0
		o.mu.Unlock()
		for _, line := range lines {
			if _, err := w.Write(line); err != nil {
				return err
			}
		}
	}
	return nil
}
