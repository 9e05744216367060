package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/schema"
)

// startLimit allows for reading a large store after a crash.
const startLimit = 2 * time.Minute

// ErrBusy means that another process runs a server in the directory.
var ErrBusy = errors.New("another turnbridge already embeds NATS")

// Server is an embedded NATS server.
type Server struct {
	Address      Address
	dir          Dir
	nats         *server.Server
	owner, ready *flock.Flock
}

// Start runs a server with its store in the directory. Clients do not find it
// until Announce.
func (d Dir) Start(ctx context.Context, listen string, log *slog.Logger) (*Server, error) {
	if err := d.Prepare(); err != nil {
		return nil, err
	}
	owner, err := d.lock(ctx, ownerLock)
	if err != nil {
		return nil, err
	}
	if owner == nil {
		if other, err := d.Alive(); err == nil {
			return nil, fmt.Errorf("%w in %s (process %d, on %s)", ErrBusy, d, other.PID, other.Host)
		}
		return nil, fmt.Errorf("%w in %s", ErrBusy, d)
	}
	s := &Server{dir: d, owner: owner}
	if err := s.start(ctx, listen, log); err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

func (s *Server) start(ctx context.Context, listen string, log *slog.Logger) error {
	host, portText, err := net.SplitHostPort(listen)
	if err != nil {
		return err
	}
	port, _ := strconv.Atoi(portText)
	if port == 0 {
		port = server.RANDOM_PORT
	}
	if s.Address.Token, err = s.dir.token(); err != nil {
		return fmt.Errorf("keep the NATS token: %w", err)
	}
	s.nats, err = server.NewServer(&server.Options{
		ServerName: "turnbridge", Host: host, Port: port, Authorization: s.Address.Token,
		JetStream: true, StoreDir: s.dir.path(storeDir), SyncInterval: 5 * time.Second,
		// The streams' own limits bound the store. The default, a share of the
		// free disk, would refuse to create them on a small one.
		JetStreamMaxStore: 1 << 60, JetStreamMaxMemory: 256 << 20,
		MaxPayload: schema.MaxBody, NoSigs: true, DisableJetStreamBanner: true,
	})
	if err != nil {
		return fmt.Errorf("embed NATS: %w", err)
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s.nats.SetLogger(serverLog{log.With("part", "nats"), fail}, false, false)
	s.nats.Start()
	for deadline := time.Now().Add(startLimit); !s.nats.ReadyForConnections(poll); {
		if time.Now().After(deadline) {
			fail(context.DeadlineExceeded)
		}
		if err := context.Cause(ctx); err != nil {
			return fmt.Errorf("embed NATS on %s: %w; set TURNBRIDGE_LISTEN to another address, or TURNBRIDGE_NATS_URL to use a running server", listen, err)
		}
	}
	bound := *s.nats.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		bound.IP = net.IPv4(127, 0, 0, 1)
	}
	s.Address.Host, s.Address.PID = bound.String(), os.Getpid()
	return nil
}

// Announce lets this user's clients find the server.
func (s *Server) Announce(ctx context.Context, workspace string) error {
	s.Address.Workspace = workspace
	text, err := json.Marshal(s.Address)
	if err == nil {
		err = s.dir.write(addressFile, text)
	}
	if err == nil {
		s.ready, err = s.dir.lock(ctx, readyLock)
	}
	if err == nil && s.ready == nil {
		err = ErrBusy
	}
	return err
}

// InProcess connects to the server without a socket.
func (s *Server) InProcess() []nats.Option {
	return []nats.Option{nats.InProcessServer(s.nats), nats.Token(s.Address.Token)}
}

// Stop ends the server and frees the directory.
func (s *Server) Stop() {
	if s.ready != nil {
		_ = s.ready.Close()
	}
	if s.nats != nil {
		s.nats.Shutdown()
		s.nats.WaitForShutdown()
	}
	_ = s.owner.Close()
}

// serverLog passes on what the server says, and ends a start that has failed.
type serverLog struct {
	log  *slog.Logger
	fail context.CancelCauseFunc
}

func (l serverLog) Noticef(format string, v ...any) { l.log.Debug(fmt.Sprintf(format, v...)) }
func (l serverLog) Errorf(format string, v ...any)  { l.log.Error(fmt.Sprintf(format, v...)) }
func (l serverLog) Warnf(format string, v ...any)   { l.log.Warn(fmt.Sprintf(format, v...)) }
func (l serverLog) Fatalf(format string, v ...any)  { l.fail(fmt.Errorf(format, v...)) }
func (serverLog) Debugf(string, ...any)             {}
func (serverLog) Tracef(string, ...any)             {}
