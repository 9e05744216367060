package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

const (
	// natsRole makes this program a NATS server, or a cluster of three.
	natsRole  = "BENCH_NATS_NODES"
	natsReady = " is ready\n"

	defaultConcurrency = 16
	agentOwner         = "turnbridge-bench"
)

func serveNATSIfAsked() {
	var server interface {
		URL() string
		Close()
	}
	var err error
	switch os.Getenv(natsRole) {
	case "":
		return
	case "1":
		server, err = natstest.Start()
	default:
		server, err = natstest.StartCluster()
	}
	if err != nil {
		log.Fatal(err)
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM)
	go func() { // ends with the process
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop <- os.Interrupt
	}()
	fmt.Print(server.URL(), natsReady)
	<-stop
	server.Close()
	os.Exit(0)
}

// site is a NATS server of its own, with a client and the workers that join it.
type site struct {
	*driver
	b         *bench
	url       string
	workspace string
	model     *model.Server // if set, workers and peers run the real Codex on it
	workers   []*process
}

// openSite starts NATS with one node or three.
func (b *bench) openSite(nodes int) (*site, error) {
	self, err := os.Executable()
	s, store := &site{b: b}, ""
	if err = errors.Join(err, b.dirs(&store, &s.workspace)); err != nil {
		return nil, err
	}
	// The store is not left in the temporary directory, which may be memory.
	server, err := b.start(natsReady, store, []string{natsRole + "=" + strconv.Itoa(nodes), "TMPDIR=" + store}, self)
	if err != nil {
		return nil, err
	}
	s.url, _, _ = strings.Cut(server.said(), natsReady)
	conn, err := s.connect()
	if err != nil {
		return nil, err
	}
	s.driver, err = newDriver(conn)
	if err == nil {
		b.sites = append(b.sites, s)
	}
	return s, err
}

// staffedSite is one server with one worker on the scripted app-server.
func (b *bench) staffedSite(settings ...string) (*site, *process, error) {
	s, err := b.openSite(1)
	if err != nil {
		return nil, nil, err
	}
	worker, err := s.startWorker(settings...)
	return s, worker, err
}

// realSite is one server whose workers and peers will run the real Codex.
func (b *bench) realSite() (*site, error) {
	s, err := b.openSite(1)
	if err != nil {
		return nil, err
	}
	if s.model, err = model.Start(); err != nil {
		return nil, err
	}
	s.model.StopRecording()
	b.onClose(s.model.Close)
	return s, nil
}

func (s *site) connect() (*nats.Conn, error) {
	conn, err := nats.Connect(s.url)
	if err == nil {
		s.b.onClose(conn.Close)
	}
	return conn, err
}

// appServer returns the site's app-server, and a new home for it.
func (s *site) appServer() (bin, home string, err error) {
	if err := s.b.dirs(&home); err != nil || s.model == nil {
		return s.b.fake, home, err
	}
	install, err := rig.FindCodex()
	return install.Native, home, errors.Join(err, rig.WriteHome(home, s.model))
}

// startWorker starts one as on a machine of its own. Each setting is NAME=value.
func (s *site) startWorker(settings ...string) (*process, error) {
	var state string
	bin, home, err := s.appServer()
	if err = errors.Join(err, s.b.dirs(&state)); err != nil {
		return nil, err
	}
	env := variables(append([]string{
		"NATS_URL=" + s.url, "STATE_DIR=" + state, "CODEX_BIN=" + bin, "CODEX_HOME=" + home, "WORKER_ID=w" + strconv.Itoa(len(s.workers)),
	}, settings...)...)
	worker, err := s.b.start(`"serving"`, s.workspace, env, s.b.turnbridge, "serve")
	if err == nil {
		s.workers = append(s.workers, worker)
	}
	return worker, err
}

func variables(settings ...string) (env []string) {
	for _, setting := range settings {
		env = append(env, "TURNBRIDGE_"+setting)
	}
	return env
}

// slots is the setting for that many turns at once.
func slots(n int) string { return "CONCURRENCY=" + strconv.Itoa(max(n, defaultConcurrency)) }

// complaints are the warnings and errors that the workers logged last.
func (s *site) complaints() error {
	var all []error
	for _, worker := range s.workers {
		for line := range strings.Lines(worker.said()) {
			if !strings.Contains(line, `"INFO"`) && strings.HasPrefix(line, "{") {
				all = append(all, errors.New(strings.TrimSpace(line)))
			}
		}
	}
	return errors.Join(all...)
}
