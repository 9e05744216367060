package schema

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Message is a steer or mail.
type Message struct {
	Text string `json:"text" jsonschema:"What to tell the model."`
	ID   string `json:"id,omitempty" jsonschema:"Names the message within its session. An id seen before is not acted on again."`
	From string `json:"from,omitempty" jsonschema:"The sender, in their own word; shown to the model."`
}

// ParseMessage reads a steer or mail.
func ParseMessage(header Header, body []byte) (Message, Envelope, error) {
	var m Message
	env, err := parse(header, body, &m, func(text string) error { m.Text = text; return nil })
	if m.ID == "" {
		m.ID = env.ID
	}
	if err == nil && strings.TrimSpace(m.Text) == "" {
		err = fmt.Errorf("text: is empty")
	}
	if idErr := checkID(m.ID); idErr != nil {
		m.ID, err = "", firstError(err, idErr)
	}
	return m, env, firstError(err, checkName("from", m.From), atMost("text", len(m.Text), MaxMessage, "bytes"))
}

// Cancel stops one job, or every unfinished job sent before it.
type Cancel struct {
	Job    string `json:"job,omitempty" jsonschema:"The job to stop. Default: every unfinished job sent to the session before this."`
	Reason string `json:"reason,omitempty" jsonschema:"Why; returned in the job's result."`
}

// MaxReason is the longest reason in a cancel or a reply, in bytes.
const MaxReason = 4 << 10

// ParseCancel reads a cancel. Plain text is the id of the job to stop.
func ParseCancel(header Header, body []byte) (Cancel, error) {
	var c Cancel
	_, err := parse(header, body, &c, func(text string) error { c.Job = strings.TrimSpace(text); return nil })
	return c, firstError(err, checkName("job", c.Job), atMost("reason", len(c.Reason), MaxReason, "bytes"))
}

// Decision is an approver's word.
type Decision string

// The decisions.
const (
	Allow        Decision = "allow"
	AllowSession Decision = "allow_session"
	Deny         Decision = "deny"
	CancelJob    Decision = "cancel"
	Defer        Decision = "defer"
)

// Decisions lists the valid decisions.
var Decisions = []Decision{Allow, AllowSession, Deny, CancelJob, Defer}

// Allows reports whether the decision lets the action happen.
func (d Decision) Allows() bool { return d == Allow || d == AllowSession }

// Reply answers an approval.
type Reply struct {
	Approval string            `json:"approval,omitempty" jsonschema:"The approval's id. Required on the decide subject."`
	Decision Decision          `json:"decision,omitempty" jsonschema:"May be left out when answers are given."`
	By       string            `json:"by,omitempty" jsonschema:"Who decided, in their own word."`
	Reason   string            `json:"reason,omitempty" jsonschema:"Why."`
	Answers  map[string]Answer `json:"answers,omitempty" jsonschema:"For a question: the answer to each, by its id."`
	Content  json.RawMessage   `json:"content,omitempty" jsonschema:"For an MCP elicitation: the filled-in form."`
}

// Answer is the answer to one question: a string, or a list of them.
type Answer []string

// UnmarshalJSON implements json.Unmarshaler.
func (a *Answer) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*a = Answer{""}
		return json.Unmarshal(data, &(*a)[0])
	}
	return json.Unmarshal(data, (*[]string)(a))
}

// ParseReply reads the reply to an approval request. Plain text is a decision,
// with or without the approval's id before or after it.
func ParseReply(header Header, body []byte) (Reply, error) {
	var r Reply
	_, err := parse(header, body, &r, func(text string) error {
		words := strings.Fields(text)
		if len(words) == 2 && !slices.Contains(Decisions, keyword(Decision(words[0]))) {
			slices.Reverse(words)
		}
		// Not quoted: it may be the answer to a secret question.
		if len(words) == 0 || len(words) > 2 || !slices.Contains(Decisions, keyword(Decision(words[0]))) {
			return fmt.Errorf("decision: the text is not one of %q", Decisions)
		}
		r.Decision, r.Approval = Decision(words[0]), strings.Join(words[1:], "")
		return nil
	})
	if err != nil {
		return r, err
	}
	if r.Decision != "" || len(r.Answers) == 0 {
		err = oneOf("decision", &r.Decision, Decisions)
	}
	return r, firstError(err, checkName("approval", r.Approval), checkName("by", r.By),
		atMost("reason", len(r.Reason), MaxReason, "bytes"), checkObject("content", &r.Content, MaxBody))
}

// ParseDecide reads a decision sent through the inbox. It must name its
// approval: a bare word could land on a request that the sender never saw.
func ParseDecide(header Header, body []byte) (Reply, error) {
	r, err := ParseReply(header, body)
	if err == nil && r.Approval == "" {
		err = fmt.Errorf(`approval: is missing; send {"approval":ID,"decision":%q}`, r.Decision)
	}
	return r, err
}
