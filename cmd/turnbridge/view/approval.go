package view

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strings"
	"time"

	"github.com/turnbridge/turnbridge/schema"
)

// Approval shows all that a decision needs. Fetch a cut request whole first.
func (s *Screen) Approval(session string, a *schema.ApprovalRequested) {
	s.EndLine()
	start := s.lines
	s.Say(Notice, "? %s (session %s, approval %s)", title(a), session, a.Approval)
	s.field("asked by the sub-agent", Plain, a.Agent)
	s.field("the model's reason", Dim, a.Reason)
	s.field("directory", Plain, Line(a.Cwd))
	s.field("command", Bold, a.Command)
	for _, change := range a.Changes {
		s.change(change, 0)
	}
	s.field("permissions", Bold, pretty(a.Permissions))
	if mcp := a.MCP; mcp != nil {
		s.field("server", Plain, Line(mcp.Server))
		s.field("message", Plain, mcp.Message)
		s.field("tool", Bold, Line(mcp.Tool))
		s.field("arguments", Bold, pretty(mcp.Arguments))
		s.field("address", Bold, Line(mcp.URL))
		if needsForm(a) {
			s.field("form", Plain, pretty(mcp.Schema))
		}
	}
	for _, q := range a.Questions {
		s.question(q)
	}
	if a.Unsandboxed {
		s.Say(Red, "! If allowed, it runs outside the sandbox.")
	}
	if a.Truncated {
		s.Say(Red, "! This is only part of the request.")
	}
	if _, rows := s.size(); rows > 0 && s.lines-start >= rows-2 {
		s.Say(Red, "! This request is %d lines long, and starts above the top of the screen.", s.lines-start)
	}
	if left := time.Until(a.Deadline).Round(time.Second); left > 0 {
		s.Say(Dim, "· denied in %s without an answer", left)
	}
}

func title(a *schema.ApprovalRequested) string {
	return cmp.Or(map[string]string{
		schema.KindCommand:     "Codex asks to run a command",
		schema.KindFileChange:  "Codex asks to change files",
		schema.KindPermissions: "Codex asks for more permissions",
		schema.KindQuestion:    "Codex has a question",
		schema.KindMCP:         "An MCP server needs an answer",
	}[a.Kind], "Codex asks for approval of the kind "+a.Kind)
}

func (s *Screen) field(label string, style Style, value string) {
	if value != "" {
		s.Say(Dim, "  %s:", label)
		s.Quote(style, value)
	}
}

func (s *Screen) question(q schema.Question) {
	s.field("question "+q.ID, Bold, strings.TrimPrefix(q.Header+": "+q.Question, ": "))
	for i, option := range q.Options {
		s.Say(Plain, "  %d. %s", i+1, strings.TrimSuffix(option.Label+": "+option.Description, ": "))
	}
}

// change shows one file's change, cut after limit lines unless that is 0.
func (s *Screen) change(c schema.Change, limit int) {
	if c.MoveTo != "" {
		s.Say(Cyan, "  %s %s, and move it to %s", c.Kind, c.Path, c.MoveTo)
	} else {
		s.Say(Cyan, "  %s %s", c.Kind, c.Path)
	}
	sign := map[string]string{"add": "+", "delete": "-"}[c.Kind]
	shown := 0
	for line := range strings.Lines(c.Diff) {
		if shown++; shown == limit+1 && limit > 0 {
			s.Say(Dim, "  … %d more lines", strings.Count(strings.TrimSuffix(c.Diff, "\n"), "\n")+1-limit)
			return
		}
		line = sign + line
		s.Quote(map[byte]Style{'+': Green, '-': Red, '@': Dim}[line[0]], line)
	}
}

func pretty(raw json.RawMessage) string {
	var out bytes.Buffer
	if json.Indent(&out, raw, "", "  ") != nil {
		return string(raw)
	}
	return out.String()
}

// needsForm reports whether allowing the request takes content.
func needsForm(a *schema.ApprovalRequested) bool {
	var form struct{ Properties map[string]json.RawMessage }
	return a.MCP != nil && json.Unmarshal(a.MCP.Schema, &form) == nil && len(form.Properties) > 0
}
