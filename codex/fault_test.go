package codex

import (
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/rig"
)

// faulty spawns the scripted app-server, and returns a way to start a turn of directives in a new thread.
func faulty(t *testing.T, opts Options) (*Client, func(directives string) *feed) {
	t.Parallel()
	cmd := Command{Path: rig.Build(t, "./test/fakecodex"), Home: rig.Dir(t), Watchdog: testWatchdog()}
	ctx := testContext(t)
	c, err := Spawn(ctx, cmd, opts)
	assert.OK(t, err)
	t.Cleanup(c.Kill)
	return c, func(directives string) *feed {
		thread, err := c.StartThread(ctx, ThreadOptions{})
		assert.OK(t, err)
		f := subscribe(t, c, thread.ID)
		assert.OK(t, errorOf(c.StartTurn(ctx, thread.ID, TurnOptions{Input: []Input{Text(directives)}})))
		return f
	}
}

func TestFloodArrivesWholeBesideAHugeLine(t *testing.T) {
	_, start := faulty(t, Options{Patience: patience})
	huge, flood := start("!garbage\n!line 20"), start("!flood 50000")
	answer := flood.until(TurnCompleted).Turn.Items[0].Text
	wantEqual(t, len(answer) > 50000, true)
	wantEqual(t, flood.text(MessageDelta), answer)
	wantEqual(t, huge.until(Oversize).Item.Type, ItemCommand)
	wantEqual(t, huge.until(TurnCompleted).Turn.Status, StatusCompleted)
}

func TestHaltDoesNotTrustAnIgnoredInterrupt(t *testing.T) {
	c, start := faulty(t, Options{CallTimeout: 3 * time.Second})
	f := start("!ignore-interrupts\n!hang")
	wantErr(t, c.Halt(testContext(t), f.ThreadID()), ErrTimeout)
}
