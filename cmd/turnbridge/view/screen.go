package view

import (
	"bufio"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
	"unicode"

	"golang.org/x/term"
	"golang.org/x/text/width"
)

// Style is a colour or weight, as the parameters of an SGR sequence.
type Style string

// The styles.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Dim    Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Cyan   Style = "36"
	Notice Style = "1;33"
)

// margin is what precedes foreign text: on its first line, after each of its
// own line breaks, and where a long line is folded.
type margin struct{ first, next, fold string }

var (
	indented = margin{"  ", "  ", "  "}
	quoted   = margin{"  │ ", "  │ ", "  ┆ "}
)

// Screen writes lines. Only turnbridge's own words start in the first column:
// it folds long lines itself, where the terminal would start them there.
// It is not safe for concurrent use.
type Screen struct {
	out    *bufio.Writer
	size   func() (columns, rows int) // zeros if there is no limit
	color  bool
	column int // 0 at the start of a line
	lines  int // written so far
}

// NewScreen writes to w, in colour if w is a terminal and NO_COLOR is not set.
func NewScreen(w io.Writer) *Screen {
	s := &Screen{out: bufio.NewWriter(w), color: Colored(w), size: func() (int, int) { return 0, 0 }}
	if f, ok := w.(*os.File); ok && IsTerminal(f) {
		s.size = func() (int, int) {
			columns, rows, err := term.GetSize(int(f.Fd()))
			if err != nil || columns == 0 {
				return 80, 24
			}
			return columns, rows
		}
	}
	return s
}

// IsTerminal reports whether a reader or writer is a terminal.
func IsTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// Colored reports whether colour is wanted on w.
func Colored(w io.Writer) bool {
	return IsTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && enableColor(w.(*os.File))
}

// Say writes one line of turnbridge's own. The arguments may be foreign, but
// the format must not start with one.
func (s *Screen) Say(style Style, format string, args ...any) {
	s.block(style, margin{"", "    ", "    "}, Line(fmt.Sprintf(format, args...)))
}

// Quote writes foreign text, with every character visible, behind a bar.
func (s *Screen) Quote(style Style, text string) { s.block(style, quoted, Exact(text)) }

// Err returns the first error in writing, such as a closed pipe.
func (s *Screen) Err() error { return s.out.Flush() }

func (s *Screen) block(style Style, m margin, safe string) {
	s.EndLine()
	s.flow(style, m, safe)
	s.EndLine()
}

// EndLine ends the current line, if one is open.
func (s *Screen) EndLine() {
	if s.column > 0 {
		s.newline()
	}
	_ = s.out.Flush()
}

func (s *Screen) newline() {
	_ = s.out.WriteByte('\n')
	s.column = 0
	s.lines++
}

// flow continues the current line with text that is already escaped.
func (s *Screen) flow(style Style, m margin, safe string) {
	columns, _ := s.size()
	lead := m.first
	s.paint(style)
	for word := range words(safe) {
		if s.column == 0 {
			s.begin(lead)
		}
		if word == "\n" {
			s.newline()
			lead = m.next
			continue
		}
		if w := cells(word); columns > 0 && word != " " && s.column+w >= columns && w < columns/2 {
			s.newline()
			s.begin(m.fold)
		}
		for _, r := range word {
			if columns > 0 && s.column+runeCells(r) > columns {
				s.newline()
				s.begin(m.fold)
			}
			_, _ = s.out.WriteRune(r)
			s.column += runeCells(r)
		}
	}
	if style != Plain {
		s.paint("0")
	}
	_ = s.out.Flush()
}

func (s *Screen) begin(lead string) {
	_, _ = s.out.WriteString(lead)
	s.column = cells(lead)
}

func (s *Screen) paint(style Style) {
	if s.color && style != Plain {
		_, _ = s.out.WriteString("\x1b[" + string(style) + "m")
	}
}

// words yields words, single spaces and line breaks. A tab is four spaces.
func words(text string) iter.Seq[string] {
	text = strings.ReplaceAll(text, "\t", "    ")
	return func(yield func(string) bool) {
		for text != "" {
			end := strings.IndexAny(text, " \n")
			if end < 0 {
				end = len(text)
			}
			end = max(end, 1)
			if !yield(text[:end]) {
				return
			}
			text = text[end:]
		}
	}
}

func cells(text string) (n int) {
	for _, r := range text {
		n += runeCells(r)
	}
	return n
}

// runeCells errs on the wide side, which folds a line early and never late.
func runeCells(r rune) int {
	if r <= unicode.MaxASCII {
		return 1
	}
	if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth || r > 0xFFFF {
		return 2
	}
	return 1
}
