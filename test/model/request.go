package model

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

// Request is one call from Codex. It must not be changed.
type Request struct {
	ThreadID string
	TurnID   string
	Model    string
	Effort   string
	// Instructions are Codex's base instructions. A thread's own are in DeveloperTexts.
	Instructions string
	Input        []Item // the whole history
	Header       http.Header
	Body         []byte

	ctx context.Context
}

// Item is one entry of the history.
type Item struct {
	Type      string  `json:"type"` // message, function_call, function_call_output, ...
	Role      string  `json:"role"`
	Content   Content `json:"content"`
	Name      string  `json:"name"`
	CallID    string  `json:"call_id"`
	Arguments string  `json:"arguments"`
	Output    Content `json:"output"`
}

// Part is a piece of a message or of a tool's output.
type Part struct {
	Type     string `json:"type"`
	Text     string `json:"text"`
	ImageURL string `json:"image_url,omitempty"`
}

// Content is a list of parts. On the wire it may be a bare string.
type Content []Part

// UnmarshalJSON accepts both forms.
func (c *Content) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]Part)(c))
	}
	*c = Content{{Type: "input_text"}}
	return json.Unmarshal(data, &(*c)[0].Text)
}

func (c Content) texts() []string {
	var texts []string
	for _, part := range c {
		if part.Text != "" {
			texts = append(texts, part.Text)
		}
	}
	return texts
}

// Text joins the text parts with newlines.
func (c Content) Text() string { return strings.Join(c.texts(), "\n") }

func parseRequest(r *http.Request) (*Request, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	var wire struct {
		Model        string
		Instructions string
		Input        []Item
		Reasoning    struct{ Effort string }
		Metadata     struct {
			ThreadID string `json:"thread_id"`
			TurnID   string `json:"turn_id"`
		} `json:"client_metadata"`
	}
	if err := json.Unmarshal(body, &wire); err != nil {
		return nil, fmt.Errorf("the scripted model cannot read the request: %w", err)
	}
	req := &Request{
		ThreadID: wire.Metadata.ThreadID, TurnID: wire.Metadata.TurnID,
		Model: wire.Model, Effort: wire.Reasoning.Effort, Instructions: wire.Instructions,
		Input: wire.Input, Header: r.Header.Clone(), Body: body, ctx: r.Context(),
	}
	// The pinned Codex sends its base instructions as the first developer message.
	if texts := req.DeveloperTexts(); req.Instructions == "" && len(texts) > 0 {
		req.Instructions = texts[0]
	}
	return req, nil
}

// Context ends when Codex hangs up, the handler returns or the server closes.
func (r *Request) Context() context.Context { return r.ctx }

// Token is the bearer token, if any.
func (r *Request) Token() string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

// IsGuardian reports whether Codex asks the model to review an approval.
func (r *Request) IsGuardian() bool { return r.Header.Get("X-Openai-Subagent") == "guardian" }

// IsSubAgent reports whether the call is a sub-agent's, the guardian aside.
func (r *Request) IsSubAgent() bool {
	return r.Header.Get("X-Openai-Subagent") != "" && !r.IsGuardian()
}

// UserTexts returns each text that a user sent, oldest first, without the
// context that Codex adds under the user's role.
func (r *Request) UserTexts() []string { return userTexts(r.Input) }

// LastUserText returns the newest of UserTexts, or "".
func (r *Request) LastUserText() string {
	texts := r.UserTexts()
	if len(texts) == 0 {
		return ""
	}
	return texts[len(texts)-1]
}

// Prompts returns the user texts that the model has not yet answered in any way.
func (r *Request) Prompts() []string {
	return userTexts(r.after(func(it Item) bool { return it.Role == "assistant" || it.Name != "" }))
}

// DeveloperTexts returns each text sent under the developer's role.
func (r *Request) DeveloperTexts() []string { return roleTexts(r.Input, "developer") }

// AssistantTexts returns the model's own earlier messages.
func (r *Request) AssistantTexts() []string { return roleTexts(r.Input, "assistant") }

// ToolOutputs returns what tools have returned since the last user text.
func (r *Request) ToolOutputs() []string {
	var outputs []string
	for _, it := range r.after(func(it Item) bool { return len(userTexts([]Item{it})) > 0 }) {
		if strings.HasSuffix(it.Type, "_call_output") {
			outputs = append(outputs, it.Output.Text())
		}
	}
	return outputs
}

// after returns the items that follow the last match.
func (r *Request) after(match func(Item) bool) []Item {
	for i, it := range slices.Backward(r.Input) {
		if match(it) {
			return r.Input[i+1:]
		}
	}
	return r.Input
}

func roleTexts(items []Item, role string) []string {
	var texts []string
	for _, it := range items {
		if it.Role == role {
			texts = append(texts, it.Content.texts()...)
		}
	}
	return texts
}

var codexContext = []string{
	"<environment_context>", "<turn_aborted>", "<subagent_notification>",
	"# AGENTS.md instructions", "<image", "</image>",
}

func userTexts(items []Item) []string {
	return slices.DeleteFunc(roleTexts(items, "user"), func(text string) bool {
		return slices.ContainsFunc(codexContext, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
	})
}
