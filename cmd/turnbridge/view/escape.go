// Package view shows events and approvals at a terminal. Whatever comes from a
// model, a command or another user is escaped and indented, so that it can
// neither drive the terminal nor pass for one of turnbridge's own lines.
package view

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"
)

const brailleBlank = '\u2800'

// drives reports whether r moves the cursor, starts a control sequence or reorders text.
func drives(r rune) bool {
	return r != '\n' && r != '\t' && (unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp))
}

// hides reports whether r drives the terminal, is invisible or passes for a plain space.
func hides(r rune) bool {
	if r <= unicode.MaxASCII {
		return drives(r)
	}
	return !unicode.IsPrint(r) || r == brailleBlank || unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

func escape(text string, unsafe func(rune) bool) string {
	text = strings.ToValidUTF8(text, string(unicode.ReplacementChar))
	if !strings.ContainsFunc(text, unsafe) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if unsafe(r) {
			fmt.Fprintf(&out, "<%U>", r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// Prose makes text safe to print. It keeps the joiners that emoji and some scripts need.
func Prose(text string) string { return escape(strings.ReplaceAll(text, "\r\n", "\n"), drives) }

// Exact makes text safe to print, and every character in it visible.
func Exact(text string) string { return escape(text, hides) }

// Line is Exact for text that must stay on one line.
func Line(text string) string {
	return escape(text, func(r rune) bool { return r == '\n' || r == '\t' || hides(r) })
}

// JSON writes v as one line. What Exact would escape is written as \u escapes,
// so the line is safe to print and decodes to the same value.
func JSON(w io.Writer, v any) error {
	var raw, out bytes.Buffer
	enc := json.NewEncoder(&raw)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return err
	}
	for _, r := range raw.String() {
		if !hides(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err := w.Write(out.Bytes())
	return err
}
