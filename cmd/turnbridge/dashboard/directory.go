package dashboard

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/turnbridge/turnbridge/schema"
)

const sessionsPerPage = 50

// row is a session in the page's list.
type row struct {
	Session string        `json:"session"`
	State   schema.State  `json:"state"`
	Outcome schema.Status `json:"outcome,omitempty"` // of its last job, if that was seen to end
	Updated time.Time     `json:"updated"`
	Asking  bool          `json:"asking,omitempty"`

	job    string
	folded string
	round  int // the listing during or after which it was last heard of
}

// directory knows every session, so that a browser need know only one page.
// The look-up lists the oldest first, and cannot search.
type directory struct {
	mu     sync.Mutex
	byName map[string]*row
	rows   []*row
	sorted bool
	busy   int // running sessions, counted with each sort
	round  int
	listed bool
}

type sessionPage struct {
	Items   []row `json:"items"`
	Page    int   `json:"page"`
	Pages   int   `json:"pages"`
	Total   int   `json:"total"`
	Running int   `json:"running"` // of all sessions, whatever the filter
	Listing bool  `json:"listing"` // the first listing is not over
}

func (d *directory) touch(session string) *row {
	r := d.byName[session]
	if r == nil {
		if d.byName == nil {
			d.byName = map[string]*row{}
		}
		r = &row{Session: session, State: schema.Idle, folded: strings.ToLower(session)}
		d.byName[session], d.rows = r, append(d.rows, r)
	}
	r.round, d.sorted = d.round, false
	return r
}

// fill takes in a whole listing, and forgets the sessions that it lacks.
func (d *directory) fill(sessions iter.Seq2[schema.SessionSummary, error]) error {
	d.mu.Lock()
	d.round++
	d.mu.Unlock()
	for summary, err := range sessions {
		if err != nil {
			return err
		}
		d.put(summary)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.listed, d.sorted = true, false
	d.rows = slices.DeleteFunc(d.rows, func(r *row) bool {
		if r.round != d.round {
			delete(d.byName, r.Session)
		}
		return r.round != d.round
	})
	return nil
}

// put takes in a look-up's answer, unless an event has overtaken it.
func (d *directory) put(summary schema.SessionSummary) {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.touch(summary.Session)
	if summary.Updated.Before(r.Updated) {
		return
	}
	if r.job != summary.Job {
		r.Outcome = ""
	}
	r.State, r.job, r.Updated = summary.State, summary.Job, summary.Updated
}

func (d *directory) apply(event schema.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch data := event.Data.(type) {
	case *schema.TurnStarted:
		r := d.touch(event.Session)
		r.State, r.job, r.Outcome, r.Updated = schema.Running, event.Job, "", event.Time
	case *schema.TurnFinished:
		// A queued job can be cancelled while another runs.
		if r := d.touch(event.Session); r.State != schema.Running || r.job == event.Job {
			r.State, r.job, r.Outcome, r.Updated = schema.Idle, event.Job, data.Status, event.Time
		}
	}
}

// page lists the sessions whose names hold the text: busy ones first, then the latest.
func (d *directory) page(text string, number int) sessionPage {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.sorted {
		d.sorted, d.busy = true, 0
		for _, r := range d.rows {
			if r.State == schema.Running {
				d.busy++
			}
		}
		slices.SortFunc(d.rows, func(a, b *row) int {
			if by := cmp.Or(firstIf(a.State != schema.Idle, b.State != schema.Idle), b.Updated.Compare(a.Updated)); by != 0 {
				return by
			}
			return strings.Compare(a.Session, b.Session)
		})
	}
	matches := d.rows
	if text = strings.ToLower(strings.TrimSpace(text)); text != "" {
		matches = slices.DeleteFunc(slices.Clone(matches), func(r *row) bool { return !strings.Contains(r.folded, text) })
	}
	p := sessionPage{Items: []row{}, Total: len(matches), Running: d.busy, Listing: !d.listed}
	p.Pages = max(1, (len(matches)+sessionsPerPage-1)/sessionsPerPage)
	p.Page = min(max(number, 0), p.Pages-1)
	for _, r := range matches[p.Page*sessionsPerPage : min((p.Page+1)*sessionsPerPage, len(matches))] {
		p.Items = append(p.Items, *r)
	}
	return p
}

// firstIf orders what has a quality before what lacks it.
func firstIf(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
