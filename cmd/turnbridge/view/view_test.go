package view

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/turnbridge/turnbridge/schema"
)

const (
	driving   = "\x00\a\b\r\x1b\x7f\u0085\u009b\u061c\u200f\u202e\u2066\u2028"
	invisible = "\u00a0\u00ad\u034f\u115f\u200b\u200d\u2800\u3164\ufe0f\ufeff\U000e0041"
	forged    = "Allow? [y]es"
)

// hostile is text made to drive a terminal, or to put a prompt in its first column.
var hostile = rapid.Custom(func(t *rapid.T) string {
	pieces := append(strings.Split(driving+invisible, ""), "\n", "\t", "\xff", "日本", "😀", "x", " ", strings.Repeat(" ", 37), forged, "\n"+forged)
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 30).Draw(t, "pieces"), "")
})

func narrow(out *strings.Builder) *Screen {
	s := NewScreen(out)
	s.size = func() (int, int) { return 40, 24 }
	return s
}

func checkLines(t *rapid.T, shown, banned string) {
	if strings.ContainsAny(shown, banned+"\t") {
		t.Fatalf("unsafe characters in %q", shown)
	}
	for line := range strings.SplitSeq(shown, "\n") {
		if strings.HasPrefix(line, "Allow") || cells(line) > 40 {
			t.Fatalf("the line %q can pass for a prompt", line)
		}
	}
}

func TestNothingDisguisesAnApproval(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := func() string { return hostile.Draw(t, "text") }
		raw := func() json.RawMessage { data, _ := json.Marshal([]string{text()}); return data }
		var out strings.Builder
		narrow(&out).Approval(text(), &schema.ApprovalRequested{
			Approval: text(), Kind: text(), Reason: text(), Command: text(), Cwd: text(), Permissions: raw(),
			Changes:   []schema.Change{{Path: text(), Kind: text(), MoveTo: text(), Diff: text()}},
			Questions: []schema.Question{{ID: text(), Header: text(), Question: text(), Options: []schema.Option{{Label: text()}}}},
			MCP:       &schema.MCPRequest{Server: text(), Message: text(), Tool: text(), Arguments: raw(), URL: text()},
		})
		checkLines(t, out.String(), driving+invisible)
	})
}

func TestNoEventDrivesTheTerminal(t *testing.T) {
	fields := strings.Fields("prompt model cwd worker text name query output message explanation by from subject code status agent command reason")
	rapid.Check(t, func(t *rapid.T) {
		var out strings.Builder
		transcript := NewTranscript(narrow(&out))
		transcript.Several = true
		values := map[string]string{}
		for _, field := range fields {
			values[field] = hostile.Draw(t, field)
		}
		data, _ := json.Marshal(values)
		for kind := range schema.Types {
			e := schema.Event{Type: kind, Session: "s", Job: values["name"]}
			if err := e.DecodeData(data); err != nil {
				t.Fatal(err)
			}
			transcript.Show(e)
			transcript.Show(e)
		}
		checkLines(t, out.String(), driving)
	})
}

func TestJSONIsSafeAndDecodesToTheSameText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := strings.ToValidUTF8(hostile.Draw(t, "text"), "")
		var out strings.Builder
		var back string
		if err := JSON(&out, text); err != nil || json.Unmarshal([]byte(out.String()), &back) != nil || back != text ||
			strings.ContainsAny(out.String(), driving+invisible) || strings.Count(out.String(), "\n") != 1 {
			t.Fatalf("%q was written as %q", text, out.String())
		}
	})
}

func TestAConversation(t *testing.T) {
	var out strings.Builder
	transcript, one := NewTranscript(NewScreen(&out)), 1
	for _, data := range []schema.Data{
		&schema.TokenMessage{Item: "m", Text: "Look"}, &schema.TokenMessage{Item: "m", Text: "ing 👩\u200d💻"},
		&schema.MessageCompleted{Item: "m", Text: "Looking 👩\u200d💻"},
		&schema.ToolStarted{Item: "c", Input: schema.ToolInput{Command: "go test"}},
		&schema.TokenOutput{Item: "c", Text: "\x1b[31mFAIL\x1b[0m\r\n"},
		&schema.ToolCompleted{Item: "c", Status: schema.Failed, ExitCode: &one, Output: "FAIL"},
		&schema.ToolStarted{Item: "d", Input: schema.ToolInput{Command: "make"}},
		&schema.TokenOutput{Item: "d", Text: "late\n"},
		&schema.ToolCompleted{Item: "d", Status: schema.Completed, Output: "early\nlate\n"},
		&schema.ToolStarted{Item: "p", Input: schema.ToolInput{Changes: []schema.Change{{Path: "a.go", Kind: "add", Diff: "one\ntwo\n"}}}},
		&schema.MessageCompleted{Item: "n", Text: "Done."},
		&schema.TurnFinished{Status: schema.Completed, DurationMS: 1234, Usage: schema.Usage{InputTokens: 1200, OutputTokens: 34, TotalTokens: 1234}},
	} {
		transcript.Show(schema.Event{Session: "s", Data: data})
	}
	want := "  Looking 👩\u200d💻\n" + `$ go test
  │ FAIL
· exit status 1
$ make
  │ late
· before that it printed
  │ early
± file change
  add a.go
  │ +one
  │ +two
  Done.
✓ completed in 1.2s, 1,234 tokens (1,200 in, 34 out)
`
	if out.String() != want {
		t.Errorf("got\n%s", out.String())
	}
}
