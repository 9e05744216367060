package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/rig"
)

func (s *session) rollout() (path string, data []byte) {
	s.t.Helper()
	path = script.FindRollout(s.home, s.thread)
	data, err := os.ReadFile(path)
	assert.OK(s.t, err)
	return path, data
}

func (s *session) prompts() string {
	s.t.Helper()
	_, data := s.rollout()
	var texts []string
	for _, it := range script.Items(script.ParseRollout(data), script.UserMessage) {
		texts = append(texts, it.Text())
	}
	return strings.Join(texts, "|")
}

func TestRolloutAloneMovesAThread(t *testing.T) {
	a := setup(t)
	missing := "no rollout found for thread id " + a.thread
	assert.Equal(t, a.Try("thread/resume", a.with()).Error.Message, missing, "before the first turn")
	a.Call("thread/inject_items", a.with(`"items":[{"type":"message","role":"user","content":[]}]`))
	a.run("one")
	a.start(script.Hang)
	a.Await("item/completed")
	path, data := a.rollout()

	b := fake(t, rig.Dir(t))
	b.thread = a.thread
	assert.Equal(t, b.Try("thread/resume", b.with()).Error.Message, missing, "before the copy")
	dir := filepath.Join(b.home, "sessions", "any", "folder")
	assert.OK(t, os.MkdirAll(dir, 0o700))
	data = append(data, `{"torn":`...)
	assert.OK(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), data, 0o600))
	assert.Equal(t, rig.Decode[rig.Turn](t, b.list("thread/turns/list").Data[0]).Status, aborted, "the cut turn")
	b.Call("thread/resume", b.with(`"config":{"default_permissions":"job","permissions.job":{"extends":":workspace"}}`))
	b.run("three")

	assert.Equal(t, b.prompts(), "one|!hang|three", "prompts")
	_, grown := b.rollout()
	assert.Equal(t, bytes.HasPrefix(grown, data), true, "append-only")
	for i, r := range script.ParseRollout(grown) {
		assert.Equal(t, r.Ordinal, i, "ordinal")
	}
	first := b.list("thread/items/list", `"limit":3`)
	rest := b.list("thread/items/list", `"cursor":"`+first.NextCursor+`"`)
	assert.Equal(t, [3]any{len(first.Data), len(rest.Data), rest.NextCursor}, [3]any{3, 2, ""}, "pages")
}

func TestManyThreadsAtOnce(t *testing.T) {
	s := setup(t)
	s.Call("config/read", `{}`)
	s.Call("model/list", `{}`)
	answers := map[string]string{}
	for range 8 {
		answers[s.StartThread(`{}`)] = ""
	}
	s.start(script.Hang)
	for thread := range answers {
		s.Send("turn/start", `{"threadId":"`+thread+`","input":`+rig.Input(script.Say(thread))+`}`)
	}
	for range len(answers) {
		done := rig.Decode[struct {
			ThreadID string
			Turn     rig.Turn
		}](t, s.Await("turn/completed").Params)
		answers[done.ThreadID] = done.Turn.Answer()
	}
	for thread, answer := range answers {
		assert.Equal(t, answer, thread, "answer")
	}
}

func TestUnsubscribedTurnEndsUnheard(t *testing.T) {
	s := setup(t)
	turn := s.start(script.Hang)
	s.Await("turn/started")
	s.Call("thread/unsubscribe", s.with())
	s.interrupt(turn)
	s.Await("thread/closed")
	assert.Equal(t, s.saw("turn/completed"), false, "turn/completed")
	assert.Equal(t, s.interrupt(turn).Error.Message, "thread not found: "+s.thread, "after unloading")
}

// finish reads to the end of a turn without parsing, to measure the sender alone.
func finish(b *testing.B, s *session) {
	for {
		line, _ := s.Stdout.ReadSlice('\n') // a long line comes in pieces
		if len(line) == 0 {
			b.Fatal("the app-server ended")
		}
		if bytes.HasPrefix(line, []byte(`{"method":"turn/completed"`)) {
			return
		}
	}
}

func benchmark(b *testing.B, prompt, unit string, each int) {
	s := open(b, rig.Build(b, script.Package), rig.Dir(b))
	s.thread = s.StartThread(`{}`)
	for b.Loop() {
		s.Send("turn/start", s.with(`"input":`+rig.Input(prompt)))
		finish(b, s)
	}
	b.ReportMetric(float64(b.N*each)/b.Elapsed().Seconds(), unit)
}

func BenchmarkFlood(b *testing.B) { benchmark(b, script.Flood(200_000), "deltas/s", 200_000) }

func BenchmarkTurn(b *testing.B) { benchmark(b, "hi", "turns/s", 1) }
