package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/turnbridge/turnbridge/schema"
)

const flushWithin = 5 * time.Second

// tracer makes spans. It and jobSpans are nil, and do nothing, while tracing is off.
// No span holds a prompt, a command or any output.
type tracer struct {
	trace.Tracer
	provider *sdk.TracerProvider
	log      *slog.Logger
}

// wanted reads the standard variables that the SDK leaves to programs.
func wanted() (bool, error) {
	env := func(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv("OTEL_" + name))) }
	exporter := env("TRACES_EXPORTER")
	protocol := cmp.Or(env("EXPORTER_OTLP_TRACES_PROTOCOL"), env("EXPORTER_OTLP_PROTOCOL"))
	switch {
	case env("SDK_DISABLED") == "true", exporter == "none",
		exporter+env("EXPORTER_OTLP_ENDPOINT")+env("EXPORTER_OTLP_TRACES_ENDPOINT") == "":
		return false, nil
	case exporter != "" && exporter != "otlp":
		return false, fmt.Errorf("OTEL_TRACES_EXPORTER: %.40q is not supported; use otlp or none", exporter)
	case protocol != "" && !strings.HasPrefix(protocol, "http/"):
		return false, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL: %.40q is not supported; use http/protobuf, usually on port 4318", protocol)
	}
	return true, nil
}

func newTracer(ctx context.Context, config Config) (*tracer, error) {
	if on, err := wanted(); !on {
		return nil, err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { config.Log.Warn("tracing failed", "error", err) }))
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, fmt.Errorf("the OTEL_ variables: %w", err)
	}
	service, err := resource.New(ctx, resource.WithAttributes(
		attribute.String("service.name", "turnbridge"), attribute.String("service.version", config.Version),
		attribute.String("service.instance.id", config.Worker),
	), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(service))
	return &tracer{Tracer: provider.Tracer("turnbridge"), provider: provider, log: config.Log}, nil
}

func (t *tracer) close() {
	if t == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushWithin)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		t.log.Warn("the last spans were not sent", "error", err)
	}
}

// start opens a job's span, and returns the traceparent that continues from it.
func (t *tracer) start(session, job, traceparent string, waited time.Duration) (*jobSpans, string) {
	if t == nil {
		return nil, traceparent
	}
	carrier := propagation.MapCarrier{"traceparent": traceparent}
	ctx, span := t.Start(propagation.TraceContext{}.Extract(context.Background(), carrier), "job",
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(
			attribute.String("turnbridge.session", session), attribute.String("turnbridge.job", job),
			attribute.Int64("turnbridge.queue_wait_ms", waited.Milliseconds()),
		))
	propagation.TraceContext{}.Inject(ctx, carrier)
	return &jobSpans{tracer: t, job: span, open: map[string]trace.Span{}}, carrier["traceparent"]
}

type jobSpans struct {
	tracer *tracer
	job    trace.Span
	open   map[string]trace.Span // tools by item, and approvals by id
}

func (s *jobSpans) event(e schema.Event) {
	if s == nil {
		return
	}
	switch d := e.Data.(type) {
	case *schema.TurnStarted:
		s.job.SetAttributes(attribute.String("gen_ai.request.model", d.Model), attribute.String("turnbridge.thread", d.Thread),
			attribute.Int("turnbridge.attempt", d.Attempt), attribute.String("turnbridge.sandbox", string(d.Sandbox)))
	case *schema.ToolStarted:
		s.begin(d.Item, "", "tool "+kind(d.Kind), attribute.String("turnbridge.item", d.Item))
	case *schema.ToolCompleted:
		if span := s.take(d.Item); span != nil {
			span.SetAttributes(attribute.String("turnbridge.status", string(d.Status)))
			if d.ExitCode != nil {
				span.SetAttributes(attribute.Int("process.exit.code", *d.ExitCode))
			}
			if d.Status == schema.Failed {
				span.SetStatus(codes.Error, string(d.Status))
			}
			span.End()
		}
	case *schema.ApprovalRequested:
		s.begin(d.Approval, d.Item, "approval "+kind(d.Kind), attribute.String("turnbridge.approval", d.Approval))
	case *schema.ApprovalResolved:
		if span := s.take(d.Approval); span != nil {
			span.SetAttributes(attribute.String("turnbridge.decision", string(d.Decision)), attribute.String("turnbridge.cause", string(d.Cause)))
			span.End()
		}
	case *schema.TurnFinished:
		s.job.SetAttributes(attribute.String("turnbridge.status", string(d.Status)),
			attribute.Int64("gen_ai.usage.input_tokens", d.Usage.InputTokens), attribute.Int64("gen_ai.usage.output_tokens", d.Usage.OutputTokens))
		if d.Status == schema.Failed && d.Error != nil {
			s.job.SetStatus(codes.Error, string(d.Error.Code))
		}
		s.job.End()
	}
}

// begin opens a span under that of the item parent, or else under the job's.
func (s *jobSpans) begin(id, parent, name string, label attribute.KeyValue) {
	ctx := trace.ContextWithSpan(context.Background(), cmp.Or(s.open[parent], s.job))
	_, s.open[id] = s.tracer.Start(ctx, name, trace.WithAttributes(label))
}

func (s *jobSpans) take(id string) trace.Span {
	defer delete(s.open, id)
	return s.open[id]
}

// end closes whatever is still open. A span that has ended ignores it.
func (s *jobSpans) end() {
	if s == nil {
		return
	}
	for _, span := range s.open {
		span.End()
	}
	s.job.SetStatus(codes.Error, "the worker gave the job up")
	s.job.End()
}
