package turn

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

type itemKey struct{ thread, id string }

// item is a message or tool that has begun and not ended.
type item struct {
	order    int
	since    time.Time
	streamed int // bytes of a message already published
	phase    string
	tool     *schema.ToolStarted // nil for a message
}

func (r *run) open(key itemKey) *item {
	it := r.items[key]
	if it == nil {
		r.opened++
		it = &item{order: r.opened, since: time.Now()}
		r.items[key] = it
	}
	return it
}

func (r *run) itemStarted(ev *codex.Event, common schema.Common) {
	switch ev.Item.Type {
	case codex.ItemUserMessage:
		// New input cuts the message that was streaming.
		r.discardMessages(ev.ThreadID)
	case codex.ItemAgentMessage:
		r.open(itemKey{ev.ThreadID, ev.ItemID}).phase = ev.Item.Phase
	default:
		r.startTool(ev, common)
	}
}

// startTool returns nil if the item is not a tool.
func (r *run) startTool(ev *codex.Event, common schema.Common) *item {
	key := itemKey{ev.ThreadID, ev.ItemID}
	if it := r.items[key]; it != nil && it.tool != nil {
		return it
	}
	tool := toolOf(ev.Item)
	if tool == nil {
		return nil
	}
	it := r.open(key)
	tool.Common, it.tool = common, tool
	r.tools++
	r.Effects = true
	r.host.Emit(tool)
	return it
}

func (r *run) itemCompleted(ev *codex.Event, common schema.Common) {
	key := itemKey{ev.ThreadID, ev.ItemID}
	switch ev.Item.Type {
	case codex.ItemUserMessage:
		if common.Agent == "" {
			r.host.Shown(ev.Item.ClientID)
		}
	case codex.ItemAgentMessage:
		r.message(key, ev.Item, common)
	default:
		it := r.startTool(ev, common)
		if it == nil {
			return
		}
		delete(r.items, key)
		r.tools--
		done := &schema.ToolCompleted{
			Common: common, Item: key.id, Status: toolStatus(ev.Item), ExitCode: ev.Item.ExitCode,
			DurationMS: cmp.Or(ev.Item.DurationMs, time.Since(it.since).Milliseconds()),
		}
		if r.over && done.Status == schema.Failed {
			done.Status = schema.Aborted
		}
		output, cut := schema.CutText(toolOutput(ev.Item), schema.MaxToolOutput)
		done.Output, done.Truncated = strings.Clone(output), cut || common.Truncated
		r.host.Emit(done)
		r.host.Progressed()
	}
}

func (r *run) message(key itemKey, m *codex.Item, common schema.Common) {
	// Some messages come without deltas, and a reader of tokens must get them too.
	if streamed := r.open(key).streamed; streamed < len(m.Text) {
		r.host.Emit(&schema.TokenMessage{Common: common, Item: key.id, Text: m.Text[streamed:], Phase: m.Phase})
	}
	delete(r.items, key)
	r.host.Emit(&schema.MessageCompleted{Common: common, Item: key.id, Text: m.Text, Phase: m.Phase})
	if common.Agent != "" || m.Delivery == "async" || m.Phase == codex.PhaseCommentary {
		return
	}
	if common.Truncated {
		r.stop(schema.Errorf(schema.CodeCodexError, "the answer was too long to read whole; its text is in the token.message events"))
	}
	r.Text, r.final = m.Text, true
}

// recoverAnswer takes the answer from a turn that was read back, if it never arrived.
func (r *run) recoverAnswer(t *codex.Turn) {
	for i := len(t.Items) - 1; i >= 0 && !r.final; i-- {
		if m := &t.Items[i]; m.Type == codex.ItemAgentMessage {
			r.message(itemKey{r.thread, m.ID}, m, schema.Common{})
		}
	}
}

func (r *run) discardMessages(thread string) {
	r.closeItems(func(key itemKey, it *item) bool { return key.thread == thread && it.tool == nil })
}

// closeItems ends items that Codex never will.
func (r *run) closeItems(match func(itemKey, *item) bool) {
	for _, key := range slices.SortedFunc(maps.Keys(r.items), func(a, b itemKey) int { return r.items[a].order - r.items[b].order }) {
		it, common := r.items[key], r.common(key.thread)
		if !match(key, it) {
			continue
		}
		delete(r.items, key)
		if it.tool != nil {
			r.host.Emit(&schema.ToolCompleted{Common: common, Item: key.id, Status: schema.Aborted, DurationMS: time.Since(it.since).Milliseconds()})
		} else if it.streamed > 0 {
			r.host.Emit(&schema.MessageDiscarded{Common: common, Item: key.id})
		}
	}
}

// toolOf returns nil for an item that is not a tool.
func toolOf(it *codex.Item) *schema.ToolStarted {
	tool := &schema.ToolStarted{Item: it.ID, Name: cmp.Or(it.Tool, it.Type)}
	switch in := &tool.Input; it.Type {
	case codex.ItemCommand:
		tool.Kind, tool.Name, in.Command, in.Cwd = schema.KindCommand, "shell", it.Command, it.Cwd
	case codex.ItemFileChange:
		tool.Kind, tool.Name, in.Changes = schema.KindFileChange, "apply_patch", changesOf(it.Changes)
	case codex.ItemMCPToolCall:
		tool.Kind, tool.Name, in.Arguments = schema.KindMCP, it.Server+"."+it.Tool, it.Arguments
	case codex.ItemDynamicToolCall:
		tool.Kind, in.Arguments = schema.KindDynamic, it.Arguments
	case codex.ItemAgentToolCall:
		tool.Kind, in.Prompt = schema.KindAgent, it.Prompt
	case codex.ItemSubAgentActivity:
		tool.Kind, tool.Name, in.Path = schema.KindAgent, it.Kind, it.AgentPath
	case codex.ItemWebSearch:
		tool.Kind, tool.Name, in.Query = schema.KindWebSearch, "web_search", it.Query
	case codex.ItemImageView, codex.ItemImageGeneration:
		tool.Kind, in.Path, in.Prompt = schema.KindImage, cmp.Or(it.Path, it.SavedPath), it.RevisedPrompt
	case codex.ItemSleep:
		tool.Kind = it.Type
	default:
		// A newer item that has a status is something that runs.
		if it.Status == "" {
			return nil
		}
		tool.Kind = it.Type
	}
	return tool
}

func changesOf(changes []codex.FileChange) []schema.Change {
	var all []schema.Change
	for _, c := range changes {
		all = append(all, schema.Change{Path: c.Path, Kind: c.Kind.Type, MoveTo: c.Kind.MovePath, Diff: c.Diff})
	}
	return all
}

func toolStatus(it *codex.Item) schema.Status {
	switch it.Status {
	case "", codex.StatusCompleted:
		return schema.Completed
	case codex.StatusDeclined:
		return schema.Declined
	case codex.StatusInterrupted:
		return schema.Aborted
	}
	return schema.Failed
}

func toolOutput(it *codex.Item) string {
	if it.Error != nil {
		return it.Error.Message
	}
	var result struct {
		Content []struct{ Text string }
	}
	if json.Unmarshal(it.Result, &result) == nil {
		var texts []string
		for _, part := range result.Content {
			if part.Text != "" {
				texts = append(texts, part.Text)
			}
		}
		if len(texts) > 0 {
			return strings.Join(texts, "\n")
		}
	}
	for _, raw := range []json.RawMessage{it.Result, it.ContentItems, it.AgentsStates} {
		if len(raw) > 0 && string(raw) != "null" {
			return string(raw)
		}
	}
	return it.Output
}
