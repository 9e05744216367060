package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/turnbridge/turnbridge/schema"
)

// No label takes its values from users or models, so the series are few.
type metrics struct {
	registry *prometheus.Registry

	turns, tokens, tools, approvals, mail, rejected *prometheus.CounterVec
	queueWait, firstToken, duration, approvalWait   prometheus.Histogram
	events, retries                                 prometheus.Counter
	paused                                          prometheus.Gauge
}

var seconds = []float64{.005, .025, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 1800, 3600}

func newMetrics(o *Observer) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(prometheus.WrapRegistererWithPrefix("turnbridge_", registry))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string) prometheus.Histogram {
		return with.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: seconds})
	}
	gauge := func(name, help string, read func() int) {
		with.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read()) })
	}

	with.NewGauge(prometheus.GaugeOpts{
		Name: "build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": o.config.Version, "worker": o.config.Worker},
	}).Set(1)
	gauge("ready", "1 if the worker can start a job.", func() int {
		if o.ready() != nil {
			return 0
		}
		return 1
	})
	gauge("slots", "Jobs that the worker may run at once.", func() int { return o.config.Slots })
	gauge("queue_depth", "Jobs in the fleet's inbox, running ones included.", func() int { return int(o.stats().Queued) })
	gauge("jobs_running", "Jobs running on this worker.", func() int { return o.stats().Running })
	gauge("sessions_owned", "Sessions that this worker owns.", func() int { return o.stats().Sessions })
	gauge("mailbox_messages", "Messages waiting in the sessions that this worker owns.", func() int { return o.stats().Mailbox })
	gauge("approvals_pending", "Approvals that wait for an answer.", o.pendingApprovals)
	with.NewCounterFunc(prometheus.CounterOpts{Name: "codex_restarts_total", Help: "Times that Codex was started again."},
		func() float64 { return float64(o.stats().CodexRestarts) })

	m := &metrics{
		registry:     registry,
		turns:        counter("turns_total", "Finished jobs, by status and error code.", "status", "code"),
		tokens:       counter("tokens_total", "Model tokens used by finished jobs.", "type"),
		tools:        counter("tools_total", "Finished tool calls.", "kind", "status"),
		approvals:    counter("approvals_total", "Resolved approvals.", "kind", "decision", "cause"),
		mail:         counter("mail_total", "Steers and mail delivered or queued, and how or why.", "outcome", "detail"),
		rejected:     counter("inputs_rejected_total", "Inputs that were not acted on.", "code"),
		events:       counter("events_total", "Events published.").WithLabelValues(),
		retries:      counter("turn_retries_total", "Model calls that Codex tried again.").WithLabelValues(),
		queueWait:    histogram("queue_wait_seconds", "From a job's being stored to its leaving the queue."),
		firstToken:   histogram("first_token_seconds", "From a job's leaving the queue to its first token of message or reasoning."),
		duration:     histogram("turn_duration_seconds", "From a job's leaving the queue to its result."),
		approvalWait: histogram("approval_wait_seconds", "From an approval's request to its resolution."),
		paused:       with.NewGauge(prometheus.GaugeOpts{Name: "intake_paused", Help: "1 while the worker takes no jobs because of its login or usage limit."}),
	}
	// A series that starts at zero lets a rate see its first increase.
	m.turns.WithLabelValues(string(schema.Completed), "")
	m.turns.WithLabelValues(string(schema.Failed), string(schema.CodeWorkerLost))
	m.addUsage(schema.Usage{})
	return m
}

// count records what an event says by itself.
func (m *metrics) count(e schema.Event) {
	m.events.Inc()
	switch d := e.Data.(type) {
	case *schema.TurnFinished:
		code := ""
		if d.Error != nil {
			code = string(d.Error.Code)
		}
		m.turns.WithLabelValues(string(d.Status), code).Inc()
		m.addUsage(d.Usage)
	case *schema.TurnRetrying:
		m.retries.Inc()
	case *schema.MailDelivered:
		m.mail.WithLabelValues("delivered", d.Via).Inc()
	case *schema.MailQueued:
		m.mail.WithLabelValues("queued", d.Reason).Inc()
	case *schema.InputRejected:
		m.rejected.WithLabelValues(string(d.Code)).Inc()
	case *schema.WorkerPaused:
		m.paused.Set(1)
	case *schema.WorkerResumed:
		m.paused.Set(0)
	}
}

func (m *metrics) addUsage(u schema.Usage) {
	for name, n := range map[string]int64{
		"input": u.InputTokens, "cached_input": u.CachedInputTokens, "output": u.OutputTokens, "reasoning": u.ReasoningTokens,
	} {
		m.tokens.WithLabelValues(name).Add(float64(max(n, 0)))
	}
}

// kind folds the kinds that a newer Codex may bring into one.
func kind(name string) string {
	switch name {
	case schema.KindCommand, schema.KindFileChange, schema.KindMCP, schema.KindWebSearch, schema.KindDynamic,
		schema.KindAgent, schema.KindImage, schema.KindPermissions, schema.KindQuestion:
		return name
	}
	return "other"
}
