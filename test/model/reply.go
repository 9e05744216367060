package model

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Phase tells an answer from a remark along the way.
type Phase string

// The phases of a message.
const (
	NoPhase     Phase = ""
	Commentary  Phase = "commentary"
	FinalAnswer Phase = "final_answer"
)

// Usage is what one model call reports. Cached is a part of Input, and
// Reasoning a part of Output.
type Usage struct{ Input, Cached, Output, Reasoning int }

// DefaultUsage is reported by a call that sets none.
var DefaultUsage = Usage{Input: 10, Output: 5}

// Reply writes the answer to one call, and sends each event at once. It
// completes when the handler returns. Writes after Codex hangs up are dropped.
type Reply struct {
	server *Server
	w      http.ResponseWriter
	id     string // set once the stream has begun
	ended  bool
	usage  Usage
}

type event struct {
	Type         string    `json:"type"`
	Response     *response `json:"response,omitempty"`
	Item         *output   `json:"item,omitempty"`
	Delta        *string   `json:"delta,omitempty"`
	SummaryIndex *int      `json:"summary_index,omitempty"`
}

type response struct {
	ID    string          `json:"id"`
	Usage json.RawMessage `json:"usage,omitempty"`
	Error *failure        `json:"error,omitempty"`
}

type failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

type output struct {
	Type      string `json:"type"`
	ID        string `json:"id,omitempty"`
	Role      string `json:"role,omitempty"`
	Phase     Phase  `json:"phase,omitempty"`
	Content   []Part `json:"content,omitzero"`
	Summary   []Part `json:"summary,omitzero"`
	CallID    string `json:"call_id,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments,omitempty"`
}

// Begin sends the response's headers, as the first write does by itself. Codex
// lets a steer cut a call only after that.
func (r *Reply) Begin() {
	if r.id == "" && !r.ended {
		r.id = r.server.newID("resp")
		r.w.Header().Set("Content-Type", "text/event-stream")
		r.Event(event{Type: "response.created", Response: &response{ID: r.id}})
	}
}

// Event sends any value as one event of the stream.
func (r *Reply) Event(v any) {
	if r.ended {
		return
	}
	r.Begin()
	_, _ = fmt.Fprintf(r.w, "data: %s\n\n", encode(v))
	_ = http.NewResponseController(r.w).Flush()
}

func encode(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(fmt.Errorf("the script holds a value that is not JSON: %w", err))
	}
	return data
}

// Message is an assistant message being streamed.
type Message struct {
	reply *Reply
	item  output
	text  strings.Builder
}

// Message starts a message, which stays unfinished until its Done.
func (r *Reply) Message(phase Phase) *Message {
	m := &Message{reply: r, item: output{
		Type: "message", ID: r.server.newID("msg"), Role: "assistant", Phase: phase, Content: []Part{},
	}}
	r.Event(event{Type: "response.output_item.added", Item: &m.item})
	return m
}

// Delta streams more text.
func (m *Message) Delta(deltas ...string) {
	for _, delta := range deltas {
		m.text.WriteString(delta)
		m.reply.Event(event{Type: "response.output_text.delta", Delta: &delta})
	}
}

// Done completes the message with all of its text.
func (m *Message) Done() {
	m.item.Content = []Part{{Type: "output_text", Text: m.text.String()}}
	m.reply.done(m.item)
}

func (r *Reply) done(item output) { r.Event(event{Type: "response.output_item.done", Item: &item}) }

// Stream sends a whole message, one delta per argument.
func (r *Reply) Stream(phase Phase, deltas ...string) {
	m := r.Message(phase)
	m.Delta(deltas...)
	m.Done()
}

// Say sends a final answer, one delta per argument.
func (r *Reply) Say(deltas ...string) { r.Stream(FinalAnswer, deltas...) }

