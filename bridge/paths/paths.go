// Package paths says where a path lies. It takes clean, absolute ones, and follows no link.
package paths

import (
	"os"
	"strings"
)

// Below reports whether path is strictly inside dir.
func Below(dir, path string) bool {
	return dir != "" && len(path) > len(dir) && strings.HasPrefix(path, dir) &&
		(os.IsPathSeparator(path[len(dir)]) || os.IsPathSeparator(dir[len(dir)-1]))
}

// Inside reports whether path is dir or below it.
func Inside(dir, path string) bool { return path == dir || Below(dir, path) }

// IsDir is false for a link to a directory.
func IsDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}
