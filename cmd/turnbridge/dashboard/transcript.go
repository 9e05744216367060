package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

const (
	turnsPerPage = 10
	eventBacklog = 64
	maxJoined    = 32 << 10 // bytes of tokens in one line
	heartbeat    = 5 * time.Second
	writeTimeout = time.Minute
)

// turnPage says which part of a session's events holds some of its turns.
type turnPage struct {
	First int           `json:"first"` // counted from 1
	Last  int           `json:"last"`
	Total int           `json:"total"`
	After client.Cursor `json:"after"`
	Until string        `json:"until,omitempty"` // the id of the next page's first event; the last page has no end
}

func sessionOf(r *http.Request) (string, error) {
	session := r.URL.Query().Get("session")
	if err := subjects.CheckSession(session); err != nil {
		return "", fmt.Errorf("%w: %w", client.ErrInvalid, err)
	}
	return session, nil
}

// turns finds the page that starts at the turn "first", or ends at the event
// "before", or else the latest. It reads turn events only, never tokens.
func (s *Server) turns(r *http.Request) (turnPage, error) {
	session, err := sessionOf(r)
	if err != nil {
		return turnPage{}, err
	}
	type start struct {
		after client.Cursor
		id    string
	}
	var starts []start
	var previous client.Cursor
	var running string
	query, end := r.URL.Query(), -1
	for event, err := range s.Client.Watch(r.Context(), client.WatchOptions{Session: session, Type: "turn.*", Replay: true, StopAtEnd: true}) {
		if err != nil {
			return turnPage{}, err
		}
		if event.ID == query.Get("before") {
			end = len(starts)
		}
		switch finished := event.Type == schema.TypeTurnFinished; {
		case event.Type == schema.TypeTurnStarted:
			starts, running = append(starts, start{previous, event.ID}), event.Job
		case finished && running == "": // refused, or cancelled in the queue
			starts = append(starts, start{previous, event.ID})
		case finished && running == event.Job:
			running = ""
		case running == "": // a warning, which belongs to the turn that follows
			continue
		}
		previous = event.Cursor
	}
	if end <= 0 {
		end = len(starts)
	}
	from := max(0, end-turnsPerPage)
	if first, err := strconv.Atoi(query.Get("first")); err == nil {
		from = max(0, min(max(first, 1), len(starts))-1)
		end = min(from+turnsPerPage, len(starts))
	}
	page := turnPage{First: from + 1, Last: end, Total: len(starts)}
	if from > 0 {
		page.After = starts[from].after
	}
	if end < len(starts) {
		page.Until = starts[end].id
	}
	return page, nil
}

// line is one line of the events stream: an event, a failure, the end, or
// nothing, to show that the connection lives.
type line struct {
	Cursor client.Cursor `json:"cursor,omitzero"`
	ID     string        `json:"id,omitempty"`
	Type   schema.Type   `json:"type,omitempty"`
	Job    string        `json:"job,omitempty"`
	Time   time.Time     `json:"time,omitzero"`
	Data   schema.Data   `json:"data,omitempty"`
	Error  string        `json:"error,omitempty"`
	End    bool          `json:"end,omitempty"`
}

// events streams one session as JSON Lines. The page reconnects with the cursor
// of the last line that it read, so this side remembers nothing.
func (s *Server) events(w http.ResponseWriter, r *http.Request) {
	session, err := sessionOf(r)
	after, cursorErr := client.ParseCursor(r.URL.Query().Get("after"))
	if err = errors.Join(err, cursorErr); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	lines := make(chan line, eventBacklog)
	reading.Go(func() {
		s.read(ctx, client.WatchOptions{Session: session, After: after, Replay: true}, r.URL.Query().Get("until"), lines)
	})

	w.Header().Set("Content-Type", "application/jsonl")
	control, encoder := http.NewResponseController(w), json.NewEncoder(w)
	for control.Flush() == nil {
		batch := make([]line, 1)
		select {
		case <-ctx.Done():
			return
		case <-time.After(heartbeat):
		case batch[0] = <-lines:
		}
		for range len(lines) {
			if next := <-lines; !batch[len(batch)-1].absorb(next) {
				batch = append(batch, next)
			}
		}
		_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
		for _, l := range batch {
			if encoder.Encode(l) != nil || l.End || l.Error != "" {
				return
			}
		}
	}
}

func (s *Server) read(ctx context.Context, options client.WatchOptions, until string, lines chan<- line) {
	send := func(l line) {
		select {
		case lines <- l:
		case <-ctx.Done():
		}
	}
	options.StopAtEnd = until != ""
	mayFetch := true
	for event, err := range s.Client.Watch(ctx, options) {
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			send(line{Error: err.Error()})
			return
		case event.ID == until:
			send(line{End: true})
			return
		case mayFetch:
			// An event that cannot be had whole stays marked as cut.
			event, err = s.Client.Expand(ctx, event)
			mayFetch = !errors.Is(err, client.ErrDenied)
		}
		send(line{Cursor: event.Cursor, ID: event.ID, Type: event.Type, Job: event.Job, Time: event.Time, Data: event.Data})
	}
	send(line{End: true})
}

// absorb joins the next token of the same item to this one.
func (l *line) absorb(next line) bool {
	a, b := tokenOf(l.Data), tokenOf(next.Data)
	if a == nil || b == nil || l.Type != next.Type || l.Job != next.Job || a.Item != b.Item || a.Common != b.Common || len(a.Text) > maxJoined {
		return false
	}
	a.Text, l.Cursor = a.Text+b.Text, next.Cursor
	return true
}

func tokenOf(data schema.Data) *schema.Token {
	switch token := data.(type) {
	case *schema.TokenMessage:
		return (*schema.Token)(token)
	case *schema.TokenReasoning:
		return (*schema.Token)(token)
	case *schema.TokenOutput:
		return (*schema.Token)(token)
	}
	return nil
}
