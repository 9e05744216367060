package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/natstest"
)

func TestABadJobNamesItsFieldAndTheSessionGoesOn(t *testing.T) {
	e := onFake(t)
	for _, c := range []struct {
		body string
		code schema.Code
		says string
	}{
		{``, schema.CodeInvalidJob, "prompt"},
		{`{"prompt":"x"`, schema.CodeInvalidJob, "JSON"},
		{`{"prompt":"x","sandbx":"read-only"}`, schema.CodeInvalidJob, "sandbx"},
		{`{"prompt":"x","timeout":90}`, schema.CodeInvalidJob, "timeout"},
		{`{"prompt":"x","role":"nobody"}`, schema.CodeInvalidJob, "role"},
		{`{"prompt":"x","cwd":"missing"}`, schema.CodeInvalidJob, "cwd"},
		{`{"prompt":"x","metadata":` + strings.Repeat("[", 100_000) + `}`, schema.CodeInvalidJob, "nested"},
		{strings.Repeat("x", schema.MaxPrompt+1), schema.CodeInvalidJob, "limit"},
		{`{"prompt":"x","sandbox":"danger-full-access"}`, schema.CodeForbidden, "sandbox"},
		{`{"prompt":"x","network":true}`, schema.CodeForbidden, "network"},
		{`{"prompt":"x","timeout":"25h"}`, schema.CodeForbidden, "timeout"},
		{`{"prompt":"x","cwd":"/"}`, schema.CodeForbidden, "cwd"},
	} {
		failed(t, e.Run("s", c.body), c.code, c.says)
	}
	e.Send(subjects.Turn, "s", `{"oops":1,"id":"mine","metadata":{"a":1}}`)
	equal(t, "a refused job's metadata", string(e.Result("s", "mine").Metadata), `{"a":1}`)
	e.Complete("s", "fine")
	equal(t, "turns", len(all[*schema.TurnStarted](e, "s", "")), 1)
}

func TestABadSessionNameIsAnEvent(t *testing.T) {
	e := onFake(t)
	for _, subject := range []string{"codex.turn", "codex.turn.a.b", "codex.mail._", "codex.steer.é", "codex.cancel." + strings.Repeat("x", 200)} {
		receipt := e.Request(&nats.Msg{Subject: subject, Data: []byte("hello")})
		rejected(e, "_", schema.SeqID(receipt.Seq), schema.CodeInvalidSession, "session name")
	}
	equal(t, "refusals", len(all[*schema.InputRejected](e, "_", "")), 5)
}

func TestCloudEventsAsInput(t *testing.T) {
	e := onFake(t)
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	e.Submit("s", `{"specversion":"1.0","id":"structured","source":"/t","type":"t","data":{"prompt":"!say one"}}`)
	e.Request(&nats.Msg{Subject: "codex.turn.s", Data: []byte("!say two"), Header: nats.Header{
		"ce-specversion": {"1.0"}, "ce-id": {"binary%20job"}, "ce-source": {"/t"}, "ce-type": {"t"}, "ce-traceparent": {parent},
	}})
	equal(t, "structured", e.Result("s", "structured").Text, "one")
	equal(t, "binary", e.Result("s", "binary job").Text, "two")
	for _, event := range e.Events("s", "binary job") {
		equal(t, "traceparent", event.Traceparent, parent)
	}
}

func TestAnIDIsActedOnOnce(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	w := e.Start()
	job, message := schema.Job{ID: "a.* >", Prompt: "once"}, schema.Message{ID: "m", Text: "once"}
	e.Submit("s", job)
	e.Send(subjects.Steer, "s", message)
	rejected(e, "s", e.Send(subjects.Turn, "s", job), schema.CodeDuplicate)
	e.Stop(w)
	e.Start()
	rejected(e, "s", e.Send(subjects.Turn, "s", job), schema.CodeDuplicate)
	rejected(e, "s", e.Send(subjects.Turn, "s", schema.Job{ID: job.ID, Prompt: "other"}), schema.CodeIDConflict)
	rejected(e, "s", e.Send(subjects.Mail, "s", message), schema.CodeDuplicate)
	rejected(e, "s", e.Send(subjects.Steer, "s", schema.Message{ID: "m", Text: "other"}), schema.CodeIDConflict)
	e.Complete("another-session", job)
	e.Complete("s", "last")
	equal(t, "turns", len(all[*schema.TurnStarted](e, "s", "")), 2)
	equal(t, "deliveries", len(all[*schema.MailDelivered](e, "s", "")), 1)
}

