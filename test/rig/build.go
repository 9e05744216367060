package rig

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
)

var builds sync.Map // arguments -> func() (string, error)

// Compile builds a main package of this module, such as "./cmd/turnbridge",
// once per process, and returns the binary's path. Flags go to `go build`.
func Compile(pkg string, flags ...string) (string, error) {
	key := fmt.Sprintf("%q %q", pkg, flags)
	once, _ := builds.LoadOrStore(key, sync.OnceValues(func() (string, error) { return compile(key, pkg, flags) }))
	return once.(func() (string, error))()
}

// Build is Compile for a test, with the race detector if the test has it.
func Build(t testing.TB, pkg string, flags ...string) string {
	t.Helper()
	if Race() {
		flags = append([]string{"-race"}, flags...)
	}
	bin, err := Compile(pkg, flags...)
	check(t, err)
	return bin
}

// Race reports whether this process runs under the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// compile keeps one binary per package and flags under .tools, so that test
// processes share it and leave nothing to clean up.
func compile(key, pkg string, flags []string) (string, error) {
	repo, err := FindRoot()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(key))
	dir := filepath.Join(repo, ".tools", "testbin", fmt.Sprintf("%x", sum[:4]))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	bin := filepath.Join(dir, executable(path.Base(pkg)))

	// Another process may be running bin, so it is replaced only by a rename.
	// Starting from a link to it lets go skip the work when it is up to date.
	next := fmt.Sprintf("%s.%d", bin, os.Getpid())
	defer os.Remove(next)
	_ = os.Link(bin, next)
	cmd := exec.Command("go", slices.Concat([]string{"build", "-buildvcs=false", "-o", next}, flags, []string{pkg})...)
	cmd.Dir, cmd.Env = repo, startEnv
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build %s: %w\n%s", pkg, err, out)
	}
	return bin, os.Rename(next, bin)
}

// startEnv keeps go's caches in reach of a test that has changed HOME.
var startEnv = os.Environ()
