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
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

func collect[T any](items iter.Seq2[T, error]) (all []T) {
	for item, err := range items {
		all = append(all, must(item, err))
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

	run := must(submitter.Run(ctx, "s", schema.Job{Prompt: "work", Settings: schema.Settings{Repo: "app"}}))
	defer run.Close()
	// The first request waits with nobody listening, and is then answered by a reply.
	bridgetest.First[*schema.ApprovalQueued](f.Recorder, "s", "")
	equal(t, "the pending approval", collect(dashboard.Approvals(ctx, "s"))[0].Reason, "live")
	listener := f.allowed("approver")
	requests := must(listener.SubscribeSync(f.Config.Prefix.Approval("s")))
	ok(t, requests.AutoUnsubscribe(1))
	ok(t, must(requests.NextMsgWithContext(ctx)).Respond([]byte("allow")))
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
	equal(t, "the answer", must(run.Wait(ctx)).Text, answer)
	equal(t, "what the allowed commands wrote", string(must(os.ReadFile(outside))), "live\ndeferred\n")

	for _, c := range []*client.Client{submitter, dashboard, approver} {
		events := collect(c.Follow(ctx, run.Ref, client.Cursor{}))
		equal(t, "events followed", len(events), len(live))
		last := events[len(events)-1]
		equal(t, "the result was cut", last.Dataref != "", true)
		equal(t, "the result fetched", must(c.Expand(ctx, last)).Data.(*schema.TurnFinished).Text, answer)
		equal(t, "the result waited for", must(c.Wait(ctx, client.Ref{Session: "s", ID: run.Ref.ID})).Text, answer)
		equal(t, "approvals replayed", len(collect(c.Watch(ctx, client.WatchOptions{Type: schema.TypeApprovalResolved, Replay: true, StopAtEnd: true}))), 2)
		equal(t, "the patch has the file", strings.Contains(string(must(c.Patch(ctx, "s"))), "+new"), true)
		equal(t, "the job", must(c.Job(ctx, "s", run.Ref.ID)).State, schema.Finished)
		equal(t, "the sessions", collect(c.Sessions(ctx))[0].Session, "s")
		equal(t, "the workers", len(must(c.Workers(ctx)).Items), 1)
	}

	// A second worker, so that the first is offered the session's jobs.
	f.StartOn(f.allowed("worker"))
	ref := must(submitter.Submit(ctx, "t", schema.Job{Prompt: "hang"}))
	must(f.Model.WaitPrompt(ctx, "hang"))
	must(submitter.Steer(ctx, "t", schema.Message{Text: "hang on"}))
	must(submitter.Mail(ctx, "u", schema.Message{Text: "wake up"}))
	for event, err := range dashboard.Watch(ctx, client.WatchOptions{Session: "t", Replay: true}) {
		if must(event, err).Type == schema.TypeMailDelivered {
			break
		}
	}
	must(submitter.Cancel(ctx, "t", schema.Cancel{}))
	equal(t, "the cancelled job", must(submitter.Wait(ctx, ref)).Status, schema.Cancelled)
}

func TestAgentCallersCanBeGivenAUser(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, name := range []string{"server.conf", "accounts.conf", "agent.conf"} {
		text := strings.Replace(read(t, "nats/"+name), "# include agent.conf", "include agent.conf", 1)
		ok(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	f := newFleet(t, natstest.New(t, natstest.ConfigFile(filepath.Join(dir, "server.conf"))).URL())
	worker, caller, ctx := f.allowed("worker"), f.allowed("agent"), f.Context()
	f.StartOn(worker)
	beats := must(caller.SubscribeSync(subjects.Agent("hb", "team", "s")))
	host := must(agentproto.Start(ctx, worker, must(client.New(worker)), agentproto.Config{
		Owner: "team", Sessions: []string{"s"}, Interval: 100 * time.Millisecond,
	}))
	defer host.Stop()

	prompt := subjects.Agent("prompt", "team", "s")
	equal(t, "discovered", strings.Contains(string(must(caller.RequestWithContext(ctx, "$SRV.INFO.agents", nil)).Data), prompt), true)
	must(caller.RequestWithContext(ctx, subjects.Agent("status", "team", "s"), nil))
	must(beats.NextMsgWithContext(ctx))
	chunks := must(caller.SubscribeSync(caller.NewInbox()))
	ok(t, caller.PublishRequest(prompt, chunks.Subject, []byte("echo-me")))
	var reply string
	for chunk := must(chunks.NextMsgWithContext(ctx)); len(chunk.Data) > 0; chunk = must(chunks.NextMsgWithContext(ctx)) {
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
	routes := must(server.ProcessConfigFile(path(t, "nats/cluster.conf")))
	equal(t, "the password that a route needs", routes.Cluster.Password, password("route"))
}
