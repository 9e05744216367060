package deploy_test

import (
	"context"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/agentproto"
	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

func collect[T any](items iter.Seq2[T, error]) (all []T) {
	for item, err := range items {
		all = append(all, assert.Must(item, err))
	}
	return all
}

func repository(t *testing.T) string {
	dir := rig.Dir(t)
	for _, args := range []string{"init -b main", "-c user.name=test -c user.email=test@example.invalid commit --allow-empty -m first"} {
		if out, err := exec.Command("git", append([]string{"-C", dir}, strings.Fields(args)...)...).CombinedOutput(); err != nil {
			t.Fatalf("git %s: %v\n%s", args, err, out)
		}
	}
	return dir
}

func TestEachUserCanDoItsPart(t *testing.T) { onEach(t, eachUserDoesItsPart) }

func eachUserDoesItsPart(t *testing.T, f fleet) {
	f.Config.Workspace.Repos = map[string]string{"app": repository(t)}
	outside := filepath.Join(rig.Dir(t), "log")
	answer := strings.Repeat("too long for one message. ", 50_000)
	f.Model.On("work", model.Exec("echo new > file"),
		model.Escalate("echo live >> "+outside, "live"), model.Escalate("echo deferred >> "+outside, "deferred"), model.Say(answer))
	f.Model.On("hang", model.Hang)
	f.StartOn(f.allowed("worker"))
	ctx := f.Context()
	submitter, dashboard, approver := f.client("submitter"), f.client("dashboard"), f.client("approver")

	run := assert.Must(submitter.Run(ctx, "s", schema.Job{Prompt: "work", Settings: schema.Settings{Repo: "app"}}))
	defer run.Close()
	// The first request waits with nobody listening, and is then answered by a reply.
	bridgetest.First[*schema.ApprovalQueued](f.Recorder, "s", "")
	assert.Equal(t, collect(dashboard.Approvals(ctx, "s"))[0].Reason, "live", "the pending approval")
	listener := f.allowed("approver")
	requests := assert.Must(listener.SubscribeSync(f.Config.Prefix.Approval("s")))
	assert.OK(t, requests.AutoUnsubscribe(1))
	assert.OK(t, assert.Must(requests.NextMsgWithContext(ctx)).Respond([]byte("allow")))
	bridgetest.First[*schema.ApprovalResolved](f.Recorder, "s", "")

	serving, stop := context.WithCancel(ctx)
	var served sync.WaitGroup
	defer served.Wait()
	defer stop()
	served.Go(func() {
		// Past DeferAfter, the decision goes through the inbox.
		err := approver.ServeApprovals(serving, client.ApprovalOptions{By: "service", DeferAfter: time.Nanosecond},
			func(context.Context, schema.PendingApproval) (schema.Reply, error) {
				time.Sleep(100 * time.Millisecond)
				return schema.Reply{Decision: schema.Allow}, nil
			})
		if err != nil {
			t.Error(err)
		}
	})
	live := collect(run.Events(ctx))
	assert.Equal(t, assert.Must(run.Wait(ctx)).Text, answer, "the answer")
	assert.Equal(t, string(assert.Must(os.ReadFile(outside))), "live\ndeferred\n", "what the allowed commands wrote")

	for _, c := range []*client.Client{submitter, dashboard, approver} {
		events := collect(c.Follow(ctx, run.Ref, client.Cursor{}))
		assert.Equal(t, len(events), len(live), "events followed")
		last := events[len(events)-1]
		assert.Equal(t, last.Dataref != "", true, "the result was cut")
		assert.Equal(t, assert.Must(c.Expand(ctx, last)).Data.(*schema.TurnFinished).Text, answer, "the result fetched")
		assert.Equal(t, assert.Must(c.Wait(ctx, client.Ref{Session: "s", ID: run.Ref.ID})).Text, answer, "the result waited for")
		assert.Equal(t, len(collect(c.Watch(ctx, client.WatchOptions{Type: schema.TypeApprovalResolved, Replay: true, StopAtEnd: true}))), 2, "approvals replayed")
		assert.Equal(t, strings.Contains(string(assert.Must(c.Patch(ctx, "s"))), "+new"), true, "the patch has the file")
		assert.Equal(t, assert.Must(c.Job(ctx, "s", run.Ref.ID)).State, schema.Finished, "the job")
		assert.Equal(t, collect(c.Sessions(ctx))[0].Session, "s", "the sessions")
		assert.Equal(t, len(assert.Must(c.Workers(ctx)).Items), 1, "the workers")
	}

	// A second worker, so that the first is offered the session's jobs.
	f.StartOn(f.allowed("worker"))
	ref := assert.Must(submitter.Submit(ctx, "t", schema.Job{Prompt: "hang"}))
	assert.Must(f.Model.WaitPrompt(ctx, "hang"))
	assert.Must(submitter.Steer(ctx, "t", schema.Message{Text: "hang on"}))
	assert.Must(submitter.Mail(ctx, "u", schema.Message{Text: "wake up"}))
	for event, err := range dashboard.Watch(ctx, client.WatchOptions{Session: "t", Replay: true}) {
		if assert.Must(event, err).Type == schema.TypeMailDelivered {
			break
		}
	}
	assert.Must(submitter.Cancel(ctx, "t", schema.Cancel{}))
	assert.Equal(t, assert.Must(submitter.Wait(ctx, ref)).Status, schema.Cancelled, "the cancelled job")
}

func TestAgentCallersCanBeGivenAUser(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, name := range []string{"server.conf", "accounts.conf", "agent.conf"} {
		text := strings.Replace(read(t, "nats/"+name), "# include agent.conf", "include agent.conf", 1)
		assert.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	f := newFleet(t, natstest.New(t, natstest.ConfigFile(filepath.Join(dir, "server.conf"))).URL())
	worker, caller, ctx := f.allowed("worker"), f.allowed("agent"), f.Context()
	f.StartOn(worker)
	beats := assert.Must(caller.SubscribeSync(subjects.Agent("hb", "team", "s")))
	host := assert.Must(agentproto.Start(ctx, worker, assert.Must(client.New(worker)), agentproto.Config{
		Owner: "team", Sessions: []string{"s"}, Interval: 100 * time.Millisecond,
	}))
	defer host.Stop()

	prompt := subjects.Agent("prompt", "team", "s")
	assert.Equal(t, strings.Contains(string(assert.Must(caller.RequestWithContext(ctx, "$SRV.INFO.agents", nil)).Data), prompt), true, "discovered")
	assert.Must(caller.RequestWithContext(ctx, subjects.Agent("status", "team", "s"), nil))
	assert.Must(beats.NextMsgWithContext(ctx))
	chunks := assert.Must(caller.SubscribeSync(caller.NewInbox()))
	assert.OK(t, caller.PublishRequest(prompt, chunks.Subject, []byte("echo-me")))
	var reply string
	for chunk := assert.Must(chunks.NextMsgWithContext(ctx)); len(chunk.Data) > 0; chunk = assert.Must(chunks.NextMsgWithContext(ctx)) {
		reply += string(chunk.Data)
	}
	if !strings.Contains(reply, `"echo-me"`) {
		t.Fatalf("the reply is %s", reply)
	}
}

func TestNobodyElseGetsIn(t *testing.T) {
	t.Parallel()
	url := natstest.New(t, natstest.ConfigFile(path(t, "nats/server.conf"))).URL()
	for _, user := range [][2]string{{"", ""}, {"worker", ""}, {"worker", password("submitter")}, {"agent", password("agent")}} {
		if nc, err := nats.Connect(url, nats.UserInfo(user[0], user[1]), nats.Timeout(bridgetest.Patience)); err == nil {
			nc.Close()
			t.Errorf("%q got in", user)
		}
	}
	routes := assert.Must(server.ProcessConfigFile(path(t, "nats/cluster.conf")))
	assert.Equal(t, routes.Cluster.Password, password("route"), "the password that a route needs")
}
