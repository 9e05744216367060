package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

// task is a prompt, and the text that must be streamed in answer.
type task struct {
	prompt string
	want   string // empty: whatever the result says
}

var oneToken = task{script.Say("token"), "token"}

func floodOf(deltas int) task { return task{script.Flood(deltas), script.FloodText(deltas)} }

func (t task) check(text string) error {
	if t.want != "" && text != t.want {
		return fmt.Errorf("the text is not whole: got %d bytes, %.40q; want %d bytes, %.40q", len(text), text, len(t.want), t.want)
	}
	return nil
}

// answer is what came of a task. Its times count from the submit.
type answer struct {
	text              string
	first, last, done time.Duration // the first token, the last, and the end
	ref               client.Ref
	toolOutput        int // bytes
	restored          bool
}

func (a *answer) token(begin time.Time) {
	if a.last = time.Since(begin); a.first == 0 {
		a.first = a.last
	}
}

// An asker runs a task in a session, and checks its text.
type asker func(ctx context.Context, session string, t task) (answer, error)

// do is the asker for a caller that needs only its error.
func (ask asker) do(ctx context.Context, session string, t task) func() error {
	return func() error {
		_, err := ask(ctx, session, t)
		return err
	}
}

// closedLoop runs one-token jobs in every session, each sent when the last has ended.
func closedLoop(ctx context.Context, ask asker, sessions []string, each int) error {
	return together(ctx, sessions, func(ctx context.Context, session string) error {
		for range each {
			if _, err := ask(ctx, session, oneToken); err != nil {
				return err
			}
		}
		return nil
	})
}

// driver puts load on a fleet, and notes what the stream must hold afterwards.
type driver struct {
	conn   *nats.Conn
	client *client.Client
	ledger ledger
}

func newDriver(conn *nats.Conn) (*driver, error) {
	c, err := client.New(conn)
	return &driver{conn: conn, client: c}, err
}

// run is the asker of the Go client.
func (d *driver) run(ctx context.Context, session string, t task) (a answer, _ error) {
	begin := time.Now()
	run, err := d.client.Run(ctx, session, schema.Job{Prompt: t.prompt})
	if err != nil {
		return a, err
	}
	defer run.Close()
	var text strings.Builder
	var last client.Event
	for last, err = range run.Events(ctx) {
		if err != nil {
			return a, err
		}
		switch data := last.Data.(type) {
		case *schema.TokenMessage:
			a.token(begin)
			text.WriteString(data.Text)
		case *schema.TokenOutput:
			a.toolOutput += len(data.Text)
		case *schema.SessionRestored:
			a.restored = true
		}
	}
	a.done, a.text, a.ref = time.Since(begin), text.String(), run.Ref
	result, err := d.result(ctx, last.Event)
	if err != nil {
		return a, err
	}
	if t.want == "" {
		t.want = result
	} else if result == "" || !strings.HasSuffix(a.text, result) {
		return a, fmt.Errorf("the result, %.40q, is not the end of the streamed text", result)
	}
	d.ledger.expect(session, a.text)
	return a, t.check(a.text)
}

// result returns the answer of a completed job, given its turn.finished.
func (d *driver) result(ctx context.Context, event schema.Event) (string, error) {
	whole, err := d.client.Expand(ctx, client.Event{Event: event})
	if err != nil {
		return "", err
	}
	finished, ok := whole.Data.(*schema.TurnFinished)
	if !ok || finished.Status != schema.Completed {
		return "", fmt.Errorf("the job %s of %s did not complete: %+v", event.Job, event.Session, whole.Data)
	}
	return finished.Text, nil
}

func batchOf(sessions []string, each int, t task) (batch []client.Submission) {
	for range each {
		for _, session := range sessions {
			batch = append(batch, client.Submission{Session: session, Job: schema.Job{Prompt: t.prompt}})
		}
	}
	return batch
}

// queue submits all of the jobs at once, the same number to each session, and waits for them.
func (d *driver) queue(ctx context.Context, sessions []string, each int, t task) error {
	batch := batchOf(sessions, each, t)
	return d.collect(ctx, len(batch), t, func() error {
		_, err := d.client.SubmitBatch(ctx, batch, nil)
		return err
	})
}

// collect calls cause, and waits for n jobs to complete. It passes over a job called gate.
func (d *driver) collect(ctx context.Context, n int, t task, cause func() error) error {
	results, err := d.listen(schema.TypeTurnFinished)
	if err != nil {
		return err
	}
	defer func() { _ = results.Unsubscribe() }()
	if err := cause(); err != nil {
		return err
	}
	for n > 0 {
		event, err := nextEvent(ctx, results)
		if err != nil {
			return fmt.Errorf("%d jobs have no result: %w", n, err)
		}
		if strings.HasPrefix(event.Job, gate) {
			continue
		}
		text, err := d.result(ctx, event)
		if err == nil {
			err = t.check(text)
		}
		if err != nil {
			return err
		}
		d.ledger.expect(event.Session, text)
		n--
	}
	return nil
}

// gate begins the id of a job that holds up its session until it is cancelled.
const gate = "gate"

func eventSubject(t schema.Type) string { return subjects.Default.Event(subjects.Any, string(t)) }

// listen subscribes to one type of event, live.
func (d *driver) listen(t schema.Type) (*nats.Subscription, error) {
	sub, err := d.conn.SubscribeSync(eventSubject(t))
	if err != nil {
		return nil, err
	}
	return sub, errors.Join(sub.SetPendingLimits(-1, -1), d.conn.Flush())
}

func nextMessage(ctx context.Context, sub *nats.Subscription) (*nats.Msg, error) {
	for range int(patience / time.Second) {
		if msg, err := sub.NextMsg(time.Second); !errors.Is(err, nats.ErrTimeout) {
			return msg, err
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("nothing came on %s for %s", sub.Subject, patience)
}

func nextEvent(ctx context.Context, sub *nats.Subscription) (schema.Event, error) {
	msg, err := nextMessage(ctx, sub)
	if err != nil {
		return schema.Event{}, err
	}
	return schema.ParseEvent(msg.Data)
}
