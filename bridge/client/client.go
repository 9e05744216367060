// Package client is the Go client of turnbridge: it submits jobs, follows their
// events, steers and cancels them, and answers approvals, all through the
// public subjects.
//
// Calls ride out reconnects, server restarts and elections. Give the NATS
// connection nats.MaxReconnects(-1) if it should outlast a long outage.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/subjects"
)

// The errors that callers may want to tell apart, with errors.Is.
var (
	ErrInvalid     = errors.New("invalid input")
	ErrTooLarge    = errors.New("the message is too large")
	ErrQueueFull   = errors.New("the queue is full")
	ErrNoStream    = errors.New("no worker has ever started with this prefix")
	ErrNoWorker    = errors.New("no worker answers")
	ErrNotFound    = errors.New("not found")
	ErrConflict    = errors.New("the id belongs to a job with another body")
	ErrDenied      = errors.New("NATS permissions forbid it")
	ErrUnconfirmed = errors.New("NATS gave no receipt, so the message may or may not be stored")
	ErrReordered   = errors.New("NATS stored it after a later job of its session")
)

// Client talks to one fleet. It is safe for concurrent use, and holds nothing
// between calls, so it needs no closing.
type Client struct {
	nc     *nats.Conn
	js     jetstream.JetStream
	prefix subjects.Prefix
	limits limits

	mu    sync.Mutex
	feeds map[string]*feed // by session
}

type limits struct {
	attempt time.Duration // for the answer to one request
	retry   time.Duration // for all attempts; within JetStream's duplicate window
	silence time.Duration // before a quiet subscription is doubted
	backlog int           // bytes of live events that wait for one reader
}

// An Option configures a Client.
type Option func(*Client)

// WithPrefix names the fleet. The default is [subjects.Default].
func WithPrefix(prefix subjects.Prefix) Option { return func(c *Client) { c.prefix = prefix } }

// New makes a client on a connection, which stays the caller's to close.
func New(nc *nats.Conn, options ...Option) (*Client, error) {
	if nc == nil {
		return nil, invalid(errors.New("the NATS connection is nil"))
	}
	c := &Client{
		nc: nc, prefix: subjects.Default, feeds: map[string]*feed{},
		limits: limits{attempt: 5 * time.Second, retry: 30 * time.Second, silence: 2 * time.Second, backlog: 8 << 20},
	}
	for _, option := range options {
		option(c)
	}
	if _, err := subjects.ParsePrefix(string(c.prefix)); err != nil {
		return nil, invalid(err)
	}
	var err error
	c.js, err = jetstream.New(nc)
	return c, err
}

// Prefix is the fleet's prefix.
func (c *Client) Prefix() subjects.Prefix { return c.prefix }

type traceparentKey struct{}

// WithTraceparent returns a context whose jobs continue a W3C trace.
func WithTraceparent(ctx context.Context, traceparent string) context.Context {
	return context.WithValue(ctx, traceparentKey{}, traceparent)
}

func invalid(err error) error { return fmt.Errorf("%w: %w", ErrInvalid, err) }

func checkSession(session string) error {
	if err := subjects.CheckSession(session); err != nil {
		return invalid(err)
	}
	return nil
}

// scope is the subject token for one session, or for all if it is empty.
func scope(session string) (string, error) {
	if session == "" {
		return subjects.Any, nil
	}
	return session, checkSession(session)
}

// denialPoll is how often a waiting request looks for the server's refusal.
const denialPoll = 50 * time.Millisecond

// attempt makes one request on a subject that holds the text. It gives up at the
// limit, or as soon as the server has refused that subject.
func attempt[T any](ctx context.Context, c *Client, subject string, request func(context.Context) (T, error)) (T, error) {
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	// An earlier refusal proves nothing: the user may have been given the right since.
	earlier := c.nc.LastError()
	var poll func()
	poll = func() {
		if err := c.denial(subject); err != nil && !errors.Is(err, earlier) {
			refuse(err)
		} else if ctx.Err() == nil {
			time.AfterFunc(denialPoll, poll)
		}
	}
	defer time.AfterFunc(denialPoll, poll).Stop()
	limited, cancel := context.WithTimeout(ctx, c.limits.attempt)
	defer cancel()
	answer, err := request(limited)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, ErrDenied) {
		return answer, cause
	}
	return answer, c.explain(err, subject)
}

// request makes one attempt.
func (c *Client) request(ctx context.Context, msg *nats.Msg) (*nats.Msg, error) {
	return attempt(ctx, c, "Publish to "+strconv.Quote(msg.Subject), func(ctx context.Context) (*nats.Msg, error) {
		return c.nc.RequestMsgWithContext(ctx, msg)
	})
}

// explain turns a timeout into the denial that caused it, if there is one.
func (c *Client) explain(err error, subject string) error {
	if !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return cmp.Or(c.denial(subject), err)
}

// denial is ErrDenied if the server last refused a subject that holds the text,
// or the connection's inbox. The server says so only in passing, and leaves the
// request unanswered.
func (c *Client) denial(subject string) error {
	last, inbox := c.nc.LastError(), `Subscription to "`+cmp.Or(c.nc.Opts.InboxPrefix, "_INBOX")+"."
	if errors.Is(last, nats.ErrPermissionViolation) && (strings.Contains(last.Error(), subject) || strings.Contains(last.Error(), inbox)) {
		return fmt.Errorf("%w: %w", ErrDenied, last)
	}
	return nil
}

// streamInfo makes one attempt.
func (c *Client) streamInfo(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	stream, err := attempt(ctx, c, "STREAM.INFO."+name, func(ctx context.Context) (jetstream.Stream, error) {
		return c.js.Stream(ctx, name)
	})
	if err != nil {
		return nil, c.streamError(err, name)
	}
	return stream.CachedInfo(), nil
}

func (c *Client) streamError(err error, stream string) error {
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return fmt.Errorf("%w: the stream %s is missing; check the prefix %q, or start `turnbridge serve`", ErrNoStream, stream, c.prefix)
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled),
		errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return fmt.Errorf("%w: JetStream is not enabled for this NATS server or account", ErrNoStream)
	}
	return err
}

// lasting reports whether trying again cannot help.
func lasting(err error) bool {
	var api *jetstream.APIError
	if errors.As(err, &api) && api.Code < 500 {
		return true
	}
	for _, kind := range []error{ErrNoStream, ErrNotFound, ErrDenied, ErrQueueFull, ErrTooLarge, nats.ErrConnectionClosed, nats.ErrConnectionDraining} {
		if errors.Is(err, kind) {
			return true
		}
	}
	return false
}

// persist repeats try until it succeeds, fails for good, or ctx ends.
func persist(ctx context.Context, try func() error) error {
	for wait := 10 * time.Millisecond; ; wait = min(2*wait, time.Second) {
		err := try()
		if err == nil || lasting(err) {
			return err
		}
		pause(ctx, wait)
		switch {
		case ctx.Err() == nil:
		case errors.Is(err, ctx.Err()):
			return err
		default:
			return fmt.Errorf("%w (last attempt: %w)", ctx.Err(), err)
		}
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
