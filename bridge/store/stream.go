package store

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Msg is a stored message.
type Msg = jetstream.RawStreamMsg

// Stream is a stream whose calls are retried until their context ends. Reads
// end at its leader, so they miss nothing that has a receipt.
type Stream struct {
	jetstream.Stream
	conn *nats.Conn
}

// ErrConflict means that somebody else wrote the subject first.
var ErrConflict = errors.New("another writer came first")

func (s Stream) get(ctx context.Context, get func(context.Context) (*Msg, error)) (*Msg, error) {
	return Retry(ctx, func(ctx context.Context) (*Msg, error) {
		msg, err := get(ctx)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil, nil
		}
		return msg, err
	})
}

// At returns the message at seq, or nil.
func (s Stream) At(ctx context.Context, seq uint64) (*Msg, error) {
	return s.get(ctx, func(ctx context.Context) (*Msg, error) { return s.GetMsg(ctx, seq) })
}

// Last returns the newest message that matches subject, or nil.
func (s Stream) Last(ctx context.Context, subject string) (*Msg, error) {
	return s.get(ctx, func(ctx context.Context) (*Msg, error) { return s.GetLastMsgForSubject(ctx, subject) })
}

// Next returns the first message after seq that matches subject, or nil.
func (s Stream) Next(ctx context.Context, subject string, seq uint64) (*Msg, error) {
	return s.get(ctx, func(ctx context.Context) (*Msg, error) {
		return s.GetMsg(ctx, seq+1, jetstream.WithGetMsgSubject(subject))
	})
}

// Try publishes once.
func (s Stream) Try(ctx context.Context, msg *nats.Msg) (uint64, error) {
	reply, err := s.conn.RequestMsgWithContext(ctx, msg)
	if err != nil {
		return 0, err
	}
	r := parseReceipt(reply.Data)
	return r.Seq, r.err()
}

// Put stores a message, perhaps more than once, and returns its seq.
func (s Stream) Put(ctx context.Context, subject string, body []byte) (uint64, error) {
	return Retry(ctx, func(ctx context.Context) (uint64, error) {
		return s.Try(ctx, &nats.Msg{Subject: subject, Data: body})
	})
}

// Swap stores body if the subject's newest message is at seq (0: there is none),
// and returns the new seq. No other writer may send the same body: that is how
// a write whose receipt was lost is told from a conflict.
func (s Stream) Swap(ctx context.Context, subject string, seq uint64, body []byte) (uint64, error) {
	header := nats.Header{jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(seq, 10)}}
	stored, err := Retry(ctx, func(ctx context.Context) (uint64, error) {
		return s.Try(ctx, &nats.Msg{Subject: subject, Header: header, Data: body})
	})
	if code(err) != jetstream.JSErrCodeStreamWrongLastSequence {
		return stored, err
	}
	last, err := s.Last(ctx, subject)
	switch {
	case err != nil:
		return 0, err
	case last == nil || !bytes.Equal(last.Data, body):
		return 0, ErrConflict
	}
	return last.Sequence, nil
}

// Delete removes the message at seq, if it is still there.
func (s Stream) Delete(ctx context.Context, seq uint64) error {
	return Do(ctx, func(ctx context.Context) error {
		err := s.DeleteMsg(ctx, seq)
		if errors.Is(err, jetstream.ErrMsgDeleteUnsuccessful) {
			// The client hides the cause, so look.
			if _, getErr := s.GetMsg(ctx, seq); errors.Is(getErr, jetstream.ErrMsgNotFound) {
				return nil
			}
		}
		return err
	})
}

// Trim removes the messages up to and including seq that match subject.
func (s Stream) Trim(ctx context.Context, subject string, seq uint64) error {
	if seq == 0 {
		return nil
	}
	return Do(ctx, func(ctx context.Context) error {
		return s.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(seq+1))
	})
}

// scanAfter is how many messages Scan reads singly before a consumer pays.
const scanAfter = 32

// Scan yields the messages after seq that match subject. An error is the last
// thing yielded.
func (s Stream) Scan(ctx context.Context, subject string, seq uint64) iter.Seq2[*Msg, error] {
	return func(yield func(*Msg, error) bool) {
		read := 0
		for {
			msg, err := s.Next(ctx, subject, seq)
			if (msg == nil && err == nil) || !yield(msg, err) || err != nil {
				return
			}
			if read++; read%scanAfter == 0 && !s.batches(ctx, subject, &msg, yield) {
				return
			}
			seq = msg.Sequence
		}
	}
}

// batchBytes is about how much one batch holds.
const batchBytes = 4 << 20

// batches yields what a consumer brings after last without a gap, and reports
// whether the reader wants more. Single reads take over from last after any trouble.
func (s Stream) batches(ctx context.Context, subject string, last **Msg, yield func(*Msg, error) bool) bool {
	limited, cancel := context.WithTimeout(ctx, firstTimeout)
	defer cancel()
	consumer, err := s.CreateConsumer(limited, jetstream.ConsumerConfig{
		FilterSubject: subject, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: (*last).Sequence + 1,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: firstTimeout,
	})
	if err != nil {
		return true
	}
	// Fetch, because it reports at once a request that came before a cluster had
	// heard of the consumer; the client's iterator would wait for a heartbeat.
	for pending, delivered := consumer.CachedInfo().NumPending, uint64(0); pending > 0 && ctx.Err() == nil; {
		size := min(int(pending), 1+batchBytes/(len((*last).Data)+8<<10))
		batch, err := consumer.Fetch(size, jetstream.FetchMaxWait(firstTimeout/2))
		if err != nil {
			return true
		}
		var msgs []jetstream.Msg
		for msg := range batch.Messages() {
			msgs = append(msgs, msg)
		}
		for _, msg := range msgs {
			meta, err := msg.Metadata()
			if delivered++; err != nil || meta.Sequence.Consumer != delivered {
				return true
			}
			pending = meta.NumPending
			*last = &Msg{Subject: msg.Subject(), Sequence: meta.Sequence.Stream, Header: msg.Headers(), Data: msg.Data(), Time: meta.Timestamp}
			if !yield(*last, nil) {
				return false
			}
		}
		if len(msgs) < size {
			break
		}
	}
	return true
}
