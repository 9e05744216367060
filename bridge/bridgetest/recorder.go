package bridgetest

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/conform"
)

// Recorder reads the stored events, from the first time that it is asked for any.
type Recorder struct {
	t      testing.TB
	conn   *nats.Conn
	prefix *subjects.Prefix
	once   sync.Once
	stop   func()

	mu      sync.Mutex
	events  []schema.Event
	checker conform.Checker
	faults  []error
	grown   chan struct{}
}

func newRecorder(t testing.TB, nc *nats.Conn, prefix *subjects.Prefix) *Recorder {
	r := &Recorder{t: t, conn: nc, prefix: prefix, stop: func() {}, grown: make(chan struct{})}
	t.Cleanup(func() {
		r.stop()
		for _, fault := range r.faults {
			t.Errorf("the events break the protocol: %v", fault)
		}
		if t.Failed() {
			t.Log("the last events:\n" + r.describe())
		}
	})
	return r
}

func (r *Recorder) start() {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	js, _ := jetstream.New(r.conn)
	consumer, err := js.OrderedConsumer(ctx, r.prefix.EventsStream(), jetstream.OrderedConsumerConfig{})
	if err != nil {
		r.t.Fatalf("reading the events: %v", err)
	}
	consuming, err := consumer.Consume(r.add, jetstream.PullHeartbeat(time.Second), jetstream.PullExpiry(3*time.Second))
	if err != nil {
		r.t.Fatalf("reading the events: %v", err)
	}
	r.stop = func() {
		consuming.Stop()
		<-consuming.Closed()
	}
}

func (r *Recorder) add(msg jetstream.Msg) {
	r.mu.Lock()
	defer r.mu.Unlock()
	event, err := r.checker.Add(msg.Subject(), msg.Headers(), msg.Data())
	if err != nil {
		r.faults = append(r.faults, err)
	}
	if event.Data != nil {
		r.events = append(r.events, event)
		close(r.grown)
		r.grown = make(chan struct{})
	}
}

func (r *Recorder) describe() string {
	var lines strings.Builder
	for _, event := range r.events[max(0, len(r.events)-40):] {
		data, _ := schema.EncodeData(event.Data)
		fmt.Fprintf(&lines, "%s %s %s %s %.200s\n", event.Time.Format("05.000"), event.Session, event.Job, event.Type, data)
	}
	return lines.String()
}

// Await returns the first event, past or future, that matches.
func (r *Recorder) Await(what string, match func(schema.Event) bool) schema.Event {
	r.t.Helper()
	r.once.Do(r.start)
	limit := time.NewTimer(Patience)
	defer limit.Stop()
	for seen := 0; ; {
		r.mu.Lock()
		events, grown := r.events, r.grown
		r.mu.Unlock()
		for ; seen < len(events); seen++ {
			if match(events[seen]) {
				return events[seen]
			}
		}
		select {
		case <-grown:
		case <-limit.C:
			r.t.Fatalf("waited in vain for %s", what)
		}
	}
}

// Events returns the events read so far of a session, and of a job if one is named.
func (r *Recorder) Events(session, job string) []schema.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	var events []schema.Event
	for _, event := range r.events {
		if event.Session == session && (job == "" || event.Job == job) {
			events = append(events, event)
		}
	}
	return events
}

// Result waits for a job's turn.finished.
func (r *Recorder) Result(session, job string) *schema.TurnFinished {
	r.t.Helper()
	return First[*schema.TurnFinished](r, session, job)
}

// First waits for the first event of a session, and of a job if one is named,
// whose data is a D that satisfies the conditions.
func First[D schema.Data](r *Recorder, session, job string, conditions ...func(D) bool) D {
	r.t.Helper()
	var zero D
	return r.Await(fmt.Sprintf("%s of %s %s", schema.TypeOf(zero), session, job), func(event schema.Event) bool {
		data, ok := event.Data.(D)
		ok = ok && event.Session == session && (job == "" || event.Job == job)
		for _, condition := range conditions {
			ok = ok && condition(data)
		}
		return ok
	}).Data.(D)
}

// All returns the data of the events read so far that is a D.
func All[D schema.Data](r *Recorder, session, job string) []D {
	var all []D
	for _, event := range r.Events(session, job) {
		if data, ok := event.Data.(D); ok {
			all = append(all, data)
		}
	}
	return all
}

// Reuse lets a finished job's id be used again, as it may once its result has expired.
func (r *Recorder) Reuse(session, job string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.checker.Forget(session, job)
}
