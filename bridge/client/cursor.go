package client

import (
	"fmt"

	"github.com/turnbridge/turnbridge/schema"
)

// Event is an event, and the place just after it.
type Event struct {
	schema.Event
	Cursor Cursor
}

// Cursor is where a reader left off. The zero value is the start. It can be
// stored as text or JSON, and is good for the job or the watch that gave it.
type Cursor struct {
	stored   mark   // the last read from the stream
	sequence uint64 // the highest event sequence yielded
	finished bool   // the job's turn.finished was yielded
}

const cursorFormat = "c1.%d.%d.%d.%t"

// ParseCursor is the reverse of [Cursor.String]. Empty text is the start.
func ParseCursor(text string) (Cursor, error) {
	var c Cursor
	if text == "" {
		return c, nil
	}
	if _, err := fmt.Sscanf(text, cursorFormat, &c.stored.seq, &c.stored.time, &c.sequence, &c.finished); err != nil || c.String() != text {
		return Cursor{}, invalid(fmt.Errorf("%.80q is not a cursor", text))
	}
	return c, nil
}

func (c Cursor) String() string {
	return fmt.Sprintf(cursorFormat, c.stored.seq, c.stored.time, c.sequence, c.finished)
}

// MarshalText implements encoding.TextMarshaler.
func (c Cursor) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *Cursor) UnmarshalText(text []byte) (err error) {
	*c, err = ParseCursor(string(text))
	return err
}
