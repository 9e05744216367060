package natstest

import (
	"testing"

	"github.com/nats-io/nats.go"
)

// New starts a server that is closed when the test ends.
func New(t testing.TB, opts ...Option) *Server {
	t.Helper()
	s, err := Start(opts...)
	return owned(t, s, err)
}

// NewCluster starts a cluster that is closed when the test ends.
func NewCluster(t testing.TB, opts ...Option) *Cluster {
	t.Helper()
	c, err := StartCluster(opts...)
	return owned(t, c, err)
}

// NewProxy starts a proxy that is closed when the test ends.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	p, err := StartProxy(target)
	return owned(t, p, err)
}

// Connect opens a client that reconnects quickly and for ever, and is closed
// when the test ends.
func Connect(t testing.TB, url string, opts ...nats.Option) *nats.Conn {
	t.Helper()
	defaults := []nats.Option{
		nats.Timeout(patience), nats.MaxReconnects(-1),
		nats.ReconnectWait(pollInterval), nats.ReconnectJitter(0, 0),
	}
	nc, err := nats.Connect(url, append(defaults, opts...)...)
	return owned(t, nc, err)
}

func owned[T interface{ Close() }](t testing.TB, v T, err error) T {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(v.Close)
	return v
}
