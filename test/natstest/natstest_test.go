package natstest_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/natstest"
)

const (
	patience = time.Minute
	// brief is how long something that must not happen is watched for.
	brief = 100 * time.Millisecond
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, url string) (context.Context, jetstream.JetStream) {
	t.Helper()
	js, err := jetstream.New(natstest.Connect(t, url))
	assert.OK(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx, js
}

func store(t *testing.T, url string, replicas int) {
	t.Helper()
	ctx, js := connect(t, url)
	_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s"}, Replicas: replicas})
	assert.OK(t, err)
	_, err = js.Publish(ctx, "s", []byte("kept"))
	assert.OK(t, err)
}

func wantStored(t *testing.T, url string) {
	t.Helper()
	ctx, js := connect(t, url)
	stream, err := js.Stream(ctx, "S")
	assert.OK(t, err)
	if n := stream.CachedInfo().State.Msgs; n != 1 {
		t.Fatalf("%d messages", n)
	}
}

func TestRestartKeepsPortAndStore(t *testing.T) {
	t.Parallel()
	s := natstest.New(t)
	store(t, s.URL(), 1)
	url := s.URL()
	s.Stop()
	if s.Running() != nil {
		t.Fatal("still running")
	}
	assert.OK(t, s.Restart())
	wantStored(t, url)
}

func TestOptions(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "nats.conf")
	assert.OK(t, os.WriteFile(path, []byte("port: -1\nauthorization { token: secret }\n"), 0o600))
	s := natstest.New(t, natstest.ConfigFile(path), natstest.MaxPayload(4096))
	if _, err := nats.Connect(s.URL(), nats.Timeout(patience)); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("without the token: %v", err)
	}
	if got := natstest.Connect(t, s.URL(), nats.Token("secret")).MaxPayload(); got != 4096 {
		t.Errorf("max payload %d", got)
	}
	if _, err := natstest.Start(natstest.ConfigFile(path + ".absent")); err == nil {
		t.Error("started without its file")
	}
}

func TestClusterOutlivesANode(t *testing.T) {
	t.Parallel()
	c := natstest.NewCluster(t)
	store(t, c.URL(), 3)
	for _, node := range c.Nodes {
		if node != c.Leader() && node != c.StreamLeader("S") {
			node.Stop()
			wantStored(t, c.URL())
			assert.OK(t, node.Restart())
			break
		}
	}
	assert.OK(t, c.WaitReady())
	wantStored(t, c.URL())
}

func TestProxy(t *testing.T) {
	t.Parallel()
	s := natstest.New(t)
	p := natstest.NewProxy(t, s.Addr())
	reconnected := make(chan struct{}, 8)
	sender := natstest.Connect(t, p.URL(), nats.ReconnectHandler(func(*nats.Conn) { reconnected <- struct{}{} }))
	receiver := natstest.Connect(t, s.URL())
	sub, err := receiver.SubscribeSync("x")
	assert.OK(t, err)
	assert.OK(t, receiver.FlushTimeout(patience))

	expect := func(want string, wait time.Duration) {
		t.Helper()
		got := ""
		if m, err := sub.NextMsg(wait); err == nil {
			got = string(m.Data)
		}
		if got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	send := func(text string) { assert.OK(t, sender.Publish("x", []byte(text))) }
	recovers := func(text string) {
		t.Helper()
		select {
		case <-reconnected:
		case <-time.After(patience):
			t.Fatalf("%s: no reconnection", text)
		}
		send(text)
		expect(text, patience)
	}

	p.Pause()
	send("held")
	expect("", brief)
	p.Resume()
	expect("held", patience)

	p.BlackHole()
	send("lost")
	if err := sender.FlushTimeout(brief); !errors.Is(err, nats.ErrTimeout) {
		t.Fatalf("flush into a black hole: %v", err)
	}
	p.Resume()
	recovers("after the black hole")

	p.Cut()
	recovers("after the cut")

	p.Refuse()
	if _, err := nats.Connect(p.URL()); err == nil {
		t.Fatal("connected through a refusing proxy")
	}
	p.Resume()
	recovers("after the refusal")
}
