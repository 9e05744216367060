// Package model is a scripted Responses API model on loopback, so that the real
// Codex runs with no account and no network.
//
// Script it by prompt. Each step answers one model call of the turn:
//
//	m, _ := model.Start()
//	defer m.Close()
//	m.On("fix the tests", model.Exec("go test ./..."), model.Say("They pass."))
//
// A step is any func(*Request, *Reply). A call that no step answers goes to the
// handler set by Handle, by default Echo.
package model

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Server is a running model. Its methods are safe for concurrent use.
type Server struct {
	url   string
	http  *http.Server
	stop  context.CancelFunc
	wg    sync.WaitGroup
	idTag string
	ids   atomic.Int64

	mu       sync.Mutex
	closed   bool
	fallback Handler
	scripts  []script
	runs     map[string]*run // by thread
	forget   bool
	requests []*Request
	arrived  chan struct{} // closed and replaced at each recorded request
}

type script struct {
	prompt string
	steps  []Handler
}

// run is a thread's progress through a script in its current turn.
type run struct {
	turn  string
	seen  int // user texts already matched against the scripts
	steps []Handler
}

// Start listens on a free loopback port. The caller must Close the server.
func Start() (*Server, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("start the scripted model: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{
		url: "http://" + l.Addr().String() + "/v1", stop: stop,
		idTag:    fmt.Sprint(l.Addr().(*net.TCPAddr).Port),
		fallback: Echo, runs: map[string]*run{}, arrived: make(chan struct{}),
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/responses", s.serve)
	s.http = &http.Server{
		Handler: mux, ReadHeaderTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	s.wg.Go(func() { _ = s.http.Serve(l) })
	return s, nil
}

// URL is the provider's base_url.
func (s *Server) URL() string { return s.url }

// Close ends every request's context and waits for the handlers to return.
func (s *Server) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	_ = s.http.Close()
	s.stop()
	s.wg.Wait()
}

// Handle sets the handler for calls that no script answers.
func (s *Server) Handle(h Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fallback = h
}

// On scripts every turn whose prompt contains the given text: the first step
// answers the turn's first model call, and so on, retries included. A steer that
// matches a script switches the turn to it; any other leaves it on its steps.
// Where several scripts match, the one added last wins. Guardian calls quote the
// prompt, so they skip the scripts and go to Handle's handler.
func (s *Server) On(prompt string, steps ...Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scripts = append(s.scripts, script{prompt, steps})
}

// StopRecording keeps later requests out of memory, for long runs.
func (s *Server) StopRecording() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget = true
}

// Requests returns the requests so far, oldest first.
func (s *Server) Requests() []*Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Wait returns the first request that matches, past or future.
func (s *Server) Wait(ctx context.Context, match func(*Request) bool) (*Request, error) {
	for seen := 0; ; {
		s.mu.Lock()
		fresh, arrived := s.requests[seen:], s.arrived
		s.mu.Unlock()
		if i := slices.IndexFunc(fresh, match); i >= 0 {
			return fresh[i], nil
		}
		seen += len(fresh)
		select {
		case <-arrived:
		case <-ctx.Done():
			return nil, fmt.Errorf("none of the model's %d requests matched: %w", seen, context.Cause(ctx))
		}
	}
}

// WaitPrompt returns the first request whose Prompts contain the given text.
func (s *Server) WaitPrompt(ctx context.Context, text string) (*Request, error) {
	return s.Wait(ctx, func(r *Request) bool { return mentions(r.Prompts(), text) })
}

func mentions(texts []string, part string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, part) })
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	req, err := parseRequest(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	handler := s.admit(req)
	if handler == nil {
		http.Error(w, "the scripted model is closing", http.StatusServiceUnavailable)
		return
	}
	defer s.wg.Done()
	reply := &Reply{server: s, w: w, usage: DefaultUsage}
	handler(req, reply)
	reply.finish()
}

// admit records a request and picks its handler, or nil after Close.
func (s *Server) admit(req *Request) Handler {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.wg.Add(1)
	if !s.forget {
		s.requests = append(s.requests, req)
		close(s.arrived)
		s.arrived = make(chan struct{})
	}
	if req.IsGuardian() {
		return s.fallback
	}
	r := s.runs[req.ThreadID]
	if r == nil {
		r = &run{}
		s.runs[req.ThreadID] = r
	}
	if r.turn != req.TurnID {
		r.turn, r.steps = req.TurnID, nil
	}
	// Only a text that is new since the thread's last call can start a script.
	prompts, total := req.Prompts(), len(req.UserTexts())
	if total < r.seen {
		r.seen = 0 // the history was compacted or replaced
	}
	prompts = prompts[max(0, len(prompts)-(total-r.seen)):]
	r.seen = total
	for i := range prompts {
		for _, sc := range s.scripts {
			if strings.Contains(prompts[i], sc.prompt) {
				r.steps = sc.steps
			}
		}
	}
	if len(r.steps) == 0 {
		return s.fallback
	}
	step := r.steps[0]
	r.steps = r.steps[1:]
	return step
}

// newID is unique across servers too, since a thread may move between them.
func (s *Server) newID(kind string) string {
	return fmt.Sprintf("%s_%s_%d", kind, s.idTag, s.ids.Add(1))
}
