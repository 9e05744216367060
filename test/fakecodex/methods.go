package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

// params holds the parameters of every method; no two clash.
type params struct {
	ClientInfo   struct{ Name, Version string }
	Capabilities struct{ OptOutNotificationMethods []string }

	ThreadID, TurnID, ExpectedTurnID, ProcessID string
	ClientUserMessageID                         string
	Input                                       []script.Part
	Items                                       []json.RawMessage

	Cwd, Model, ModelProvider, Sandbox, Permissions, ApprovalsReviewer string
	ApprovalPolicy, SandboxPolicy                                      *json.RawMessage
	Config                                                             map[string]any
	Ephemeral, ExcludeTurns, IncludeTurns                              bool

	Cursor, SortDirection, ItemsView string
	Limit                            int
}

// A method sends its own reply, or returns an error for the server to send.
type method func(s *server, id json.RawMessage, p *params) error

type threadMethod func(th *thread, id json.RawMessage, p *params) error

var methods = map[string]method{
	"initialize":                           initialize,
	"config/read":                          aboutModel(configJSON),
	"model/list":                           aboutModel(modelListJSON),
	"account/read":                         readAccount,
	"thread/start":                         startThread,
	"thread/resume":                        resumeThread,
	"thread/unsubscribe":                   unsubscribe,
	"thread/loaded/list":                   listLoaded,
	"thread/read":                          onStored(readThread),
	"thread/turns/list":                    onStored(listTurns),
	"thread/items/list":                    onStored(listItems),
	"thread/inject_items":                  onLoaded(injectItems),
	"thread/backgroundTerminals/list":      onLoaded(listTerminals),
	"thread/backgroundTerminals/clean":     onLoaded(cleanTerminals),
	"thread/backgroundTerminals/terminate": onLoaded(terminateTerminal),
	"turn/start":                           onLoaded(startTurn),
	"turn/steer":                           onLoaded(steerTurn),
	"turn/interrupt":                       onLoaded(interruptTurn),
}

func onLoaded(m threadMethod) method {
	return func(s *server, id json.RawMessage, p *params) error {
		th := s.threads[p.ThreadID]
		if th == nil {
			return fmt.Errorf("thread not found: %s", p.ThreadID)
		}
		return m(th, id, p)
	}
}

func onStored(m threadMethod) method {
	return func(s *server, id json.RawMessage, p *params) error {
		th := s.threads[p.ThreadID]
		if th == nil {
			th = s.readThread(p.ThreadID)
		}
		if th == nil {
			return fmt.Errorf("thread not loaded: %s", p.ThreadID)
		}
		return m(th, id, p)
	}
}

func initialize(s *server, id json.RawMessage, p *params) error {
	if s.client != "" {
		return errors.New("Already initialized") //nolint:staticcheck // Codex's wording
	}
	s.client, s.optOut = cmp.Or(p.ClientInfo.Name, "unknown"), map[string]bool{}
	for _, name := range p.Capabilities.OptOutNotificationMethods {
		s.optOut[name] = true
	}
	family, system := "unix", strings.Replace(runtime.GOOS, "darwin", "macos", 1)
	if system == "windows" {
		family = system
	}
	agent := fmt.Sprintf("%s/%s (%s; %s) unknown (%[1]s; %[5]s)", s.client, s.cfg.Fake.Version, system, runtime.GOARCH, p.ClientInfo.Version)
	s.reply(id, `{"userAgent":%s,"codexHome":%s,"platformFamily":"%s","platformOs":"%s"}`, quote(agent), quote(s.home), family, system)
	return nil
}

func aboutModel(template string) method {
	return func(s *server, id json.RawMessage, _ *params) error {
		s.reply(id, template, quote(s.cfg.Model))
		return nil
	}
}

func readAccount(s *server, id json.RawMessage, _ *params) error {
	s.reply(id, `{"account":null,"userId":null,"requiresOpenaiAuth":false,"workspaceRouting":null}`)
	return nil
}

