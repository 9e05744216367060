package view

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/muesli/cancelreader"
	"golang.org/x/term"

	"github.com/turnbridge/turnbridge/schema"
)

// ErrInterrupted means that the person pressed Ctrl-C or Ctrl-D at a prompt.
var ErrInterrupted = errors.New("interrupted")

// Prompt asks the person at the terminal. It reads only while it asks, and is
// not safe for concurrent use.
type Prompt struct {
	screen   *Screen
	keyboard *os.File
	display  *os.File
	// withdrawn is when the last question went away unanswered.
	withdrawn time.Time
}

// settle is how long keys may still be meant for a question that has gone away.
const settle = 2 * time.Second

// OpenPrompt returns nil if there is no terminal to ask at. It asks on display,
// and reads the terminal even where standard input is a pipe.
func OpenPrompt(display *os.File) *Prompt {
	if !IsTerminal(display) {
		return nil
	}
	p := &Prompt{screen: NewScreen(display), keyboard: os.Stdin, display: display}
	if !IsTerminal(os.Stdin) {
		var err error
		if p.keyboard, err = os.OpenFile(keyboardPath, os.O_RDWR, 0); err != nil {
			return nil
		}
	}
	return p
}

// Close releases the terminal. The receiver may be nil.
func (p *Prompt) Close() {
	if p != nil && p.keyboard != os.Stdin {
		_ = p.keyboard.Close()
	}
}

var choices = map[string]schema.Decision{
	"y": schema.Allow, "yes": schema.Allow, "allow": schema.Allow,
	"s": schema.AllowSession, "session": schema.AllowSession, "allow_session": schema.AllowSession,
	"n": schema.Deny, "no": schema.Deny, "deny": schema.Deny,
	"c": schema.CancelJob, "cancel": schema.CancelJob,
}

// Ask shows the request and waits for the person's reply, or for ctx to end.
// Keys pressed before the question appeared do not count.
func (p *Prompt) Ask(ctx context.Context, session string, a *schema.ApprovalRequested) (schema.Reply, error) {
	p.screen.Approval(session, a)
	reply := schema.Reply{Approval: a.Approval}
	var err error
	if len(a.Questions) > 0 {
		if reply.Answers, err = p.answers(ctx, a.Questions); err == nil && reply.Answers == nil {
			reply.Decision = schema.Deny
		}
		return reply, err
	}
	for reply.Decision == "" {
		line, err := p.read(ctx, "Allow? [y]es, for the [s]ession, [n]o, [c]ancel the job: ", (*term.Terminal).ReadLine)
		if err != nil {
			return reply, err
		}
		reply.Decision = choices[strings.ToLower(strings.TrimSpace(line))]
	}
	for reply.Decision.Allows() && needsForm(a) && reply.Content == nil {
		line, err := p.read(ctx, "The form, as a JSON object: ", (*term.Terminal).ReadLine)
		if err != nil {
			return reply, err
		}
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "{") && json.Valid([]byte(line)) {
			reply.Content = json.RawMessage(line)
		}
	}
	return reply, nil
}

// answers returns nil if the person declines to answer.
func (p *Prompt) answers(ctx context.Context, questions []schema.Question) (map[string]schema.Answer, error) {
	answers := map[string]schema.Answer{}
	for _, q := range questions {
		if len(questions) > 1 {
			p.screen.question(q)
		}
		label, how := "Answer (or - to decline): ", (*term.Terminal).ReadLine
		if len(q.Options) > 0 {
			label = "Answer (a number, your own words, or - to decline): "
		}
		if q.Secret {
			how = func(t *term.Terminal) (string, error) { return t.ReadPassword(label) }
		}
		for answers[q.ID] == nil {
			line, err := p.read(ctx, label, how)
			if line = strings.TrimSpace(line); err != nil || line == "-" {
				return nil, err
			}
			if n, err := strconv.Atoi(line); err == nil && n >= 1 && n <= len(q.Options) {
				line = q.Options[n-1].Label
			}
			if line != "" {
				answers[q.ID] = schema.Answer{line}
			}
		}
	}
	return answers, nil
}

func (p *Prompt) read(ctx context.Context, label string, how func(*term.Terminal) (string, error)) (string, error) {
	select {
	case <-time.After(settle - time.Since(p.withdrawn)):
	case <-ctx.Done():
		return "", ctx.Err()
	}
	fd := int(p.keyboard.Fd())
	before, err := term.MakeRaw(fd)
	if err != nil {
		return "", err
	}
	defer term.Restore(fd, before) //nolint:errcheck // nothing more can be done for the terminal
	if err := discardInput(p.keyboard); err != nil {
		return "", err
	}
	keys, err := cancelreader.NewReader(p.keyboard)
	if err != nil {
		return "", err
	}
	defer keys.Close()
	cancelled := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { keys.Cancel(); close(cancelled) })

	editor := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{keys, p.display}, label)
	_ = editor.SetSize(p.screen.size())
	line, err := how(editor)
	if !stop() {
		<-cancelled
		err, p.withdrawn = ctx.Err(), time.Now()
	}
	if err != nil {
		_, _ = p.display.WriteString("\r\n")
	}
	if errors.Is(err, io.EOF) {
		err = ErrInterrupted
	}
	return line, err
}
