package dispatch

import (
	"container/list"
	"slices"
	"time"

	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/bridge/nudge"
)

// Seat is one session's place on the board. One goroutine serves it.
type Seat struct {
	Session string
	Expire  bool // it was made to forget the session
	board   *Board
	kick    nudge.Chan

	// Guarded by the board's lock.
	work, control *inbox.Bell
	cleared       uint64
	slot          bool
	leaving       bool
	busy          bool
	waitUntil     time.Time // in the board's queue; zero: for as long as it takes
	resting       *list.Element
}

// View is a seat's state at one moment.
type View struct {
	Work, Control uint64 // the bells' seqs, or 0
	Cleared       uint64 // work bells up to here are not needed
	Slot          bool
	Queued        bool // for a slot of this worker's
	Contended     bool // others may be waiting for a slot
	Leaving       bool
}

// Changed receives when the seat's view may have changed.
func (s *Seat) Changed() <-chan struct{} { return s.kick }

func (s *Seat) setControl(bell *inbox.Bell) {
	s.control = bell
	s.setBusy(bell != nil || s.Expire)
}

func (s *Seat) setBusy(busy bool) {
	switch b := s.board; {
	case busy && !s.busy:
		b.busy++
	case !busy && s.busy:
		b.busy--
		b.announce()
	}
	s.busy = busy
}

func seq(b *inbox.Bell) uint64 {
	if b == nil {
		return 0
	}
	return b.Seq
}

// View returns the seat's state.
func (s *Seat) View() View {
	b := s.board
	b.mu.Lock()
	defer b.mu.Unlock()
	queued := !s.slot && slices.Contains(b.queue, s)
	overdue := queued && !s.waitUntil.IsZero() && time.Now().After(s.waitUntil)
	return View{
		Work: seq(s.work), Control: seq(s.control), Cleared: max(s.cleared+1, seq(s.work)) - 1,
		Slot: s.slot, Queued: queued, Contended: b.free() == 0, Leaving: s.leaving || b.draining || overdue,
	}
}

// Clear says that work bells up to seq are not needed: their work is done, or a
// newer bell is in the queue. Unless the seat holds a newer one, its slot is freed.
func (s *Seat) Clear(seq uint64) {
	b := s.board
	b.mu.Lock()
	defer b.mu.Unlock()
	s.cleared = max(s.cleared, seq)
	if s.work != nil && s.work.Seq <= s.cleared {
		b.bells.Ack(s.work)
		s.work = nil
		b.dropSlot(s)
	}
}

// Handled says that the controls up to seq were acted on, and that this is stored.
func (s *Seat) Handled(seq uint64) {
	b := s.board
	b.mu.Lock()
	defer b.mu.Unlock()
	if s.control != nil && s.control.Seq <= seq {
		b.bells.Ack(s.control)
		s.setControl(nil)
	}
}

// DropSlot frees the seat's slot for a long wait. It keeps its bell.
func (s *Seat) DropSlot() {
	s.board.mu.Lock()
	defer s.board.mu.Unlock()
	s.board.dropSlot(s)
}

// Rest marks a seat without bells as idle. The longest idle is asked to leave
// if there are too many.
func (s *Seat) Rest() {
	b := s.board
	b.mu.Lock()
	defer b.mu.Unlock()
	if s.resting != nil || s.work != nil || s.control != nil || s.leaving {
		return
	}
	s.resting = b.idle.PushBack(s)
	if b.idle.Len() > maxIdle {
		oldest := b.idle.Front().Value.(*Seat)
		b.unrest(oldest)
		oldest.leaving = true
		oldest.kick.Send()
	}
	b.announce()
}

// Bells returns the seat's bells.
func (s *Seat) Bells() Ring {
	s.board.mu.Lock()
	defer s.board.mu.Unlock()
	return Ring{Session: s.Session, Work: s.work, Control: s.control}
}

// Gave lets go of bells that another worker has taken, and reports whether none is left.
func (s *Seat) Gave(r Ring) bool {
	b := s.board
	b.mu.Lock()
	defer b.mu.Unlock()
	if seq(s.work) == seq(r.Work) {
		s.work = nil
		b.dropSlot(s)
	}
	if seq(s.control) == seq(r.Control) {
		s.setControl(nil)
	}
	if s.work != nil || s.control != nil {
		return false
	}
	s.remove()
	return true
}

// Leave gives up the seat, and puts its bells back in the queue.
func (s *Seat) Leave() {
	b := s.board
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bells.Return(s.work)
	b.bells.Return(s.control)
	s.work, s.control = nil, nil
	s.remove()
}

func (s *Seat) remove() {
	b := s.board
	b.dropSlot(s)
	b.unrest(s)
	s.setBusy(false)
	if b.seats[s.Session] == s {
		delete(b.seats, s.Session)
	}
	b.announce()
}