func TestAJobExpiresInTheQueue(t *testing.T) {
	e := onFake(t)
	// The gate keeps the slow job from starting until the late one is stored.
	gate := e.Submit("s", script.Hang)
	e.Submit("s", script.Sleep(300*time.Millisecond))
	late := e.Submit("s", `{"prompt":"late","expires":"100ms"}`)
	e.Send(subjects.Cancel, "s", gate)
	failed(t, e.Result("s", late), schema.CodeExpired, "expires")
}

func TestAFullQueueRefusesJobsButNoCancel(t *testing.T) {
	for name, limit := range map[string]func(*bridge.Config){
		"one session's": func(c *bridge.Config) { c.QueueLimit = 5 },
		"the inbox":     func(c *bridge.Config) { c.InboxBytes, c.Lease = 1<<20, 5*time.Second },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := bridgetest.Fake(t)
			e.Start(limit)
			job := &nats.Msg{Subject: "codex.turn.s", Data: []byte(script.Join(script.Hang, strings.Repeat("x", 50<<10)))}
			var accepted []string
			for receipt := e.Request(job); receipt.Error == nil; receipt = e.Request(job) {
				accepted = append(accepted, schema.SeqID(receipt.Seq))
			}
			js, _ := jetstream.New(e.Conn)
			if name == "the inbox" {
				eventually(e, "the inbox to close", func() bool { _, err := js.Stream(e.Context(), "CODEX_FULL"); return err == nil })
			}
			contains(t, "the refusal", e.Request(&nats.Msg{Subject: job.Subject, Data: []byte("small")}).Error.Description, "max")
			e.Send(subjects.Cancel, "s", nil)
			for _, id := range accepted {
				equal(t, id, e.Result("s", id).Status, schema.Cancelled)
			}
			var ref string
			eventually(e, "room", func() bool {
				stored, err := goClient(e).Submit(e.Context(), "s", schema.Job{Prompt: "again"})
				ref = stored.ID
				return err == nil
			})
			equal(t, "afterwards", e.Result("s", ref).Status, schema.Completed)
		})
	}
}

func TestLookups(t *testing.T) {
	e := onFake(t)
	done := e.Submit("s", script.Say("answer"))
	running := e.Submit("s", script.Ask(script.CommandApproval))
	queued := e.Submit("s", schema.Job{ID: "later", Prompt: "x"})
	pending := first[*schema.ApprovalQueued](e, "s", running)
	for job, want := range map[string]schema.State{done: schema.Finished, running: schema.Running, queued: schema.Queued} {
		var status schema.JobStatus
		e.Lookup("job", schema.JobQuery{Session: "s", Job: job}, &status)
		equal(t, job, status.State, want)
		equal(t, job+" has a result", status.Result != nil && status.Result.Text == "answer", job == done)
	}
	var session schema.SessionStatus
	e.Lookup("session", schema.SessionQuery{Session: "s"}, &session)
	equal(t, "session", fmt.Sprint(session.State, " ", session.Job, " ", len(session.Jobs)), "running "+running+" 3")
	var approvals schema.Page[schema.PendingApproval]
	e.Lookup("approvals", nil, &approvals)
	if len(approvals.Items) != 1 || approvals.Items[0].Approval != pending.Approval || approvals.Items[0].Job != running {
		t.Errorf("the pending approvals are %+v", approvals)
	}
	var fleet schema.Fleet
	e.Lookup("workers", nil, &fleet)
	equal(t, "workers", len(fleet.Items), 1)

	for i := range 80 {
		e.Send(subjects.Steer, fmt.Sprint("idle", i), schema.Message{Text: "waits", From: "ada"})
	}
	for i := range 80 {
		first[*schema.MailQueued](e, fmt.Sprint("idle", i), "")
	}
	eventually(e, "the mailbox to be listed", func() bool {
		e.Lookup("session", schema.SessionQuery{Session: "idle7"}, &session)
		return len(session.Mailbox) == 1 && session.Mailbox[0].From == "ada"
	})
	seen := map[string]bool{}
	for query := (schema.ListQuery{Limit: 50}); ; {
		var page schema.Page[schema.SessionSummary]
		e.Lookup("sessions", query, &page)
		for _, item := range page.Items {
			seen[item.Session] = true
		}
		if query.Next = page.Next; page.Next == "" {
			break
		}
	}
	equal(t, "sessions", len(seen), 81)

	var failure schema.Error
	equal(t, "an unknown job", e.Lookup("job", schema.JobQuery{Session: "s", Job: "none"}, &failure), "404")
	equal(t, "a wildcard", e.Lookup("session", schema.SessionQuery{Session: "*"}, &failure), "400")
	equal(t, "a misspelt field", e.Lookup("sessions", `{"limt":1}`, &failure), "400")
	contains(t, "its message", failure.Message, "limt")
}

