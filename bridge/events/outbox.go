// Package events publishes a session's CloudEvents: in order, each acknowledged
// by JetStream, with bounded memory.
package events

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/nudge"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

const (
	// maxWaiting is how many bytes may wait before Room asks for a pause.
	maxWaiting = 512 << 10
	// entryCost stands for the size of an event whose text is not counted.
	entryCost = 4 << 10
	maxToken  = 128 << 10
)

// Job is what an event belongs to. The zero value is none.
type Job struct {
	ID          string
	Traceparent string
}

// Encoded is an event as it is published.
type Encoded struct {
	schema.Event        // with its data whole
	Body         []byte // cut, if the event has Truncated set
}

// Outbox publishes one owner's events for one session. Only one batch is in
// flight at a time, so no failure can reorder them; tokens that wait meanwhile are joined.
type Outbox struct {
	to     *Publisher
	base   schema.Event
	idStem string
	kick   nudge.Chan
	stop   context.CancelFunc
	done   chan struct{}
	err    error // set before done is closed
	count  atomic.Uint64

	mu      sync.Mutex
	queue   []*entry
	waiting int
	room    chan struct{} // made when somebody waits for room
}

type entry struct {
	job    Job
	data   schema.Data   // nil for a flush
	token  *schema.Token // data's own fields, if it is a token
	text   []byte        // the token's text, once another was joined to it
	cost   int
	commit func(Encoded) error
	event  Encoded
	sent   chan struct{} // closed once it is published, if somebody waits for that
	stored chan struct{} // likewise
}

// Open starts an outbox, which runs until ctx ends or it is closed. Under the
// session "_" the epoch is 0 and the worker's instance keeps the ids unique.
func (p *Publisher) Open(ctx context.Context, session string, epoch int32) *Outbox {
	ctx, stop := context.WithCancel(ctx)
	o := &Outbox{
		to: p, kick: nudge.New(), stop: stop, done: make(chan struct{}),
		base:   schema.Event{Source: p.store.Prefix.Source(session), Session: session, Epoch: epoch},
		idStem: strconv.Itoa(int(epoch)) + "-",
	}
	if session == subjects.NoSession {
		o.idStem = p.instance + "-"
	}
	go func() {
		defer close(o.done)
		o.err = o.run(ctx)
	}()
	return o
}

// Close stops the outbox, dropping what still waits.
func (o *Outbox) Close() {
	o.stop()
	<-o.done
}

// Done is closed when the outbox has stopped; Err then says why.
func (o *Outbox) Done() <-chan struct{} { return o.done }

// Err says why the outbox stopped.
func (o *Outbox) Err() error { return o.err }

// Exhausted reports whether half the epoch's sequence numbers are used, so that
// the next job should have a new one.
func (o *Outbox) Exhausted() bool { return o.count.Load() > schema.EpochSpan/2 }

// Emit queues an event and does not wait. A caller with a flood to relay waits
// for Room first.
func (o *Outbox) Emit(job Job, data schema.Data) {
	token := tokenOf(data)
	if token == nil {
		o.add(&entry{job: job, data: data, cost: entryCost + weight(data)})
		return
	}
	// Escaping can make a byte six, and a token is never cut.
	limit := min(maxToken, o.to.budget()/6)
	for len(token.Text) > limit {
		at := limit
		for at > limit-utf8.UTFMax && !utf8.RuneStart(token.Text[at]) {
			at--
		}
		piece := schema.NewData(schema.TypeOf(data))
		*tokenOf(piece) = *token
		tokenOf(piece).Text = token.Text[:at]
		o.addToken(job, piece, limit)
		token.Text = token.Text[at:]
	}
	o.addToken(job, data, limit)
}

func tokenOf(data schema.Data) *schema.Token {
	switch t := data.(type) {
	case *schema.TokenMessage:
		return (*schema.Token)(t)
	case *schema.TokenReasoning:
		return (*schema.Token)(t)
	case *schema.TokenOutput:
		return (*schema.Token)(t)
	}
	return nil
}

// weight is the size of the fields that can be large.
func weight(data schema.Data) int {
	n := 0
	switch d := data.(type) {
	case *schema.MessageCompleted:
		n = len(d.Text)
	case *schema.DiffUpdated:
		n = len(d.Diff)
	case *schema.ToolCompleted:
		n = len(d.Output)
	case *schema.ToolStarted:
		n = len(d.Input.Command) + len(d.Input.Arguments)
		for _, change := range d.Input.Changes {
			n += len(change.Diff)
		}
	}
	return n
}