func startThread(s *server, id json.RawMessage, p *params) error {
	th := s.newThread(newID())
	th.configure(p)
	th.ephemeral, th.subscribed, th.status = p.Ephemeral, true, idle
	s.threads[th.id] = th
	rendered := threadJSON(th, false)
	s.reply(id, `{"thread":%s,%s,"multiAgentMode":"explicitRequestOnly"}`, rendered, settingsJSON(th))
	s.notify("thread/started", `{"thread":%s}`, rendered)
	return nil
}

func resumeThread(s *server, id json.RawMessage, p *params) error {
	th := s.threads[p.ThreadID]
	// As in Codex, a loaded thread ignores new settings and changes to its file,
	// unless it has no subscriber and the request has a config.
	if th != nil && !th.subscribed && th.running == nil && p.Config != nil {
		th.unload()
		th = nil
	}
	cold := th == nil
	if cold {
		th = s.readThread(p.ThreadID)
	}
	if th == nil || th.ephemeral || th.ordinal == 0 {
		return fmt.Errorf("no rollout found for thread id %s", p.ThreadID)
	}
	th.subscribed = true
	if cold {
		s.threads[th.id] = th
		th.rollout()
		th.configure(p)
		th.setStatus(idle)
	}
	s.reply(id, `{"thread":%s,%s,"collaborationMode":{"mode":"default","settings":{"model":%s,"reasoning_effort":null,`+
		`"developer_instructions":null}},"multiAgentMode":"explicitRequestOnly","initialTurnsPage":null,`+
		`"turnsBackwardsCursor":null,"itemsBackwardsCursor":null}`, threadJSON(th, !p.ExcludeTurns), settingsJSON(th), quote(th.model))
	if cold && len(th.turns) > 0 {
		th.sendUsage(th.turns[len(th.turns)-1].id)
	}
	return nil
}

func unsubscribe(s *server, id json.RawMessage, p *params) error {
	th := s.threads[p.ThreadID]
	switch {
	case th == nil:
		s.reply(id, `{"status":"notLoaded"}`)
	case !th.subscribed:
		s.reply(id, `{"status":"notSubscribed"}`)
	default:
		s.reply(id, `{"status":"unsubscribed"}`)
		delay := time.Duration(s.cfg.UnloadDelay) * time.Second
		th.subscribed, th.unloadAt = false, time.Now().Add(delay)
		th.unloadIfDue()
		s.after(delay, th.unloadIfDue)
	}
	return nil
}

func readThread(th *thread, id json.RawMessage, p *params) error {
	th.s.reply(id, `{"thread":%s,"readState":null}`, threadJSON(th, p.IncludeTurns))
	return nil
}

func injectItems(th *thread, id json.RawMessage, p *params) error {
	for _, item := range p.Items {
		th.record("response_item", script.Payload{Injected: item})
	}
	th.s.reply(id, `{}`)
	return nil
}

// page renders the data and nextCursor of a listing. A cursor is an index from
// the oldest entry, so it holds while the list grows.
func page[T any](all []T, p *params, direction string, render func(T) string) string {
	i, step := 0, 1
	if cmp.Or(p.SortDirection, direction) == "desc" {
		i, step = len(all)-1, -1
	}
	if n, err := strconv.Atoi(p.Cursor); err == nil {
		i = n
	}
	var data []T
	next := null
	for ; i >= 0 && i < len(all); i += step {
		if len(data) == cmp.Or(p.Limit, 25) {
			next = quote(strconv.Itoa(i))
			break
		}
		data = append(data, all[i])
	}
	return `"data":` + list(data, render) + `,"nextCursor":` + next
}

func listLoaded(s *server, id json.RawMessage, p *params) error {
	p.Limit = cmp.Or(p.Limit, len(s.threads))
	s.reply(id, `{%s}`, page(slices.Sorted(maps.Keys(s.threads)), p, "asc", quote))
	return nil
}

func listTurns(th *thread, id json.RawMessage, p *params) error {
	th.s.reply(id, `{%s,"backwardsCursor":null}`, page(th.turns, p, "desc", func(h *turnHistory) string {
		return h.listed(cmp.Or(p.ItemsView, "summary"))
	}))
	return nil
}

