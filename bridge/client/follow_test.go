package client_test

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"pgregory.net/rapid"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/natstest"
)

const jetstreamCalls = "$JS.API.>"

func TestRunsCostNoJetStreamCall(t *testing.T) {
	b := setup(t, patient)
	calls := b.count(jetstreamCalls)
	runs := []*client.Run{b.run(hello), b.run(schema.Job{Prompt: "x", ID: "mine"}), b.run(hello)}
	for i, run := range runs {
		b.Emit("s", run.Ref.ID, &schema.SessionRestored{})
		b.Turn("s", run.Ref.ID, run.Ref.Seq, strconv.Itoa(i))
	}
	for i, run := range runs {
		transcript(t, run.Events(b.Ctx), fmt.Sprintf("session.restored ( %d )%d", i, i))
		assert.Equal(t, assert.Must(run.Wait(b.Ctx)).Text, strconv.Itoa(i))
	}
	assert.Equal(t, calls(), 0)
}

// readers gives each way of reading a job that is about to run.
func readers(t *testing.T, test func(*bench, client.Ref, iter.Seq2[client.Event, error]), options ...client.Option) {
	t.Parallel()
	for _, id := range []string{"", "named"} {
		job := schema.Job{Prompt: "x", ID: id}
		t.Run("run "+id, func(t *testing.T) {
			b := setup(t, options...)
			run := b.run(job)
			test(b, run.Ref, run.Events(b.Ctx))
		})
		t.Run("follow "+id, func(t *testing.T) {
			b := setup(t, options...)
			ref := assert.Must(b.c.Submit(b.Ctx, "s", job))
			test(b, ref, b.c.Follow(b.Ctx, ref, client.Cursor{}))
		})
	}
}

func TestResentLateAndForeignMessagesAreDropped(t *testing.T) {
	readers(t, func(b *bench, ref client.Ref, events iter.Seq2[client.Event, error]) {
		b.Emit("s", ref.ID, started(ref))
		a := b.Event("s", ref.ID, token("a"))
		b.Publish(a, a)
		assert.OK(b.t, b.Conn.Publish("codex.events.s.token.message", []byte(`{"stream":"X","seq":1}`)))
		assert.OK(b.t, b.Conn.Publish("codex.events.s.token.message", b.Body(b.Event("elsewhere", ref.ID, finished(ref, "forged")))))
		b.Emit("s", "other", finished(client.Ref{Seq: 99}, "not ours"))
		late, result := b.Event("s", ref.ID, token("late")), b.Event("s", ref.ID, finished(ref, "ab"))
		b.NewOwner("s")
		b.Emit("s", ref.ID, token("b"))
		b.Publish(late, result)
		transcript(b.t, events, "( a b )ab")
	}, patient)
}

func TestAGapIsFilledFromTheStream(t *testing.T) {
	for name, lose := range map[string][2]int{"head": {0, 2}, "middle": {2, 3}, "tail": {3, 5}, "all": {0, 5}} {
		t.Run(name, func(t *testing.T) {
			b := setup(t)
			run := b.run(hello)
			for i, data := range []schema.Data{started(run.Ref), token("a"), token("b"), token("c"), finished(run.Ref, "abc")} {
				if i == lose[0] {
					assert.OK(t, b.nc.Flush())
					b.proxy.Refuse()
				}
				b.Emit("s", run.Ref.ID, data)
				if i+1 == lose[1] {
					b.proxy.Resume()
					for b.nc.FlushTimeout(time.Second) != nil {
						assert.OK(t, b.Ctx.Err())
					}
				}
			}
			transcript(t, run.Events(b.Ctx), "( a b c )abc")
		})
	}
}

func numbers(n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = strconv.Itoa(i)
	}
	return all
}

func turnOf(tokens []string) string {
	return "( " + strings.Join(tokens, " ") + " )" + strings.Join(tokens, "")
}

func TestNothingIsLostOrRepeatedThroughCutsAndRestarts(t *testing.T) {
	readers(t, func(b *bench, ref client.Ref, events iter.Seq2[client.Event, error]) {
		tokens := numbers(600)
		var reading sync.WaitGroup
		var got []client.Event
		var err error
		reading.Go(func() { got, err = collect(events) })
		b.Emit("s", ref.ID, started(ref))
		for i, text := range tokens {
			b.Emit("s", ref.ID, token(text))
			switch {
			case i == 300:
				assert.OK(b.t, b.server.Restart())
				for b.Conn.FlushTimeout(time.Second) != nil {
					assert.OK(b.t, b.Ctx.Err())
				}
			case i%70 == 0:
				b.proxy.Cut()
				time.Sleep(40 * time.Millisecond) // so that the cuts meet the reader in every state
			}
		}
		b.Emit("s", ref.ID, finished(ref, strings.Join(tokens, "")))
		reading.Wait()
		assert.OK(b.t, err)
		transcript(b.t, func(yield func(client.Event, error) bool) {
			for _, e := range got {
				yield(e, nil)
			}
		}, turnOf(tokens))
	}, client.WithAttempt(time.Second))
}

