// Package dashboard serves a fleet's dashboard: one embedded page, and the
// HTTP API behind it. It reaches NATS through the Go client alone.
package dashboard

import (
	"context"
	"crypto/rand"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/turnbridge/turnbridge/bridge/client"
)

//go:embed web
var web embed.FS

// Config is what a dashboard needs.
type Config struct {
	Client    *client.Client
	Addr      string      // a loopback host and a port; port 0 takes a free one
	User      string      // the name on steers and decisions
	Connected func() bool // whether NATS is reachable just now
}

// Server is a dashboard that listens.
type Server struct {
	Config
	listener net.Listener
	token    string
	board    *board
}

// Listen opens the port. It refuses an address that other machines could reach.
func Listen(config Config) (*Server, error) {
	addr, err := LoopbackAddr(config.Addr)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	return &Server{Config: config, listener: listener, token: rand.Text(), board: newBoard(config.Client)}, nil
}

// Link opens the dashboard. The token is in the fragment, which a browser puts
// in no request and no Referer.
func (s *Server) Link() string { return "http://" + s.listener.Addr().String() + "/#token=" + s.token }

// Serve returns when ctx has ended, and with it every request.
func (s *Server) Serve(ctx context.Context) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server := &http.Server{
		Handler: s.routes(), BaseContext: func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
	}
	tasks.Go(func() { s.board.run(ctx) })
	tasks.Go(func() {
		<-ctx.Done()
		// Browsers hold spare connections open, which Shutdown alone would wait for.
		grace, cancel := context.WithTimeout(context.Background(), 250*time.Millisecond)
		defer cancel()
		_ = server.Shutdown(grace)
		_ = server.Close()
	})
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *Server) routes() http.Handler {
	api := http.NewServeMux()
	api.Handle("GET /api/overview", answer(s.overview))
	api.Handle("GET /api/approval", answer(s.approval))
	api.Handle("GET /api/session", answer(s.session))
	api.Handle("GET /api/turns", answer(s.turns))
	api.HandleFunc("GET /api/events", s.events)
	api.Handle("POST /api/submit/{session}", action(s.Client.Submit))
	api.Handle("POST /api/steer/{session}", action(s.steer))
	api.Handle("POST /api/cancel/{session}", action(s.Client.Cancel))
	api.Handle("POST /api/decide/{session}", action(s.decide))

	page, _ := fs.Sub(web, "web")
	mux := http.NewServeMux()
	mux.Handle("/api/", requireToken(s.token, api))
	mux.Handle("/", http.FileServerFS(page))
	return sameOrigin(mux)
}

// answer serves a function's result as JSON.
func answer[T any](f func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		result, err := f(r)
		if err != nil {
			http.Error(w, err.Error(), statusOf(err))
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result)
	}
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, client.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, client.ErrDenied):
		return http.StatusForbidden
	case errors.Is(err, client.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, client.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	}
	return http.StatusServiceUnavailable
}
