package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

type thread struct {
	s                *server
	id, path         string
	ephemeral        bool
	created, updated time.Time

	cwd, model, provider, reviewer     string
	approval, sandbox, profile, status string // JSON

	// Like Codex, a loaded thread keeps its file open and never reads it again.
	file    *os.File
	torn    bool
	ordinal int
	turns   []*turnHistory
	calls   int

	subscribed bool
	unloadAt   time.Time
	running    *turn
	commands   []*command
}

// turnHistory is a turn as the rollout tells it.
type turnHistory struct {
	id, status         string
	failure            json.RawMessage
	startedMs, endedMs int64
	items              []*script.Item
}

func (s *server) newThread(id string) *thread {
	now := time.Now()
	cwd, _ := os.Getwd()
	name := "rollout-" + now.Format("2006-01-02T15-04-05") + "-" + id + ".jsonl"
	return &thread{
		s: s, id: id, path: filepath.Join(s.home, "sessions", name), created: now, updated: now,
		cwd: cwd, model: s.cfg.Model, provider: "mock", reviewer: "user",
		approval: `"on-request"`, sandbox: sandboxJSON("read-only", false), profile: null, status: notLoaded,
	}
}

// readThread reads a stored thread without loading it, or returns nil.
func (s *server) readThread(id string) *thread {
	th := s.newThread(id)
	th.path = script.FindRollout(s.home, id)
	data, err := os.ReadFile(th.path)
	records := script.ParseRollout(data)
	if err != nil || len(records) == 0 {
		return nil
	}
	for _, r := range records {
		th.apply(r)
	}
	th.torn = !bytes.HasSuffix(data, []byte("\n"))
	for _, h := range th.turns {
		if h.status == inProgress {
			h.status = aborted
		}
	}
	return th
}

// record appends to the rollout, which does not exist before the first record.
func (th *thread) record(kind string, p script.Payload) {
	if th.ordinal == 0 && kind != "session_meta" {
		th.record("session_meta", script.Payload{ID: th.id, Cwd: th.cwd})
	}
	r := script.Record{Timestamp: time.Now().UTC(), Ordinal: th.ordinal, Type: kind, Payload: p}
	th.apply(r)
	if th.ephemeral {
		return
	}
	line := encode(r)
	if th.torn {
		line, th.torn = append([]byte("\n"), line...), false
	}
	if _, err := th.rollout().Write(line); err != nil {
		fatal(err)
	}
}

func (th *thread) rollout() *os.File {
	if th.file == nil {
		if err := os.MkdirAll(filepath.Dir(th.path), 0o700); err != nil {
			fatal(err)
		}
		th.file = openAppend(th.path)
	}
	return th.file
}

// apply is the only way that history changes, whether it is being made or read.
func (th *thread) apply(r script.Record) {
	p := r.Payload
	th.ordinal, th.updated = r.Ordinal+1, r.Timestamp
	if r.Type == "session_meta" {
		th.created, th.cwd = r.Timestamp, p.Cwd
	}
	if p.Type == "task_started" {
		th.turns = append(th.turns, &turnHistory{id: p.TurnID, status: inProgress, startedMs: r.Timestamp.UnixMilli()})
	}
	h := th.history(p.TurnID)
	switch {
	case h == nil:
	case p.Item != nil:
		h.items = append(h.items, p.Item)
	case p.Type == "task_complete":
		h.status, h.failure, h.endedMs, th.calls = p.Status, p.Error, r.Timestamp.UnixMilli(), p.ModelCalls
	}
}

func (th *thread) history(turnID string) *turnHistory {
	for _, h := range slices.Backward(th.turns) {
		if h.id == turnID {
			return h
		}
	}
	return nil
}

// answer returns the turn's last agent message, as a list of one or none.
func (h *turnHistory) answer() []*script.Item {
	for i, it := range slices.Backward(h.items) {
		if it.Type == script.AgentMessage {
			return h.items[i : i+1]
		}
	}
	return nil
}

// listed renders the turn for a listing. A summary is its prompt and its answer.
func (h *turnHistory) listed(view string) string {
	items := h.items
	switch view {
	case "notLoaded":
		items = nil
	case "summary":
		items = h.answer()
		if len(h.items) > 0 && h.items[0].Type == script.UserMessage {
			items = slices.Concat(h.items[:1], items)
		}
	}
	return turnJSON(h, items, view, `,"metadata":null`)
}

// configure applies a request's settings. They are only reported back.
func (th *thread) configure(p *params) {
	th.cwd, th.model = cmp.Or(p.Cwd, th.cwd), cmp.Or(p.Model, th.model)
	th.provider, th.reviewer = cmp.Or(p.ModelProvider, th.provider), cmp.Or(p.ApprovalsReviewer, th.reviewer)
	if p.ApprovalPolicy != nil {
		th.approval = string(*p.ApprovalPolicy)
	}
	profile := cmp.Or(p.Permissions, setting[string](p.Config, "default_permissions"))
	switch {
	case p.SandboxPolicy != nil:
		th.sandbox = string(*p.SandboxPolicy)
	case p.Sandbox != "":
		network := p.Sandbox == "workspace-write" && setting[bool](p.Config, "sandbox_workspace_write.network_access")
		th.sandbox, th.profile = sandboxJSON(p.Sandbox, network), null
	case profile != "":
		extends := setting[string](p.Config, "permissions."+profile+".extends")
		th.sandbox = sandboxJSON(cmp.Or(extends, profile), setting[bool](p.Config, "permissions."+profile+".network.enabled"))
		th.profile = fmt.Sprintf(`{"id":%s,"extends":%s}`, quote(profile), quoteOrNull(extends))
	}
}

// setting finds a dotted path in a config object, whose keys may hold dots too.
func setting[T comparable](config map[string]any, path string) (value T) {
	if v, ok := config[path].(T); ok {
		return v
	}
	for key, v := range config {
		if rest, ok := strings.CutPrefix(path, key+"."); ok {
			table, _ := v.(map[string]any)
			value = cmp.Or(value, setting[T](table, rest))
		}
	}
	return value
}

// notify sends what only a subscriber hears.
func (th *thread) notify(method, format string, args ...any) {
	if th.subscribed {
		th.s.notify(method, format, args...)
	}
}

func (th *thread) setStatus(status string) {
	th.status = status
	th.s.notify("thread/status/changed", `{"threadId":"%s","status":%s}`, th.id, status)
}

func (th *thread) sendUsage(turnID string) {
	if th.calls > 0 {
		th.notify("thread/tokenUsage/updated", `{"threadId":"%s","turnId":"%s","tokenUsage":{"total":%s,"last":%s,"modelContextWindow":258400}}`,
			th.id, turnID, usageJSON(th.calls), usageJSON(1))
	}
}

func (th *thread) unloadIfDue() {
	if th.s.threads[th.id] == th && !th.subscribed && th.running == nil && !time.Now().Before(th.unloadAt) {
		th.unload()
		th.setStatus(notLoaded)
		th.s.notify("thread/closed", `{"threadId":"%s"}`, th.id)
	}
}

func (th *thread) unload() {
	th.killCommands()
	if th.file != nil {
		_ = th.file.Close()
	}
	delete(th.s.threads, th.id)
}
