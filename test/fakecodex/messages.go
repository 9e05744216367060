package main

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

// floodBatch is the number of deltas in one write: about a pipe's capacity.
const floodBatch = 256

func (t *turn) startMessage(phase string) *script.Item {
	return t.start(&script.Item{Type: script.AgentMessage, ID: t.itemID("msg"), Phase: phase})
}

func (t *turn) messageDelta(it *script.Item, text string) {
	method := "item/agentMessage/delta"
	if t.s.cfg.Fake.PeerDeltas {
		method = "agent/message/delta"
	}
	t.delta(method, it, quote(text))
}

func (t *turn) completeMessage(it *script.Item, text string) {
	it.Content = []script.Part{{Type: "text", Text: text}}
	t.complete(it)
	t.endCall()
	t.answered = t.answered || it.Phase == finalAnswer
}

func (t *turn) say(phase, text string) {
	it := t.startMessage(phase)
	t.messageDelta(it, text)
	t.completeMessage(it, text)
}

// flood encodes one batch of lines, and then only overwrites their deltas.
func (t *turn) flood(n int) {
	it := t.startMessage(finalAnswer)
	t.s.flush()
	placeholder := strings.Repeat("#", script.FloodDeltaSize)
	t.messageDelta(it, placeholder)
	size, offset := len(t.s.out), bytes.Index(t.s.out, []byte(placeholder))
	batch := bytes.Repeat(t.s.out, floodBatch)
	t.s.out = t.s.out[:0]

	// The size is 0 if the client does not want deltas.
	for sent := 0; sent < n && size > 0; sent += floodBatch {
		count := min(floodBatch, n-sent)
		for i := range count {
			script.AppendFloodDelta(batch[:i*size+offset], sent+i)
		}
		if t.th.subscribed {
			t.s.write(batch[:count*size])
		}
		if !t.yield() {
			return
		}
	}
	t.completeMessage(it, script.FloodText(n))
}

func (t *turn) paced(n int, interval time.Duration) {
	it := t.startMessage(finalAnswer)
	var text strings.Builder
	begin := time.Now()
	for i := range n {
		if !t.yield() || !t.pause(time.Until(begin.Add(time.Duration(i)*interval)), nil) {
			return
		}
		delta := strconv.FormatInt(time.Now().UnixNano(), 10) + " "
		t.messageDelta(it, delta)
		t.s.flush()
		text.WriteString(delta)
	}
	t.completeMessage(it, text.String())
}

func (t *turn) chatter() {
	it := t.startMessage(commentary)
	for t.pause(10*time.Millisecond, t.takeSteers) {
		t.messageDelta(it, "and ")
	}
}

func (t *turn) retry(message string) {
	t.messageDelta(t.startMessage(finalAnswer), "cut short")
	t.sendError(errorJSON(`{"responseStreamDisconnected":{"httpStatusCode":null}}`, message), true)
}