// Reason sends a reasoning summary, one delta per argument.
func (r *Reply) Reason(deltas ...string) {
	item := output{Type: "reasoning", ID: r.server.newID("rs"), Summary: []Part{}}
	r.Event(event{Type: "response.output_item.added", Item: &item})
	r.Event(event{Type: "response.reasoning_summary_part.added", SummaryIndex: new(0)})
	for _, delta := range deltas {
		r.Event(event{Type: "response.reasoning_summary_text.delta", Delta: &delta, SummaryIndex: new(0)})
	}
	item.Summary = []Part{{Type: "summary_text", Text: strings.Join(deltas, "")}}
	r.done(item)
}

// Call calls a function tool and returns the call's id, which Codex gives to the
// item. The namespace may be empty. Args is a string of JSON, or a value to encode.
func (r *Reply) Call(namespace, name string, args any) string {
	text, ok := args.(string)
	if !ok {
		text = string(encode(args))
	}
	id := r.server.newID("call")
	r.done(output{Type: "function_call", CallID: id, Namespace: namespace, Name: name, Arguments: text})
	return id
}

type execArgs struct {
	Cmd           string `json:"cmd"`
	YieldMS       int    `json:"yield_time_ms"`
	Permissions   string `json:"sandbox_permissions,omitempty"`
	Justification string `json:"justification,omitempty"`
}

// yieldMS is how long Codex waits for a command before it leaves it running in
// the background and calls the model again. This is the most that it allows.
const yieldMS = 30_000

// Exec runs a shell command in the sandbox.
func (r *Reply) Exec(command string) string {
	return r.Call("", "exec_command", execArgs{Cmd: command, YieldMS: yieldMS})
}

// Escalate asks for approval to run a shell command outside the sandbox.
func (r *Reply) Escalate(command, reason string) string {
	return r.Call("", "exec_command", execArgs{command, yieldMS, "require_escalated", reason})
}

// Patch applies hunks in Codex's patch format, such as AddFile makes, as one change.
func (r *Reply) Patch(hunks ...string) string {
	var body strings.Builder
	for _, hunk := range hunks {
		body.WriteString(strings.TrimSuffix(hunk, "\n") + "\n")
	}
	return r.Exec("apply_patch <<'END_OF_PATCH'\n*** Begin Patch\n" + body.String() + "*** End Patch\nEND_OF_PATCH")
}

// AddFile is a hunk that creates a file. Codex ends the file with a newline.
func AddFile(path, content string) string {
	return "*** Add File: " + path + "\n+" + strings.ReplaceAll(strings.TrimSuffix(content, "\n"), "\n", "\n+")
}

// Usage sets what the call reports when it completes.
func (r *Reply) Usage(u Usage) { r.usage = u }

// Fail ends the stream with response.failed. Codes that Codex knows include
// context_length_exceeded, server_is_overloaded and rate_limit_exceeded.
func (r *Reply) Fail(code, message string) {
	r.Begin()
	r.Event(event{Type: "response.failed", Response: &response{ID: r.id, Error: &failure{code, message}}})
	r.ended = true
}

// Header holds the response's headers, to be set before any write.
func (r *Reply) Header() http.Header { return r.w.Header() }

// Status answers with an HTTP status and a body in place of a stream.
func (r *Reply) Status(code int, body string) {
	r.ended = true
	r.w.Header().Set("Content-Type", "application/json")
	r.w.WriteHeader(code)
	_, _ = io.WriteString(r.w, body)
}

// Drop ends the stream without completing the response.
func (r *Reply) Drop() {
	r.Begin()
	r.ended = true
}

func (r *Reply) finish() {
	r.Begin()
	u := r.usage
	usage := fmt.Appendf(nil, `{"input_tokens":%d,"input_tokens_details":{"cached_tokens":%d},`+
		`"output_tokens":%d,"output_tokens_details":{"reasoning_tokens":%d},"total_tokens":%d}`,
		u.Input, u.Cached, u.Output, u.Reasoning, u.Input+u.Output)
	r.Event(event{Type: "response.completed", Response: &response{ID: r.id, Usage: usage}})
}
