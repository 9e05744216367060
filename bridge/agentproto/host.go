// Package agentproto offers sessions through the Synadia Agent Protocol 0.3.
// It is an adapter over the Go client: each prompt becomes an ordinary job.
package agentproto

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

const (
	protocolVersion = "0.3"
	// Callers give up on a stream after 60 s of silence.
	defaultInterval = 20 * time.Second
	// stopGrace lets the answers of jobs that have just finished go out.
	stopGrace    = 2 * time.Second
	flushTimeout = 10 * time.Second
	maxPrompts   = 10_000
	// jobRoom is for what a job's message has and the prompt's did not.
	jobRoom = 2 << 10
)

// Config says what a Host offers.
type Config struct {
	Owner           string        // the fourth token of the subjects
	Sessions        []string      // each is one agent
	Version         string        // shown in discovery; 0.0.0 unless it is a semantic version
	CallerApprovals bool          // whether callers are asked about their own jobs' approvals
	Interval        time.Duration // between heartbeats, and between keep-alives; default 20 s
	Log             *slog.Logger  // default: none
}

// Host serves the protocol until it is stopped.
type Host struct {
	nc     *nats.Conn
	client *client.Client
	config Config
	agents []*agent

	abort   context.CancelFunc
	prompts sync.WaitGroup
	beating sync.WaitGroup
	stop    sync.Once

	mu       sync.Mutex
	streams  map[*stream]struct{}
	stopping bool
}

// agent is one session on offer.
type agent struct {
	session string
	service micro.Service
	// turn is closed when the latest prompt has been submitted. Only the prompt
	// endpoint's handler touches it.
	turn chan struct{}
}

var ownerPattern = regexp.MustCompile(`^[^$.*>\pZ\pC][^.*>\pZ\pC]*$`)

// Start registers each session as an agent. ctx bounds the start alone.
func Start(ctx context.Context, nc *nats.Conn, c *client.Client, config Config) (*Host, error) {
	if !ownerPattern.MatchString(config.Owner) || utf8.RuneCountInString(config.Owner) > 63 {
		return nil, fmt.Errorf("the agent owner %.80q must be 1 to 63 characters, with no dot, *, >, space or leading $; set AGENT_OWNER", config.Owner)
	}
	for _, session := range config.Sessions {
		if err := subjects.CheckSession(session); err != nil {
			return nil, fmt.Errorf("AGENT_SESSIONS: %w", err)
		}
	}
	if config.Interval <= 0 {
		config.Interval = defaultInterval
	}
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	// The server's max_payload is known only once it has answered.
	if err := flush(ctx, nc); err != nil {
		return nil, err
	}
	life, abort := context.WithCancel(context.WithoutCancel(ctx))
	h := &Host{nc: nc, client: c, config: config, abort: abort, streams: map[*stream]struct{}{}}
	var err error
	for _, session := range slices.Compact(slices.Sorted(slices.Values(config.Sessions))) {
		if err = h.register(life, session); err != nil {
			err = fmt.Errorf("offer the session %s as an agent: %w", session, err)
			break
		}
	}
	if err == nil {
		h.beat()
		err = flush(ctx, nc)
	}
	if err != nil {
		h.Stop()
		return nil, err
	}
	h.beating.Go(func() { h.keepAlive(life) })
	return h, nil
}

func flush(ctx context.Context, nc *nats.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	if err := nc.FlushWithContext(ctx); err != nil {
		return fmt.Errorf("reach NATS: %w", err)
	}
	return nil
}

func (h *Host) register(life context.Context, session string) error {
	config := micro.Config{
		Name: subjects.AgentService, Version: strings.TrimPrefix(h.config.Version, "v"),
		Description: "Codex, through turnbridge", QueueGroup: subjects.AgentService,
		Metadata: map[string]string{
			"agent": subjects.AgentKind, "owner": h.config.Owner, "session": session, "protocol_version": protocolVersion,
		},
	}
	service, err := micro.AddService(h.nc, config)
	if errors.Is(err, micro.ErrConfigValidation) {
		config.Version = "0.0.0"
		service, err = micro.AddService(h.nc, config)
	}
	if err != nil {
		return err
	}
	a := &agent{session: session, service: service, turn: make(chan struct{})}
	close(a.turn)
	h.agents = append(h.agents, a)
	limit := (min(h.nc.MaxPayload(), schema.MaxBody) - jobRoom) >> 10
	return errors.Join(
		h.endpoint(a, "prompt", map[string]string{"max_payload": strconv.FormatInt(limit, 10) + "KB", "attachments_ok": "true"},
			func(request micro.Request) { h.accept(life, a, request) }),
		h.endpoint(a, "status", nil, func(request micro.Request) { _ = request.Respond(h.heartbeat(a)) }),
	)
}

func (h *Host) endpoint(a *agent, verb string, metadata map[string]string, handle micro.HandlerFunc) error {
	guarded := func(request micro.Request) {
		// Otherwise a caller could publish wherever the worker may: an empty
		// terminator on a cancel subject stops every job of that session.
		if !subjects.IsInbox(request.Reply()) {
			h.config.Log.Warn("ignored an Agent Protocol request whose reply subject is not an inbox",
				"subject", request.Subject(), "reply", request.Reply())
			return
		}
		handle(request)
	}
	return a.service.AddEndpoint(verb, micro.HandlerFunc(guarded),
		micro.WithEndpointSubject(subjects.Agent(verb, h.config.Owner, a.session)), micro.WithEndpointMetadata(metadata))
}

func (h *Host) heartbeat(a *agent) []byte {
	body, _ := json.Marshal(struct {
		Agent    string  `json:"agent"`
		Owner    string  `json:"owner"`
		Session  string  `json:"session"`
		Instance string  `json:"instance_id"`
		Time     string  `json:"ts"`
		Interval float64 `json:"interval_s"`
	}{subjects.AgentKind, h.config.Owner, a.session, a.service.Info().ID, time.Now().UTC().Format(time.RFC3339), h.config.Interval.Seconds()})
	return body
}

func (h *Host) beat() {
	for _, a := range h.agents {
		if !a.service.Stopped() {
			_ = h.nc.Publish(subjects.Agent("hb", h.config.Owner, a.session), h.heartbeat(a))
		}
	}
}

func (h *Host) keepAlive(life context.Context) {
	tick := time.NewTicker(h.config.Interval)
	defer tick.Stop()
	for {
		select {
		case <-life.Done():
			return
		case <-tick.C:
		}
		h.beat()
		h.mu.Lock()
		streams := slices.Collect(maps.Keys(h.streams))
		h.mu.Unlock()
		for _, s := range streams {
			s.status(statusAck)
		}
	}
}

// Stop withdraws the agents and waits for the host's goroutines. Open streams
// get a moment to finish, then end with an error that names their job, which
// goes on. It is safe to call twice.
func (h *Host) Stop() {
	h.stop.Do(func() {
		for _, a := range h.agents {
			_ = a.service.Stop()
		}
		h.mu.Lock()
		h.stopping = true
		h.mu.Unlock()
		grace := time.AfterFunc(stopGrace, h.abort)
		h.prompts.Wait()
		grace.Stop()
		h.abort()
		h.beating.Wait()
		if h.nc.IsConnected() {
			_ = h.nc.FlushTimeout(stopGrace)
		}
	})
}