func TestASlowReaderLosesNothingAndHoldsUpNobody(t *testing.T) {
	b := setup(t, patient, client.WithBacklog(4<<10))
	slow, quick := b.run(hello), b.run(hello)
	tokens := numbers(1500)
	b.Turn("s", slow.Ref.ID, slow.Ref.Seq, tokens...)
	b.Turn("s", quick.Ref.ID, quick.Ref.Seq, "q")
	transcript(t, quick.Events(b.Ctx), "( q )q")
	transcript(t, slow.Events(b.Ctx), turnOf(tokens))
}

func TestADeletedConsumerIsReplaced(t *testing.T) {
	b := setup(t, client.WithAttempt(300*time.Millisecond))
	ref := assert.Must(b.c.Submit(b.Ctx, "s", hello))
	b.Emit("s", ref.ID, started(ref))
	var words []string
	for event, err := range b.c.Follow(b.Ctx, ref, client.Cursor{}) {
		assert.OK(t, err)
		if words = append(words, brief(event)); len(words) == 1 {
			for name := range b.Events.ConsumerNames(b.Ctx).Name() {
				assert.OK(t, b.Events.DeleteConsumer(b.Ctx, name))
			}
			b.Emit("s", ref.ID, token("a"), finished(ref, "a"))
		}
	}
	assert.Equal(t, strings.Join(words, " "), "( a )a")
}

func TestAReaderGoesOnFromAnyStoredCursor(t *testing.T) {
	readers(t, func(b *bench, ref client.Ref, events iter.Seq2[client.Event, error]) {
		b.Turn("s", "before", 77, "x")
		b.Turn("s", ref.ID, ref.Seq, "a", "b")
		words := []string{"(", "a", "b", ")ab"}
		for i, event := range transcript(b.t, events, strings.Join(words, " ")) {
			type place struct {
				Ref    client.Ref
				Cursor client.Cursor
			}
			var saved place
			assert.OK(b.t, json.Unmarshal(assert.Must(json.Marshal(place{ref, event.Cursor})), &saved))
			transcript(b.t, b.c.Follow(b.Ctx, saved.Ref, saved.Cursor), strings.Join(words[i+1:], " "))
		}
	}, patient)
}

func TestARunGoesOnWhereItsLoopStopped(t *testing.T) {
	b := setup(t)
	run := b.run(hello)
	b.Turn("s", run.Ref.ID, run.Ref.Seq, "a", "b")
	for event, err := range run.Events(b.Ctx) {
		if assert.OK(t, err); brief(event) == "a" {
			break
		}
	}
	transcript(t, run.Events(b.Ctx), "b )ab")
}

func TestACursorIsExactlyItsText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.StringMatching(`c[12]\.[-+0]?[0-9]{1,21}\.[0-9]{1,19}\.[0-9]{1,3}\.(true|false|t) ?`), rapid.StringN(1, 9, -1)).Draw(t, "text")
		if cursor, err := client.ParseCursor(text); err == nil && cursor.String() != text {
			t.Fatalf("%q was read as %q", text, cursor)
		}
	})
}

func TestAnOldJobIsFoundWithoutReplayingItsSession(t *testing.T) {
	b := setup(t, patient)
	b.Turn("s", "long", 1, numbers(2000)...)
	b.Turn("s", "wanted", 2, "a")
	before := b.nc.Stats().InMsgs
	transcript(t, b.c.Follow(b.Ctx, client.Ref{Session: "s", ID: "wanted"}, client.Cursor{}), "( a )a")
	if read := b.nc.Stats().InMsgs - before; read > 50 {
		t.Fatalf("%d messages were read", read)
	}
}

func TestADuplicateFollowsTheOriginalAndAConflictNever(t *testing.T) {
	t.Parallel()
	job := schema.Job{Prompt: "x", ID: "j"}
	ways := map[string]func(*bench, *client.Run) iter.Seq2[client.Event, error]{
		"run": func(b *bench, run *client.Run) iter.Seq2[client.Event, error] { return run.Events(b.Ctx) },
		"follow": func(b *bench, run *client.Run) iter.Seq2[client.Event, error] {
			return b.c.Follow(b.Ctx, run.Ref, client.Cursor{})
		},
		"saved": func(b *bench, run *client.Run) iter.Seq2[client.Event, error] {
			return b.c.Follow(b.Ctx, client.Ref{Session: "s", ID: "j", Seq: run.Ref.Seq, Digest: run.Ref.Digest}, client.Cursor{})
		},
	}
	for way, read := range ways {
		for _, code := range []schema.Code{schema.CodeDuplicate, schema.CodeIDConflict} {
			for _, source := range []string{"event", "look-up"} {
				t.Run(fmt.Sprint(way, " ", code, " by ", source), func(t *testing.T) {
					b := setup(t)
					first, submitted := assert.Must(b.c.Submit(b.Ctx, "s", job)), time.Now()
					again := job
					if code == schema.CodeIDConflict {
						again.Prompt = "y"
					}
					run := b.run(again)
					b.Turn("s", "j", first.Seq, "a")
					if source == "event" {
						b.Emit("s", "", &schema.InputRejected{Code: code, ID: "j", Seq: run.Ref.Seq})
					} else {
						clienttest.Answer(b.Fleet, subjects.LookupJob, func(schema.JobQuery) any {
							return schema.JobStatus{Job: "j", State: schema.Running, Seq: first.Seq, Digest: first.Digest, Submitted: submitted}
						})
					}
					if code == schema.CodeDuplicate {
						transcript(t, read(b, run), "( a )a")
						assert.Equal(t, assert.Must(b.c.Wait(b.Ctx, run.Ref)).Text, "a")
						return
					}
					events, err := collect(read(b, run))
					is(t, err, client.ErrConflict)
					assert.Equal(t, len(events), 0)
					_, err = b.c.Wait(b.Ctx, run.Ref)
					is(t, err, client.ErrConflict)
				})
			}
		}
	}
}

