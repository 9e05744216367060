// Package mailbox tracks a session's steers and mail from their arrival until
// its archived history holds them. It does no I/O, and its owner locks it.
package mailbox

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/schema"
)

// MaxBytes bounds the text that waits in one mailbox.
const MaxBytes = 16 << 20

// refStem opens the mark by which a message is found in a history.
const refStem = "tb-mail-"

// refLength is the length of a whole mark.
const refLength = len(refStem) + 12

type letter struct {
	inbox.Message
	carrier string // the client id of the input that took it to Codex
	via     string
	shown   bool
	told    string // the reason last given for its waiting
}

// Box is one session's mailbox, oldest message first.
type Box struct {
	secret  string
	emit    func(schema.Data)
	letters []*letter
	size    int
}

// New makes an empty mailbox that announces changes through emit. The secret
// keeps anyone's text from passing for a message's mark.
func New(secret string, emit func(schema.Data)) *Box { return &Box{secret: secret, emit: emit} }

// Room says why the message does not fit, or nil.
func (b *Box) Room(m inbox.Message) error {
	if len(b.letters) >= schema.MaxMailbox || b.size+len(m.Text) > MaxBytes {
		return fmt.Errorf("the mailbox holds %d messages of %d bytes in all; its limits are %d and %d", len(b.letters), b.size, schema.MaxMailbox, MaxBytes)
	}
	return nil
}

// Add takes a new message.
func (b *Box) Add(m inbox.Message) {
	b.letters = append(b.letters, &letter{Message: m})
	b.size += len(m.Text)
}

// Reload takes a message that an earlier owner left waiting.
func (b *Box) Reload(m inbox.Message) {
	b.Add(m)
	b.letters[len(b.letters)-1].told = schema.ReasonIdle
}

// Len is the number of messages.
func (b *Box) Len() int { return len(b.letters) }

// Seqs lists the messages by their place in the inbox.
func (b *Box) Seqs() []uint64 {
	var seqs []uint64
	for _, l := range b.letters {
		seqs = append(seqs, l.Seq)
	}
	return seqs
}

// Waking returns the seq of the newest mail after woke, or 0.
func (b *Box) Waking(woke uint64) uint64 {
	for _, l := range slices.Backward(b.letters) {
		if l.Wakes && l.Seq > woke {
			return l.Seq
		}
	}
	return 0
}

// Waiting announces the messages that Codex does not have, and that were not
// announced since it last did.
func (b *Box) Waiting(reason string) {
	for _, l := range b.letters {
		if l.carrier == "" && l.told == "" {
			l.told = reason
			b.emit(&schema.MailQueued{Message: l.ID, Reason: reason})
		}
	}
}

// Take hands out the oldest waiting messages that fit in room bytes, as the
// model is to read them, for the input with the client id carrier.
func (b *Box) Take(carrier, via string, room int) []string {
	var texts []string
	for _, l := range b.letters {
		if l.carrier != "" {
			continue
		}
		text := b.render(l)
		if room -= len(text); room < 0 {
			break
		}
		l.carrier, l.via, l.told = carrier, via, ""
		texts = append(texts, text)
	}
	return texts
}

func (b *Box) ref(l *letter) string {
	return (refStem + schema.Digest([]byte(b.secret+strconv.FormatUint(l.Seq, 10))))[:refLength]
}

func (b *Box) render(l *letter) string {
	from := ""
	if l.From != "" {
		from = " from=" + strconv.Quote(l.From)
	}
	return fmt.Sprintf("<message%s ref=%q>\n%s\n</message>", from, b.ref(l), l.Text)
}

// Refused takes back what Codex would not accept.
func (b *Box) Refused(carrier, reason string) {
	for _, l := range b.letters {
		if l.carrier == carrier {
			l.carrier = ""
		}
	}
	b.Waiting(reason)
}

// Shown notes that Codex has shown an input in its history, and reports whether
// that carried any message.
func (b *Box) Shown(carrier string) (carried bool) {
	for _, l := range b.letters {
		if carrier != "" && l.carrier == carrier {
			b.show(l)
			carried = true
		}
	}
	return carried
}

func (b *Box) show(l *letter) {
	if !l.shown {
		if l.shown = true; l.via == "" {
			l.via = schema.ViaSteer // in a turn of an earlier owner's
		}
		b.emit(&schema.MailDelivered{Message: l.ID, Via: l.via, From: l.From, Text: l.Text})
	}
}

// Refs adds the marks of messages that it finds in lines of a history.
func Refs(refs []string, lines []byte) []string {
	for {
		at := bytes.Index(lines, []byte(refStem))
		if at < 0 || at+refLength > len(lines) {
			return refs
		}
		refs, lines = append(refs, string(lines[at:at+refLength])), lines[at+len(refStem):]
	}
}

// Found announces the messages with these marks as delivered, and keeps them.
func (b *Box) Found(refs []string) {
	for _, l := range b.letters {
		if slices.Contains(refs, b.ref(l)) {
			b.show(l)
		}
	}
}

// Archived removes the messages with these marks: the archived history has them.
func (b *Box) Archived(refs []string) {
	if len(refs) > 0 {
		b.remove(func(l *letter) bool { return slices.Contains(refs, b.ref(l)) })
	}
}

// TurnEnded makes all that is left wait again. If flushed, the history is known
// to hold what Codex has shown, so that is removed.
func (b *Box) TurnEnded(flushed bool, reason string) {
	b.remove(func(l *letter) bool { return flushed && l.shown })
	for _, l := range b.letters {
		l.carrier, l.shown = "", false
	}
	b.Waiting(reason)
}

func (b *Box) remove(delivered func(*letter) bool) {
	b.letters = slices.DeleteFunc(b.letters, func(l *letter) bool {
		if !delivered(l) {
			return false
		}
		b.show(l)
		b.size -= len(l.Text)
		return true
	})
}

// Empty removes every message, and returns them.
func (b *Box) Empty() []inbox.Message {
	var all []inbox.Message
	for _, l := range b.letters {
		all = append(all, l.Message)
	}
	b.letters, b.size = nil, 0
	return all
}
