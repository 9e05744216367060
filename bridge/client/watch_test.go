package client_test

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/assert"
)

func TestALiveWatchStartsWhenItIsCalled(t *testing.T) {
	b := setup(t)
	b.Emit("s", "j", token("old"))
	events := b.c.Watch(b.Ctx, client.WatchOptions{})
	b.Emit("s", "j", token("a"))
	got := ""
	for event, err := range events {
		assert.OK(t, err)
		if got += brief(event); len(got) > 1 {
			break
		}
		b.proxy.Cut()
		b.Emit("other", "j", token("b"))
	}
	assert.Equal(t, got, "ab")
}

func TestAReplayIsFilteredOrderedAndResumable(t *testing.T) {
	b := setup(t)
	replay := func(o client.WatchOptions, want string) []client.Event {
		t.Helper()
		o.Replay, o.StopAtEnd = true, true
		return transcript(t, b.c.Watch(b.Ctx, o), want)
	}
	replay(client.WatchOptions{}, "")

	a, late := b.Event("s", "j", token("a")), b.Event("s", "j", token("late"))
	result := b.Event("s", "j", finished(client.Ref{Seq: 1}, "a"))
	b.Publish(a, a)
	b.Emit("t", "k", token("t"))
	b.NewOwner("s")
	b.Emit("s", "next", token("b"))
	b.Publish(late, result, result)
	for _, id := range []string{"w2", "w1", "w2"} {
		b.Publish(schema.Event{ID: id, Source: "w", Type: schema.TypeWorkerStarted, Session: subjects.NoSession, Data: &schema.WorkerStarted{}})
	}
	assert.Must(b.Events.Put(b.Ctx, "codex.events.s.token.message", nil))

	all := replay(client.WatchOptions{}, "a t b )a worker.started worker.started")
	replay(client.WatchOptions{After: all[1].Cursor, Type: "turn.*"}, ")a")
	one := replay(client.WatchOptions{Session: "s"}, "a b )a")
	replay(client.WatchOptions{Session: "s", After: one[0].Cursor}, "b )a")
	replay(client.WatchOptions{Session: "s", After: one[1].Cursor}, ")a")
	replay(client.WatchOptions{Session: subjects.NoSession}, "worker.started worker.started")
	replay(client.WatchOptions{Since: time.Now().Add(time.Hour)}, "")

	for _, bad := range []client.WatchOptions{{Session: ">"}, {Type: "turn.>"}, {Type: "a b.c"}} {
		_, err := collect(b.c.Watch(b.Ctx, bad))
		is(t, err, client.ErrInvalid)
	}
}

func TestAReplayReadsOnlyALittleAheadOfItsReader(t *testing.T) {
	b := setup(t, patient)
	const events, size = 40, 500_000
	for range events {
		b.Emit("s", "j", token(strings.Repeat("x", size)))
	}
	read := uint64(0)
	for _, err := range b.c.Watch(b.Ctx, client.WatchOptions{Replay: true, StopAtEnd: true}) {
		assert.OK(t, err)
		assert.OK(t, b.nc.Flush())
		if read++; b.nc.Stats().InBytes > read*size+6<<20 {
			t.Fatalf("%d bytes came for %d events", b.nc.Stats().InBytes, read)
		}
	}
	assert.Equal(t, read, events)
}

func TestLookUpsPageAndFailClearly(t *testing.T) {
	b := setup(t)
	_, err := b.c.Workers(b.Ctx)
	is(t, err, client.ErrNoWorker, "codex.api.workers")

	clienttest.Answer(b.Fleet, subjects.LookupSessions, func(q schema.ListQuery) any {
		return map[string]schema.Page[schema.SessionSummary]{
			"":  {Items: []schema.SessionSummary{{Session: "a"}}, Next: "1"},
			"1": {Next: "2"},
			"2": {Items: []schema.SessionSummary{{Session: "b"}}},
		}[q.Next]
	})
	sessions := assert.Must(collect(b.c.Sessions(b.Ctx)))
	assert.Equal(t, len(sessions), 2)
	assert.Equal(t, sessions[1].Session, "b")

	clienttest.Answer(b.Fleet, subjects.LookupApprovals, func(schema.ListQuery) any { return schema.Page[int]{Next: "stuck"} })
	if _, err := collect(b.c.Approvals(b.Ctx, "")); err == nil {
		t.Fatal("a list without end gave no error")
	}

	files := assert.Must(b.JS.CreateOrUpdateObjectStore(b.Ctx, jetstream.ObjectStoreConfig{Bucket: b.Prefix.FilesBucket()}))
	assert.Must(files.PutString(b.Ctx, "p", "diff --git"))
	clienttest.Answer(b.Fleet, subjects.LookupSession, func(q schema.SessionQuery) any {
		return map[string]any{
			"changed": schema.SessionSummary{Repo: "r", Patch: subjects.Dataref(b.Prefix.FilesBucket(), "p")},
			"clean":   schema.SessionSummary{Repo: "r"},
			"plain":   schema.SessionSummary{},
		}[q.Session]
	})
	assert.Equal(t, string(assert.Must(b.c.Patch(b.Ctx, "changed"))), "diff --git")
	assert.Equal(t, string(assert.Must(b.c.Patch(b.Ctx, "clean"))), "")
	_, err = b.c.Patch(b.Ctx, "plain")
	is(t, err, client.ErrNotFound, "no checkout")
	_, err = b.c.Patch(b.Ctx, "unknown")
	is(t, err, client.ErrNotFound, "no such session")
}
