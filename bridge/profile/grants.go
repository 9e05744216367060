package profile

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"

	"github.com/turnbridge/turnbridge/bridge/paths"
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
		case s.swappable(path) || s.swappable(realPath(path)):
			return "it names a path that this job or another could replace with a link"
		}
	}
}

// swappable reports whether any job's commands could put something else at path.
// In this job's own directory, the others are kept from doing what it cannot.
func (s Spec) swappable(path string) bool {
	above := nearest(s.common, filepath.Dir(path))
	if own := s.writes.own; paths.Inside(own, path) && len(own) >= len(above) {
		return s.writes.movable(path)
	}
	return above != "" && !slices.Contains(s.common, path)
}
