// Package conform checks a stream of stored events against the protocol: each
// event's form and JSON Schema, and the order and pairing that readers may
// rely on.
package conform

import (
	"fmt"
	"strings"

	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/turnbridge/turnbridge/schema"
)

// Checker takes events in the order in which they were stored. The zero value is ready.
type Checker struct {
	sessions map[string]*session
}

type session struct {
	epoch    int32
	sequence uint64
	running  string // the job between turn.started and its end
	finished map[string]bool
	open     map[string]bool
}

// Add checks the next event. It returns it too, unless a reader would drop it.
func (c *Checker) Add(subject string, header map[string][]string, body []byte) (schema.Event, error) {
	e, err := parse(subject, header, body)
	if err != nil {
		return schema.Event{}, fmt.Errorf("%s: %w", subject, err)
	}
	if e.Epoch == 0 {
		return e, nil
	}
	if c.sessions == nil {
		c.sessions = map[string]*session{}
	}
	s := c.sessions[e.Session]
	if s == nil {
		s = &session{finished: map[string]bool{}, open: map[string]bool{}}
		c.sessions[e.Session] = s
	}
	if e.Epoch < s.epoch && e.Type != schema.TypeTurnFinished {
		return schema.Event{}, nil
	}
	if err := s.add(e); err != nil {
		return e, fmt.Errorf("%s of %s in %s: %w", e.Type, e.Job, e.Session, err)
	}
	return e, nil
}

func parse(subject string, header map[string][]string, body []byte) (schema.Event, error) {
	var ce event.Event
	if err := ce.UnmarshalJSON(body); err != nil {
		return schema.Event{}, err
	}
	if err := ce.Validate(); err != nil {
		return schema.Event{}, err
	}
	e, err := schema.ParseEvent(body)
	switch {
	case err != nil:
	case len(header["Content-Type"]) != 1 || header["Content-Type"][0] != schema.ContentType:
		err = fmt.Errorf("its Content-Type is %q", header["Content-Type"])
	case !strings.HasSuffix(subject, ".events."+e.Session+"."+string(e.Type)):
		err = fmt.Errorf("it is %s of %s", e.Type, e.Session)
	default:
		err = Validate(string(e.Type), body)
	}
	return e, err
}

func (s *session) add(e schema.Event) error {
	want := s.sequence + 1
	if e.Epoch > s.epoch {
		want = uint64(e.Epoch)*schema.EpochSpan + 1
	}
	s.epoch, s.sequence = max(s.epoch, e.Epoch), e.Sequence
	if e.Sequence != want {
		return fmt.Errorf("its sequence is %d, not %d", e.Sequence, want)
	}
	if s.finished[e.Job] {
		return fmt.Errorf("it comes after the job's turn.finished")
	}
	agent := e.Data.Shared().Agent
	switch d := e.Data.(type) {
	case *schema.TurnStarted:
		if s.running != "" && s.running != e.Job {
			return fmt.Errorf("%s has not finished", s.running)
		}
		s.running = e.Job
		return s.closed()
	case *schema.TurnFinished:
		if s.finished[e.Job] = true; (d.Status == schema.Completed) != (d.Error == nil) {
			return fmt.Errorf("its status is %s, and that it has an error is %t", d.Status, d.Error != nil)
		}
		if s.running != e.Job {
			return nil
		}
		s.running = ""
		return s.closed()
	case *schema.ToolStarted:
		return s.begin(e, "tool "+agent+d.Item)
	case *schema.ToolCompleted:
		return s.end("tool " + agent + d.Item)
	case *schema.ApprovalRequested:
		return s.begin(e, "approval "+d.Approval)
	case *schema.ApprovalResolved:
		return s.end("approval " + d.Approval)
	case *schema.TokenMessage:
		delete(s.open, "message "+agent+d.Item)
		return s.begin(e, "message "+agent+d.Item)
	case *schema.MessageCompleted:
		delete(s.open, "message "+agent+d.Item)
	case *schema.MessageDiscarded:
		return s.end("message " + agent + d.Item)
	case *schema.TokenOutput, *schema.TokenReasoning:
		return s.inTurn(e)
	}
	return nil
}

func (s *session) inTurn(e schema.Event) error {
	if s.running != e.Job {
		return fmt.Errorf("it comes before the job's turn.started")
	}
	return nil
}

func (s *session) begin(e schema.Event, what string) error {
	if s.open[what] {
		return fmt.Errorf("the %s began twice", what)
	}
	s.open[what] = true
	return s.inTurn(e)
}

func (s *session) end(what string) error {
	if !s.open[what] {
		return fmt.Errorf("the %s is not open", what)
	}
	delete(s.open, what)
	return nil
}

func (s *session) closed() error {
	defer clear(s.open)
	for what := range s.open {
		return fmt.Errorf("the %s was left open", what)
	}
	return nil
}

// Forget drops a finished job, so that its id may be used again.
func (c *Checker) Forget(session, job string) { delete(c.sessions[session].finished, job) }
