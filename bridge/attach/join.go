package attach

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/turnbridge/turnbridge/codex"
)

// searchTurns bounds how far back a history is searched for mail.
const searchTurns = 100

// Joined is a thread whose events this client gets.
type Joined struct {
	Client   *codex.Client
	Events   *codex.Subscription
	Settings codex.Settings
	LastTurn string // the newest turn, if there is one
	// Active is the turn that is running, and Backlog its events so far.
	Active  string
	Backlog []codex.Event
}

// Join subscribes to a thread. One that is only stored is loaded if wake is
// set, under the permissions last seen, or else read-only.
func (b Bounds) Join(ctx context.Context, client *codex.Client, id string, seen *Permissions, wake bool) (*Joined, error) {
	thread, err := b.Find(ctx, client, id)
	if err != nil {
		return nil, err
	}
	var options codex.ThreadOptions
	if thread.Status.Type == codex.ThreadNotLoaded {
		if !wake {
			return nil, ErrNotLoaded
		}
		if seen != nil {
			if refusal := b.Check(seen); refusal != nil {
				return nil, refusal
			}
		}
		options = seen.options(thread.Cwd)
	}
	j := &Joined{Client: client}
	if j.Events, err = client.Subscribe(id); err != nil {
		return nil, err
	}
	if err := j.resume(ctx, options, wake); err != nil {
		j.Events.Close()
		return nil, err
	}
	return j, nil
}

func (j *Joined) resume(ctx context.Context, options codex.ThreadOptions, wake bool) error {
	id := j.Events.ThreadID()
	loaded, err := j.Client.ResumeThread(ctx, id, options)
	if errors.Is(err, codex.ErrNoRollout) {
		// Nobody has typed in it yet, and Codex lets a thread be joined only once it is stored.
		if !wake {
			return ErrNotLoaded
		}
		note := []codex.Message{{Role: "developer", Text: "Messages may also reach this thread through turnbridge."}}
		if err = j.Client.InjectItems(ctx, id, note); err == nil {
			loaded, err = j.Client.ResumeThread(ctx, id, options)
		}
	}
	if err != nil {
		return err
	}
	j.Settings = loaded.Settings
	turns, err := j.Client.ListTurns(ctx, id, 1, codex.ItemsNone)
	if len(turns) > 0 {
		if j.LastTurn = turns[0].ID; loaded.Status.Type == codex.ThreadActive && turns[0].Status == codex.StatusInProgress {
			j.Active = j.LastTurn
		}
	}
	return err
}

// Catch reads the events that have come while no turn was being followed, up
// to the start of one. An error means that the thread must be joined again.
func (j *Joined) Catch() error {
	if j.Active != "" {
		return nil
	}
	events, err := j.Events.Take(nil)
	for i, ev := range events {
		switch {
		case ev.ThreadID != j.Events.ThreadID():
		case ev.Kind == codex.SettingsUpdated:
			j.Settings = *ev.Settings
		case ev.Kind == codex.ThreadClosed:
			return ErrNotLoaded
		case ev.Kind == codex.TurnStarted:
			j.Active, j.LastTurn, j.Backlog = ev.TurnID, ev.TurnID, events[i:]
			return nil
		}
	}
	return err
}

// UserTexts shows each input in the history, from the newest turn back to the
// one named.
func (j *Joined) UserTexts(ctx context.Context, since string, show func(string)) error {
	id := j.Events.ThreadID()
	turns, err := j.Client.ListTurns(ctx, id, searchTurns, codex.ItemsNone)
	for _, turn := range turns {
		items, err := j.Client.ListItems(ctx, id, turn.ID)
		if err != nil {
			return err
		}
		for _, item := range items {
			show(item.UserText())
		}
		if turn.ID == since {
			break
		}
	}
	return err
}

// Prompt returns the input that started the active turn, if Codex shows it soon.
func (j *Joined) Prompt(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if len(j.Backlog) == 0 {
		items, _ := j.Client.ListItems(ctx, j.Events.ThreadID(), j.Active)
		if at := slices.IndexFunc(items, func(it codex.Item) bool { return it.Type == codex.ItemUserMessage }); at >= 0 {
			return items[at].UserText()
		}
	}
	for read := 0; ; {
		for ; read < len(j.Backlog); read++ {
			if ev := j.Backlog[read]; ev.TurnID == j.Active && ev.Item != nil {
				return ev.Item.UserText()
			}
		}
		select {
		case <-j.Events.Ready():
		case <-ctx.Done():
			return ""
		}
		backlog, err := j.Events.Take(j.Backlog)
		if err != nil {
			return ""
		}
		j.Backlog = backlog
	}
}
