package doctor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/local"
)

const answerWithin = 5 * time.Second

// NATS checks a server's JetStream, and the workers on it.
func NATS(ctx context.Context, nc *nats.Conn, c *client.Client) []Check {
	return []Check{
		Pass("nats", "version %s at %s, messages up to %s", nc.ConnectedServerVersion(), nc.ConnectedAddr(), humanize.IBytes(uint64(nc.MaxPayload()))),
		jetStream(ctx, nc),
		workers(ctx, c),
	}
}

func jetStream(ctx context.Context, nc *nats.Conn) Check {
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	js, err := jetstream.New(nc)
	var account *jetstream.AccountInfo
	if err == nil {
		account, err = js.AccountInfo(ctx)
	}
	switch {
	case err == nil:
		return Pass("jetstream", "%d streams, %s stored", account.Streams, humanize.IBytes(account.Store))
	case errors.Is(nc.LastError(), nats.ErrPermissionViolation):
		return warn("jetstream", errors.New("this NATS user may not ask about it"), "Run doctor with a worker's credentials to check it.")
	}
	return Fail("jetstream", err, "Start nats-server with --jetstream, and enable JetStream for this account. A cluster needs most of its servers up.")
}

func workers(ctx context.Context, c *client.Client) Check {
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	fleet, err := c.Workers(ctx)
	if err != nil {
		return warn("workers", err, "Jobs wait until `turnbridge serve` runs with the prefix "+string(c.Prefix())+".")
	}
	for _, w := range fleet.Items {
		if w.Paused != "" {
			return warn("workers", fmt.Errorf("%s is paused: %s", w.Worker, w.Paused), "Its log says why. It resumes by itself once that is mended.")
		}
	}
	return Pass("workers", "%d running, %d jobs in the inbox", len(fleet.Items), fleet.Queued)
}

// Embedded starts a server as `serve` would, with a store that it then removes.
func Embedded(ctx context.Context, state local.Dir, listen string) []Check {
	scratch, err := os.MkdirTemp(string(state), "doctor-")
	if err != nil {
		return []Check{Fail("nats", err, "Set TURNBRIDGE_STATE_DIR to a directory that this user can write.")}
	}
	defer os.RemoveAll(scratch)
	server, err := local.Dir(scratch).Start(ctx, listen, slog.New(slog.DiscardHandler))
	if err != nil {
		return []Check{Fail("nats", err, "`turnbridge serve` would fail in the same way; `turnbridge run` needs no fixed port.")}
	}
	defer server.Stop()
	nc, err := nats.Connect("", server.InProcess()...)
	if err != nil {
		return []Check{Fail("nats", err, "Set TURNBRIDGE_NATS_URL to use a separate server.")}
	}
	defer nc.Close()
	return []Check{Pass("nats", "none is running; `turnbridge serve` can embed one on %s", listen), jetStream(ctx, nc)}
}
