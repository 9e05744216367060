// Package bus connects the command to NATS, as the settings say.
package bus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/synadia-io/orbit.go/natscontext"

	"github.com/turnbridge/turnbridge/cmd/turnbridge/local"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/settings"
	"github.com/turnbridge/turnbridge/subjects"
)

const (
	reconnectWait   = 75 * time.Millisecond
	reconnectJitter = 50 * time.Millisecond
	// startPatience covers a server that is started together with its workers.
	startPatience = 30 * time.Second
)

// ErrConnect is in every failure to make a connection.
var ErrConnect = errors.New("cannot connect to NATS")

// Conn is a connection, and the files that its credentials came from.
type Conn struct {
	*nats.Conn
	SecretFiles []string
}

// lasting never gives a connection up. Two pings may go unanswered, so a silent
// peer is noticed within three intervals.
func lasting(name string, ping time.Duration) []nats.Option {
	return []nats.Option{
		nats.Name(name), nats.MaxReconnects(-1), nats.ReconnectWait(reconnectWait),
		nats.ReconnectJitter(reconnectJitter, reconnectJitter), nats.PingInterval(ping), nats.MaxPingsOutstanding(2),
	}
}

// ClientOptions suit a client command.
func ClientOptions() []nats.Option {
	// The client package reports these errors itself, with their cause.
	return append(lasting("turnbridge client", 10*time.Second), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
}

// WorkerOptions notice a dead connection within half the lease. They buffer
// nothing while disconnected, so no write can land after its writer gave it up.
func WorkerOptions(s *settings.Settings, log *slog.Logger) []nats.Option {
	lease := s.Lease.Value()
	return append(lasting("turnbridge worker "+s.WorkerID, lease/6),
		nats.ReconnectBufSize(-1), nats.IgnoreAuthErrorAbort(),
		// A blocked write holds up the pings too.
		nats.FlusherTimeout(max(lease/2, time.Second)), nats.ReconnectOnFlusherError(),
		nats.DisconnectErrHandler(func(nc *nats.Conn, err error) {
			if !nc.IsClosed() {
				log.Warn("NATS connection lost", "error", err)
			}
		}),
		nats.ReconnectHandler(func(nc *nats.Conn) { log.Info("NATS connection restored", "server", nc.ConnectedAddr()) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("NATS error", "error", err) }),
	)
}

// Dial connects to the server that the settings name.
func Dial(s *settings.Settings, options ...nats.Option) (Conn, error) {
	c := Conn{SecretFiles: []string{string(s.NatsCreds), string(s.NatsKey)}}
	for name, path := range map[string]settings.Path{"CREDS": s.NatsCreds, "CA": s.NatsCA, "CERT": s.NatsCert, "KEY": s.NatsKey} {
		if _, err := os.ReadFile(string(path)); path != "" && err != nil {
			// Without the path, in case the credentials themselves were put in its place.
			return c, fmt.Errorf("%w: the file that TURNBRIDGE_NATS_%s names cannot be read: %w", ErrConnect, name, errors.Unwrap(err))
		}
	}
	if s.NatsCreds != "" {
		options = append(options, nats.UserCredentials(string(s.NatsCreds)))
	}
	if s.NatsCA != "" {
		options = append(options, nats.RootCAs(string(s.NatsCA)))
	}
	if s.NatsCert != "" {
		options = append(options, nats.ClientCert(string(s.NatsCert), string(s.NatsKey)))
	}
	if s.NatsInboxPrefix != "" {
		options = append(options, nats.CustomInboxPrefix(s.NatsInboxPrefix))
	}
	if s.NatsContext != "" {
		return c.fromContext(s.NatsContext, options)
	}
	var err error
	if c.Conn, err = nats.Connect(s.NatsURL, options...); err != nil {
		return c, fmt.Errorf("%w at %s: %w", ErrConnect, s.Redact(s.NatsURL), withoutURL(err))
	}
	return c, nil
}

func (c Conn) fromContext(name string, options []nats.Option) (Conn, error) {
	nc, named, err := natscontext.Connect(name, options...)
	switch {
	case err != nil:
		err = withoutURL(err)
	case named.JSDomain != "" || named.JSAPIPrefix != "":
		err = errors.New("it names a JetStream domain or API prefix; connect to the servers that hold the streams")
	case named.InboxPrefix != "" && !subjects.IsInbox(nc.NewInbox()):
		err = errors.New("its inbox prefix must start with _INBOX")
	}
	if err != nil {
		nc.Close()
		return c, fmt.Errorf("%w with the context %q: %w", ErrConnect, name, err)
	}
	c.Conn, c.SecretFiles = nc, append(c.SecretFiles, named.Creds, named.NKey, named.Key)
	return c, nil
}

// withoutURL replaces an error that quotes a URL, or pieces of its password.
func withoutURL(err error) error {
	if _, ok := errors.AsType[*url.Error](err); ok {
		return errors.New("the URL is not valid; percent-encode any special character in its user and password")
	}
	return err
}

// DialWorker is Dial, but it gives a server that is not up yet time to start.
func DialWorker(ctx context.Context, s *settings.Settings, log *slog.Logger) (Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for first := true; ; first = false {
		c, err := Dial(s, WorkerOptions(s, log)...)
		// A proxy in front of an absent server accepts, then hangs up.
		if _, network := errors.AsType[*net.OpError](err); !network && !errors.Is(err, nats.ErrNoServers) && !errors.Is(err, io.EOF) {
			return c, err
		}
		if first {
			log.Warn("waiting for NATS", "error", err, "limit", startPatience.String())
		}
		select {
		case <-ctx.Done():
			return c, err
		case <-time.After(reconnectWait + reconnectJitter):
		}
	}
}

// DialLocal connects to an embedded server. The token is sent only while that
// server lives, and so never to whatever has taken its port since.
func DialLocal(dir local.Dir, address local.Address, options ...nats.Option) (Conn, error) {
	token := nats.TokenHandler(func() string {
		if now, err := dir.Alive(); err == nil && now.Host == address.Host {
			return now.Token
		}
		return ""
	})
	nc, err := nats.Connect("nats://"+address.Host, slices.Concat(ClientOptions(), options, []nats.Option{nats.IgnoreAuthErrorAbort(), token})...)
	if err != nil {
		return Conn{}, fmt.Errorf("%w at %s, the local worker's: %w", ErrConnect, address.Host, err)
	}
	return Conn{Conn: nc}, nil
}
