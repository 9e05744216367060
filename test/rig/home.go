package rig

import (
	"errors"
	"go/build"
	"log"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"
)

// OwnHome points HOME at an empty directory for the rest of the process, and
// returns what removes it. Codex runs the user's shell start-up files, which
// may print, be slow, or leave locks behind when a test kills them.
func OwnHome() (remove func(), err error) {
	home, err := MakeDir()
	if err != nil {
		return nil, err
	}
	if cache, cacheErr := os.UserCacheDir(); cacheErr == nil {
		err = os.Setenv("XDG_CACHE_HOME", cache)
	}
	// The go command finds its modules and settings under the home too.
	if config, configErr := os.UserConfigDir(); configErr == nil && os.Getenv("GOENV") == "" {
		err = errors.Join(err, os.Setenv("GOENV", filepath.Join(config, "go", "env")))
	}
	return func() { _ = os.RemoveAll(home) }, errors.Join(err, os.Setenv("GOPATH", build.Default.GOPATH), os.Setenv("HOME", home))
}

// Main is the TestMain of a package that runs the real Codex: it gives the tests
// a home directory of their own, and fails them if a goroutine is left.
func Main(m *testing.M, options ...goleak.Option) {
	remove, err := OwnHome()
	if err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(m, append(options, goleak.Cleanup(func(status int) {
		remove()
		os.Exit(status)
	}))...)
}
