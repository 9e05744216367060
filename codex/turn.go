package codex

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// Input is one part of a user's message.
type Input struct {
	Type string `json:"type"`
	Text string `json:"text"`
	URL  string `json:"url,omitempty"`
	Path string `json:"path,omitempty"`
}

// Text is input of text. A message may have 1,048,576 characters in all.
func Text(text string) Input { return Input{Type: "text", Text: text} }

// Image is input of an image in a data URL.
func Image(url string) Input { return Input{Type: "image", URL: url} }

// LocalImage is input of an image file, which Codex reads outside the sandbox.
func LocalImage(path string) Input { return Input{Type: "localImage", Path: path} }

// TurnOptions describe a turn. Model and Effort stay in force for later turns.
type TurnOptions struct {
	Input []Input `json:"input"`
	// ClientID comes back in the user's message item once that is in the history. Codex does not deduplicate by it.
	ClientID     string          `json:"clientUserMessageId,omitempty"`
	Model        string          `json:"model,omitempty"`
	Effort       string          `json:"effort,omitempty"`
	OutputSchema json.RawMessage `json:"outputSchema,omitempty"`
}

type startTurnParams struct {
	ThreadID string `json:"threadId"`
	TurnOptions
}

type startTurnResult struct {
	Turn Turn `json:"turn"`
}

// StartTurn returns the id of the new turn, whose events may be queued before
// it does. On a busy thread it is a steer, and returns the running turn's id.
func (c *Client) StartTurn(ctx context.Context, threadID string, opts TurnOptions) (turnID string, err error) {
	if opts.Input == nil {
		opts.Input = []Input{}
	}
	var result startTurnResult
	err = c.call(ctx, threadID, "turn/start", startTurnParams{threadID, opts}, &result)
	if err == nil && result.Turn.ID == "" {
		err = errors.New("codex: turn/start: the reply names no turn")
	}
	return result.Turn.ID, err
}

type steerParams struct {
	ThreadID string  `json:"threadId"`
	TurnID   string  `json:"expectedTurnId"`
	ClientID string  `json:"clientUserMessageId,omitempty"`
	Input    []Input `json:"input"`
}

// Steer offers input to a running turn. Success means only that it is queued:
// it is in the history when a user's message item with this clientID arrives,
// and is lost if the turn is interrupted first.
func (c *Client) Steer(ctx context.Context, threadID, turnID, clientID string, input ...Input) error {
	return c.call(ctx, threadID, "turn/steer", steerParams{threadID, turnID, clientID, append([]Input{}, input...)}, nil)
}

type interruptParams struct {
	ThreadID string `json:"threadId"`
	TurnID   string `json:"turnId"`
}

// Interrupt ends a turn, but not its commands or sub-agents: see [Client.Halt].
// Until the turn's TurnStarted it fails with [ErrNoActiveTurn]. An empty turnID
// has no such gap; it means whichever turn is active, if any.
func (c *Client) Interrupt(ctx context.Context, threadID, turnID string) error {
	return c.call(ctx, threadID, "turn/interrupt", interruptParams{threadID, turnID}, nil)
}

// CleanTerminals tells Codex to kill a thread's running commands. It does not wait for that.
func (c *Client) CleanTerminals(ctx context.Context, threadID string) error {
	return c.call(ctx, threadID, "thread/backgroundTerminals/clean", threadParams{threadID}, nil)
}

type terminalParams struct {
	ThreadID  string `json:"threadId"`
	ProcessID string `json:"processId"`
}

// EndTerminal kills one of a thread's running commands.
func (c *Client) EndTerminal(ctx context.Context, threadID, processID string) error {
	return c.call(ctx, threadID, "thread/backgroundTerminals/terminate", terminalParams{threadID, processID}, nil)
}

var errStillBusy = fmt.Errorf("%w: the thread has not stopped", ErrTimeout)

// Halt stops whichever turn is active in a thread, kills the thread's commands,
// and returns once there is neither. A thread that is not loaded has no turn.
// Sub-agents are threads of their own: halt each of [Subscription.Agents].
//
// Codex can lose track of a sandboxed command that is interrupted as it starts,
// and never sees one that has detached itself. On a spawned server, except on
// Windows, Halt finds both by the thread's id in their environment.
func (c *Client) Halt(ctx context.Context, threadID string) error {
	return c.retry(ctx, errStillBusy, func(*timeout) error {
		busy, err := c.askToHalt(ctx, threadID)
		if c.proc != nil && c.life.Err() == nil && c.proc.killMarked("CODEX_THREAD_ID="+threadID) {
			busy = true
		}
		if err != nil && !errors.Is(err, ErrThreadNotFound) {
			return err
		}
		if busy {
			return errStillBusy
		}
		return nil
	})
}

func (c *Client) askToHalt(ctx context.Context, threadID string) (busy bool, err error) {
	if err := c.Interrupt(ctx, threadID, ""); err != nil && !errors.Is(err, ErrNoActiveTurn) {
		return false, err
	}
	// The status is read first: once no turn is active, no command can begin after the cleaning.
	thread, err := c.ReadThread(ctx, threadID)
	if err != nil {
		return false, err
	}
	if err := c.CleanTerminals(ctx, threadID); err != nil {
		return false, err
	}
	running, err := c.ListTerminals(ctx, threadID)
	return len(running) > 0 || thread.Status.Type == ThreadActive, err
}
