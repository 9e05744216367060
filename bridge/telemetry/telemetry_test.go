package telemetry

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/schema"
)

func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OTEL_") {
			os.Unsetenv(name)
		}
	}
	goleak.VerifyTestMain(m)
}

const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func observer(t testing.TB) *Observer {
	o, err := New(t.Context(), Config{Log: slog.New(slog.DiscardHandler), Source: func() *bridge.Worker { return nil }})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(o.Close)
	return o
}

func emit(o *Observer, job string, events ...schema.Data) {
	for _, data := range events {
		o.Event(schema.Event{Session: "secret-session", Job: job, Data: data})
	}
}

func get(o *Observer, path string) (int, string) {
	w := httptest.NewRecorder()
	o.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Code, w.Body.String()
}

var turn = []schema.Data{
	&schema.TurnStarted{}, &schema.TokenReasoning{}, &schema.TokenMessage{},
	&schema.ToolStarted{Item: "i", Kind: schema.KindCommand},
	&schema.ApprovalRequested{Approval: "a", Item: "i", Kind: schema.KindCommand},
	&schema.ApprovalResolved{Approval: "a", Decision: schema.Deny, Cause: schema.CauseTimeout},
	&schema.ToolCompleted{Item: "i", Status: schema.Declined},
	&schema.MailQueued{Reason: schema.ReasonIdle}, &schema.InputRejected{Code: schema.CodeDuplicate},
	&schema.TurnFinished{Status: schema.Completed, Usage: schema.Usage{InputTokens: 7}},
}

func TestMetrics(t *testing.T) {
	o := observer(t)
	if got := o.Job("secret-session", "j", parent, 2*time.Second); got != parent || o.Tracing() {
		t.Errorf("with tracing off, the traceparent became %q", got)
	}
	emit(o, "queued", &schema.TurnFinished{Status: schema.Failed, Error: schema.Errorf(schema.CodeExpired, "late")})
	emit(o, "j", turn...)
	o.Job("secret-session", "given up", "", 0)
	emit(o, "given up", &schema.ApprovalRequested{Approval: "b"})
	if n := o.pendingApprovals(); n != 1 {
		t.Errorf("%d approvals are pending", n)
	}
	o.Released("secret-session")

	_, text := get(o, "/metrics")
	for _, want := range []string{
		`turns_total{code="",status="completed"} 1`, `turns_total{code="expired",status="failed"} 1`, `tokens_total{type="input"} 7`,
		`tools_total{kind="command",status="declined"} 1`, `approvals_total{cause="timeout",decision="deny",kind="command"} 1`,
		`mail_total{detail="idle",outcome="queued"} 1`, "first_token_seconds_count 1", "turn_duration_seconds_count 1",
		"queue_wait_seconds_sum 2", "approvals_pending 0", "ready 0",
	} {
		if !strings.Contains(text, "\nturnbridge_"+want+"\n") {
			t.Errorf("no %s", want)
		}
	}
	if strings.Contains(text, "secret-session") || len(o.jobs) > 0 {
		t.Error("a session is in a label, or is still remembered")
	}
	doc, err := os.ReadFile("../../docs/operations.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range regexp.MustCompile(`# TYPE (turnbridge_\w+)`).FindAllStringSubmatch(text, -1) {
		if !strings.Contains(string(doc), "`"+m[1]+"`") {
			t.Errorf("docs/operations.md lacks %s", m[1])
		}
	}
	if code, body := get(o, "/readyz"); code != http.StatusServiceUnavailable || body != "starting\n" {
		t.Errorf("before the start, /readyz gives %d %q", code, body)
	}
}

func TestSpansContinueTheJobsTrace(t *testing.T) {
	o, recorder := observer(t), tracetest.NewSpanRecorder()
	provider := sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder))
	o.tracer = &tracer{Tracer: provider.Tracer("test"), provider: provider}
	forCodex := o.Job("secret-session", "j", parent, 0)
	emit(o, "j", turn...)
	o.Job("secret-session", "given up", "", 0)
	emit(o, "given up", &schema.ToolStarted{Item: "i", Kind: "newer"})
	o.Released("secret-session")

	var names []string
	spans := recorder.Ended()
	for _, span := range spans {
		names = append(names, span.Name())
	}
	if !slices.Equal(names, []string{"approval command", "tool command", "job", "tool other", "job"}) {
		t.Fatalf("the spans are %q", names)
	}
	approval, tool, job := spans[0], spans[1], spans[2]
	if !approval.Parent().Equal(tool.SpanContext()) || !tool.Parent().Equal(job.SpanContext()) || job.Parent().SpanID().String() != parent[36:52] {
		t.Error("the spans are not nested under the submitter's")
	}
	if want := parent[:36] + job.SpanContext().SpanID().String() + "-01"; forCodex != want {
		t.Errorf("Codex gets %s, want %s", forCodex, want)
	}
	if job.Status().Code != codes.Unset || spans[4].Status().Code != codes.Error {
		t.Errorf("the statuses are %v and %v", job.Status(), spans[4].Status())
	}
}

func TestStandardVariables(t *testing.T) {
	for vars, want := range map[string]string{
		"SERVICE_NAME=x":                                       "off",
		"EXPORTER_OTLP_TRACES_ENDPOINT=x":                      "on",
		"TRACES_EXPORTER=OTLP":                                 "on",
		"EXPORTER_OTLP_ENDPOINT=x SDK_DISABLED=True":           "off",
		"EXPORTER_OTLP_ENDPOINT=x TRACES_EXPORTER=none":        "off",
		"TRACES_EXPORTER=zipkin":                               "error",
		"EXPORTER_OTLP_ENDPOINT=x EXPORTER_OTLP_PROTOCOL=grpc": "error",
	} {
		t.Run(vars, func(t *testing.T) {
			for entry := range strings.FieldsSeq(vars) {
				name, value, _ := strings.Cut(entry, "=")
				t.Setenv("OTEL_"+name, value)
			}
			if on, err := wanted(); on != (want == "on") || (err != nil) != (want == "error") {
				t.Errorf("got %v, %v; want %s", on, err, want)
			}
		})
	}
}

func BenchmarkTokenEvent(b *testing.B) {
	o := observer(b)
	o.Job("s", "j", "", 0)
	event := schema.Event{Session: "s", Job: "j", Data: &schema.TokenMessage{}}
	b.ReportAllocs()
	for b.Loop() {
		o.Event(event)
	}
}
