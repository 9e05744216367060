package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/archive"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/fleet"
	"github.com/turnbridge/turnbridge/test/model"
)

// collect lets the fleet finish, stops it, and completes the history.
func (r *runner) collect(ctx context.Context) (err error) {
	if err := r.awaitIdle(ctx); err != nil {
		return err
	}
	stopping, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := r.eachWorker(stopping, (*worker).drain); err != nil {
		r.stranded("%v", err)
	}
	stopping, cancel = context.WithTimeout(ctx, r.lease)
	defer cancel()
	_ = fleet.Until(stopping, func() bool { return len(r.processes()) == 0 })
	for _, p := range r.processes() {
		r.stranded("the process %d is left: %s", p.PID, p.Command)
	}

	ctx, cancel = context.WithTimeout(ctx, patience)
	defer cancel()
	if err := r.readEvents(ctx); err != nil {
		return err
	}
	r.history.seen = map[string][]string{}
	for _, session := range r.plan.sessions {
		if err := r.readSession(ctx, session); err != nil {
			return fmt.Errorf("read the session %s: %w", session, err)
		}
	}
	r.history.allows = tally{}
	for _, tag := range r.allowed.Range {
		r.history.allows[tag.(string)]++
	}
	if r.history.marks, err = script.ReadMarks(filepath.Join(r.site.Workspace(), effectsFile)); err != nil {
		return err
	}
	return r.save()
}

// processes lists what runs in the run's directory, but for the nodes.
func (r *runner) processes() []fleet.Running {
	return slices.DeleteFunc(fleet.Inside(r.site.Dir), func(p fleet.Running) bool {
		return slices.ContainsFunc(r.cluster, func(n *fleet.Node) bool { return n.PID() == p.PID })
	})
}

// awaitIdle waits for as long as jobs go on finishing.
func (r *runner) awaitIdle(running context.Context) error {
	for finished, since := 0, time.Now(); ; {
		ctx, cancel := context.WithTimeout(running, patience)
		left, err := r.unfinished(ctx)
		cancel()
		if len(r.results) > finished {
			finished, since = len(r.results), time.Now()
		}
		if err != nil || len(left) == 0 || time.Since(since) > patience {
			r.history.stranded = append(r.history.stranded, left...)
			return err
		}
		if err := store.Sleep(running, 250*time.Millisecond); err != nil {
			return err
		}
	}
}

// unfinished says what keeps the fleet from being idle.
func (r *runner) unfinished(ctx context.Context) (left []string, err error) {
	if err := r.readEvents(ctx); err != nil {
		return nil, err
	}
	for _, in := range r.closing {
		if !r.results[in.Seq] {
			left = append(left, "the session "+in.Session+" has not finished its last job")
		}
	}
	for _, name := range []string{subjects.WorkConsumer, subjects.ControlConsumer} {
		consumer, err := store.Retry(ctx, func(ctx context.Context) (jetstream.Consumer, error) { return r.store.Inbox.Consumer(ctx, name) })
		if err != nil { // a node that is starting may not know it yet
			left = append(left, fmt.Sprintf("the consumer %s: %v", name, err))
		} else if info := consumer.CachedInfo(); info.NumPending > 0 || info.NumAckPending > 0 {
			left = append(left, fmt.Sprintf("the consumer %s has %d bells waiting and %d unanswered", name, info.NumPending, info.NumAckPending))
		}
	}
	return left, nil
}

func (r *runner) readEvents(ctx context.Context) error {
	for msg, err := range r.store.Events.Scan(ctx, r.store.Prefix.Events(subjects.Any), r.read) {
		if err != nil {
			return fmt.Errorf("read the events: %w", err)
		}
		r.read, r.history.events = msg.Sequence, append(r.history.events, msg)
		if event, err := schema.ParseEvent(msg.Data); err == nil && event.Type == schema.TypeTurnFinished && !strings.HasPrefix(event.Job, wakePrefix) {
			r.results[event.Data.(*schema.TurnFinished).Seq] = true
		}
	}
	return nil
}

// readSession restores a session's history as a new worker would, and looks for
// what a stopped fleet should not have left.
func (r *runner) readSession(ctx context.Context, session string) error {
	rec, err := record.Load(ctx, r.store, session)
	if err != nil {
		return err
	}
	if rec.Run != nil || rec.Closing != nil || len(rec.Mail) > 0 {
		r.stranded("the record of %s has the run %+v, the result %+v and the mail %v", session, rec.Run, rec.Closing, rec.Mail)
	}
	pending, err := r.store.State.Last(ctx, r.store.Names.Pending(session, subjects.Any))
	if err != nil {
		return err
	}
	if pending != nil {
		r.stranded("an approval is still listed: %s", pending.Subject)
	}
	for msg, err := range r.store.Inbox.Scan(ctx, r.store.Prefix.Input(subjects.Kind(subjects.Any), session), 0) {
		if err != nil {
			return err
		}
		r.stranded("the inbox still holds %d on %s", msg.Sequence, msg.Subject)
	}
	var path string
	err = store.Do(ctx, func(context.Context) (err error) {
		path, _, err = archive.New(r.store.JS, r.store.Names).Restore(ctx, session, rec.History, filepath.Join(r.site.Dir, "restored"))
		return err
	})
	if path == "" {
		return err
	}
	rollout, err := os.ReadFile(path)
	for _, text := range r.userTexts(rollout) {
		for _, match := range labels.FindAllStringSubmatch(text, -1) {
			r.history.seen[session] = append(r.history.seen[session], match[1])
		}
	}
	return err
}

// userTexts returns what a rollout would show the model as sent by users.
func (r *runner) userTexts(rollout []byte) (texts []string) {
	if !r.real {
		for _, item := range script.Items(script.ParseRollout(rollout), script.UserMessage) {
			texts = append(texts, item.Text())
		}
		return texts
	}
	for line := range bytes.Lines(rollout) {
		var entry struct {
			Type    string
			Payload model.Item
		}
		if json.Unmarshal(line, &entry) == nil && entry.Type == "response_item" && entry.Payload.Role == "user" {
			texts = append(texts, entry.Payload.Content.Text())
		}
	}
	return texts
}

// save writes the inputs and the events beside the logs, for whoever has a violation to explain.
func (r *runner) save() error {
	var lines bytes.Buffer
	for _, in := range r.history.inputs {
		_ = json.NewEncoder(&lines).Encode(in)
	}
	for _, msg := range r.history.events {
		fmt.Fprintf(&lines, "%s\n", msg.Data)
	}
	return os.WriteFile(filepath.Join(r.site.Dir, "history.jsonl"), lines.Bytes(), 0o600)
}

var wakePrefix = strings.TrimSuffix(schema.WakeID(0), "0")
