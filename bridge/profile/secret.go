package profile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
)

// Secret is a thread's bearer token, kept to hide it: a provider that refuses a
// token may quote it, and Codex passes the words on. The zero value hides nothing.
type Secret struct{ token string }

// shortestSecret keeps a placeholder such as "x" from blanking ordinary text.
const shortestSecret = 8

func (s Secret) hides() bool { return len(s.token) >= shortestSecret }

func (s Secret) blank() string { return strings.Repeat("*", len(s.token)) }

// Hide blanks the token in text.
func (s Secret) Hide(text string) string {
	if !s.hides() {
		return text
	}
	return strings.ReplaceAll(text, s.token, s.blank())
}

// HideInFile blanks the token, in place, in what a file has from an offset on.
func (s Secret) HideInFile(path string, from int64) error {
	if !s.hides() {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	// Each window overlaps the last, so that no token is missed at a seam.
	const step = 32 << 10
	for window := make([]byte, step+len(s.token)); ; from += step {
		n, readErr := file.ReadAt(window, from)
		if bytes.Contains(window[:n], []byte(s.token)) {
			if _, err := file.WriteAt([]byte(s.Hide(string(window[:n]))), from); err != nil {
				return err
			}
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		} else if readErr != nil {
			return readErr
		}
	}
}
