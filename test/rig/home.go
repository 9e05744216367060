package rig

import (
	"errors"
	"os"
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
	return func() { _ = os.RemoveAll(home) }, errors.Join(err, os.Setenv("HOME", home))
}
