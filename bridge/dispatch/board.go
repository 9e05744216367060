// Package dispatch shares a worker's slots among the sessions whose bells ring.
// Each session that the worker is dealing with has a seat, which holds its
// newest bells; a seat needs a slot only to run a job.
package dispatch

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/bridge/nudge"
)

const (
	// maxIdle bounds the idle sessions, each of which keeps a thread loaded.
	maxIdle = 256
	// maxBusy bounds the sessions whose controls, or expiry, are being seen to.
	maxBusy = 512
	// maxSeats bounds the rest, which wait for a disk, a server or a dead owner.
	maxSeats = 16_384
)

// WarmWait is how long a session waits for a slot of its owner's before it moves
// to a worker that has one: about what a move costs.
const WarmWait = 250 * time.Millisecond

// Bells settles bells; *inbox.Doorbell does.
type Bells interface {
	Ack(*inbox.Bell)
	Return(*inbox.Bell)
	Hold(*inbox.Bell)
}

// Board holds a worker's seats and slots.
type Board struct {
	bells Bells
	serve func(*Seat)
	slots int

	mu       sync.Mutex
	seats    map[string]*Seat
	idle     list.List // of *Seat, the longest idle first
	queue    []*Seat   // waiting for a slot of this worker's
	used     int
	busy     int
	paused   bool
	draining bool
	closed   bool
	changed  chan struct{} // made when somebody waits
}

// NewBoard makes a board. It calls serve, which must not block, for each new seat.
func NewBoard(slots int, bells Bells, serve func(*Seat)) *Board {
	return &Board{bells: bells, serve: serve, slots: slots, seats: map[string]*Seat{}}
}

// Ring is bells for a session.
type Ring struct {
	Session string      `json:"session"`
	Work    *inbox.Bell `json:"work,omitempty"`
	Control *inbox.Bell `json:"control,omitempty"`
	// Owned asks only the session's owner: no new seat is made.
	Owned bool `json:"owned,omitempty"`
	// Pinned says that the sender cannot run the session, so the work waits here
	// if no slot is free.
	Pinned bool `json:"pinned,omitempty"`
	// Expire asks for the session to be forgotten if it is still unused.
	Expire bool `json:"-"`
}

// Answer is what became of a Ring.
type Answer string

// The answers. Unless it is Taken, the bells are still the caller's.
const (
	Taken   Answer = "taken"
	NotMine Answer = "not_mine"
	Busy    Answer = "busy" // no slot is free; an owner that has stopped giving them gives the session up
)

// Ring passes bells to the session's seat.
func (b *Board) Ring(r Ring) Answer {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.seats[r.Session]
	switch {
	case s == nil && r.Owned:
		return NotMine
	case b.closed, s != nil && r.Expire:
		return Busy
	}
	if s != nil && r.Work != nil && r.Work.Seq <= s.cleared {
		b.bells.Ack(r.Work)
		if r.Work = nil; r.Control == nil {
			return Taken
		}
	}
	needsSlot := r.Work != nil && (s == nil || s.work == nil)
	if needsSlot && b.free() == 0 && (b.draining || (!r.Pinned && (!r.Owned || b.paused))) {
		if r.Owned {
			s.leaving = true
			s.kick.Send()
		}
		return Busy
	}
	if s == nil {
		s = &Seat{board: b, Session: r.Session, Expire: r.Expire, kick: nudge.New()}
		b.seats[r.Session] = s
		defer b.serve(s)
	}
	s.work = b.newer(s.work, r.Work)
	s.setControl(b.newer(s.control, r.Control))
	if needsSlot {
		if s.waitUntil = (time.Time{}); !r.Pinned {
			s.waitUntil = time.Now().Add(WarmWait)
		}
		b.queue = append(b.queue, s)
		b.grant()
	}
	b.unrest(s)
	s.kick.Send()
	return Taken
}

// newer keeps the newer of two bells, which covers the older.
func (b *Board) newer(held, rung *inbox.Bell) *inbox.Bell {
	switch {
	case rung == nil:
		return held
	case held == nil || held.Seq == rung.Seq:
		return rung
	case held.Seq > rung.Seq:
		held, rung = rung, held
	}
	b.bells.Ack(held)
	return rung
}

func (b *Board) free() int {
	if b.paused || b.draining {
		return 0
	}
	return b.slots - b.used
}

func (b *Board) grant() {
	for len(b.queue) > 0 && b.free() > 0 {
		s := b.queue[0]
		b.queue = slices.Delete(b.queue, 0, 1)
		s.slot = true
		b.used++
		s.kick.Send()
	}
}

func (b *Board) dropSlot(s *Seat) {
	if s.slot {
		s.slot = false
		b.used--
		b.grant()
		b.announce()
	} else if at := slices.Index(b.queue, s); at >= 0 {
		b.queue = slices.Delete(b.queue, at, at+1)
	}
}

func (b *Board) unrest(s *Seat) {
	if s.resting != nil {
		b.idle.Remove(s.resting)
		s.resting = nil
	}
}

func (b *Board) announce() {
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

// await returns count's result once that is positive, or 0 when ctx ends.
func (b *Board) await(ctx context.Context, count func() int) int {
	for ctx.Err() == nil {
		b.mu.Lock()
		n := count()
		if n <= 0 && b.changed == nil {
			b.changed = make(chan struct{})
		}
		changed := b.changed
		b.mu.Unlock()
		if n > 0 {
			return n
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return 0
}

// FreeSlots waits until a slot is free, and returns how many are; 0 if ctx ended.
func (b *Board) FreeSlots(ctx context.Context) int {
	return b.await(ctx, func() int { return min(b.free(), maxSeats+b.slots-len(b.seats)) })
}

// FreeSeats does the same for the seats that controls may have.
func (b *Board) FreeSeats(ctx context.Context) int {
	return b.await(ctx, func() int { return maxBusy - b.busy })
}

// Pause stops or resumes the giving out of slots.
func (b *Board) Pause(paused bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.paused = paused
	b.grant()
	b.announce()
}

// Drain gives out no more slots, and asks every seat to leave once its job is over.
func (b *Board) Drain() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.draining = true
	for _, s := range b.seats {
		s.kick.Send()
	}
}

// Close waits until no seat has a slot, or ctx ends, and then takes no more bells.
func (b *Board) Close(ctx context.Context) {
	b.await(ctx, func() int { return 1 - b.used })
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
}

// Hold keeps every seat's bells from ringing again.
func (b *Board) Hold() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.seats {
		b.bells.Hold(s.work)
		b.bells.Hold(s.control)
	}
}

// Load returns the number of seats, and of slots in use.
func (b *Board) Load() (seats, used int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.seats), b.used
}

// Has reports whether the session has a seat.
func (b *Board) Has(session string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.seats[session] != nil
}