func listItems(th *thread, id json.RawMessage, p *params) error {
	type entry struct {
		turnID string
		*script.Item
	}
	var entries []entry
	for _, h := range th.turns {
		if p.TurnID != "" && p.TurnID != h.id {
			continue
		}
		for _, it := range h.items {
			entries = append(entries, entry{h.id, it})
		}
	}
	th.s.reply(id, `{%s,"backwardsCursor":null}`, page(entries, p, "asc", func(e entry) string {
		return fmt.Sprintf(`{"turnId":"%s","item":%s,"startedAtMs":%d,"completedAtMs":%d}`, e.turnID, itemJSON(e.Item), e.StartedAtMs, e.CompletedAtMs)
	}))
	return nil
}

func listTerminals(th *thread, id json.RawMessage, p *params) error {
	th.s.reply(id, `{%s}`, page(th.commands, p, "asc", func(c *command) string {
		return fmt.Sprintf(`{"itemId":"%s","processId":"%s","command":%s,"cwd":%s,"osPid":null,"cpuPercent":null,"rssKb":null}`,
			c.item.ID, c.item.ProcessID, quote(c.item.Command), quote(c.item.Cwd))
	}))
	return nil
}

func cleanTerminals(th *thread, id json.RawMessage, _ *params) error {
	th.s.reply(id, `{}`)
	th.killCommands()
	return nil
}

func terminateTerminal(th *thread, id json.RawMessage, p *params) error {
	i := slices.IndexFunc(th.commands, func(c *command) bool { return c.item.ProcessID == p.ProcessID })
	th.s.reply(id, `{"terminated":%t}`, i >= 0)
	if i >= 0 {
		th.commands[i].end(script.Killed)
	}
	return nil
}

const maxInput = 1 << 20

func userMessage(p *params) (*script.Item, error) {
	chars := 0
	for _, part := range p.Input {
		chars += utf8.RuneCountInString(part.Text)
	}
	if chars > maxInput {
		return nil, &rpcError{-32602, fmt.Sprintf("Input exceeds the maximum length of %d characters.", maxInput),
			`"data":{"input_error_code":"input_too_large"},`}
	}
	return &script.Item{Type: script.UserMessage, ID: newID(), ClientID: p.ClientUserMessageID, Content: p.Input}, nil
}

func startTurn(th *thread, id json.RawMessage, p *params) error {
	prompt, err := userMessage(p)
	if err != nil {
		return err
	}
	th.configure(p)
	if t := th.running; t != nil {
		t.steer(prompt)
		t.acknowledge(id)
		return nil
	}
	th.startTurn(id, prompt)
	return nil
}

func steerTurn(th *thread, id json.RawMessage, p *params) error {
	steer, err := userMessage(p)
	t := th.running
	switch {
	case err != nil:
		return err
	case p.ExpectedTurnID == "":
		return errors.New("expectedTurnId must not be empty")
	case t == nil:
		return errors.New("no active turn to steer")
	case t.id != p.ExpectedTurnID:
		return fmt.Errorf("expected active turn id `%s` but found `%s`", p.ExpectedTurnID, t.id)
	case len(p.Input) == 0:
		return errors.New("input must not be empty")
	}
	t.steer(steer)
	th.s.reply(id, `{"turnId":"%s"}`, t.id)
	return nil
}

func interruptTurn(th *thread, id json.RawMessage, p *params) error {
	t := th.running
	switch {
	case t == nil && p.TurnID == "":
		th.s.reply(id, `{}`)
	case t == nil, !t.started && p.TurnID != "":
		return errors.New("no active turn to interrupt")
	case p.TurnID != "" && p.TurnID != t.id:
		return fmt.Errorf("expected active turn id %s but found %s", p.TurnID, t.id)
	case t.ignoreInterrupts == quietly:
	case t.ignoreInterrupts == openly:
		th.s.reply(id, `{}`)
	default:
		t.interrupts = append(t.interrupts, id)
		t.end(aborted)
	}
	return nil
}
