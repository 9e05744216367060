package client

import (
	"context"
	"fmt"
	"iter"
	"regexp"
	"time"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// WatchOptions choose the events to watch. The zero value is everything that
// happens from now on.
type WatchOptions struct {
	Session string      // only this session's; subjects.NoSession gives the workers' own
	Type    schema.Type // only this type; either half may be *, as in "turn.*"

	// Where to start; the first of these that is set counts.
	After  Cursor    // after an event of an earlier watch
	Since  time.Time // at this time, by the NATS server's clock
	Replay bool      // at the oldest event kept

	// StopAtEnd ends the watch when it has read what was stored, in place of
	// waiting for more.
	StopAtEnd bool
}

var typePattern = regexp.MustCompile(`^([a-z_]{1,64}|\*)\.([a-z_]{1,64}|\*)$`)

// Watch yields events in the stream's order, with no gap and no duplicate,
// until ctx ends. An error is the last item. "Now" is fixed before Watch
// returns, so nothing that the caller then sets off is missed. If the
// stream is deleted and made again, the watch goes on from the new one's start.
func (c *Client) Watch(ctx context.Context, options WatchOptions) iter.Seq2[Event, error] {
	start, err := c.watchReader(ctx, options)
	return sequence(func(yield func(Event) bool) error {
		if err != nil {
			return err
		}
		r, seen := start, order{}
		// The sessions' sequences may have started again too.
		r.anew = func() { seen = order{} }
		single := options.Session != ""
		if single {
			seen.highest.put(options.Session, options.After.sequence)
		}
		return r.read(ctx, func(e stored) bool {
			if !seen.admit(e.Event) {
				return true
			}
			cursor := Cursor{stored: e.mark}
			if single {
				cursor.sequence, _ = seen.highest.get(options.Session)
			}
			return yield(Event{e.Event, cursor})
		})
	})
}

func (c *Client) watchReader(ctx context.Context, o WatchOptions) (reader, error) {
	session, err := scope(o.Session)
	if err != nil && o.Session != subjects.NoSession {
		return reader{}, err
	}
	r := reader{client: c, filter: c.prefix.Events(session), finite: o.StopAtEnd}
	if o.Type != "" {
		if !typePattern.MatchString(string(o.Type)) {
			return r, invalid(fmt.Errorf(`%.80q is not a type of event, such as "turn.finished" or "turn.*"`, o.Type))
		}
		r.filter = c.prefix.Event(session, string(o.Type))
	}
	r.at = position{after: o.After.stored, since: o.Since}
	if o.After != (Cursor{}) || !o.Since.IsZero() || o.Replay {
		return r, nil
	}
	return r, persist(ctx, func() error {
		info, err := c.streamInfo(ctx, c.prefix.EventsStream())
		if err == nil {
			r.at.after = mark{info.State.LastSeq, info.TimeStamp.UnixNano()}
		}
		return err
	})
}

// order drops resent events, and the late events of a session's former owner.
type order struct {
	highest recent[string, uint64] // sequence, by session
	once    recent[onceKey, bool]
}

type onceKey struct {
	session, id string
	receipt     uint64
}

func (o *order) admit(e schema.Event) bool {
	highest, _ := o.highest.get(e.Session)
	if e.Epoch > 0 && e.Sequence > highest {
		o.highest.put(e.Session, e.Sequence)
	}
	key := onceKey{session: e.Session, id: e.ID}
	if result, ok := e.Data.(*schema.TurnFinished); ok {
		// A result counts however late it is announced, and by whichever owner.
		key.id, key.receipt = e.Job, result.Seq
	} else if e.Epoch > 0 {
		return e.Sequence > highest
	}
	seen, _ := o.once.get(key)
	o.once.put(key, true)
	return !seen
}

const recentSize = 1 << 15

// recent is a map that keeps at least the last recentSize keys put.
type recent[K comparable, V any] struct{ young, old map[K]V }

func (r *recent[K, V]) get(key K) (V, bool) {
	value, ok := r.young[key]
	if !ok {
		value, ok = r.old[key]
	}
	return value, ok
}

func (r *recent[K, V]) put(key K, value V) {
	if r.young == nil || len(r.young) >= recentSize {
		r.young, r.old = map[K]V{}, r.young
	}
	r.young[key] = value
}
