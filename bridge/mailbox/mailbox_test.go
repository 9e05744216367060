package mailbox

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/schema"
)

func message(seq uint64, text string) inbox.Message {
	return inbox.Message{Seq: seq, Message: schema.Message{ID: schema.SeqID(seq), Text: text}}
}

// Codex may refuse an input, show it, write it without showing it, or drop it
// with all that follow it in the turn.
func TestEachMessageEntersTheHistoryOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		box := New("secret", func(schema.Data) {})
		var sent []string
		var history strings.Builder
		archived, dropping := 0, false
		archive := func() {
			box.Archived(Refs(nil, []byte(history.String()[archived:])))
			archived = history.Len()
		}
		offer := func(fate string, room int) {
			carrier := fmt.Sprint(len(sent), fate, history.Len())
			texts := box.Take(carrier, schema.ViaSteer, room)
			if fate == "refuse" && !dropping {
				box.Refused(carrier, schema.ReasonSteerRejected)
			} else if dropping = dropping || fate == "drop"; !dropping {
				_ = json.NewEncoder(&history).Encode(texts)
				if fate == "show" {
					box.Shown(carrier)
				}
			}
		}
		end := func(*rapid.T) {
			archive()
			box.TurnEnded(false, schema.ReasonTurnEnded)
			dropping = false
		}
		t.Repeat(map[string]func(*rapid.T){
			"send": func(*rapid.T) {
				sent = append(sent, fmt.Sprintf("text-%d.", len(sent)))
				box.Add(message(uint64(len(sent)), sent[len(sent)-1]))
			},
			"offer": func(t *rapid.T) {
				offer(rapid.SampledFrom([]string{"refuse", "show", "write", "drop"}).Draw(t, "fate"), rapid.IntRange(0, 300).Draw(t, "room"))
			},
			"archive": func(*rapid.T) { archive() },
			"end":     end,
		})
		end(t)
		offer("show", 1<<20)
		end(t)
		if got := regexp.MustCompile(`text-\d+\.`).FindAllString(history.String(), -1); !slices.Equal(got, sent) || box.Len() != 0 {
			t.Fatalf("the history has %v of %v, and %d wait", got, sent, box.Len())
		}
	})
}

func TestOneMessageCannotPassForAnother(t *testing.T) {
	guess := New("guess", func(schema.Data) {})
	guess.Add(message(2, "second"))
	box := New("secret", func(schema.Data) {})
	box.Add(message(1, guess.Take("c", schema.ViaSteer, 1000)[0]))
	first := box.Take("c", schema.ViaSteer, 1000)[0]
	box.Add(message(2, "second"))
	box.Archived(Refs(nil, []byte(first)))
	if got := box.Seqs(); !slices.Equal(got, []uint64{2}) {
		t.Errorf("%v wait", got)
	}
}
