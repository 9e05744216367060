package client_test

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/natstest"
)

func TestAWatchGoesOnFromTheStartOfANewStream(t *testing.T) {
	// The new stream is shorter than the old one, or longer.
	for _, later := range []string{"x", "vwxyz"} {
		t.Run(later, func(t *testing.T) {
			t.Parallel()
			server := natstest.New(t)
			fleet, proxy := clienttest.New(t, server.URL()), natstest.NewProxy(t, server.Addr())
			c, err := client.New(natstest.Connect(t, proxy.URL()))
			if err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			emit := func(text string) {
				for _, letter := range text {
					fleet.Emit("s", "j", &schema.TokenMessage{Item: "m", Text: string(letter)})
				}
			}
			expect := func(next func() (client.Event, error, bool), text string) (last client.Cursor) {
				t.Helper()
				for _, letter := range text {
					event, err, _ := next()
					if token, _ := event.Data.(*schema.TokenMessage); token == nil || token.Text != string(letter) {
						t.Fatalf("got %+v (%v), want %c", event.Data, err, letter)
					}
					last = event.Cursor
				}
				return last
			}

			live, stop := iter.Pull2(c.Watch(ctx, client.WatchOptions{Session: "s"}))
			defer stop()
			emit("abc")
			saved := expect(live, "abc").String()

			proxy.Refuse()
			if err := fleet.JS.DeleteStream(ctx, fleet.Prefix.EventsStream()); err != nil {
				t.Fatal(err)
			}
			fleet = clienttest.New(t, server.URL()) // the session's sequence starts again too
			emit(later)
			proxy.Resume()
			expect(live, later)

			// The same stream after a restart is not read twice.
			if err := server.Restart(); err != nil {
				t.Fatal(err)
			}
			emit("!")
			expect(live, "!")

			cursor, err := client.ParseCursor(saved)
			if err != nil {
				t.Fatal(err)
			}
			resumed, stop := iter.Pull2(c.Watch(ctx, client.WatchOptions{Session: "s", After: cursor}))
			defer stop()
			expect(resumed, later+"!")
		})
	}
}
