// Package rig finds and prepares what end-to-end tests need: the pinned Codex,
// scratch directories, Codex homes, this module's programs and Codex's schema.
//
// Functions that take a testing.TB fail the test, never skip it, and clean up
// after it. Each has a twin that returns an error, for programs.
package rig

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

// CodexVersion is the pinned release. The Makefile reads it from this line.
const CodexVersion = "0.177.4"

// The root is found before any test can change the working directory.
var root, errRoot = findAbove(".", "go.mod")

// FindRoot returns the repository's root directory.
func FindRoot() (string, error) {
	if errRoot != nil {
		return "", fmt.Errorf("run this inside the turnbridge repository: %w", errRoot)
	}
	return root, nil
}

// Root is FindRoot for a test.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := FindRoot()
	check(t, err)
	return dir
}

// Install is where the pinned Codex is.
type Install struct {
	Wrapper string // npm's launcher, which needs node on PATH
	Native  string // the binary that the launcher runs
}

// FindCodex locates the pinned Codex.
func FindCodex() (Install, error) {
	dir, err := FindRoot()
	if err != nil {
		return Install{}, err
	}
	return findCodex(filepath.Join(dir, ".tools", "codex"))
}

// Codex is FindCodex for a test.
func Codex(t testing.TB) Install {
	t.Helper()
	install, err := FindCodex()
	check(t, err)
	return install
}

func findCodex(prefix string) (Install, error) {
	missing := func(cause error) (Install, error) {
		return Install{}, fmt.Errorf("no Codex %s in %s (`make test` installs it): %w", CodexVersion, prefix, cause)
	}
	modules := filepath.Join(prefix, "node_modules")
	data, err := os.ReadFile(filepath.Join(modules, "@openai", "codex", "package.json"))
	if err != nil {
		return missing(err)
	}
	var manifest struct{ Version string }
	if err := json.Unmarshal(data, &manifest); err != nil {
		return missing(err)
	}
	if manifest.Version != CodexVersion {
		return missing(fmt.Errorf("found version %s", manifest.Version))
	}
	natives, _ := filepath.Glob(filepath.Join(modules, "@openai", "codex-*", "vendor", "*", "bin", executable("codex")))
	if len(natives) == 0 {
		return missing(errors.New("npm installed no binary for this platform"))
	}
	return Install{Wrapper: filepath.Join(modules, ".bin", "codex"), Native: natives[0]}, nil
}

func executable(name string) string {
	if runtime.GOOS == "windows" {
		return name + ".exe"
	}
	return name
}

// findAbove returns the nearest directory, from start upwards, that holds name.
func findAbove(start, name string) (string, error) {
	dir, err := filepath.Abs(start)
	if err != nil {
		return "", err
	}
	for {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return dir, nil
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			return "", fmt.Errorf("no %s in or above %s", name, start)
		}
		dir = parent
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
