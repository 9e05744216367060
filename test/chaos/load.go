package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/model"
)

// effectsFile is in the workspace. Each job's command marks its start and end there.
const effectsFile = "effects.jsonl"

const approvalTimeout = 700 * time.Millisecond

// label is how a job or message is found in a history.
func label(tag string) string { return "(tag " + tag + ")" }

var labels = regexp.MustCompile(`\(tag (\w+)\)`)

// answerOf is a job's final answer, and its metadata.
func answerOf(tag string) string { return fmt.Sprintf(`{"tag":%q}`, tag) }

func (r *runner) body(in *input) any {
	var id string
	if in.Named {
		id = in.Tag
	}
	switch in.Kind {
	case subjects.Cancel:
		return schema.Cancel{Job: in.Tag}
	case subjects.Mail, subjects.Steer:
		return schema.Message{ID: id, Text: label(in.Tag)}
	}
	job := schema.Job{ID: id, Prompt: label(in.Tag), Metadata: json.RawMessage(answerOf(in.Tag))}
	job.MaxAttempts, job.ApprovalTimeout = in.Attempts, schema.Duration(approvalTimeout)
	if r.real {
		// Unlike the prompt, this tells the model which job a turn is: a wake may
		// find the unanswered prompt of a lost job in its history.
		job.OutputSchema = fmt.Appendf(nil, `{"type":"object","title":"job %s"}`, in.Tag)
		return job
	}
	command := script.Effect
	if in.Answer != unasked {
		command = script.Approve
	}
	job.Prompt = script.Join(job.Prompt, command(effectsFile, in.Tag, in.Lasts), script.Say(answerOf(in.Tag)))
	return job
}

// publish repeats a message under one Nats-Msg-Id until it has a receipt.
func (r *runner) publish(ctx context.Context, kind subjects.Kind, session string, body any) (uint64, error) {
	data, _ := json.Marshal(body)
	msg := &nats.Msg{Subject: r.store.Prefix.Input(kind, session), Data: data, Header: nats.Header{jetstream.MsgIDHeader: {rand.Text()}}}
	return store.Retry(ctx, func(ctx context.Context) (uint64, error) { return r.store.Inbox.Try(ctx, msg) })
}

func (r *runner) send(ctx context.Context, in *input) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var err error
	if in.Seq, err = r.publish(ctx, in.Kind, in.Session, r.body(in)); err != nil {
		r.fail(fmt.Errorf("send %s %s: %w", in.Kind, in.Tag, err))
	}
}

// approve is the approver. It notes each allow before it gives it.
func (r *runner) approve(ctx context.Context, msg *nats.Msg) {
	event, _ := schema.ParseEvent(msg.Data)
	request, ok := event.Data.(*schema.ApprovalRequested)
	var metadata struct{ Tag string }
	if !ok || json.Unmarshal(request.Metadata, &metadata) != nil {
		r.fail(fmt.Errorf("an approval request of no job: %s", msg.Data))
		return
	}
	answer := r.jobs[metadata.Tag].Answer
	if answer == allow || answer == allowLater {
		r.allowed.Store(request.Approval, metadata.Tag)
	}
	switch answer {
	case allow, deny:
		_ = msg.Respond([]byte(answer))
	case allowLater:
		_ = msg.Respond([]byte(schema.Defer))
		// An approver that fails to decide is only silent.
		ctx, cancel := context.WithTimeout(ctx, approvalTimeout)
		defer cancel()
		_, _ = r.publish(ctx, subjects.Decide, event.Session, schema.Reply{Approval: request.Approval, Decision: schema.Allow})
	}
}

var turnsJob = regexp.MustCompile(`"title":"job (\w+)"`)

// play is the model behind the real Codex. In each turn of a job it calls the
// job's command once, without regard to earlier turns, and then answers.
func (r *runner) play(req *model.Request, reply *model.Reply) {
	match := turnsJob.FindSubmatch(req.Body)
	if match == nil {
		reply.Say(script.DefaultAnswer)
		return
	}
	// Inside the sandbox all commands have the same process id.
	job, pid := r.jobs[string(match[1])], fmt.Sprint(crc32.ChecksumIEEE([]byte(req.TurnID)))
	mark := func(event string) string {
		return fmt.Sprintf(`echo '{"event":%q,"tag":%q,"pid":%s}' >> %s`, event, job.Tag, pid, effectsFile)
	}
	command := fmt.Sprintf("%s; sleep %.3f; %s", mark(script.Started), min(job.Lasts, longestReal).Seconds(), mark(script.Ended))
	switch {
	case slices.ContainsFunc(req.Input, func(it model.Item) bool { return strings.Contains(it.Arguments, pid) }):
		reply.Say(answerOf(job.Tag))
	case job.Answer == unasked:
		reply.Exec(command)
	default:
		reply.Escalate(command, "chaos")
	}
}

// longestReal is below the time after which Codex leaves a command running and goes on.
const longestReal = 20 * time.Second
