// Package inbox is the durable log of what users send to each session, and the
// doorbell that tells workers about it.
package inbox

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/leader"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// Entry is one message in a session's log.
type Entry struct {
	Kind subjects.Kind
	*store.Msg
}

// Job is a job as it was read. Err says why it cannot run.
type Job struct {
	schema.Job
	schema.Envelope
	ID    string // its own, or else its receipt's
	Named bool   // the id is its own, so it may have been seen before
	Err   error
}

// Job reads the entry as a job.
func (e *Entry) Job() Job {
	job, env, err := schema.ParseJob(schema.Header(e.Header), e.Data)
	return Job{Job: job, Envelope: env, ID: e.id(job.ID), Named: job.ID != "", Err: err}
}

// Message is a steer or mail as it was read.
type Message struct {
	schema.Message // with its id always set
	Seq            uint64
	Digest         string
	Named          bool
	Wakes          bool
}

// Message reads the entry as a steer or mail.
func (e *Entry) Message() (Message, error) {
	m, env, err := schema.ParseMessage(schema.Header(e.Header), e.Data)
	named := m.ID != ""
	m.ID = e.id(m.ID)
	return Message{Message: m, Seq: e.Sequence, Digest: env.Digest, Named: named, Wakes: e.Kind == subjects.Mail}, err
}

func (e *Entry) id(own string) string {
	if own == "" {
		return schema.SeqID(e.Sequence)
	}
	return own
}

// Log is one session's part of the inbox.
type Log struct {
	store   *store.Store
	session string
}

// NewLog returns a session's log.
func NewLog(s *store.Store, session string) Log { return Log{store: s, session: session} }

// AnyKind matches entries of all kinds.
const AnyKind = subjects.Kind(subjects.Any)

// Controls are the kinds that act at once, without a free slot.
var Controls = []subjects.Kind{subjects.Steer, subjects.Mail, subjects.Cancel, subjects.Decide}

func (l Log) subject(kind subjects.Kind) string { return l.store.Prefix.Input(kind, l.session) }

func (l Log) entry(msg *store.Msg, err error) (*Entry, error) {
	if msg == nil {
		return nil, err
	}
	kind, session, _ := l.store.Prefix.ParseInput(msg.Subject)
	if session != l.session {
		return nil, nil
	}
	return &Entry{Kind: kind, Msg: msg}, nil
}

// At returns the entry at seq, or nil.
func (l Log) At(ctx context.Context, seq uint64) (*Entry, error) {
	return l.entry(l.store.Inbox.At(ctx, seq))
}

// Last returns the newest entry, or nil.
func (l Log) Last(ctx context.Context) (*Entry, error) {
	return l.entry(l.store.Inbox.Last(ctx, l.subject(AnyKind)))
}

// Next returns the first entry of a kind after seq, or nil.
func (l Log) Next(ctx context.Context, kind subjects.Kind, seq uint64) (*Entry, error) {
	return l.entry(l.store.Inbox.Next(ctx, l.subject(kind), seq))
}

// NextBy is Next for a reader whom a bell has told of the entry at through: nil
// means that there is none up to there.
func (l Log) NextBy(ctx context.Context, kind subjects.Kind, seq, through uint64) (*Entry, error) {
	if e, err := l.Next(ctx, kind, seq); e != nil || err != nil || through <= seq {
		return e, err
	}
	if err := l.reach(ctx, through); err != nil {
		return nil, err
	}
	return l.Next(ctx, kind, seq)
}

// maxLag is how long the inbox's leader may lack an entry whose bell has rung.
const maxLag = time.Minute

// reach waits until reads can see the entry at seq. They go to the stream's leader,
// but a bell may come from a replica that has applied the entry first.
func (l Log) reach(ctx context.Context, seq uint64) error {
	var behind time.Time
	return store.Do(ctx, func(ctx context.Context) error {
		inbox, err := leader.Info(ctx, l.store.JS, l.store.Prefix.InboxStream())
		if err != nil || inbox.State.LastSeq >= seq {
			return err
		}
		err = fmt.Errorf("the inbox does not reach seq %d, whose bell has rung", seq)
		if behind = cmp.Or(behind, time.Now()); time.Since(behind) > maxLag {
			return store.Permanent(err)
		}
		return err
	})
}

// Find returns the first job after seq that has this id, or nil.
func (l Log) Find(ctx context.Context, id string, seq uint64) (*Entry, error) {
	if at, ok := schema.ParseSeqID(id); ok {
		if at <= seq {
			return nil, nil
		}
		e, err := l.At(ctx, at)
		if e == nil || e.Kind != subjects.Turn || e.Job().ID != id {
			return nil, err
		}
		return e, nil
	}
	for msg, err := range l.store.Inbox.Scan(ctx, l.subject(subjects.Turn), seq) {
		if e, err := l.entry(msg, err); err != nil || e.Job().ID == id {
			return e, err
		}
	}
	return nil, nil
}

// Between yields the controls after one seq and up to another, in order,
// without reading the jobs among them.
func (l Log) Between(ctx context.Context, after, through uint64) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		// Only then can the separate reads miss nothing.
		if err := l.reach(ctx, through); err != nil {
			yield(nil, err)
			return
		}
		heads := make([]*Entry, len(Controls))
		advance := func(i int, seq uint64) bool {
			var err error
			if heads[i], err = l.Next(ctx, Controls[i], seq); err != nil {
				yield(nil, err)
			}
			return err == nil
		}
		for i := range heads {
			if !advance(i, after) {
				return
			}
		}
		for {
			first := -1
			for i, e := range heads {
				if e != nil && e.Sequence <= through && (first < 0 || e.Sequence < heads[first].Sequence) {
					first = i
				}
			}
			if first < 0 {
				return
			}
			e := heads[first]
			if !yield(e, nil) || e.Sequence == through || !advance(first, e.Sequence) {
				return
			}
		}
	}
}

// Wake rings the session's bell from the back of the queue, and returns its seq.
// If the inbox is full it waits for the Gate to make room.
func (l Log) Wake(ctx context.Context) (uint64, error) {
	subject := l.subject(subjects.Wake)
	return store.Retry(ctx, func(ctx context.Context) (uint64, error) {
		seq, err := l.store.Inbox.Try(ctx, &nats.Msg{Subject: subject})
		if store.Full(err) {
			// The subject has a limit of its own, and the newest wake covers the others.
			_ = l.store.Inbox.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeKeep(1))
		}
		return seq, err
	})
}

// Trim removes the entries of a kind up to and including seq.
func (l Log) Trim(ctx context.Context, kind subjects.Kind, seq uint64) error {
	return l.store.Inbox.Trim(ctx, l.subject(kind), seq)
}