func TestARejectedJobHasOnlyItsResult(t *testing.T) {
	readers(t, func(b *bench, ref client.Ref, events iter.Seq2[client.Event, error]) {
		b.Emit("s", ref.ID, &schema.TurnFinished{Status: schema.Failed, Error: schema.Errorf(schema.CodeForbidden, "no"), Seq: ref.Seq})
		transcript(b.t, events, ")")
		assert.Equal(b.t, assert.Must(b.c.Wait(b.Ctx, ref)).Error.Code, schema.CodeForbidden)
	}, patient)
}

func TestAResultIsFetchedWhole(t *testing.T) {
	b := setup(t)
	run, text := b.run(hello), strings.Repeat("é", 1<<20)
	cut := b.Cut("s", run.Ref.ID, finished(run.Ref, "é"), finished(run.Ref, text))
	b.Publish(cut)
	assert.Equal(t, assert.Must(run.Wait(b.Ctx)).Text, text)
	assert.Equal(t, assert.Must(b.c.Wait(b.Ctx, client.Ref{Session: "s", ID: run.Ref.ID})).Text, text)

	event := transcript(t, b.c.Follow(b.Ctx, run.Ref, client.Cursor{}), ")é")[0]
	whole := assert.Must(b.c.Expand(b.Ctx, event))
	assert.Equal(t, brief(whole), ")"+text)
	assert.Equal(t, whole.Data.Shared().Truncated, false)
	assert.Equal(t, brief(event), ")é")

	_, err := b.c.Fetch(b.Ctx, cut.Dataref+"x")
	is(t, err, client.ErrNotFound)
	_, err = b.c.Fetch(b.Ctx, "nats-object://OTHER_DATA/x")
	is(t, err, client.ErrInvalid)
}

func TestAResultOutlivesItsEvents(t *testing.T) {
	b := setup(t)
	clienttest.Answer(b.Fleet, subjects.LookupJob, func(q schema.JobQuery) any {
		if q.Job != "old" {
			return nil
		}
		return schema.JobStatus{State: schema.Finished, Seq: 1, Submitted: time.Now(), Result: &schema.TurnFinished{Text: "kept"}}
	})
	old := client.Ref{Session: "s", ID: "old"}
	assert.Equal(t, assert.Must(b.c.Wait(b.Ctx, old)).Text, "kept")
	transcript(t, b.c.Follow(b.Ctx, old, client.Cursor{}), ")kept")
	_, err := b.c.Wait(b.Ctx, client.Ref{Session: "s", ID: "misspelt"})
	is(t, err, client.ErrNotFound)
}

func TestWaitingEndsWithTheContextOrTheConnection(t *testing.T) {
	readers(t, func(b *bench, ref client.Ref, events iter.Seq2[client.Event, error]) {
		ctx, cancel := context.WithTimeout(b.Ctx, 50*time.Millisecond)
		defer cancel()
		_, err := b.c.Wait(ctx, ref)
		is(b.t, err, context.DeadlineExceeded)
		time.AfterFunc(200*time.Millisecond, b.nc.Close)
		_, err = collect(events)
		is(b.t, err, nats.ErrConnectionClosed)
	}, client.WithAttempt(time.Second))
}

func TestAJobIsSubmittedAndFollowedThroughAnElection(t *testing.T) {
	t.Parallel()
	cluster := natstest.NewCluster(t)
	f := clienttest.New(t, cluster.URL())
	c := assert.Must(client.New(natstest.Connect(t, cluster.URL()), client.WithSilence(100*time.Millisecond), client.WithAttempt(time.Second)))
	first := assert.Must(c.Run(f.Ctx, "s", hello))
	defer first.Close()
	f.Emit("s", first.Ref.ID, started(first.Ref), token("a"))
	cluster.StreamLeader(f.Prefix.InboxStream()).Stop()
	second := assert.Must(c.Submit(f.Ctx, "s", hello))
	assert.Equal(t, second.Seq, first.Ref.Seq+1)
	f.Emit("s", first.Ref.ID, token("b"), finished(first.Ref, "ab"))
	transcript(t, first.Events(f.Ctx), "( a b )ab")
	transcript(t, c.Follow(f.Ctx, first.Ref, client.Cursor{}), "( a b )ab")
}
