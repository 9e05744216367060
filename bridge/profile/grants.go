package profile

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"strings"
)

// Objection says why these permissions, in Codex's form, would give more than
// they show. It is empty if they would not.
func (s Spec) Objection(permissions json.RawMessage) string {
	for tokens := json.NewDecoder(bytes.NewReader(permissions)); ; {
		token, err := tokens.Token()
		if err != nil {
			return ""
		}
		text, _ := token.(string)
		path := filepath.Clean(strings.TrimPrefix(text, "file://"))
		switch {
		case !filepath.IsAbs(path):
		case insideAny(s.Hidden, realPath(path)): // a grant inside a denied directory overrides the denial
			return "it would open a path that is hidden from the job"
		case s.writes.movable(path) || s.writes.movable(realPath(path)):
			return "it names a path that the job may write already, and could replace with a link"
		}
	}
}
