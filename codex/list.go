package codex

import (
	"context"
	"fmt"
	"slices"
)

const (
	pageSize = 100
	maxPages = 10_000
)

// ItemsView says how much of each turn [Client.ListTurns] returns.
type ItemsView string

// The views, from least to most.
const (
	ItemsNone    ItemsView = "notLoaded"
	ItemsSummary ItemsView = "summary" // The prompt and the final answer.
	ItemsFull    ItemsView = "full"
)

// listParams is the union of the params of the listing methods.
type listParams struct {
	ThreadID  string    `json:"threadId,omitempty"`
	TurnID    string    `json:"turnId,omitempty"`
	Cursor    string    `json:"cursor,omitempty"`
	Limit     int       `json:"limit,omitempty"`
	Direction string    `json:"sortDirection,omitempty"`
	ItemsView ItemsView `json:"itemsView,omitempty"`
}

type page[T any] struct {
	Data []T    `json:"data"`
	Next string `json:"nextCursor"`
}

// list follows a listing to its end, or until it has limit entries if that is positive.
func list[T any](ctx context.Context, c *Client, method string, params listParams, limit int) ([]T, error) {
	var all []T
	seen := map[string]bool{}
	for len(seen) < maxPages {
		var p page[T]
		if err := c.call(ctx, params.ThreadID, method, params, &p); err != nil {
			return nil, err
		}
		all = append(all, p.Data...)
		switch {
		case limit > 0 && len(all) >= limit:
			return all[:limit], nil
		case p.Next == "":
			return all, nil
		case seen[p.Next]:
			return nil, fmt.Errorf("codex: %s: the server repeated the cursor %q", method, p.Next)
		}
		seen[p.Next], params.Cursor = true, p.Next
	}
	return nil, fmt.Errorf("codex: %s: no end after %d pages", method, maxPages)
}

// LoadedThreads returns the id of each thread that the server has in memory, once.
func (c *Client) LoadedThreads(ctx context.Context) ([]string, error) {
	ids, err := list[string](ctx, c, "thread/loaded/list", listParams{Limit: pageSize}, 0)
	seen := make(map[string]bool, len(ids))
	return slices.DeleteFunc(ids, func(id string) bool {
		repeated := seen[id]
		seen[id] = true
		return repeated
	}), err
}

// ListTurns returns a thread's last turns, newest first; all of them if limit is 0.
func (c *Client) ListTurns(ctx context.Context, threadID string, limit int, view ItemsView) ([]Turn, error) {
	params := listParams{ThreadID: threadID, Limit: min(max(limit, 0), pageSize), Direction: "desc", ItemsView: view}
	return list[Turn](ctx, c, "thread/turns/list", params, limit)
}

type itemEntry struct {
	Item Item `json:"item"`
}

// ListItems returns the stored items of a turn, oldest first.
func (c *Client) ListItems(ctx context.Context, threadID, turnID string) ([]Item, error) {
	// Small pages, since one command's output can take megabytes.
	params := listParams{ThreadID: threadID, TurnID: turnID, Limit: 10, Direction: "asc"}
	entries, err := list[itemEntry](ctx, c, "thread/items/list", params, 0)
	var items []Item
	for _, entry := range entries {
		items = append(items, entry.Item)
	}
	return items, err
}

// Terminal is a command that is still running.
type Terminal struct {
	ItemID    string `json:"itemId"`
	ProcessID string `json:"processId"` // Codex's own handle, not the system's.
	Command   string `json:"command"`
	Cwd       string `json:"cwd"`
}

// ListTerminals returns a thread's running commands. They outlive their turn, interrupted or not.
func (c *Client) ListTerminals(ctx context.Context, threadID string) ([]Terminal, error) {
	return list[Terminal](ctx, c, "thread/backgroundTerminals/list", listParams{ThreadID: threadID}, 0)
}
