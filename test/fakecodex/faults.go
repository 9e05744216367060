package main

import (
	"time"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

// freeze keeps the server's lock for ever.
func (t *turn) freeze() {
	t.s.frozen.Store(true)
	t.s.flush()
	for {
		time.Sleep(time.Hour)
	}
}

func (t *turn) garbage() {
	for _, line := range []string{
		"thread 'main' printed this", "", "\xff\xfe\x00", "null", "[1,2]", "{}",
		`{"method":"item/started","params":{"item":`,
		`{"method":7}`,
		`{"method":"item/completed","params":"text"}`,
		`{"id":"nobody asked","result":{}}`,
	} {
		t.s.send("%s", line)
	}
}

// longLine leaves the padding out of the history, so that the thread can still be read.
func (t *turn) longLine(size int) {
	it := t.startCommand("print a long line", false)
	it.Status, it.ExitCode, it.CompletedAtMs = completed, new(0), nowMs()
	t.th.record("event_msg", script.Payload{Type: "item_completed", TurnID: t.id, Item: it})
	long := *it
	long.Output = script.FloodText(size/script.FloodDeltaSize + 1)
	t.announce(&long)
	t.endCall()
}

// novelties are what a newer Codex might send. None enters the history.
var novelties = map[string]step{
	"method": func(t *turn) {
		t.th.notify("item/future/delta", `{"threadId":"%s","turnId":"%s","itemId":"%s","delta":{"pixels":3}}`, t.th.id, t.id, t.itemID("new"))
	},
	"item": func(t *turn) {
		it := t.start(&script.Item{Type: "futureItem", ID: t.itemID("new")})
		it.CompletedAtMs = nowMs()
		t.announce(it)
	},
	"field": func(t *turn) {
		it := t.startMessage(commentary)
		t.delta("item/agentMessage/delta", it, `"new field","future":{"delta":"decoy","threadId":"decoy"}`)
		t.completeMessage(it, "new field")
	},
	"enum": func(t *turn) {
		t.th.setStatus(`{"type":"active","activeFlags":["waitingOnFuture"]}`)
		it := t.startCommand("true", false)
		it.Status, it.CompletedAtMs = "futureStatus", nowMs()
		t.announce(it)
		it = t.startMessage("future_phase")
		t.messageDelta(it, "new phase")
		it.Content, it.CompletedAtMs = []script.Part{{Type: "text", Text: "new phase"}}, nowMs()
		t.announce(it)
		t.th.setStatus(active)
	},
}
