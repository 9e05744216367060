package codex

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"
)

// MinVersion is the oldest Codex that is accepted. Older ones give a steered
// turn a new id, leave some interrupts unanswered, do not say whose sub-agent a
// turn is, and cannot read the history that newer ones write.
const MinVersion = "0.177.0"

const (
	handshakeTimeout = 15 * time.Second
	flushTimeout     = time.Second // For the last replies to leave.
	drainTimeout     = 2 * time.Second
)

// Transport carries JSON-RPC messages as lines. Each Write is one whole line.
// Read and Write may run at the same time, and Close releases both. If it also
// has a method Ping(context.Context) error, the client uses that to notice a dead peer.
type Transport interface {
	io.ReadWriteCloser
}

// Options tune a [Client]. The zero value is ready for use.
type Options struct {
	// ClientName and ClientVersion introduce the program to Codex. Default "turnbridge" and "0".
	ClientName, ClientVersion string
	// Shared is for a server that has other clients. The client then answers no
	// request by itself, so that one meant for somebody else is never denied.
	Shared bool
	// CallTimeout limits each call, without the time in which a full queue holds the reader. Default 30 s.
	CallTimeout time.Duration
	// MaxInFlight caps concurrent calls, because an overloaded Codex drops some. Default 32.
	MaxInFlight int
	// MaxLine is the longest line that is read whole. Default 16 MiB.
	MaxLine int
	// QueueBytes is the size at which a subscription's queue is full. Default 2 MiB.
	QueueBytes int
	// Patience is how long a full queue may hold up every thread before its
	// subscription ends with [ErrOverflow]. Default 1 s.
	Patience time.Duration
	// PingInterval is the time between pings on a socket, and the time allowed for each. Default 10 s.
	PingInterval time.Duration
	// Logger hears of what is skipped or refused, never of its content. Default: none.
	Logger *slog.Logger
}

func (o Options) withDefaults() Options {
	o.ClientName = cmp.Or(o.ClientName, "turnbridge")
	o.ClientVersion = cmp.Or(o.ClientVersion, "0")
	o.CallTimeout = cmp.Or(max(o.CallTimeout, 0), 30*time.Second)
	o.MaxInFlight = cmp.Or(max(o.MaxInFlight, 0), 32)
	o.MaxLine = cmp.Or(max(o.MaxLine, 0), 16<<20)
	o.QueueBytes = cmp.Or(max(o.QueueBytes, 0), 2<<20)
	o.Patience = cmp.Or(max(o.Patience, 0), time.Second)
	o.PingInterval = cmp.Or(max(o.PingInterval, 0), 10*time.Second)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	return o
}

// Client is one connection to an app-server.
type Client struct {
	opts      Options
	transport Transport
	proc      *process // Nil unless the server was spawned.
	out       *outbox
	slots     chan struct{} // One token for each call in flight.
	room      chan struct{} // Tells a held reader to look again.
	idle      chan struct{} // Signalled when the last subscription closes.
	life      context.Context
	stop      context.CancelCauseFunc // Begins the end; the first cause wins.
	done      chan struct{}

	version, home string

	mu        sync.Mutex
	err       error
	lastID    int64
	calls     map[int64]*call
	subs      map[*Subscription]struct{}
	byThread  map[string]*Subscription
	byTurn    map[string]*Subscription
	unloading map[chan struct{}]string // Closed when that thread is.
	heldFor   time.Duration
	heldSince time.Time
}

// Connect shakes hands over a transport, which the client then owns.
func Connect(ctx context.Context, t Transport, opts Options) (*Client, error) {
	return connect(ctx, t, nil, opts)
}

func connect(ctx context.Context, t Transport, proc *process, opts Options) (*Client, error) {
	c := newClient(t, proc, opts)
	go c.run()
	if err := c.handshake(ctx); err != nil {
		c.Kill()
		return nil, err
	}
	return c, nil
}

func newClient(t Transport, proc *process, opts Options) *Client {
	opts = opts.withDefaults()
	c := &Client{
		opts: opts, transport: t, proc: proc,
		out:       &outbox{ready: make(chan struct{}, 1)},
		slots:     make(chan struct{}, opts.MaxInFlight),
		room:      make(chan struct{}, 1),
		idle:      make(chan struct{}, 1),
		done:      make(chan struct{}),
		calls:     map[int64]*call{},
		subs:      map[*Subscription]struct{}{},
		byThread:  map[string]*Subscription{},
		byTurn:    map[string]*Subscription{},
		unloading: map[chan struct{}]string{},
	}
	c.life, c.stop = context.WithCancelCause(context.Background())
	return c
}

type initializeParams struct {
	ClientInfo struct {
		Name    string `json:"name"`
		Version string `json:"version"`
	} `json:"clientInfo"`
	Capabilities struct {
		ExperimentalAPI bool     `json:"experimentalApi"`
		OptOut          []string `json:"optOutNotificationMethods"`
	} `json:"capabilities"`
}

type initializeResult struct {
	UserAgent string `json:"userAgent"`
	Home      string `json:"codexHome"`
}

