package codex

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/test/assert"
)

func TestEventsAreDecoded(t *testing.T) {
	overBoth(t, Options{}, func(t *testing.T, c *Client, p *peer) {
		f := subscribe(t, c, "t")
		for _, test := range []struct {
			params string
			want   Event
		}{
			{`"turn":{"id":"u","status":"failed","error":{"message":"m","codexErrorInfo":{"httpConnectionFailed":{"httpStatusCode":401}}}}`,
				Event{Kind: TurnCompleted, TurnID: "u", Turn: &Turn{ID: "u", Status: StatusFailed, Error: &TurnError{Message: "m", Info: ErrorInfo{"httpConnectionFailed", 401}}}}},
			{`"error":{"message":"m","codexErrorInfo":"other"},"willRetry":true`,
				Event{Kind: ErrorReported, WillRetry: true, Error: &TurnError{Message: "m", Info: ErrorInfo{Kind: "other"}}}},
			{`"itemId":"i","delta":"d","summaryIndex":2`, Event{Kind: ReasoningSummaryDelta, ItemID: "i", Text: "d", Index: 2}},
			{`"itemId":"i","delta":"\ud83d\ude00","contentIndex":1`, Event{Kind: ReasoningDelta, ItemID: "i", Text: "😀", Index: 1}},
			{`"itemId":"i","message":"half"`, Event{Kind: MCPProgress, ItemID: "i", Text: "half"}},
			{`"explanation":"e","plan":[{"step":"s","status":"pending"}]`, Event{Kind: PlanUpdated, Text: "e", Plan: []PlanStep{{"s", "pending"}}}},
			{`"diff":"+x"`, Event{Kind: DiffUpdated, Text: "+x"}},
			{`"message":"w"`, Event{Kind: GuardianWarning, Text: "w"}},
			{`"fromModel":"a","toModel":"b","reason":"r"`, Event{Kind: ModelRerouted, Text: "model rerouted from a to b (r)"}},
			{`"reviewId":"r","targetItemId":"i","review":{"status":"denied"}`, Event{Kind: ReviewCompleted, ItemID: "i", Review: &Review{ID: "r", Status: "denied"}}},
			{`"threadSettings":{"approvalPolicy":"never","sandboxPolicy":{"type":"readOnly"}}`,
				Event{Kind: SettingsUpdated, Settings: &Settings{ApprovalPolicy: ApprovalNever, Sandbox: SandboxPolicy{Type: "readOnly"}}}},
			// From a newer Codex.
			{`"item":{"type":"hologram","status":{"a":1},"text":[1],"id":"i"},"extra":1`, Event{Kind: ItemStarted, ItemID: "i", Item: &Item{ID: "i", Type: "hologram"}}},
			{`"turn":{"durationMs":"long","error":{"codexErrorInfo":[]},"id":"u","status":"paused"}`,
				Event{Kind: TurnCompleted, TurnID: "u", Turn: &Turn{ID: "u", Status: "paused", Error: &TurnError{}}}},
		} {
			for _, garbage := range []string{"", "not json", "[1]", "null", `{"id":99,"result":1}`, `{"method":`, "\x00\xff"} {
				p.send("%s", garbage)
			}
			p.notify("thread/unheardOf", "t")
			p.notify(TurnCompleted, "t")
			p.notify(test.want.Kind, "somebody else's", test.params)
			p.notify(test.want.Kind, "t", test.params)
			ev, err := f.next()
			assert.OK(t, err)
			test.want.ThreadID = "t"
			wantEqual(t, ev, test.want)
		}
	})
}

func TestWaitingDeltasAreJoinedInOrder(t *testing.T) {
	overBoth(t, Options{}, func(t *testing.T, c *Client, p *peer) {
		f := subscribe(t, c, "t")
		p.delta("t", "a", "alone")
		wantEqual(t, f.until(MessageDelta).Text, "alone")

		long := strings.Repeat("x", 50<<10)
		for _, text := range []string{"1", `\ud83d\ude00`, `\n`} {
			p.delta("t", "a", text)
			p.delta("other", "a", "-")
		}
		p.delta("t", "b", "2")
		p.notify(Warning, "t", `"message":"3"`)
		for range 3 {
			p.delta("t", "b", long)
		}
		p.settle(c)
		events, err := f.Take(nil)
		assert.OK(t, err)
		var texts []string
		for _, ev := range events {
			texts = append(texts, ev.Text)
		}
		wantEqual(t, texts, []string{"1😀\n", "2", "3", long + long, long})
	})
}

func TestSubAgentsJoinTheirRootsQueue(t *testing.T) {
	overBoth(t, Options{}, func(t *testing.T, c *Client, p *peer) {
		f := subscribe(t, c, "t")
		_, err := c.Subscribe("t")
		wantErr(t, err, ErrSubscribed)
		p.notify(TurnStarted, "t", `"turn":{"id":"u"}`)
		p.notify(TurnStarted, "child", `"turn":{"id":"cu","rootTurnId":"u"}`)
		p.notify(TurnStarted, "grandchild", `"turn":{"id":"gu","rootTurnId":"cu"}`)
		p.notify(ItemCompleted, "child", `"item":{"tool":"spawnAgent","receiverThreadIds":["spawned"]}`)
		p.notify(ItemCompleted, "t", `"item":{"agentThreadId":"active"}`)
		p.notify(ItemStarted, "t", `"item":{"tool":"wait","receiverThreadIds":["stranger"]}`)
		p.notify(TurnStarted, "stranger", `"turn":{"id":"su","rootTurnId":"su"}`)
		p.notify(ThreadClosed, "active")
		p.askCommand(0, "grandchild")
		wantEqual(t, f.until(Requested).ThreadID, "grandchild")
		wantEqual(t, len(f.seen), 8)
		wantEqual(t, f.Agents(), []string{"child", "grandchild", "spawned"})

		f.Close()
		wantEqual(t, string(p.expect("").Result), `{"decision":"decline"}`)
		wantErr(t, f.end(), ErrClosed)
		c.mu.Lock()
		defer c.mu.Unlock()
		wantEqual(t, len(c.byThread)+len(c.byTurn)+len(c.subs), 0)
	})
}

