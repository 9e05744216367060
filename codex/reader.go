package codex

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

const readBuffer = 256 << 10

// incoming is any message that the server writes. Its requests' ids overlap
// ours, so Method tells a request from a reply.
type incoming struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params notification    `json:"params"`
	Result json.RawMessage `json:"result"`
	Error  *RPCError       `json:"error"`
}

func (m *incoming) hasID() bool { return len(m.ID) > 0 && string(m.ID) != "null" }

// reader turns the server's lines into replies and queued events. One goroutine uses it.
type reader struct {
	c       *Client
	shapes  shapeCache
	shape   *shape          // Of the deltas in text.
	text    []byte          // Deltas read from this buffer and not yet queued.
	touched []*Subscription // To be woken when this buffer is used up.
}

func newReader(c *Client) *reader { return &reader{c: c} }

// Read passes on all that the last buffer held before it waits for the next,
// so that consumers wake once a buffer and nothing waits for a timer.
func (r *reader) Read(p []byte) (int, error) {
	r.flush()
	r.wakeTouched()
	return r.c.transport.Read(p)
}

func (r *reader) run() error {
	lines := bufio.NewReaderSize(r, readBuffer)
	for {
		line, err := lines.ReadSlice('\n')
		if err == nil && len(line) <= r.c.opts.MaxLine {
			r.line(line[:len(line)-1])
			continue
		}
		if err := r.longLine(lines, line, err); err != nil {
			r.flush()
			return err
		}
	}
}

// longLine gathers a line that begins with part, or only its outline once it is past MaxLine.
func (r *reader) longLine(lines *bufio.Reader, part []byte, err error) error {
	var parts [][]byte
	var short outline
	size := 0
	for ; ; part, err = lines.ReadSlice('\n') {
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		if size += len(part); size <= r.c.opts.MaxLine {
			parts = append(parts, bytes.Clone(part))
		} else {
			for _, p := range append(parts, part) {
				short.write(p)
			}
			parts = nil
		}
		if err == nil {
			break
		}
	}
	if parts != nil {
		r.message(bytes.Join(parts, nil))
	} else {
		r.oversize(short.out, size)
	}
	return nil
}

func (r *reader) line(line []byte) {
	sh, quoted := r.shapes.match(line)
	if sh == nil {
		r.message(line)
		return
	}
	if sh != r.shape || len(r.text)+len(quoted) > maxJoined {
		r.flush()
	}
	text, ok := appendUnquoted(r.text, quoted)
	if !ok {
		r.message(line)
		return
	}
	r.shape, r.text = sh, text
}

// flush queues the deltas gathered so far.
func (r *reader) flush() {
	if r.shape != nil {
		r.deliver(&r.shape.event, r.text, len(r.text))
		r.shape, r.text = nil, r.text[:0]
	}
}

// message handles a line by decoding all of it.
func (r *reader) message(line []byte) {
	r.flush()
	var m incoming
	switch err := decode(line, &m); {
	case err != nil:
		r.c.opts.Logger.Debug("skipped a line from Codex that is no message", "bytes", len(line))
	case m.Method == "" && m.Error != nil:
		r.c.settle(m.ID, nil, m.Error)
	case m.Method == "":
		r.c.settle(m.ID, m.Result, nil)
	case m.hasID():
		r.request(&m, line)
	default:
		ev, ok := m.Params.event(m.Method)
		if ok && ev.Kind.IsDelta() {
			text := []byte(ev.Text)
			ev.Text = ""
			r.deliver(&ev, text, len(text))
		} else if ok {
			r.deliver(&ev, nil, len(line))
		}
	}
}

func (r *reader) request(m *incoming, line []byte) {
	req, refusal := decodeRequest(r.c, m, line)
	if refusal != nil {
		r.refuse(m, refusal)
		return
	}
	ev := Event{Kind: Requested, ThreadID: req.ThreadID, TurnID: req.TurnID, ItemID: req.ItemID, Request: req, RequestID: req.ID}
	if !r.deliver(&ev, nil, len(line)) {
		req.abandon()
	}
}

func (r *reader) refuse(m *incoming, refusal *RPCError) {
	if !r.c.opts.Shared {
		r.c.opts.Logger.Warn("refused a request from Codex", "method", m.Method, "reason", refusal.Message)
		_ = r.c.send(outgoing{ID: m.ID, Error: refusal}) // The id was decoded, so it can be encoded.
	}
}

// oversize fails only whatever the skipped line was for.
func (r *reader) oversize(short []byte, size int) {
	r.flush()
	var m incoming
	err := decode(short, &m)
	r.c.opts.Logger.Warn("skipped a line from Codex that is too long", "method", m.Method, "bytes", size)
	if err != nil {
		return
	}
	why := fmt.Sprintf("%d bytes, the limit is %d", size, r.c.opts.MaxLine)
	if m.Method == "" {
		r.c.settle(m.ID, nil, fmt.Errorf("%w: %s", ErrOversize, why))
		return
	}
	ev, ok := m.Params.event(m.Method)
	if m.hasID() {
		r.refuse(&m, &RPCError{Code: codeInvalidParams, Message: "request is too long: " + why})
		ev, err = requestEvent(short)
		ok = err == nil
	}
	if ok {
		ev.Kind, ev.Method = Oversize, m.Method
		r.deliver(&ev, nil, len(short))
	}
}

// deliver queues an event and reports whether it had a taker. A delta's text is passed apart, and copied.
func (r *reader) deliver(ev *Event, delta []byte, size int) bool {
	c := r.c
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.route(ev)
	if s != nil && s.full() {
		r.wakeTouched()
		s.awaitRoom()
	}
	if s == nil || s.err != nil {
		return false
	}
	s.push(ev, delta, size)
	if !s.touched {
		s.touched = true
		r.touched = append(r.touched, s)
	}
	return true
}

func (r *reader) wakeTouched() {
	for _, s := range r.touched {
		s.touched = false
		wake(s.ready)
	}
	clear(r.touched)
	r.touched = r.touched[:0]
}
