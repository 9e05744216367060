package view

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/turnbridge/turnbridge/schema"
)

const (
	shownDiffLines   = 40
	shownOutputLines = 10
	// Items that never complete are forgotten, so that a long watch stays small.
	maxOpenItems = 10_000
)

// Transcript shows events as a conversation.
type Transcript struct {
	*Screen
	// Several names the session each time that it changes.
	Several bool

	session  string
	flowing  item            // whose text the current line holds
	streamed map[item]string // how the shown text of each open item begins
}

type item struct{ session, id string }

// NewTranscript writes to a screen.
func NewTranscript(s *Screen) *Transcript {
	return &Transcript{Screen: s, streamed: map[item]string{}}
}

// Show writes an event. Some kinds leave no trace.
func (t *Transcript) Show(e schema.Event) {
	switch e.Data.(type) {
	case *schema.UsageUpdated, *schema.DiffUpdated, *schema.ApprovalQueued, *schema.Unknown:
		return
	}
	if t.Several && e.Session != t.session {
		t.Say(Cyan, "── %s", strings.Replace("session "+e.Session+" ", "session _ ", "workers", 1))
	}
	t.session = e.Session
	who := ""
	if e.Data.Shared().Agent != "" {
		who = "sub-agent: "
	}
	switch d := e.Data.(type) {
	case *schema.TurnStarted:
		t.started(e, d)
	case *schema.TokenMessage:
		t.stream(d.Item, Plain, indented, who, d.Text)
	case *schema.TokenReasoning:
		t.stream("reasoning "+d.Item, Dim, indented, who, d.Text)
	case *schema.TokenOutput:
		t.stream(d.Item, Dim, quoted, "", plainOutput(d.Text))
	case *schema.MessageCompleted:
		if !t.close(d.Item) {
			t.block(Plain, indented, who+Prose(d.Text))
		}
	case *schema.MessageDiscarded:
		if t.close(d.Item) {
			t.Say(Dim, "· that message was withdrawn")
		}
	case *schema.ToolStarted:
		t.toolStarted(who, d)
	case *schema.ToolCompleted:
		t.toolCompleted(d)
	case *schema.PlanUpdated:
		t.plan(d)
	case *schema.ApprovalRequested:
		t.Approval(e.Session, d)
	case *schema.ApprovalResolved:
		t.resolved(d)
	case *schema.TurnFinished:
		t.Finished(d)
	default:
		t.aside(e)
	}
}

func (t *Transcript) started(e schema.Event, d *schema.TurnStarted) {
	facts := []string{d.Model, string(d.Sandbox), "mode " + string(d.Mode)}
	if d.Network {
		facts = append(facts, "network")
	}
	if d.Attempt > 1 {
		facts = append(facts, fmt.Sprint("attempt ", d.Attempt))
	}
	t.Say(Dim, "· session %s, job %s, in %s on %s (%s)", e.Session, e.Job, d.Cwd, d.Worker, strings.Join(facts, ", "))
	t.block(Bold, margin{"> ", "  ", "  "}, Prose(head(d.Prompt, shownOutputLines)))
}

func (t *Transcript) stream(id string, style Style, m margin, who, text string) {
	key := item{t.session, id}
	if len(t.streamed) >= maxOpenItems {
		clear(t.streamed)
	}
	if t.streamed[key] == "" {
		t.streamed[key] = strings.Clone(text[:min(len(text), 256)])
	}
	if t.flowing != key {
		t.EndLine()
		text = who + text
	}
	t.flowing = key
	t.flow(style, m, Prose(text))
}

// close ends an item, and reports whether its text has been shown.
func (t *Transcript) close(id string) bool {
	key := item{t.session, id}
	defer delete(t.streamed, key)
	t.EndLine()
	return t.streamed[key] != ""
}

func (t *Transcript) toolStarted(who string, d *schema.ToolStarted) {
	switch in := d.Input; {
	case in.Command != "":
		t.block(Cyan, margin{"$ ", quoted.next, quoted.fold}, who+Exact(in.Command))
	case len(in.Changes) > 0:
		t.Say(Cyan, "± %sfile change", who)
		for _, change := range in.Changes {
			t.change(change, shownDiffLines)
		}
	default:
		t.Say(Cyan, "* %s%s %s %.300s", who, d.Kind, d.Name, cmp.Or(in.Query, in.Prompt, in.Path, string(in.Arguments)))
	}
}

