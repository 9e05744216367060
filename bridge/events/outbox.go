// Package events publishes a session's CloudEvents: in order, each acknowledged
// by JetStream, with bounded memory.
package events

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/turnbridge/turnbridge/bridge/store"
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

// Outbox publishes one owner's events for one session. Only one is in flight at
// a time, so no failure can reorder them; tokens that wait meanwhile are joined.
type Outbox struct {
	store   *store.Store
	observe func(schema.Event)
	base    schema.Event
	idStem  string
	kick    chan struct{}
	stop    context.CancelFunc
	done    chan struct{}
	err     error // set before done is closed
	count   atomic.Uint64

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
	sent   chan Encoded
}

// Open starts an outbox, which runs until ctx ends or it is closed. Under the
// session "_" the epoch is 0 and instance keeps the ids unique.
func Open(ctx context.Context, s *store.Store, session string, epoch int32, instance string, observe func(schema.Event)) *Outbox {
	ctx, stop := context.WithCancel(ctx)
	o := &Outbox{
		store: s, observe: observe, kick: make(chan struct{}, 1), stop: stop, done: make(chan struct{}),
		base:   schema.Event{Source: s.Prefix.Source(session), Session: session, Epoch: epoch},
		idStem: strconv.Itoa(int(epoch)) + "-",
	}
	if session == subjects.NoSession {
		o.idStem = instance + "-"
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
	limit := min(maxToken, o.budget()/6)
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
	select {
	case o.kick <- struct{}{}:
	default:
	}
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

// Send publishes an event and waits until it is stored. If commit is set, it is
// called first, once every earlier event is stored; its error stops the outbox.
func (o *Outbox) Send(job Job, data schema.Data, commit func(Encoded) error) (Encoded, error) {
	e := &entry{job: job, data: data, commit: commit, sent: make(chan Encoded, 1)}
	o.add(e)
	select {
	case encoded := <-e.sent:
		return encoded, nil
	case <-o.done:
		return Encoded{}, o.err
	}
}

// Flush waits until all that was emitted is stored.
func (o *Outbox) Flush() error {
	_, err := o.Send(Job{}, nil, nil)
	return err
}

func (o *Outbox) run(ctx context.Context) error {
	var sent *entry
	for {
		if sent = o.next(sent); sent == nil {
			select {
			case <-o.kick:
				continue
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		var encoded Encoded
		if sent.data != nil {
			var err error
			if encoded, err = o.deliver(ctx, sent); err != nil {
				return err
			}
		}
		if sent.sent != nil {
			sent.sent <- encoded
		}
	}
}

// next accounts for the entry just sent, and takes another if one waits.
func (o *Outbox) next(sent *entry) *entry {
	o.mu.Lock()
	defer o.mu.Unlock()
	if sent != nil {
		if o.waiting -= sent.cost; o.room != nil && o.waiting < maxWaiting {
			close(o.room)
			o.room = nil
		}
	}
	if len(o.queue) == 0 {
		return nil
	}
	e := o.queue[0]
	o.queue[0], o.queue = nil, o.queue[1:]
	return e
}

func (o *Outbox) deliver(ctx context.Context, e *entry) (Encoded, error) {
	if e.text != nil {
		e.token.Text = string(e.text)
	}
	count := o.count.Add(1)
	event := o.base
	event.ID, event.Sequence = o.idStem+strconv.FormatUint(count, 10), uint64(event.Epoch)*schema.EpochSpan+count
	event.Type, event.Data, event.Time = schema.TypeOf(e.data), e.data, time.Now().UTC()
	event.Job, event.Traceparent = e.job.ID, e.job.Traceparent
	encoded, err := o.encode(ctx, event)
	if err == nil && e.commit != nil {
		err = e.commit(encoded)
	}
	if err != nil {
		return encoded, err
	}
	if o.observe != nil {
		o.observe(encoded.Event)
	}
	return encoded, publish(ctx, o.store, encoded, false)
}
