// Package telemetry turns what a worker does into Prometheus metrics, health
// checks and OpenTelemetry spans.
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/schema"
)

// Config describes the worker that is observed.
type Config struct {
	Worker, Version string
	Slots           int
	Log             *slog.Logger
	// Source returns the worker, or nil while it is starting.
	Source func() *bridge.Worker
}

// Observer implements [bridge.Observer].
type Observer struct {
	config  Config
	metrics *metrics
	tracer  *tracer

	mu   sync.Mutex
	jobs map[string]*job // by session, which runs one at a time
}

// job is what is remembered of a running job.
type job struct {
	id        string
	taken     time.Time
	spoke     bool                // it has had its first token
	tools     map[string]string   // kinds, by item
	approvals map[string]approval // by id
	spans     *jobSpans
}

type approval struct {
	kind  string
	asked time.Time
}

// New makes an observer. It exports spans if the OTEL_ variables name an endpoint.
func New(ctx context.Context, config Config) (*Observer, error) {
	o := &Observer{config: config, jobs: map[string]*job{}}
	o.metrics = newMetrics(o)
	var err error
	o.tracer, err = newTracer(ctx, config)
	return o, err
}

// Tracing reports whether spans are exported.
func (o *Observer) Tracing() bool { return o.tracer != nil }

// Close sends the remaining spans, within a few seconds.
func (o *Observer) Close() { o.tracer.close() }

// Handler serves /healthz, /readyz and /metrics.
func (o *Observer) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := o.ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(o.metrics.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	return mux
}

func (o *Observer) ready() error {
	if w := o.config.Source(); w != nil {
		return w.Ready()
	}
	return errors.New("starting")
}

func (o *Observer) stats() bridge.Stats {
	if w := o.config.Source(); w != nil {
		return w.Stats()
	}
	return bridge.Stats{}
}

// Job implements [bridge.Observer].
func (o *Observer) Job(session, id, traceparent string, waited time.Duration) string {
	o.metrics.queueWait.Observe(max(waited, 0).Seconds())
	j := &job{id: id, taken: time.Now(), tools: map[string]string{}, approvals: map[string]approval{}}
	j.spans, traceparent = o.tracer.start(session, id, traceparent, waited)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.forget(session)
	o.jobs[session] = j
	return traceparent
}

// Released implements [bridge.Observer].
func (o *Observer) Released(session string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.forget(session)
}

func (o *Observer) forget(session string) {
	if j := o.jobs[session]; j != nil {
		j.spans.end()
		delete(o.jobs, session)
	}
}

// Event implements [bridge.Observer].
func (o *Observer) Event(e schema.Event) {
	o.metrics.count(e)
	o.mu.Lock()
	defer o.mu.Unlock()
	j := o.jobs[e.Session]
	if j == nil || j.id != e.Job {
		j = &job{spoke: true} // refused in the queue, or closed for a worker that died
	}
	m := o.metrics
	switch d := e.Data.(type) {
	case *schema.TokenMessage, *schema.TokenReasoning:
		if !j.spoke {
			j.spoke = true
			m.firstToken.Observe(time.Since(j.taken).Seconds())
		}
		return
	case *schema.ToolStarted:
		if j.tools != nil {
			j.tools[d.Item] = d.Kind
		}
	case *schema.ToolCompleted:
		m.tools.WithLabelValues(kind(j.tools[d.Item]), string(d.Status)).Inc()
		delete(j.tools, d.Item)
	case *schema.ApprovalRequested:
		if j.approvals != nil {
			j.approvals[d.Approval] = approval{d.Kind, time.Now()}
		}
	case *schema.ApprovalResolved:
		asked, known := j.approvals[d.Approval]
		if known {
			m.approvalWait.Observe(time.Since(asked.asked).Seconds())
		}
		m.approvals.WithLabelValues(kind(asked.kind), string(d.Decision), string(d.Cause)).Inc()
		delete(j.approvals, d.Approval)
	case *schema.TurnFinished:
		if j.id != "" {
			m.duration.Observe(time.Since(j.taken).Seconds())
			defer o.forget(e.Session)
		}
	}
	j.spans.event(e)
}

func (o *Observer) pendingApprovals() (n int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, j := range o.jobs {
		n += len(j.approvals)
	}
	return n
}
