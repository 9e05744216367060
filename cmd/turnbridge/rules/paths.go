package rules

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// maxPath is Linux's limit. No file has a longer name, so none is looked up.
const maxPath = 4096

// unresolved is the alias of a path whose target is not known. It is not
// absolute, so no rule allows it.
const unresolved = "nowhere"

// aliases returns a path cleaned and, if this machine's symbolic links take it
// elsewhere before or after cleaning, those places too.
func aliases(cwd, name string) []string {
	if !path.IsAbs(name) && cwd != "" && name != "" {
		name = cwd + "/" + name
	}
	clean := path.Clean(name)
	if !path.IsAbs(name) {
		return []string{clean}
	}
	return slices.Compact([]string{clean, resolve(clean), resolve(name)})
}

// resolve follows the links in the part of an absolute path that exists.
func resolve(name string) string {
	if len(name) > maxPath {
		return unresolved
	}
	for end := len(name); end > 0; end = strings.LastIndexByte(name[:end], '/') {
		if _, err := os.Lstat(name[:end]); err != nil {
			continue
		}
		target, err := filepath.EvalSymlinks(name[:end])
		if err != nil {
			return unresolved
		}
		return path.Join(filepath.ToSlash(target), name[end:])
	}
	return path.Clean(name)
}

// within reports whether the patterns cover a path under each of its aliases.
func within(patterns []string, cwd, name string) bool {
	return !slices.ContainsFunc(aliases(cwd, name), func(alias string) bool {
		return !path.IsAbs(alias) || !fits(patterns, alias, matchPath)
	})
}

// matchPath reports whether the pattern matches the path or a directory above
// it. ** stands for any number of directories.
func matchPath(pattern, name string) bool {
	parts := strings.Split(name, "/")
	// reached[i] says that the pattern so far matches the first i parts.
	reached := make([]bool, len(parts)+1)
	reached[0] = true
	for glob := range strings.SplitSeq(strings.TrimSuffix(pattern, "/"), "/") {
		if glob == "**" {
			for i := range parts {
				reached[i+1] = reached[i+1] || reached[i]
			}
			continue
		}
		for i, part := range slices.Backward(parts) {
			reached[i+1] = reached[i] && matchName(glob, part)
		}
		reached[0] = false
	}
	return slices.Contains(reached, true)
}

// foldedPath is for denials: on some file systems, letter case does not tell files apart.
func foldedPath(pattern, name string) bool {
	return matchPath(strings.ToLower(pattern), strings.ToLower(name))
}
