package dashboard

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
)

const approvalsShown = 20

// overview is all of the page but the open session. The page asks for it anew
// each time, so there is no update to miss.
type overview struct {
	Prefix    string        `json:"prefix"`
	Problem   string        `json:"problem,omitempty"`
	Fleet     schema.Fleet  `json:"fleet"`
	Sessions  sessionPage   `json:"sessions"`
	Approvals []approvalRef `json:"approvals"` // the open session's, then the most urgent
	Pending   int           `json:"pending"`
}

type approvalRef struct {
	ID       string    `json:"id"`
	Session  string    `json:"session"`
	Deadline time.Time `json:"deadline"`
}

func (s *Server) overview(r *http.Request) (overview, error) {
	query, b := r.URL.Query(), s.board
	number, _ := strconv.Atoi(query.Get("page"))
	o := overview{Prefix: string(s.Client.Prefix()), Sessions: b.sessions.page(query.Get("filter"), number), Approvals: []approvalRef{}}
	b.mu.Lock()
	o.Fleet = b.fleet
	o.Problem = cmp.Or(b.problems["workers"], b.problems["approvals"], b.problems["sessions"], b.problems["turn.*"], b.problems["approval.*"])
	pending := b.approvals
	b.mu.Unlock()
	if !s.Connected() {
		o.Problem = "NATS is unreachable. Reconnecting…"
	}
	asking := map[string]bool{}
	for _, a := range pending {
		if time.Now().Before(a.Deadline) {
			asking[a.Session], o.Approvals = true, append(o.Approvals, approvalRef{a.Approval, a.Session, a.Deadline})
		}
	}
	for i, item := range o.Sessions.Items {
		o.Sessions.Items[i].Asking = asking[item.Session]
	}
	open := query.Get("session")
	slices.SortFunc(o.Approvals, func(a, b approvalRef) int {
		return cmp.Or(firstIf(a.Session == open, b.Session == open), a.Deadline.Compare(b.Deadline), cmp.Compare(a.ID, b.ID))
	})
	o.Pending = len(o.Approvals)
	o.Approvals = o.Approvals[:min(o.Pending, approvalsShown)]
	return o, nil
}

func (s *Server) session(r *http.Request) (schema.SessionStatus, error) {
	status, err := s.Client.Session(r.Context(), r.URL.Query().Get("session"))
	if err == nil {
		s.board.sessions.put(status.SessionSummary)
	}
	return status, err
}

// wholeApproval has a request's free-form parts as text too, because a
// browser's JSON parser rounds large numbers and drops repeated keys.
type wholeApproval struct {
	schema.PendingApproval
	PermissionsText string `json:"permissions_text,omitempty"`
	ArgumentsText   string `json:"arguments_text,omitempty"`
	MetadataText    string `json:"metadata_text,omitempty"`
}

func (s *Server) approval(r *http.Request) (whole wholeApproval, err error) {
	s.board.mu.Lock()
	pending := s.board.approvals
	s.board.mu.Unlock()
	id := r.URL.Query().Get("id")
	at := slices.IndexFunc(pending, func(a schema.PendingApproval) bool { return a.Approval == id })
	if at < 0 {
		return whole, fmt.Errorf("%w: the approval is no longer pending", client.ErrNotFound)
	}
	whole.PendingApproval = pending[at]
	if whole.Dataref != "" {
		data, err := s.Client.Fetch(r.Context(), whole.Dataref)
		if err != nil {
			return whole, err
		}
		whole.ApprovalRequested = schema.ApprovalRequested{}
		if err := json.Unmarshal(data, &whole.ApprovalRequested); err != nil {
			return whole, fmt.Errorf("read %s: %w", whole.Dataref, err)
		}
	}
	whole.PermissionsText, whole.MetadataText = indent(whole.Permissions), indent(whole.Metadata)
	if whole.MCP != nil {
		whole.ArgumentsText = indent(whole.MCP.Arguments)
	}
	return whole, nil
}

func indent(raw json.RawMessage) string {
	var out bytes.Buffer
	_ = json.Indent(&out, raw, "", "  ") // fails only where there is none
	return out.String()
}
