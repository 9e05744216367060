package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

const paceRate = 50 // deltas a second in each session

func paced(b *bench) error {
	n := b.size.pacedSessions
	s, _, err := b.staffedSite(slots(n))
	if err != nil {
		return err
	}
	publisher, err := s.connect()
	if err != nil {
		return err
	}
	sessions := names("paced", n)
	if err := s.queue(b.ctx, sessions, 1, oneToken); err != nil {
		return err
	}
	// measure returns the medians, over the rounds, of each side's p50 and p99.
	measure := func(sessions []string, rounds int, lasting time.Duration) (p50, p99 [2]float64, _ error) {
		var medians, tails [2]series
		for range rounds {
			stream, err := s.pace(b.ctx, sessions, int(lasting*paceRate/time.Second))
			if err != nil {
				return p50, p99, err
			}
			bare, err := s.repeatBare(b.ctx, publisher, stream)
			if err != nil {
				return p50, p99, err
			}
			for i, delays := range []series{stream.delays, bare} {
				medians[i], tails[i] = append(medians[i], delays.median()), append(tails[i], delays.quantile(0.99))
			}
		}
		return [2]float64{medians[0].median(), medians[1].median()}, [2]float64{tails[0].median(), tails[1].median()}, nil
	}
	const bare = "bare NATS at the same times"
	p50, p99, err := measure(sessions, min(b.size.rounds, 5), b.size.pacedFor)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("Delta to subscriber, %d sessions at %d/s", n, paceRate)
	b.report(
		row{name + ", p99", seconds, p99[0], bare, p99[1], ratioAtMost(3)},
		row{name + ", median", seconds, p50[0], bare, p50[1], target{}},
	)
	// Nothing else flushes a lone session's delta, so a timer would show in full.
	if p50, _, err = measure(sessions[:1], 1, b.size.pacedFor/2); err == nil {
		b.report(row{"None held for a timer: one session alone, median", seconds, p50[0], bare, p50[1], atMost(1e-3)})
	}
	return err
}

// arrival is a message, kept undecoded so that the subscriber does the same on both sides.
type arrival struct {
	at   time.Time
	data []byte
}

// record returns what arrives on a subject while f runs.
func (d *driver) record(ctx context.Context, subject string, expected int, f func() error) ([]arrival, error) {
	arrivals, ended := make([]arrival, 0, expected), make(chan struct{})
	sub, err := d.conn.Subscribe(subject, func(msg *nats.Msg) { arrivals = append(arrivals, arrival{time.Now(), msg.Data}) })
	if err != nil {
		return nil, err
	}
	sub.SetClosedHandler(func(string) { close(ended) })
	if err := errors.Join(d.conn.Flush(), f(), sub.Drain()); err != nil {
		return nil, err
	}
	select {
	case <-ended:
		return arrivals, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// stream is the deltas of paced sessions.
type stream struct {
	sent   []time.Time // in order
	delays series
	size   int // of an event
}

// pace has each session stream that many deltas, and times every one.
func (d *driver) pace(ctx context.Context, sessions []string, deltas int) (s stream, _ error) {
	total := len(sessions) * deltas
	arrivals, err := d.record(ctx, eventSubject(schema.TypeTokenMessage), total, func() error {
		return d.queue(ctx, sessions, 1, task{prompt: script.Paced(deltas, paceRate)})
	})
	if err != nil {
		return s, err
	}
	for _, a := range arrivals {
		event, err := schema.ParseEvent(a.data)
		if err != nil {
			return s, err
		}
		sent, err := script.PacedTimes(event.Data.(*schema.TokenMessage).Text)
		if err != nil {
			return s, err
		}
		for _, at := range sent {
			s.delays = append(s.delays, a.at.Sub(at).Seconds())
		}
		s.sent, s.size = append(s.sent, sent...), len(a.data)
	}
	if len(s.sent) != total {
		return s, fmt.Errorf("%d deltas of %d arrived", len(s.sent), total)
	}
	slices.SortFunc(s.sent, time.Time.Compare)
	return s, nil
}

// repeatBare publishes messages of the stream's size on its timetable, and returns their delays.
func (d *driver) repeatBare(ctx context.Context, publisher *nats.Conn, s stream) (delays series, _ error) {
	const subject = "bare.delta"
	begin, body := time.Now(), make([]byte, s.size)
	arrivals, err := d.record(ctx, subject, len(s.sent), func() error {
		shift := time.Since(s.sent[0])
		for _, at := range s.sent {
			time.Sleep(time.Until(at.Add(shift)))
			binary.BigEndian.PutUint64(body, uint64(time.Since(begin)))
			if err := publisher.Publish(subject, body); err != nil {
				return err
			}
		}
		return publisher.Flush()
	})
	if err == nil && len(arrivals) != len(s.sent) {
		err = fmt.Errorf("%d bare messages of %d arrived", len(arrivals), len(s.sent))
	}
	for _, a := range arrivals {
		delays = append(delays, (a.at.Sub(begin) - time.Duration(binary.BigEndian.Uint64(a.data))).Seconds())
	}
	return delays, err
}
