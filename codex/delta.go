package codex

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Nearly every line is a delta, and the deltas of one item differ only in their
// text and time stamp. So the bytes around the text are decoded once, as a
// shape, and later lines are only compared with them.

const (
	maxShapes    = 4096
	maxShapeSide = 512      // The most bytes on either side of the text.
	textKey      = `lta":"` // The end of "delta":", from a letter that is rare in ids and so quick to find.
	stampKey     = `"emittedAtMs":`
)

// probe stands in for the text when a shape is learnt. No line can hold it, so
// if it comes back as the event's text, the gap is where the text is.
var probe = rand.Text()

type shape struct {
	before, after string
	event         Event // Without its text.
}

type shapeCache struct {
	last  *shape
	known map[string]*shape // By before, a newline, and after.
	key   []byte
}

// match returns the shape of a delta line and the bytes in its gap, or nil.
// The line is a delta only if those bytes are a string's content.
func (sc *shapeCache) match(line []byte) (*shape, []byte) {
	body := trimStamp(line)
	if sh := sc.last; sh != nil {
		start, end := len(sh.before), len(body)-len(sh.after)
		if start <= end && string(body[:start]) == sh.before && string(body[end:]) == sh.after {
			return sh, body[start:end]
		}
	}
	start := bytes.Index(body[:min(len(body), maxShapeSide)], []byte(textKey))
	if start < 0 {
		return nil, nil
	}
	start += len(textKey)
	end := start
	for ; end < len(body) && body[end] != '"'; end++ {
		if body[end] == '\\' {
			end++
		}
	}
	if end >= len(body) || len(body)-end > maxShapeSide {
		return nil, nil
	}
	sc.key = append(append(append(sc.key[:0], body[:start]...), '\n'), body[end:]...)
	sh := sc.known[string(sc.key)]
	if sh == nil {
		if sh = sc.learn(slices.Concat(line[:start], []byte(probe), line[end:])); sh == nil {
			return nil, nil
		}
	}
	sc.last = sh
	return sh, body[start:end]
}

// learn decodes a line that has the probe for its text, and keeps its shape under sc.key.
func (sc *shapeCache) learn(line []byte) *shape {
	var m incoming
	if !json.Valid(line) || decode(line, &m) != nil || m.hasID() {
		return nil
	}
	ev, ok := m.Params.event(m.Method)
	if !ok || !ev.Kind.IsDelta() || ev.Text != probe {
		return nil
	}
	if sc.known == nil || len(sc.known) >= maxShapes {
		sc.known = map[string]*shape{}
	}
	key := string(sc.key)
	sh := &shape{event: ev}
	sh.event.Text = ""
	sh.before, sh.after, _ = strings.Cut(key, "\n")
	sc.known[key] = sh
	return sh
}

// trimStamp cuts the number and the closing brace off a line that ends in a time stamp.
// A line that ends where the cut would be is broken, and comes back empty.
func trimStamp(line []byte) []byte {
	last := len(line) - 1
	if last < 0 || line[last] == ':' {
		return nil
	}
	i := last
	for i > 0 && line[i-1]-'0' <= 9 {
		i--
	}
	if line[last] != '}' || i == last || line[i] == '0' || i < len(stampKey) || string(line[i-len(stampKey):i]) != stampKey {
		return line
	}
	return line[:i]
}

// appendUnquoted appends the text that the content of a JSON string stands for.
// It reports false for anything unusual, which is left to the full decoder.
func appendUnquoted(dst, quoted []byte) ([]byte, bool) {
	var bits byte
	from := 0
	for i := 0; i < len(quoted); i++ {
		b := quoted[i]
		bits |= b
		if b >= ' ' && b != '"' && b != '\\' {
			continue
		}
		if b != '\\' || i+1 == len(quoted) {
			return nil, false
		}
		dst = append(dst, quoted[from:i]...)
		i++
		if k := strings.IndexByte(`n"\tr/bf`, quoted[i]); k >= 0 {
			dst = append(dst, "\n\"\\\t\r/\b\f"[k])
		} else {
			if quoted[i] != 'u' || i+4 >= len(quoted) {
				return nil, false
			}
			code, err := strconv.ParseUint(string(quoted[i+1:i+5]), 16, 16)
			if err != nil || utf16.IsSurrogate(rune(code)) {
				return nil, false
			}
			dst = utf8.AppendRune(dst, rune(code))
			i += 4
		}
		from = i + 1
	}
	return append(dst, quoted[from:]...), bits < utf8.RuneSelf || utf8.Valid(quoted)
}
