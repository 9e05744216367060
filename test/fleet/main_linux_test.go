package fleet_test

import (
	"context"
	"flag"
	"log"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/fleet"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestMain(m *testing.M) {
	fleet.BeNode()
	// These tests mostly wait, so more of them fit than there are cores.
	if err := flag.Set("test.parallel", "6"); err != nil {
		log.Fatal(err)
	}
	rig.Main(m)
}

// longLease cannot be waited out within a test's patience, nor lapse under load.
const longLease = 90 * time.Second

const effects = "effects.jsonl"

// world is a fleet's site, and a client of its NATS.
type world struct {
	*bridgetest.Env
	t    *testing.T
	site fleet.Site
}

// newSite has the scripted app-server, and no NATS yet.
func newSite(t *testing.T) *world {
	t.Parallel()
	codex, err := rig.Compile(script.Package)
	w := &world{t: t, site: fleet.Site{Dir: rig.Dir(t), Bin: rig.Build(t, fleet.Package), Codex: codex, Lease: longLease}}
	w.must(err)
	return w
}

func onFake(t *testing.T) *world {
	w := newSite(t)
	w.Env = bridgetest.Fake(t)
	return w
}

func onCodex(t *testing.T) *world {
	w := onFake(t)
	w.site.Model, w.site.Codex = rig.Model(t), rig.Codex(t).Wrapper
	return w
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) until(what string, done func() bool) {
	w.t.Helper()
	if fleet.Until(patience(w.t), done) != nil {
		w.t.Fatalf("waited in vain until %s", what)
	}
}

func (w *world) serve(machine string) *fleet.Process { return w.serveOn(machine, w.URL) }

func (w *world) serveOn(machine, url string, settings ...string) *fleet.Process {
	w.t.Helper()
	p, err := w.site.Serve(patience(w.t), machine, url, settings...)
	w.must(err)
	w.t.Cleanup(func() {
		w.kill(p)
		if w.t.Failed() || strings.Contains(p.Output(), "DATA RACE") {
			w.t.Errorf("the log of %s:\n%s", machine, p.Tail())
		}
	})
	return p
}

// serveThroughProxy returns the worker and the proxy between it and NATS.
func (w *world) serveThroughProxy(machine string) (*fleet.Process, *natstest.Proxy) {
	proxy := natstest.NewProxy(w.t, w.NATS.Addr())
	return w.serveOn(machine, proxy.URL()), proxy
}

// kill is kill -9 of the worker alone. All that it started must follow.
func (w *world) kill(p *fleet.Process) {
	w.t.Helper()
	if p.Exited() {
		return
	}
	started := p.Descendants()
	p.Kill()
	w.until("the killed worker's processes are gone", func() bool { return len(fleet.Surviving(started)) == 0 })
}

// starts counts the commands that have begun to have effects.
func (w *world) starts() int {
	marks, err := script.ReadMarks(filepath.Join(w.site.Workspace(), effects))
	w.must(err)
	return len(slices.DeleteFunc(marks, func(m script.Mark) bool { return m.Event != script.Started }))
}

func first[D schema.Data](w *world, session, job string, conditions ...func(D) bool) D {
	w.t.Helper()
	return bridgetest.First(w.Recorder, session, job, conditions...)
}

func (w *world) ranOn(session, job string) string {
	w.t.Helper()
	return first[*schema.TurnStarted](w, session, job).Worker
}

// ends waits for a job's result. No code means that it completes.
func (w *world) ends(session, job string, code schema.Code) {
	w.t.Helper()
	if failure := w.Result(session, job).Error; (failure == nil) != (code == "") || failure != nil && failure.Code != code {
		w.t.Fatalf("%s ended with %v, want %q", job, failure, code)
	}
}

func patience(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), bridgetest.Patience)
	t.Cleanup(cancel)
	return ctx
}
