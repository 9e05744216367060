package codex

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/test/assert"
)

func TestHandshakeChecksTheVersion(t *testing.T) {
	for version, want := range map[string]error{
		"0.144.5": ErrVersion, "0.99.0": ErrVersion, MinVersion: nil, "0.1000.0-alpha.1": nil, "1.0.0": nil, "0.0.0": nil,
	} {
		c, _, err := connectPeer(t, overPipes, Options{}, version)
		wantErr(t, err, want)
		if err == nil {
			wantEqual(t, c.Version()+" "+c.Home(), version+" /home")
		} else if !strings.Contains(err.Error(), version) {
			t.Errorf("%v does not name the version", err)
		}
	}
}

func TestCallsAreCappedAndAnsweredInAnyOrder(t *testing.T) {
	overBoth(t, Options{MaxInFlight: 3}, func(t *testing.T, c *Client, p *peer) {
		var results []<-chan error
		for i := range 12 {
			results = append(results, background(func() error {
				thread, err := c.ReadThread(testContext(t), fmt.Sprint(i))
				if err == nil && thread.ID != fmt.Sprint(i) {
					err = fmt.Errorf("call %d got the reply of %s", i, thread.ID)
				}
				return err
			}))
		}
		for range 4 {
			batch := []sent{p.expect("thread/read"), p.expect("thread/read"), p.expect("thread/read")}
			c.mu.Lock()
			inFlight := len(c.calls)
			c.mu.Unlock()
			wantEqual(t, inFlight, 3)
			for _, m := range slices.Backward(batch) {
				p.reply(m, `{"thread":`+strings.Replace(string(m.Params), "threadId", "id", 1)+`}`)
			}
		}
		for _, result := range results {
			assert.OK(t, receive(t, result))
		}
	})
}

func TestTransientRefusalsAreRetried(t *testing.T) {
	overBoth(t, Options{}, func(t *testing.T, c *Client, p *peer) {
		const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
		done := background(func() error {
			_, err := c.ResumeThread(WithTrace(testContext(t), parent, ""), "t", ThreadOptions{Config: json.RawMessage("{\n}")})
			return err
		})
		p.refuse(p.expect("thread/resume"), codeOverloaded, "Server overloaded; retry later.")
		p.refuse(p.expect("thread/resume"), -32600, "thread t is closing; retry thread/resume after the thread is closed")
		m := p.expect("thread/resume")
		wantEqual(t, string(m.Params), `{"threadId":"t","excludeTurns":true,"config":{}}`)
		wantEqual(t, string(m.Trace), `{"traceparent":"`+parent+`"}`)
		p.reply(m, `{"thread":{"id":"t"},"approvalPolicy":{"granular":{"rules":true}}}`)
		assert.OK(t, receive(t, done))
	})
}

func TestUnansweredCallEndsAlone(t *testing.T) {
	overBoth(t, Options{CallTimeout: 2 * time.Second, MaxInFlight: 1}, func(t *testing.T, c *Client, p *peer) {
		wantErr(t, c.Interrupt(testContext(t), "t", "u"), ErrTimeout)
		p.reply(p.expect("turn/interrupt"), "{}")

		ctx, cancel := context.WithCancel(t.Context())
		done := background(func() error { return c.Interrupt(ctx, "t", "u") })
		p.expect("turn/interrupt")
		cancel()
		wantErr(t, receive(t, done), context.Canceled)
		p.settle(c)
	})
}

func TestEndOfConnectionReachesEveryone(t *testing.T) {
	overBoth(t, Options{}, func(t *testing.T, c *Client, p *peer) {
		f := subscribe(t, c, "t")
		done := background(func() error { return c.Interrupt(testContext(t), "t", "u") })
		p.expect("turn/interrupt")
		p.delta("t", "i", "last words")
		assert.OK(t, p.wire.Close())
		wantErr(t, receive(t, done), ErrClosed)
		wantErr(t, f.end(), ErrClosed)
		wantEqual(t, f.text(MessageDelta), "last words")
		receive(t, c.Done())
		wantErr(t, c.Interrupt(testContext(t), "t", "u"), ErrClosed)
		_, err := c.Subscribe("other")
		wantErr(t, err, ErrClosed)
	})
}

func TestLoadedThreadsFollowsPages(t *testing.T) {
	overBoth(t, Options{}, func(t *testing.T, c *Client, p *peer) {
		var ids []string
		load := func() (err error) { ids, err = c.LoadedThreads(testContext(t)); return err }
		done := background(load)
		p.reply(p.expect("thread/loaded/list"), `{"data":["a","b"],"nextCursor":"1"}`)
		m := p.expect("thread/loaded/list")
		wantEqual(t, string(m.Params), `{"cursor":"1","limit":100}`)
		p.reply(m, `{"data":["b","c"],"nextCursor":null}`)
		assert.OK(t, receive(t, done))
		wantEqual(t, ids, []string{"a", "b", "c"})

		done = background(load)
		for _, cursor := range "121" {
			p.reply(p.expect("thread/loaded/list"), `{"data":["a"],"nextCursor":"`+string(cursor)+`"}`)
		}
		if err := receive(t, done); err == nil || !strings.Contains(err.Error(), "repeated the cursor") {
			t.Fatalf("got %v", err)
		}
	})
}

func TestRefusalsMatchOneSentinelEach(t *testing.T) {
	cases := map[error]*RPCError{
		ErrOverloaded:    {Code: codeOverloaded},
		ErrNoActiveTurn:  {Message: "no active turn to interrupt"},
		ErrTurnMismatch:  {Message: "expected active turn id X but found Y"},
		ErrNotSteerable:  {Message: "failed to submit turn input: ActiveTurnNotSteerable { turn_kind: Compact }"},
		ErrActiveWriter:  {Message: "thread X already has an active writer"},
		ErrThreadClosing: {Message: "thread X is closing; retry thread/resume after the thread is closed"},
		ErrNoProvider:    {Data: json.RawMessage(`{"type":"modelProviderNotConfigured"}`)},
	}
	for want, refusal := range cases {
		for sentinel := range cases {
			wantEqual(t, errors.Is(refusal, sentinel), errors.Is(want, sentinel))
		}
	}
}
