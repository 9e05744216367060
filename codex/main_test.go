package codex

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/rig"
)

// patience is how long a test waits for what must happen.
const patience = 60 * time.Second

// roles are the other programs that the test binary can be, by its first argument.
var roles = map[string]func(args []string){"watchdog": RunWatchdog}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		roles[os.Args[1]](os.Args[2:])
	}
	rig.Main(m)
}

func testWatchdog() []string {
	self, _ := os.Executable()
	return []string{self, "watchdog"}
}

func testContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	return ctx
}

func receive[T any](t testing.TB, ch <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-ch:
	case <-time.After(patience):
		t.Fatal("waited in vain")
	}
	return v
}

// feed reads a subscription one event at a time.
type feed struct {
	*Subscription
	t       testing.TB
	waiting []Event
	seen    []Event
}

func subscribe(t testing.TB, c *Client, thread string) *feed {
	t.Helper()
	s, err := c.Subscribe(thread)
	assert.OK(t, err)
	t.Cleanup(s.Close)
	return &feed{Subscription: s, t: t}
}

func (f *feed) next() (ev Event, err error) {
	f.t.Helper()
	for len(f.waiting) == 0 {
		receive(f.t, f.Ready())
		if f.waiting, err = f.Take(nil); err != nil {
			return ev, err
		}
	}
	ev, f.waiting = f.waiting[0], f.waiting[1:]
	f.seen = append(f.seen, ev)
	return ev, nil
}

// until returns the next event of a kind.
func (f *feed) until(kinds ...EventKind) Event {
	f.t.Helper()
	for {
		ev, err := f.next()
		assert.OK(f.t, err)
		if slices.Contains(kinds, ev.Kind) {
			return ev
		}
	}
}

// end reads to the subscription's error.
func (f *feed) end() error {
	f.t.Helper()
	for {
		if _, err := f.next(); err != nil {
			return err
		}
	}
}

// text joins the text of the events of a kind that have been read.
func (f *feed) text(kind EventKind) string {
	var all []byte
	for _, ev := range f.seen {
		if ev.Kind == kind {
			all = append(all, ev.Text...)
		}
	}
	return string(all)
}

func wantErr(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func wantEqual[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %.500s\nwant %.500s", fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	}
}
