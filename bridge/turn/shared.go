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
	// Spared is set by Run to the commands that were running before its turn.
	Spared []string

	guest  bool     // the turn is theirs
	known  bool     // whose it is
	muted  bool     // it is theirs, and our input has not joined it yet
	agents sync.Map // of this turn, by thread
}

// Guest reports, after Run, whether the turn was theirs.
func (s *Shared) Guest() bool { return s.guest }

// admits reports whether an event is this turn's to handle.
func (s *Shared) admits(r *run, ev *codex.Event) bool {
	if ev.ThreadID != r.thread {
		if ev.Kind == codex.TurnStarted && ev.Turn.RootTurnID == r.id {
			s.agents.Store(ev.ThreadID, true)
		}
		if _, ours := s.agents.Load(ev.ThreadID); !ours {
			return false
		}
	} else if ev.TurnID == r.id && ev.Item != nil && ev.Item.Type != codex.ItemContextCompaction {
		// A turn of ours opens with our input. If they started one just before we
		// did, our input has joined theirs.
		ours := ev.Item.ClientID != "" && ev.Item.ClientID == r.Options.ClientID
		if !s.known {
			s.known, s.guest, s.muted = true, !ours, !ours
		}
		s.muted = s.muted && !ours
	}
	switch ev.Kind {
	case codex.Requested:
		return s.known && !s.guest && (ev.ThreadID != r.thread || ev.TurnID == "" || ev.TurnID == r.id)
	case codex.TurnCompleted:
		return true
	}
	return !s.muted
}

const haltPause = 20 * time.Millisecond

// StopShared stops one turn of a shared thread, and all commands but those spared.
func StopShared(ctx context.Context, client *codex.Client, thread, turnID string, spared []string) error {
	for {
		_ = client.Interrupt(ctx, thread, turnID) // refused before the turn has started, and after its end
		turns, err := client.ListTurns(ctx, thread, 1, codex.ItemsNone)
		if err != nil {
			return err
		}
		terminals, err := client.ListTerminals(ctx, thread)
		if err != nil {
			return err
		}
		terminals = slices.DeleteFunc(terminals, func(t codex.Terminal) bool { return slices.Contains(spared, t.ProcessID) })
		for _, terminal := range terminals {
			if err := client.EndTerminal(ctx, thread, terminal.ProcessID); err != nil {
				return err
			}
		}
		if len(terminals) == 0 && (len(turns) == 0 || turns[0].ID != turnID || turns[0].Status != codex.StatusInProgress) {
			return nil
		}
		select {
		case <-time.After(haltPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
