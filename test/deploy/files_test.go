package deploy_test

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/telemetry"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/rig"
)

// scrape returns the metrics of a worker that has seen each kind of event that is counted.
func scrape(t *testing.T) string {
	observer := assert.Must(telemetry.New(t.Context(), telemetry.Config{Log: slog.Default(), Source: func() *bridge.Worker { return nil }}))
	defer observer.Close()
	for _, data := range []schema.Data{&schema.ToolCompleted{}, &schema.ApprovalResolved{}, &schema.MailQueued{}, &schema.InputRejected{}} {
		observer.Event(schema.Event{Data: data})
	}
	page := httptest.NewRecorder()
	observer.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return page.Body.String()
}

// matches returns the first group of each match.
func matches(pattern, text string) (groups []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	return groups
}

func TestAlertsAndDashboardNameRealMetrics(t *testing.T) {
	t.Parallel()
	page := scrape(t)
	assert.Equal(t, json.Valid([]byte(read(t, "monitoring/grafana.json"))), true, "the dashboard is JSON")
	for _, file := range []string{"alerts.yaml", "grafana.json"} {
		uses := matches(`(turnbridge_\w+(?:\{[^}]*)?)`, read(t, "monitoring/"+file))
		assert.Equal(t, len(uses) > 0, true, file+" names metrics")
		for _, use := range uses {
			name, selector, _ := strings.Cut(use, "{")
			series := matches(`(?m)^`+name+`([{ ].*)`, page)
			if len(series) == 0 {
				t.Errorf("%s: a worker has no metric %s", file, name)
				continue
			}
			for _, label := range matches(`(\w+)[=!]`, selector) {
				if label != "job" && !slices.Contains(matches(`(\w+)=`, series[0]), label) {
					t.Errorf("%s: %s has no label %s", file, name, label)
				}
			}
		}
	}
}

func TestManifestsNameRealSettings(t *testing.T) {
	t.Parallel()
	documented := matches("`([A-Z_]+)`", read(t, "../docs/settings.md"))
	for _, file := range []string{"Dockerfile", "compose.yaml", "kubernetes/worker.yaml", "systemd/turnbridge.service"} {
		names := matches(`TURNBRIDGE_([A-Z_]+)`, read(t, file))
		assert.Equal(t, len(names) > 0, true, file+" names settings")
		for _, name := range names {
			if !slices.Contains(documented, name) {
				t.Errorf("%s: there is no setting %s", file, name)
			}
		}
	}
}

func TestImagesHaveTheTestedVersions(t *testing.T) {
	t.Parallel()
	module := read(t, "../go.mod")
	nats := "image: nats:" + matches(`nats-server/v2 v(\S+)`, module)[0] + "-"
	for _, want := range [][2]string{
		{"Dockerfile", "CODEX_VERSION=" + rig.CodexVersion + "\n"},
		{"Dockerfile", "golang:" + matches(`(?m)^go (\S+)`, module)[0] + "-"},
		{"compose.yaml", nats},
		{"kubernetes/nats.yaml", nats},
	} {
		if !strings.Contains(read(t, want[0]), want[1]) {
			t.Errorf("%s lacks %q", want[0], want[1])
		}
	}
}