func TestALookupRepliesOnlyToAnInbox(t *testing.T) {
	e := onFake(t)
	if err := e.Conn.PublishRequest("codex.api.sessions", "codex.turn.s", nil); err != nil {
		t.Fatal(err)
	}
	e.Lookup("sessions", nil, new(schema.Page[schema.SessionSummary]))
	equal(t, "the first job in the inbox", e.Submit("s", "hello"), "seq-1")
}

func TestNewerDataIsRefused(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	e.Stop(e.Start())
	js, _ := jetstream.New(e.Conn)
	stream, err := js.Stream(e.Context(), "CODEX_STATE")
	if err != nil {
		t.Fatal(err)
	}
	config := stream.CachedInfo().Config
	config.Metadata["turnbridge.format"] = "2"
	if _, err := js.UpdateStream(e.Context(), config); err != nil {
		t.Fatal(err)
	}
	e.Config.WorkerID = "old"
	_, err = bridge.Start(e.Context(), natstest.Connect(t, e.URL), e.Config)
	contains(t, "the refusal", fmt.Sprint(err), "CODEX_STATE", "format 2", "upgrade")
}

func TestAnInboxFilledWithNoWorkerUpDrains(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	e.Config.InboxBytes = 32 << 10
	e.Stop(e.Start())
	var last uint64
	for _, size := range []int{1000, 1} { // a few large jobs, and small ones up to the brim
		job := &nats.Msg{Subject: "codex.turn.s", Data: []byte(strings.Repeat("x", size))}
		for receipt := e.Request(job); receipt.Error == nil; receipt = e.Request(job) {
			last = receipt.Seq
		}
	}
	e.Start(oneSlot)
	equal(t, "the last job", e.Result("s", schema.SeqID(last)).Status, schema.Completed)
}

func TestAnIDWhoseResultHasExpiredIsANewJob(t *testing.T) {
	e := onFake(t)
	e.Complete("s", schema.Job{ID: "weekly", Prompt: "x"})
	js, _ := jetstream.New(e.Conn)
	eventually(e, "the result to be filed and removed", func() bool {
		results, err := js.Stream(e.Context(), "CODEX_RESULTS")
		return err == nil && results.CachedInfo().State.Msgs == 1 && results.Purge(e.Context()) == nil
	})
	e.Reuse("s", "weekly")
	again := e.Send(subjects.Turn, "s", schema.Job{ID: "weekly", Prompt: script.Hang})
	first(e, "s", "weekly", func(s *schema.TurnStarted) bool { return schema.SeqID(s.Seq) == again })
	e.Send(subjects.Cancel, "s", "weekly")
	first(e, "s", "weekly", func(f *schema.TurnFinished) bool { return f.Status == schema.Cancelled })
	e.Complete("s", "next")
	equal(t, "results", len(all[*schema.TurnFinished](e, "s", "weekly")), 2)
}
