package client_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/natstest"
)

// The subjects are those that docs/client.md lists.
func TestLeastPrivilegeUsers(t *testing.T) {
	t.Parallel()
	user := func(name string, publish []string, subscribe ...string) *server.User {
		return &server.User{Username: name, Password: name, Permissions: &server.Permissions{
			Publish:   &server.SubjectPermission{Allow: publish},
			Subscribe: &server.SubjectPermission{Allow: append(subscribe, "_INBOX_"+name+".>")},
		}}
	}
	approver := user("approver", []string{"codex.decide.s", "codex.api.approvals"}, "codex.approval.s", "codex.events.s.approval.resolved")
	approver.Permissions.Response = &server.ResponsePermission{MaxMsgs: 1, Expires: time.Hour}
	s := natstest.New(t, natstest.Tweak(func(o *server.Options) {
		o.Users = []*server.User{
			{Username: "worker", Password: "worker"}, approver,
			user("sender", []string{"codex.turn.s"}),
			user("runner", []string{
				"codex.turn.s", "codex.api.job", "$JS.API.STREAM.INFO.CODEX_EVENTS",
				"$JS.API.CONSUMER.CREATE.CODEX_EVENTS.*.codex.events.s.>",
				"$JS.API.CONSUMER.MSG.NEXT.CODEX_EVENTS.*", "$JS.API.CONSUMER.DELETE.CODEX_EVENTS.*",
				"$JS.API.STREAM.INFO.OBJ_CODEX_DATA", "$JS.API.DIRECT.GET.OBJ_CODEX_DATA", "$JS.API.DIRECT.GET.OBJ_CODEX_DATA.>",
			}, "codex.events.s.>"),
		}
	}))
	b := &bench{t: t, Fleet: clienttest.New(t, s.URL(), nats.UserInfo("worker", "worker"))}
	connect := func(name string) (*client.Client, *nats.Conn) {
		nc := natstest.Connect(t, s.URL(), nats.UserInfo(name, name), nats.CustomInboxPrefix("_INBOX_"+name),
			nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
		return assert.Must(client.New(nc, client.WithAttempt(time.Hour), client.WithRetry(time.Hour))), nc
	}

	runner, nc := connect("runner")
	run := assert.Must(runner.Run(b.Ctx, "s", hello))
	large := string(make([]byte, 2<<20))
	cut := b.Cut("s", run.Ref.ID, finished(run.Ref, ""), finished(run.Ref, large))
	b.Publish(cut)
	assert.Equal(t, assert.Must(run.Wait(b.Ctx)).Text, large)
	transcript(t, runner.Follow(b.Ctx, client.Ref{Session: "s", ID: run.Ref.ID}, client.Cursor{}), ")")
	assert.Must(runner.SubmitBatch(b.Ctx, slices.Repeat([]client.Submission{{Session: "s", Job: hello}}, 3), nil))
	assert.OK(t, nc.Flush())
	assert.OK(t, nc.LastError())

	c, nc := connect("approver")
	serve(t, c, client.ApprovalOptions{Session: "s", DeferAfter: time.Hour},
		func(context.Context, schema.PendingApproval) (schema.Reply, error) { return allow, nil })
	assert.Equal(t, b.reply(b.ask(b.Event("s", "j", request("a")))), `{"approval":"a","decision":"allow"}`)
	assert.OK(t, nc.LastError())

	// No attempt times out, so each denial must be noticed as it comes.
	sender, _ := connect("sender")
	ref := assert.Must(sender.Submit(b.Ctx, "s", hello))
	for range 2 {
		_, err := sender.Submit(b.Ctx, "other", hello)
		is(t, err, client.ErrDenied, "codex.turn.other")
	}
	_, err := sender.Wait(b.Ctx, ref)
	is(t, err, client.ErrDenied, "CODEX_EVENTS")
	_, err = sender.Fetch(b.Ctx, cut.Dataref)
	is(t, err, client.ErrDenied, "CODEX_DATA")
	err = sender.ServeApprovals(b.Ctx, client.ApprovalOptions{}, func(context.Context, schema.PendingApproval) (schema.Reply, error) { return allow, nil })
	is(t, err, client.ErrDenied, "codex.approval")
	assert.OK(t, b.Ctx.Err())
}
