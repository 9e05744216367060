package codex

// How much of each value an outline keeps. Depth 1 is the message, 2 its
// params, 3 an item or turn, and 4 their lists and free-form fields.
const (
	maxOutlineString = 1 << 10
	maxOutline       = 256 << 10
)

var maxOutlineAtDepth = [...]int{2: 128 << 10, 3: 64 << 10, 4: 4 << 10}

// outline shortens JSON of any length, as it streams by, into JSON of the same
// form with every long string, list and object left empty. The head of a line
// would not do: Codex names an item's thread after the item.
type outline struct {
	out []byte

	depth    int
	opened   [len(maxOutlineAtDepth)]int // Where in out the content at each depth begins.
	dropping int                         // The depth of the list or object being emptied, or 0.

	inString, escaped bool
	stringStart       int
	stringDropped     bool
}

func (o *outline) write(p []byte) {
	for _, b := range p {
		if o.inString {
			o.stringByte(b)
			continue
		}
		if b == '}' || b == ']' {
			if o.depth == o.dropping {
				o.dropping = 0
			}
			o.depth--
		}
		o.keep(b)
		switch b {
		case '"':
			o.inString, o.stringStart, o.stringDropped = true, len(o.out), false
		case '{', '[':
			if o.depth++; o.depth > 0 && o.depth < len(o.opened) {
				o.opened[o.depth] = len(o.out)
			}
		case ',':
			o.dropIfLong()
		}
	}
}

func (o *outline) stringByte(b byte) {
	o.inString = o.escaped || b != '"'
	o.escaped = !o.escaped && b == '\\'
	switch {
	case !o.inString:
		o.keep(b)
	case o.stringDropped:
	case len(o.out)-o.stringStart >= maxOutlineString:
		o.out, o.stringDropped = o.out[:o.stringStart], true
	default:
		o.keep(b)
	}
}

func (o *outline) keep(b byte) {
	if o.dropping == 0 && len(o.out) < maxOutline {
		o.out = append(o.out, b)
	}
}

func (o *outline) dropIfLong() {
	for depth := min(o.depth, len(o.opened)-1); depth >= 2 && o.dropping == 0; depth-- {
		if len(o.out)-o.opened[depth] > maxOutlineAtDepth[depth] {
			o.out, o.dropping = o.out[:o.opened[depth]], depth
		}
	}
}