func (c *Client) handshake(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeTimeout, fmt.Errorf("%w: initialize", ErrTimeout))
	defer cancel()
	var params initializeParams
	params.ClientInfo.Name, params.ClientInfo.Version = c.opts.ClientName, c.opts.ClientVersion
	params.Capabilities.ExperimentalAPI, params.Capabilities.OptOut = true, unusedNotifications
	var result initializeResult
	if err := c.Call(ctx, "initialize", params, &result); err != nil {
		return err
	}
	c.home = result.Home
	if match := versionInUserAgent.FindStringSubmatch(result.UserAgent); match != nil {
		c.version = match[1]
	}
	// A build from source calls itself 0.0.0.
	if have := versionNumbers(c.version); slices.Max(have) > 0 && slices.Compare(have, versionNumbers(MinVersion)) < 0 {
		return fmt.Errorf("%w: found %s, need %s or newer (npm install -g @openai/codex)", ErrVersion, c.version, MinVersion)
	}
	return c.send(outgoing{Method: "initialized"})
}

var (
	versionInUserAgent = regexp.MustCompile(`/(\d+\.\d+\.\d+\S*)`)
	number             = regexp.MustCompile(`\d+`)
)

func versionNumbers(version string) []int {
	numbers := make([]int, 3)
	for i, digits := range number.FindAllString(version, len(numbers)) {
		numbers[i], _ = strconv.Atoi(digits)
	}
	return numbers
}

// Version is the server's version, such as "0.177.4", or empty if it gave none.
func (c *Client) Version() string { return c.version }

// Home is the server's CODEX_HOME.
func (c *Client) Home() string { return c.home }

// PID is the id of the spawned process, which is the watchdog if there is one; otherwise 0.
func (c *Client) PID() int {
	if c.proc == nil {
		return 0
	}
	return c.proc.cmd.Process.Pid
}

// Done is closed when the connection has ended and a spawned server's whole process tree is gone.
func (c *Client) Done() <-chan struct{} { return c.done }

// Err is nil until the connection has ended. Then it matches [ErrClosed], and
// is an [*ExitError] if a spawned server ended other than by Close.
func (c *Client) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Close ends the connection and waits for Done. A spawned server is stopped by
// closing its input, then by TERM, then by KILL.
func (c *Client) Close() error {
	c.stop(ErrClosed)
	<-c.done
	return nil
}

// Kill is Close without a chance for a spawned server to end by itself.
func (c *Client) Kill() {
	if c.proc != nil {
		c.proc.kill()
	}
	c.stop(errKilled)
	<-c.done
}

var errKilled = errors.New("connection was cut")

// run owns the client's other goroutines, and ends them in order.
func (c *Client) run() {
	var all sync.WaitGroup
	read, written, flush := make(chan struct{}), make(chan struct{}), make(chan struct{})
	all.Go(func() { defer close(read); c.stop(newReader(c).run()) })
	all.Go(func() { defer close(written); c.stop(c.out.writeTo(c.transport, flush)) })
	if p, ok := c.transport.(pinger); ok {
		all.Go(func() { c.keepAlive(p) })
	}
	var exited chan struct{}
	if c.proc != nil {
		exited = c.proc.done
	}
	select {
	case <-c.life.Done():
	case <-exited:
		c.stop(io.EOF)
	}

	c.mu.Lock()
	for s := range c.subs {
		s.abandonRequests()
	}
	c.mu.Unlock()
	close(flush)
	closedWithin(written, flushTimeout)
	if c.proc != nil {
		c.proc.stop()
		closedWithin(read, drainTimeout) // Its last lines may hold a turn's end.
	}
	_ = c.transport.Close()
	all.Wait()

	c.mu.Lock()
	defer c.mu.Unlock()
	switch cause := context.Cause(c.life); {
	case errors.Is(cause, ErrClosed):
		c.err = cause
	case c.proc != nil:
		c.err = c.proc.exit
	default:
		c.err = fmt.Errorf("%w: %w", ErrClosed, cause)
	}
	for s := range c.subs {
		s.fail(c.err)
	}
	close(c.done)
}

type pinger interface{ Ping(context.Context) error }

func (c *Client) keepAlive(p pinger) {
	for !closedWithin(c.life.Done(), c.opts.PingInterval) {
		pong := make(chan struct{})
		go func() {
			defer close(pong)
			if err := p.Ping(context.Background()); err != nil { // Closing the transport releases it.
				c.stop(err)
			}
		}()
		limit := c.newTimeout(c.opts.PingInterval)
		if errors.Is(limit.wait(c.life, pong), ErrTimeout) {
			c.stop(fmt.Errorf("%w: a ping went unanswered for %s", ErrNoDaemon, c.opts.PingInterval))
		}
		limit.timer.Stop()
		<-pong
	}
}

func closedWithin(ch <-chan struct{}, limit time.Duration) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-ch:
		return true
	case <-timer.C:
		return false
	}
}

// wake leaves a signal in a channel of capacity one.
func wake(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
