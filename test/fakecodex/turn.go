package main

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

// manner says whether a turn commits a fault, and whether it gives any sign.
type manner int

const (
	never manner = iota
	openly
	quietly
)

// turn is a running turn. Its methods need the server's lock.
type turn struct {
	s  *server
	th *thread
	id string

	startAfter                     time.Duration
	replyLast                      bool
	noCompletion, ignoreInterrupts manner

	steps      []step
	steers     []*script.Item
	questions  []*question
	interrupts []json.RawMessage // ids to answer at the end
	items      int
	started    bool
	answered   bool
	outcome    string // set once the turn is to end early
	failure    json.RawMessage
	wake       chan struct{}
}

func (th *thread) startTurn(request json.RawMessage, prompt *script.Item) {
	t := &turn{s: th.s, th: th, id: newID(), wake: make(chan struct{}, 1)}
	th.running = t
	t.plan(prompt.Text())
	replyLast := t.replyLast
	if !replyLast {
		t.acknowledge(request)
	}
	go func() {
		t.s.mu.Lock()
		defer t.s.unlock()
		t.run(prompt)
		if replyLast {
			t.acknowledge(request)
		}
	}()
}

func (t *turn) acknowledge(request json.RawMessage) {
	t.s.reply(request, `{"turn":%s}`, turnJSON(&turnHistory{id: t.id, status: inProgress}, nil, "notLoaded", ""))
}

func (t *turn) run(prompt *script.Item) {
	if t.startAfter > 0 {
		t.pause(t.startAfter, nil)
	}
	t.started = true
	t.th.record("event_msg", script.Payload{Type: "task_started", TurnID: t.id})
	t.th.setStatus(active)
	t.th.notify("turn/started", `{"threadId":"%s","turn":%s}`, t.th.id, turnJSON(t.th.history(t.id), nil, "notLoaded", ""))
	if len(prompt.Content) > 0 {
		t.complete(t.start(prompt))
	}
	for t.live() {
		t.takeSteers()
		switch {
		case len(t.steps) > 0:
			next := t.steps[0]
			t.steps = t.steps[1:]
			next(t)
		case !t.answered:
			t.say(finalAnswer, script.DefaultAnswer)
		default:
			t.end(completed)
		}
	}
	t.finish()
}

func (t *turn) finish() {
	th, status := t.th, idle
	if t.outcome != completed {
		t.sendUsage() // the previous call's again, as in Codex
	}
	if t.outcome == failed {
		t.takeSteers()
		status = `{"type":"systemError"}`
	}
	th.record("event_msg", script.Payload{Type: "task_complete", TurnID: t.id, Status: t.outcome, Error: t.failure, ModelCalls: th.calls})
	th.running = nil
	for _, id := range t.interrupts {
		t.s.reply(id, `{}`)
	}

	if t.outcome == completed {
		t.markUnread()
	}
	if th.status = status; t.noCompletion != quietly {
		th.setStatus(status)
	}
	if t.outcome == failed {
		t.sendError(string(t.failure), false)
		t.markUnread()
	}
	if t.noCompletion == never {
		h := th.history(t.id)
		items, view := h.answer(), "summary"
		if t.outcome != completed {
			items, view = nil, "notLoaded"
		}
		th.notify("turn/completed", `{"threadId":"%s","turn":%s}`, th.id, turnJSON(h, items, view, ""))
	}
	for _, q := range t.questions {
		q.resolve()
	}
	th.unloadIfDue()
}

func (t *turn) markUnread() {
	t.s.notify("thread/readState/changed", `{"threadId":"%s","readState":{"firstUnread":{"type":"turn","turnId":"%s"},"revision":"%s"}}`,
		t.th.id, t.th.turns[0].id, newID())
}

func (t *turn) sendError(failure string, willRetry bool) {
	t.th.notify("error", `{"error":%s,"willRetry":%t,"threadId":"%s","turnId":"%s"}`, failure, willRetry, t.th.id, t.id)
}

func (t *turn) sendUsage() {
	t.th.sendUsage(t.id)
	t.th.notify("account/rateLimits/updated", rateLimitsJSON)
}

// endCall accounts for one model call.
func (t *turn) endCall() {
	t.th.calls++
	t.sendUsage()
}

func (t *turn) live() bool { return t.outcome == "" }

// end decides the outcome, unless one has been decided.
func (t *turn) end(outcome string) {
	if t.live() {
		t.outcome = outcome
		t.signal()
	}
}

func (t *turn) fail(info, message string) {
	t.failure = json.RawMessage(errorJSON(info, message))
	t.end(failed)
}

func (t *turn) steer(message *script.Item) {
	t.steers = append(t.steers, message)
	t.signal()
}

func (t *turn) takeSteers() {
	for _, message := range t.steers {
		t.complete(t.start(message))
		t.plan(message.Text())
	}
	t.steers = nil
}

func (t *turn) signal() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// wait gives up the lock until done is true. It is false if the turn ends first.
func (t *turn) wait(done func() bool) bool {
	for t.live() && !done() {
		t.s.unlock()
		<-t.wake
		t.s.mu.Lock()
	}
	return t.live()
}

// pause waits for a duration, and calls meanwhile, if set, whenever it is woken.
func (t *turn) pause(d time.Duration, meanwhile func()) bool {
	deadline := time.Now().Add(d)
	defer time.AfterFunc(d, t.signal).Stop()
	return t.wait(func() bool {
		if meanwhile != nil {
			meanwhile()
		}
		return !time.Now().Before(deadline)
	})
}

// yield sends what is queued and lets requests and other turns in.
func (t *turn) yield() bool {
	t.s.unlock()
	t.s.mu.Lock()
	return t.live()
}

func (t *turn) itemID(prefix string) string {
	t.items++
	return fmt.Sprintf("%s_%s%d", prefix, t.id[len(t.id)-8:], t.items)
}

func (t *turn) start(it *script.Item) *script.Item {
	it.StartedAtMs = nowMs()
	t.th.notify("item/started", `{"item":%s,"threadId":"%s","turnId":"%s","startedAtMs":%d}`, itemJSON(it), t.th.id, t.id, it.StartedAtMs)
	return it
}

func (t *turn) complete(it *script.Item) {
	it.CompletedAtMs = nowMs()
	t.th.record("event_msg", script.Payload{Type: "item_completed", TurnID: t.id, Item: it})
	t.announce(it)
}

func (t *turn) announce(it *script.Item) {
	t.th.notify("item/completed", `{"item":%s,"threadId":"%s","turnId":"%s","contentTokenCount":null,"completedAtMs":%d}`,
		itemJSON(it), t.th.id, t.id, it.CompletedAtMs)
}

// delta takes the text already quoted.
func (t *turn) delta(method string, it *script.Item, quoted string) {
	t.th.notify(method, `{"threadId":"%s","turnId":"%s","itemId":"%s","delta":%s}`, t.th.id, t.id, it.ID, quoted)
}
