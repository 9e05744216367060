package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

// stopGrace bounds the exit when nobody reads stdout.
const stopGrace = 2 * time.Second

// server has one lock for all state and output, so messages leave in the order in
// which things happened. A turn holds it except while it waits. Goroutines end
// with the process.
type server struct {
	home   string
	cfg    config
	frozen atomic.Bool

	mu         sync.Mutex
	out        []byte // written by unlock
	client     string
	optOut     map[string]bool
	threads    map[string]*thread // the loaded ones
	asked      map[int]*question
	nextID     int
	processIDs int
}

// message is a line from the client.
type message struct {
	ID     json.RawMessage
	Method string
	Params json.RawMessage
	Result json.RawMessage
	Error  json.RawMessage

	received time.Time
}

// rpcError is an error with a code other than Codex's usual -32600.
type rpcError struct {
	code       int
	text, data string
}

func (e *rpcError) Error() string { return e.text }

func newServer(home string, cfg config) *server {
	return &server{home: home, cfg: cfg, threads: map[string]*thread{}, asked: map[int]*question{}}
}

func (s *server) serve() {
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	// The queue keeps stdin moving while a slow client blocks stdout.
	messages, handled := make(chan message, 4096), make(chan struct{})
	eof := make(chan struct{})
	go func() {
		defer close(eof)
		defer close(messages)
		s.read(messages)
	}()
	go func() {
		defer close(handled)
		for m := range messages {
			s.mu.Lock()
			s.handle(&m)
			s.unlock()
		}
	}()

	stopped := make(chan struct{})
	select {
	case <-eof:
		go func() { <-handled; s.stop(stopped) }()
	case <-terminated:
		go s.stop(stopped)
	}
	select {
	case <-stopped:
	case <-time.After(stopGrace):
	}
	for s.frozen.Load() {
		time.Sleep(time.Hour)
	}
}

// stop kills running commands, and keeps the lock so that nothing more is sent.
func (s *server) stop(stopped chan<- struct{}) {
	s.mu.Lock()
	for _, th := range s.threads {
		th.killCommands()
	}
	close(stopped)
}

func (s *server) read(messages chan<- message) {
	in := bufio.NewReaderSize(os.Stdin, 64<<10)
	for {
		line, err := in.ReadBytes('\n')
		if err != nil {
			return
		}
		m := message{received: time.Now()}
		if s.cfg.Fake.Trace {
			appendFile(filepath.Join(s.home, script.TraceFile), line)
		}
		if json.Unmarshal(line, &m) == nil && m.ID != nil {
			messages <- m
		}
	}
}

func (s *server) handle(m *message) {
	if m.Method == "" {
		s.answered(m)
		return
	}
	var p params
	var err error
	handler := methods[m.Method]
	switch {
	case handler == nil:
		err = fmt.Errorf("Invalid request: unknown variant `%s`", m.Method) //nolint:staticcheck // Codex's wording
	case s.client == "" && m.Method != "initialize":
		err = errors.New("Not initialized") //nolint:staticcheck // Codex's wording
	case m.Params != nil:
		if err = json.Unmarshal(m.Params, &p); err != nil {
			err = fmt.Errorf("Invalid request: %w", err) //nolint:staticcheck // Codex's wording
		}
	}
	if err == nil {
		err = handler(s, m.ID, &p)
	}
	if err != nil {
		detail := &rpcError{code: -32600}
		errors.As(err, &detail)
		s.send(`{"error":{"code":%d,%s"message":%s},"id":%s}`, detail.code, detail.data, quote(err.Error()), m.ID)
	}
}

func (s *server) send(format string, args ...any) {
	s.out = append(fmt.Appendf(s.out, format, args...), '\n')
}

func (s *server) reply(id json.RawMessage, format string, args ...any) {
	s.out = fmt.Appendf(s.out, `{"id":%s,"result":`, id)
	s.out = append(fmt.Appendf(s.out, format, args...), "}\n"...)
}

func (s *server) notify(method, format string, args ...any) {
	if s.optOut[method] {
		return
	}
	s.out = fmt.Appendf(s.out, `{"method":"%s","params":`, method)
	s.out = fmt.Appendf(s.out, format, args...)
	s.send(`,"emittedAtMs":%d}`, nowMs())
}

// unlock sends all that was queued in one write.
func (s *server) unlock() {
	s.flush()
	s.mu.Unlock()
}

func (s *server) flush() {
	s.write(s.out)
	s.out = s.out[:0]
}

func (s *server) write(data []byte) {
	if len(data) == 0 {
		return
	}
	if _, err := os.Stdout.Write(data); err != nil {
		fatal(err)
	}
}

// after runs f under the lock once d has passed.
func (s *server) after(d time.Duration, f func()) {
	time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.unlock()
		f()
	})
}

func openAppend(path string) *os.File {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		fatal(err)
	}
	return f
}

func appendFile(path string, data []byte) {
	f := openAppend(path)
	_, err := f.Write(data)
	if err = errors.Join(err, f.Close()); err != nil {
		fatal(err)
	}
}
