package script

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// DefaultAnswer ends a turn whose directives gave no final answer.
const DefaultAnswer = "ok"

const (
	digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	base   = len(digits)

	// FloodDeltaSize is the length of each delta of a flood, about that of a real token.
	FloodDeltaSize = 5
	// MaxFlood is the number of distinct deltas.
	MaxFlood = base * base * base * base
)

// AppendFloodDelta appends a flood's i'th delta: i in base 62, and a space.
func AppendFloodDelta(b []byte, i int) []byte {
	return append(b, digits[i/(base*base*base)%base], digits[i/(base*base)%base], digits[i/base%base], digits[i%base], ' ')
}

// FloodText is the whole text of Flood(n).
func FloodText(n int) string {
	b := make([]byte, 0, n*FloodDeltaSize)
	for i := range n {
		b = AppendFloodDelta(b, i)
	}
	return string(b)
}

// OutputText is all that Output(bytes) prints: one 64-byte line, repeated.
func OutputText(bytes int) string {
	const line = digits + ".\n"
	return strings.Repeat(line, bytes/len(line)+1)[:bytes]
}

// PacedTimes returns when each delta in a text from Paced was sent. The text may
// be several deltas joined.
func PacedTimes(text string) ([]time.Time, error) {
	var times []time.Time
	for word := range strings.FieldsSeq(text) {
		nanos, err := strconv.ParseInt(word, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("not a paced delta: %w", err)
		}
		times = append(times, time.Unix(0, nanos))
	}
	return times, nil
}

// Reply is the client's answer to one request of Ask, exactly as it was sent.
type Reply struct {
	Result json.RawMessage `json:"result,omitempty"`
	Error  json.RawMessage `json:"error,omitempty"`
	Took   time.Duration   `json:"took_ns"` // from the request to the reply
}

// ParseReplies reads the final answer of Ask. Replies are in the requests' order.
func ParseReplies(answer string) ([]Reply, error) {
	var replies []Reply
	if err := json.Unmarshal([]byte(answer), &replies); err != nil {
		return nil, fmt.Errorf("not the answer of an ask: %.200q: %w", answer, err)
	}
	return replies, nil
}
