package archive

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

// owner is a real Codex with a home of its own.
type owner struct {
	fixture
	client    *codex.Client
	home, cwd string
}

func newOwner(f fixture, m *model.Server) owner {
	home := rig.Home(f.TB, m)
	client, err := codex.Spawn(f.Context(), codex.Command{Path: rig.Codex(f.TB).Native, Home: home}, codex.Options{})
	assert.OK(f, err)
	f.Cleanup(func() { client.Close() })
	return owner{fixture: f, client: client, home: home, cwd: rig.Dir(f.TB)}
}

// run takes the session as a worker does, and runs one turn.
func (o owner) run(mark Mark, prompt string) (next Mark, fetched bool) {
	o.Helper()
	ctx, cancel := context.WithTimeout(o.Context(), 2*time.Minute)
	defer cancel()
	_, fetched, err := o.Restore(ctx, "s", mark, o.home)
	assert.OK(o, err)
	var loaded codex.LoadedThread
	options := codex.ThreadOptions{Cwd: o.cwd, ApprovalPolicy: codex.ApprovalNever}
	if mark.Thread == "" {
		loaded, err = o.client.StartThread(ctx, options)
	} else {
		assert.OK(o, o.client.Unload(ctx, mark.Thread))
		loaded, err = o.client.ResumeThread(ctx, mark.Thread, options)
	}
	assert.OK(o, err)
	mark.Thread = loaded.ID
	events, err := o.client.Subscribe(loaded.ID)
	assert.OK(o, err)
	defer events.Close()
	_, err = o.client.StartTurn(ctx, loaded.ID, codex.TurnOptions{Input: []codex.Input{codex.Text(prompt)}})
	for done := false; err == nil && !done; {
		select {
		case <-events.Ready():
			var batch []codex.Event
			batch, err = events.Take(nil)
			done = slices.ContainsFunc(batch, func(e codex.Event) bool { return e.Kind == codex.TurnCompleted })
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	assert.OK(o, err)
	mark, err = o.Append(ctx, "s", mark, loaded.Path, nil)
	assert.OK(o, err)
	return mark, fetched
}

func TestASessionMovesAndReturns(t *testing.T) {
	f, m, modelOfB := setup(t, natstest.New(t).URL()), rig.Model(t), rig.Model(t)
	a, b := newOwner(f, m), newOwner(f, modelOfB)
	prompts := []string{"on-a", "on-b", "back-on-a"}
	for _, prompt := range append(prompts, "deposed") {
		steps := []model.Handler{model.Exec("echo output-" + prompt), model.Say("answer-" + prompt)}
		m.On(prompt, steps...)
		modelOfB.On(prompt, steps...)
	}
	mark, _ := a.run(Mark{}, prompts[0])
	a.run(mark, "deposed") // archived, but never recorded
	mark, fetchedByB := b.run(mark, prompts[1])
	mark, fetchedByA := a.run(mark, prompts[2])
	_, fetchedAgain := a.run(mark, "last")
	if !fetchedByB || !fetchedByA || fetchedAgain {
		t.Errorf("fetched by B %v, by A %v, by A again %v; want true, true, false", fetchedByB, fetchedByA, fetchedAgain)
	}

	last, err := m.WaitPrompt(t.Context(), "last")
	assert.OK(t, err)
	if got := last.UserTexts(); !slices.Equal(got, append(prompts, "last")) {
		t.Errorf("the model saw the prompts %q", got)
	}
	if got := last.AssistantTexts(); !slices.Equal(got, []string{"answer-on-a", "answer-on-b", "answer-back-on-a"}) {
		t.Errorf("the model saw the answers %q", got)
	}
	var tools []string
	for _, item := range last.Input {
		if strings.HasPrefix(item.Type, "function_call") {
			tools = append(tools, item.Arguments+item.Output.Text())
		}
	}
	if len(tools) != 2*len(prompts) {
		t.Fatalf("the model saw the calls and outputs %q", tools)
	}
	for i, text := range tools {
		if !strings.Contains(text, "output-"+prompts[i/2]) {
			t.Errorf("call or output %d is %q", i, text)
		}
	}
}

// BenchmarkSession times a session of a real turn's lines, repeated.
func BenchmarkSession(b *testing.B) {
	f := setup(b, natstest.New(b).URL())
	o := newOwner(f, rig.Model(b))
	first, _ := o.run(Mark{}, "one")
	second, _ := o.run(first, "two")
	path, _, err := f.Restore(b.Context(), "s", second, o.home)
	assert.OK(b, err)
	all, err := os.ReadFile(path)
	assert.OK(b, err)
	text := string(all[first.Size:second.Size])

	for _, turns := range []int{10, 1000} {
		session, home, mark := fmt.Sprint("s", turns), b.TempDir(), Mark{}
		for range turns {
			mark = f.turn(session, mark, home, text)
		}
		path := grow(b, home, "")
		measure := func(name string, op func() error) {
			b.Run(fmt.Sprintf("%d-turns/%s", turns, name), func(b *testing.B) {
				for b.Loop() {
					assert.OK(b, op())
				}
				b.ReportMetric(float64(mark.Size), "history-bytes")
			})
		}
		appendOnce := func() error { _, err := f.Append(b.Context(), session, mark, path, nil); return err }
		restore := func() error { _, _, err := f.Restore(b.Context(), session, mark, home); return err }
		measure("restore", func() error { assert.OK(b, RemoveLocal(mark, home)); return restore() })
		measure("restore-current", restore)
		measure("append-nothing", appendOnce)
		grow(b, home, text)
		measure("append", appendOnce)
	}
	last, err := f.history.GetLastMsgForSubject(b.Context(), f.private.History("s1000"))
	assert.OK(b, err)
	b.Run("bare-publish", func(b *testing.B) {
		for b.Loop() {
			_, err := f.js.Publish(b.Context(), last.Subject, last.Data)
			assert.OK(b, err)
		}
	})
}