func (t *Transcript) toolCompleted(d *schema.ToolCompleted) {
	unseen, start := plainOutput(d.Output), t.streamed[item{t.session, d.Item}]
	if t.close(d.Item) {
		// Codex does not stream what a command prints in its first moments.
		if unseen = unseen[:max(0, strings.Index(unseen, start))]; unseen != "" {
			t.Say(Dim, "· before that it printed")
		}
	}
	t.block(Dim, quoted, Prose(head(unseen, shownOutputLines)))
	switch {
	case d.ExitCode != nil && *d.ExitCode != 0:
		t.Say(Red, "· exit status %d", *d.ExitCode)
	case d.Status != schema.Completed:
		t.Say(Red, "· %s", d.Status)
	}
}

func (t *Transcript) plan(d *schema.PlanUpdated) {
	t.Say(Cyan, "* plan %s", d.Explanation)
	for _, step := range d.Steps {
		t.Say(Plain, "  [%s] %s", cmp.Or(map[string]string{"completed": "x", "in_progress": ">"}[step.Status], " "), step.Step)
	}
}

func (t *Transcript) resolved(d *schema.ApprovalResolved) {
	style := Red
	if d.Decision.Allows() {
		style = Green
	}
	t.Say(style, "· %s", Resolution(d))
}

// Resolution says how an approval ended. The text is not yet escaped.
func Resolution(d *schema.ApprovalResolved) string {
	why := strings.TrimSuffix(string(d.Cause)+" by "+d.By, " by ")
	return fmt.Sprintf("approval %s: %s (%s)", d.Approval, cmp.Or(d.Decision, "closed"), why)
}

func (t *Transcript) aside(e schema.Event) {
	switch d := e.Data.(type) {
	case *schema.TurnRetrying:
		t.Say(Notice, "! retrying: %s", d.Message)
	case *schema.TurnWarning:
		t.Say(Dim, "! %s", d.Message)
	case *schema.MailDelivered:
		t.Say(Dim, "· message from %s (%s)", cmp.Or(d.From, "someone"), d.Via)
		t.block(Bold, margin{"> ", "  ", "  "}, Prose(head(d.Text, shownOutputLines)))
	case *schema.MailQueued:
		t.Say(Dim, "· message %s waits in the mailbox (%s)", d.Message, d.Reason)
	case *schema.SessionRestored:
		t.Say(Dim, "· session restored (history %s, workspace %s)", d.History, d.Workspace)
	case *schema.InputRejected:
		t.Say(Red, "! rejected on %s: %s: %s", d.Subject, d.Code, d.Message)
	case *schema.WorkerStarted:
		t.Say(Dim, "· worker %s started", d.Worker)
	case *schema.WorkerPaused:
		t.Say(Notice, "! worker %s paused: %s: %s", d.Worker, d.Code, d.Message)
	case *schema.WorkerResumed:
		t.Say(Dim, "· worker %s resumed", d.Worker)
	case *schema.WorkerStopped:
		t.Say(Dim, "· worker %s stopped", d.Worker)
	}
}

// Finished writes a job's outcome and usage.
func (s *Screen) Finished(d *schema.TurnFinished) {
	style, mark := Red, "✗"
	if d.Status == schema.Completed {
		style, mark = Green, "✓"
	}
	took := (time.Duration(d.DurationMS) * time.Millisecond).Round(100 * time.Millisecond)
	s.Say(style, "%s %s in %s, %s tokens (%s in, %s out)", mark, d.Status, took,
		humanize.Comma(d.Usage.TotalTokens), humanize.Comma(d.Usage.InputTokens), humanize.Comma(d.Usage.OutputTokens))
	if d.Error != nil {
		s.block(Red, indented, Prose(d.Error.Error()))
	}
}

var colors = regexp.MustCompile("\x1b\\[[0-9;]*[mK]")

// plainOutput drops a command's colours, and turns its redrawn lines into new ones.
func plainOutput(text string) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(colors.ReplaceAllString(text, ""))
}

func head(text string, limit int) string {
	lines := strings.SplitN(strings.TrimRight(text, "\r\n"), "\n", limit+1)
	if len(lines) > limit {
		lines[limit] = fmt.Sprintf("… %d more lines", strings.Count(lines[limit], "\n")+1)
	}
	return strings.Join(lines, "\n")
}
