package dispatch

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/turnbridge/turnbridge/bridge/inbox"
)

// queue is the consumer's view: which bells would still ring.
type queue struct{ acked map[uint64]bool }

func (q queue) Ack(b *inbox.Bell) {
	if b != nil {
		q.acked[b.Seq] = true
	}
}
func (queue) Return(*inbox.Bell) {}
func (queue) Hold(*inbox.Bell)   {}

func TestTheNewestBellOutlivesItsWorkAndSlotsAreNeverOverdrawn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q, seats := queue{map[uint64]bool{}}, map[string]*Seat{}
		slots := rapid.IntRange(1, 3).Draw(t, "slots")
		board := NewBoard(slots, q, func(s *Seat) { seats[s.Session] = s })
		var rung []string // the session of each bell, by seq-1
		newest, done := map[string]uint64{}, map[string]uint64{}
		session := rapid.SampledFrom([]string{"a", "b", "c", "d"})
		seated := func(act func(*Seat)) func(*rapid.T) {
			return func(t *rapid.T) {
				if seat := seats[session.Draw(t, "session")]; seat != nil {
					act(seat)
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"publish": func(t *rapid.T) {
				rung = append(rung, session.Draw(t, "session"))
				newest[rung[len(rung)-1]] = uint64(len(rung))
			},
			"deliver, in any order and again": func(t *rapid.T) {
				if len(rung) > 0 {
					seq := rapid.IntRange(1, len(rung)).Draw(t, "seq")
					board.Ring(Ring{Session: rung[seq-1], Work: &inbox.Bell{Seq: uint64(seq)}, Pinned: rapid.Bool().Draw(t, "pinned")})
				}
			},
			"finish": seated(func(s *Seat) {
				done[s.Session] = max(done[s.Session], s.View().Work)
				s.Clear(done[s.Session])
			}),
			"drop":  seated((*Seat).DropSlot),
			"leave": seated(func(s *Seat) { s.Leave(); delete(seats, s.Session) }),
			"pause": func(t *rapid.T) { board.Pause(rapid.Bool().Draw(t, "paused")) },
			"": func(t *rapid.T) {
				for name, seq := range newest {
					if seq > done[name] && q.acked[seq] {
						t.Fatalf("%s has work, and its newest bell %d was acknowledged", name, seq)
					}
				}
				held := 0
				for _, seat := range seats {
					if seat.View().Slot {
						held++
					}
				}
				if _, used := board.Load(); used != held || used > slots {
					t.Fatalf("%d seats hold a slot, %d are counted, and there are %d", held, used, slots)
				}
			},
		})
	})
}
