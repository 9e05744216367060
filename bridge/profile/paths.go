package profile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/turnbridge/turnbridge/bridge/paths"
)

const patternFault = "cannot be hidden from commands, because Codex reads a path with * ? [ or ] as a pattern"

func isPattern(path string) bool { return strings.ContainsAny(path, "*?[]") }

// realPath makes path absolute and resolves the links in as much of it as exists.
func realPath(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(realPath(parent), filepath.Base(path))
	}
	return path
}

// blocked reports whether nothing could be made at a real path that is missing.
func blocked(path string) bool {
	for _, step := range lineage(path) {
		if info, err := os.Lstat(step); err == nil {
			return info.Mode()&os.ModeSymlink != 0 || step != path && !info.IsDir()
		}
	}
	return false
}

func insideAny(dirs []string, path string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return paths.Inside(dir, path) })
}

// nearest returns the deepest of dirs that path is inside, or "".
func nearest(dirs []string, path string) (found string) {
	for _, dir := range dirs {
		if len(dir) > len(found) && paths.Inside(dir, path) {
			found = dir
		}
	}
	return found
}

// lineage returns path and the directories above it, nearest first.
func lineage(path string) []string {
	dirs := []string{path}
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		dirs = append(dirs, parent)
	}
	return dirs
}