func (p *peer) flood(thread string, events int) {
	for i := range events {
		p.notify(Warning, thread, fmt.Sprintf(`"message":"%d,"`, i))
	}
}

func (c *Client) isHeld() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.heldSince.IsZero()
}

func TestSlowConsumerFailsAlone(t *testing.T) {
	overBoth(t, Options{QueueBytes: 1000, Patience: 20 * time.Millisecond}, func(t *testing.T, c *Client, p *peer) {
		slow, other := subscribe(t, c, "slow"), subscribe(t, c, "other")
		p.askCommand(0, "slow")
		p.flood("slow", 100)
		p.delta("other", "i", "unharmed")
		wantEqual(t, other.until(MessageDelta).Text, "unharmed")
		wantEqual(t, string(p.expect("").Result), `{"decision":"decline"}`)
		wantErr(t, slow.end(), ErrOverflow)
		wantEqual(t, slow.text(Warning), "0,1,")
	})
}

func TestHeldReaderLosesNothingAndStopsTheClocks(t *testing.T) {
	const limit = 2 * time.Second
	overBoth(t, Options{QueueBytes: 1000, Patience: time.Hour, CallTimeout: limit, PingInterval: limit}, func(t *testing.T, c *Client, p *peer) {
		f := subscribe(t, c, "t")
		p.flood("t", 50)
		p.notify(ThreadClosed, "t")
		assert.Eventually(t, "the reader is held", c.isHeld)
		done := background(func() error { return c.Interrupt(testContext(t), "other", "u") })
		p.reply(p.expect("turn/interrupt"), "{}")
		if closedWithin(c.Done(), 2*limit+limit/4) || len(done) > 0 {
			t.Fatal("time ran out while the reader was held")
		}
		f.until(ThreadClosed)
		wantEqual(t, len(f.seen), 51)
		assert.OK(t, receive(t, done))
	})
}

func TestConsumerMayCallWhileItsQueueIsFull(t *testing.T) {
	overBoth(t, Options{QueueBytes: 1000, Patience: time.Hour}, func(t *testing.T, c *Client, p *peer) {
		subscribe(t, c, "t")
		p.flood("t", 10)
		assert.Eventually(t, "the reader is held", c.isHeld)
		done := background(func() error { return c.Interrupt(testContext(t), "t", "u") })
		p.reply(p.expect("turn/interrupt"), "{}")
		assert.OK(t, receive(t, done))

		p.flood("t", 1)
		assert.Eventually(t, "the reader is held again", c.isHeld)
		assert.OK(t, c.Close())
	})
}

func TestOversizeLineHarmsOnlyItsOwner(t *testing.T) {
	overBoth(t, Options{MaxLine: 600 << 10}, func(t *testing.T, c *Client, p *peer) {
		f, other := subscribe(t, c, "t"), subscribe(t, c, "other")
		huge := strings.Repeat(`\"}\\`, 130<<10)
		p.send(`{"method":"item/completed","params":{"item":{"type":"commandExecution","aggregatedOutput":"%s","id":"i","exitCode":3},"threadId":"t","turnId":"u"}}`, huge)
		ev := f.until(Oversize)
		wantEqual(t, fmt.Sprintln(ev.Method, ev.TurnID, ev.ItemID, ev.Item.Type, *ev.Item.ExitCode), "item/completed u i commandExecution 3\n")

		p.notify(TurnCompleted, "t", `"turn":{"items":[`+strings.Repeat(`{"id":"x"},`, 60<<10)+`{}],"id":"u","status":"completed"}`)
		wantEqual(t, *f.until(Oversize).Turn, Turn{ID: "u", Status: StatusCompleted, Items: []Item{}})

		p.send(`{"method":%q,"params":{"command":"%s","threadId":"t","itemId":"j"},"id":7}`, methodCommand, huge)
		wantEqual(t, f.until(Oversize), Event{Kind: Oversize, Method: methodCommand, ThreadID: "t", ItemID: "j"})
		refusal := p.expect("")
		wantEqual(t, fmt.Sprint(string(refusal.ID), refusal.Error.Code), "7-32602")

		done := background(func() error { _, err := c.ReadThread(testContext(t), "t"); return err })
		p.send(`{"result":{"thread":{"preview":"%s"}},"id":%s}`, huge, p.expect("thread/read").ID)
		wantErr(t, receive(t, done), ErrOversize)

		p.send("%s", strings.Repeat("garbage", 100<<10))
		fits := strings.Repeat("y", 590<<10)
		p.delta("other", "i", fits)
		wantEqual(t, other.until(MessageDelta, Oversize).Text, fits)
	})
}
