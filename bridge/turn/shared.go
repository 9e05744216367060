package turn

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/turnbridge/turnbridge/codex"
)

// ErrAnsweredElsewhere is why an approval's context ends when another client of
// the server has answered it.
var ErrAnsweredElsewhere = errors.New("another client answered first")

// Shared is set for a thread that other clients use too. Whatever is theirs is
// left alone: their requests, commands and sub-agents, and their turns.
type Shared struct {
	// Follow names a turn of theirs to relay, in place of starting one.
	Follow string
	// Backlog holds that turn's events that were taken already.
	Backlog []codex.Event

	guest     bool // the turn is theirs
	known     bool // whose it is
	muted     bool // it is theirs, and our input has not joined it yet
	terminals []codex.Terminal
	agents    sync.Map // of this turn, by thread
}

// admits reports whether an event is this turn's to handle.
func (s *Shared) admits(r *run, ev *codex.Event) bool {
	if ev.ThreadID != r.thread {
		if ev.Kind == codex.TurnStarted && ev.Turn.RootTurnID == r.id {
			s.agents.Store(ev.ThreadID, true)
		}
		if _, ours := s.agents.Load(ev.ThreadID); !ours {
			return false
		}
	} else if ev.TurnID == r.id && ev.Item != nil && ev.Item.Type == codex.ItemUserMessage {
		// If they started a turn just before we did, our input has joined theirs.
		ours := ev.Item.ClientID == r.Options.ClientID
		if !s.known {
			s.known, s.guest, s.muted = true, !ours, !ours
		}
		s.muted = s.muted && !ours
	}
	switch ev.Kind {
	case codex.Requested:
		return !s.guest && (ev.ThreadID != r.thread || ev.TurnID == "" || ev.TurnID == r.id)
	case codex.TurnCompleted:
		return true
	}
	return !s.muted
}

const haltPause = 20 * time.Millisecond

// halt stops our turn by its id, and only the commands that it started.
func (s *Shared) halt(ctx context.Context, r *run) error {
	for {
		_ = r.Client.Interrupt(ctx, r.thread, r.id) // refused before the turn has started, and after its end
		turns, err := r.Client.ListTurns(ctx, r.thread, 1, codex.ItemsNone)
		if err != nil {
			return err
		}
		terminals, err := r.Client.ListTerminals(ctx, r.thread)
		if err != nil {
			return err
		}
		terminals = slices.DeleteFunc(terminals, func(t codex.Terminal) bool { return slices.Contains(s.terminals, t) })
		for _, terminal := range terminals {
			if err := r.Client.EndTerminal(ctx, r.thread, terminal.ProcessID); err != nil {
				return err
			}
		}
		if len(terminals) == 0 && (len(turns) == 0 || turns[0].ID != r.id || turns[0].Status != codex.StatusInProgress) {
			return nil
		}
		select {
		case <-time.After(haltPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
