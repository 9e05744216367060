package client_test

import (
	"errors"
	"iter"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// bench is a client behind a proxy, and a fleet whose worker the test plays.
type bench struct {
	*clienttest.Fleet
	t      *testing.T
	server *natstest.Server
	proxy  *natstest.Proxy
	nc     *nats.Conn
	c      *client.Client
}

func setup(t *testing.T, options ...client.Option) *bench {
	t.Helper()
	t.Parallel()
	b := &bench{t: t, server: natstest.New(t)}
	b.Fleet, b.proxy = clienttest.New(t, b.server.URL()), natstest.NewProxy(t, b.server.Addr())
	b.nc = natstest.Connect(t, b.proxy.URL())
	b.c = assert.Must(client.New(b.nc, append([]client.Option{client.WithSilence(100 * time.Millisecond)}, options...)...))
	return b
}

// patient leaves silence out of it, so that a test shows another way to work.
var patient = client.WithSilence(time.Hour)

func is(t *testing.T, err, want error, mentions ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			t.Fatalf("%q does not mention %q", err, text)
		}
	}
}

func collect[T any](items iter.Seq2[T, error]) (all []T, err error) {
	for item, err := range items {
		if err != nil {
			return all, err
		}
		all = append(all, item)
	}
	return all, nil
}

func brief(e client.Event) string {
	switch data := e.Data.(type) {
	case *schema.TokenMessage:
		return data.Text
	case *schema.TurnStarted:
		return "("
	case *schema.TurnFinished:
		return ")" + data.Text
	}
	return string(e.Type)
}

// transcript checks all the events, a turn being written "( a b )ab".
func transcript(t *testing.T, events iter.Seq2[client.Event, error], want string) []client.Event {
	t.Helper()
	all, err := collect(events)
	var words []string
	for _, e := range all {
		words = append(words, brief(e))
	}
	if got := strings.Join(words, " "); got != want || err != nil {
		t.Fatalf("got %.300q and the error %v, want %.300q", got, err, want)
	}
	return all
}

func (b *bench) run(job schema.Job) *client.Run {
	b.t.Helper()
	run, err := b.c.Run(b.Ctx, "s", job)
	assert.OK(b.t, err)
	b.t.Cleanup(run.Close)
	return run
}

// count returns a function that says how many messages a subject has carried.
func (b *bench) count(subject string) func() int {
	sub := assert.Must(b.Conn.SubscribeSync(subject))
	assert.OK(b.t, b.Conn.Flush())
	return func() int {
		assert.OK(b.t, errors.Join(b.nc.Flush(), b.Conn.Flush()))
		n, _, err := sub.Pending()
		assert.OK(b.t, err)
		return n
	}
}

var hello = schema.Job{Prompt: "hello"}

func token(text string) schema.Data { return &schema.TokenMessage{Item: "m", Text: text} }

func started(ref client.Ref) schema.Data { return &schema.TurnStarted{Attempt: 1, Seq: ref.Seq} }

func finished(ref client.Ref, text string) schema.Data {
	return &schema.TurnFinished{Status: schema.Completed, Text: text, Seq: ref.Seq}
}

func TestImportsNeitherTheServerNorTheWorker(t *testing.T) {
	t.Parallel()
	const module = "github.com/turnbridge/turnbridge/"
	packages := strings.Fields(string(assert.Must(exec.Command("go", "list", "-deps", ".").Output())))
	if !slices.Contains(packages, "github.com/nats-io/nats.go") {
		t.Fatalf("go list gave %q", packages)
	}
	for _, name := range packages {
		own, ours := strings.CutPrefix(name, module)
		if strings.Contains(name, "nats-server") || (ours && !slices.Contains([]string{"bridge/client", "bridge/leader", "bridge/nudge", "schema", "subjects"}, own)) {
			t.Errorf("the client imports %s", name)
		}
	}
}

func TestNewRefusesABadPrefix(t *testing.T) {
	b := setup(t)
	_, err := client.New(b.nc, client.WithPrefix("a.b"))
	is(t, err, client.ErrInvalid, "prefix")
}