func (o *Outbox) addToken(job Job, data schema.Data, limit int) {
	token := tokenOf(data)
	o.mu.Lock()
	if n := len(o.queue); n > 0 {
		last := o.queue[n-1]
		if last.token != nil && last.token.Item == token.Item && last.token.Agent == token.Agent && last.job == job &&
			max(len(last.text), len(last.token.Text))+len(token.Text) <= limit && schema.TypeOf(last.data) == schema.TypeOf(data) {
			if last.text == nil {
				last.text = []byte(last.token.Text)
			}
			last.text = append(last.text, token.Text...)
			last.cost += len(token.Text)
			o.waiting += len(token.Text)
			o.mu.Unlock()
			return
		}
	}
	o.mu.Unlock()
	o.add(&entry{job: job, data: data, token: token, cost: entryCost + len(token.Text)})
}

func (o *Outbox) add(e *entry) {
	o.mu.Lock()
	o.queue = append(o.queue, e)
	o.waiting += e.cost
	o.mu.Unlock()
	o.kick.Send()
}

// Room returns nil if more may be emitted, else a channel that is closed then.
func (o *Outbox) Room() <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.waiting < maxWaiting {
		return nil
	}
	if o.room == nil {
		o.room = make(chan struct{})
	}
	return o.room
}

// Post publishes an event, and returns it without waiting until it is stored.
func (o *Outbox) Post(job Job, data schema.Data) (Encoded, error) {
	e := &entry{job: job, data: data, cost: weight(data), sent: make(chan struct{})}
	if err := o.await(e, e.sent); err != nil {
		return Encoded{}, err
	}
	return e.event, nil
}

// Send publishes an event and waits until it is stored.
func (o *Outbox) Send(job Job, data schema.Data) error { return o.Commit(job, data, nil) }

// Commit is Send for an event that announces a write. That is made first, once
// every earlier event is stored; its error stops the outbox.
func (o *Outbox) Commit(job Job, data schema.Data, write func(Encoded) error) error {
	e := &entry{job: job, data: data, commit: write, stored: make(chan struct{})}
	return o.await(e, e.stored)
}

// Flush waits until all that was emitted is stored.
func (o *Outbox) Flush() error { return o.Send(Job{}, nil) }

func (o *Outbox) await(e *entry, reached <-chan struct{}) error {
	o.add(e)
	select {
	case <-reached:
		return nil
	case <-o.done:
		return o.err
	}
}

func (o *Outbox) run(ctx context.Context) error {
	var batch []*entry
	for {
		if batch = o.next(batch); len(batch) > 0 {
			if err := o.deliver(ctx, batch); err != nil {
				return err
			}
			continue
		}
		select {
		case <-o.kick:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// next accounts for the batch just stored, and takes another from what waits.
func (o *Outbox) next(batch []*entry) []*entry {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, e := range batch {
		o.waiting -= e.cost
	}
	if o.room != nil && o.waiting < maxWaiting {
		close(o.room)
		o.room = nil
	}
	n := 0
	for size := 0; n < min(len(o.queue), o.to.atOnce) && size < maxToken && (n == 0 || o.queue[n].commit == nil); n++ {
		size += o.queue[n].cost
	}
	clear(batch)
	batch = append(batch[:0], o.queue[:n]...)
	o.queue = slices.Delete(o.queue, 0, n)
	return batch
}

func (o *Outbox) deliver(ctx context.Context, batch []*entry) (err error) {
	msgs := make([]*nats.Msg, 0, len(batch))
	for _, e := range batch {
		if e.data == nil {
			continue
		}
		if e.event, err = o.to.encode(ctx, o.stamp(e)); err == nil && e.commit != nil {
			err = e.commit(e.event)
		}
		if err != nil {
			return err
		}
		if o.to.observe != nil {
			o.to.observe(e.event.Event)
		}
		msgs = append(msgs, o.to.message(e.event))
	}
	if len(msgs) > 0 {
		err = o.to.publish(ctx, msgs, func() {
			for _, e := range batch {
				if e.sent != nil {
					close(e.sent)
				}
			}
		})
	}
	for _, e := range batch {
		if e.stored != nil && err == nil {
			close(e.stored)
		}
	}
	return err
}

// stamp makes an entry the session's next event.
func (o *Outbox) stamp(e *entry) schema.Event {
	if e.text != nil {
		e.token.Text = string(e.text)
	}
	count := o.count.Add(1)
	event := o.base
	event.ID, event.Sequence = o.idStem+strconv.FormatUint(count, 10), uint64(event.Epoch)*schema.EpochSpan+count
	event.Type, event.Data, event.Time = schema.TypeOf(e.data), e.data, time.Now().UTC()
	event.Job, event.Traceparent = e.job.ID, e.job.Traceparent
	return event
}
