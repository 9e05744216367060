package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/model"
)

const (
	session = "demo"
	prompt  = "Check the release notes, and put them in the outbox."
	steer   = "When you are done, answer in French."
	notes   = "Jobs survive a restart.\nApprovals can wait for a person.\n"
	answer  = "C'est fait : les notes de version sont vérifiées et déposées dans la boîte d'envoi."
	// beat is a pause for the reader, in words.
	beat = 16
)

// story is the model's script, the user's part, and what was seen of both.
type story struct {
	screen            *view.Screen
	pace              time.Duration
	workspace, outbox string

	tokens  int
	read    bool // a command printed the notes
	allowed bool
	steered bool
	result  *schema.TurnFinished
}

func (s *story) prepare(m *model.Server) error {
	// The steer is sent while the approval waits, so the model's next call has it.
	m.On(prompt,
		model.All(s.speak(model.Commentary, "I'll read the notes first. That needs no approval, since it stays inside the sandbox."),
			model.Exec("cat NOTES.md")),
		model.All(s.speak(model.Commentary, "They read well. The outbox is outside my workspace, so I have to ask before I write there."),
			model.Escalate("cp NOTES.md ../outbox/", "The outbox is outside the workspace.")),
		model.Hang, // should the steer be late, it cuts this call
	)
	m.On(steer, s.speak(model.FinalAnswer, answer))
	return errors.Join(os.Mkdir(s.workspace, 0o700), os.Mkdir(s.outbox, 0o700),
		os.WriteFile(filepath.Join(s.workspace, "NOTES.md"), []byte(notes), 0o600))
}

func (s *story) pause(ctx context.Context, words int) {
	select {
	case <-time.After(time.Duration(words) * s.pace):
	case <-ctx.Done():
	}
}

func (s *story) speak(phase model.Phase, text string) model.Handler {
	return func(request *model.Request, reply *model.Reply) {
		s.pause(request.Context(), beat/2)
		message := reply.Message(phase)
		for word := range strings.SplitAfterSeq(text, " ") {
			message.Delta(word)
			s.pause(request.Context(), 1)
		}
		message.Done()
	}
}

// act announces what the demo does in the user's place.
func (s *story) act(ctx context.Context, kind subjects.Kind, what string) {
	s.screen.Say(view.Notice, "→ %s: %s", subjects.Default.Input(kind, session), what)
	s.pause(ctx, beat)
}

func (s *story) play(ctx context.Context, nc *nats.Conn) error {
	c, err := client.New(nc)
	if err != nil {
		return err
	}
	s.act(ctx, subjects.Turn, "the demo submits a job")
	job, err := c.Run(ctx, session, schema.Job{Prompt: prompt})
	if err != nil {
		return err
	}
	defer job.Close()
	transcript := view.NewTranscript(s.screen)
	for event, err := range job.Events(ctx) {
		if err != nil {
			return err
		}
		// Codex warns that it does not know the scripted model.
		if warning, ok := event.Data.(*schema.TurnWarning); ok && strings.Contains(warning.Message, model.Name) {
			continue
		}
		transcript.Show(event.Event)
		if err := s.react(ctx, c, event); err != nil {
			return err
		}
	}
	return s.check()
}

func (s *story) react(ctx context.Context, c *client.Client, event client.Event) (err error) {
	switch data := event.Data.(type) {
	case *schema.TokenMessage:
		s.tokens++
	case *schema.ToolCompleted:
		s.read = s.read || strings.Contains(data.Output, notes)
	case *schema.ApprovalRequested:
		s.pause(ctx, beat)
		s.act(ctx, subjects.Steer, "while the job waits, the demo steers it")
		if _, err := c.Steer(ctx, session, schema.Message{Text: steer, From: "the demo"}); err != nil {
			return err
		}
		s.act(ctx, subjects.Decide, "the demo allows the command")
		if s.delivered() {
			return errors.New("the command ran before it was allowed")
		}
		_, err = c.Decide(ctx, session, schema.Reply{Approval: data.Approval, Decision: schema.Allow, By: "the demo"})
	case *schema.ApprovalResolved:
		s.allowed = data.Decision.Allows()
	case *schema.MailDelivered:
		s.steered = data.Via == schema.ViaSteer
	case *schema.TurnFinished:
		s.result = data
	}
	return err
}

func (s *story) delivered() bool {
	text, _ := os.ReadFile(filepath.Join(s.outbox, "NOTES.md"))
	return string(text) == notes
}

func (s *story) check() error {
	if s.result.Status != schema.Completed {
		return fmt.Errorf("the job ended %s", s.result.Status)
	}
	s.screen.Say(view.Bold, "Checked:")
	for _, claim := range []struct {
		held bool
		text string
	}{
		// Deltas that wait together are joined, so there may be fewer than words.
		{s.tokens > 0, fmt.Sprintf("the model's words came as %d token events", s.tokens)},
		{s.read, "a command ran in Codex's sandbox and read the file"},
		{s.allowed && s.delivered(), "the file reached the outbox, and only once that was allowed"},
		{s.steered && s.result.Text == answer, "the steer reached the model within the same turn"},
	} {
		if !claim.held {
			return fmt.Errorf("it is not true that %s; `turnbridge doctor` checks Codex and its sandbox", claim.text)
		}
		s.screen.Say(view.Green, "✓ %s", claim.text)
	}
	s.screen.Say(view.Plain, "For a real model, log in to Codex and use `make run`.")
	return nil
}
