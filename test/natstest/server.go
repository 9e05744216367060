// Package natstest runs real JetStream servers inside the process, on loopback:
// one server, a three-node cluster, and a TCP proxy that breaks connections.
//
// Start, StartCluster and StartProxy return errors and suit programs. New,
// NewCluster and NewProxy do the same for a test and clean up after it.
package natstest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	host = "127.0.0.1"
	// patience is generous because tests share a loaded machine.
	patience     = time.Minute
	pollInterval = 20 * time.Millisecond
)

type settings struct {
	configFile string
	tweaks     []func(*server.Options)
}

// An Option changes how a server is started, at each start.
type Option func(*settings)

// MaxPayload sets the largest message, headers included.
func MaxPayload(bytes int32) Option {
	return Tweak(func(o *server.Options) { o.MaxPayload = bytes })
}

// ConfigFile starts from a nats-server configuration file. Its listeners,
// routes, store directory and server name are replaced, so that a production
// file can be tested as it is.
func ConfigFile(path string) Option {
	return func(s *settings) { s.configFile = path }
}

// Tweak edits the server's options last.
func Tweak(edit func(*server.Options)) Option {
	return func(s *settings) { s.tweaks = append(s.tweaks, edit) }
}

// Server is one JetStream server that keeps its port and store across restarts.
type Server struct {
	settings settings
	name     string
	port     int
	store    string

	mu      sync.Mutex
	running *server.Server
}

// Start runs a server with a fresh file store. The caller must Close it.
func Start(opts ...Option) (*Server, error) {
	ports, err := FreePorts(1)
	if err != nil {
		return nil, err
	}
	return start("nats", ports[0], opts)
}

func start(name string, port int, opts []Option) (*Server, error) {
	store, err := os.MkdirTemp("", "natstest-")
	if err != nil {
		return nil, err
	}
	s := &Server{name: name, port: port, store: store}
	for _, opt := range opts {
		opt(&s.settings)
	}
	if err := s.Restart(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Name is the server's name, as JetStream reports it for leaders and replicas.
func (s *Server) Name() string { return s.name }

// Addr is the client listener's host:port.
func (s *Server) Addr() string { return address(s.port) }

// URL is what a client connects to.
func (s *Server) URL() string { return "nats://" + s.Addr() }

// StoreDir is JetStream's directory.
func (s *Server) StoreDir() string { return s.store }

// Running returns the underlying server, or nil while it is stopped.
func (s *Server) Running() *server.Server {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running
}

// Stop shuts the server down and keeps its store. It is safe to call twice.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop()
}

func (s *Server) stop() {
	if s.running != nil {
		s.running.Shutdown()
		s.running.WaitForShutdown()
		s.running = nil
	}
}

// Restart stops the server if it runs, and starts it on the same port and store.
func (s *Server) Restart() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop()
	opts, err := s.options()
	if err != nil {
		return err
	}
	if s.running, err = server.NewServer(opts); err != nil {
		return fmt.Errorf("configure NATS server %s: %w", s.name, err)
	}
	var log fatalLog
	s.running.SetLogger(&log, false, false)
	s.running.Start()
	if log.err() != nil || !s.running.ReadyForConnections(patience) {
		s.stop()
		return errors.Join(fmt.Errorf("NATS server %s did not start on %s", s.name, s.Addr()), log.err())
	}
	return nil
}

// Close stops the server and removes its store.
func (s *Server) Close() {
	s.Stop()
	_ = os.RemoveAll(s.store)
}

func (s *Server) options() (*server.Options, error) {
	o := &server.Options{}
	if path := s.settings.configFile; path != "" {
		var err error
		if o, err = server.ProcessConfigFile(path); err != nil {
			return nil, fmt.Errorf("read %s: %w", path, err)
		}
	}
	o.ServerName, o.Host, o.Port = s.name, host, s.port
	o.JetStream, o.StoreDir = true, s.store
	o.NoSigs, o.PidFile = true, ""
	o.HTTPPort, o.HTTPSPort, o.ProfPort = 0, 0, 0
	o.Cluster, o.Routes, o.Gateway = server.ClusterOpts{}, nil, server.GatewayOpts{}
	o.LeafNode, o.Websocket, o.MQTT = server.LeafNodeOpts{}, server.WebsocketOpts{}, server.MQTTOpts{}
	for _, edit := range s.settings.tweaks {
		edit(o)
	}
	return o, nil
}

func address(port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// FreePorts picks below the range that systems give to outgoing connections,
// so that none of those takes the port of a stopped server.
func FreePorts(n int) ([]int, error) {
	var ports []int
	for range 100 * n {
		port := 12000 + rand.IntN(20000)
		l, err := net.Listen("tcp", address(port))
		if err != nil {
			continue
		}
		defer l.Close()
		if ports = append(ports, port); len(ports) == n {
			return ports, nil
		}
	}
	return nil, errors.New("no free port on loopback")
}

// fatalLog keeps the reason of a failed start, which the server only logs.
type fatalLog struct {
	mu    sync.Mutex
	fatal error
}

func (l *fatalLog) Fatalf(format string, v ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fatal = fmt.Errorf(format, v...)
}

func (l *fatalLog) err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fatal
}

func (*fatalLog) Noticef(string, ...any) {}
func (*fatalLog) Warnf(string, ...any)   {}
func (*fatalLog) Errorf(string, ...any)  {}
func (*fatalLog) Debugf(string, ...any)  {}
func (*fatalLog) Tracef(string, ...any)  {}
