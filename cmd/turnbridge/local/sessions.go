package local

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"

	"github.com/turnbridge/turnbridge/subjects"
)

// A session that `run` starts with no worker about gets a state directory of
// its own. Its queue then holds nobody else's jobs, and it shares no lock, port
// or store with another run or with `serve`.
const (
	runsDir   = "runs"
	servedDir = "served"
)

// entry keeps names apart that differ only in case, which some file systems ignore.
func entry(prefix subjects.Prefix, session string) string {
	sum := sha256.Sum256([]byte(prefix.Source(session)))
	return fmt.Sprintf("%s-%x", session, sum[:4])
}

// Standalone returns a session's own directory, and whether it has been used.
func (d Dir) Standalone(prefix subjects.Prefix, session string) (own Dir, used bool) {
	own = Dir(d.path(runsDir, entry(prefix, session)))
	return own, exists(own.path(addressFile))
}

// MarkServed records that the session's history is in this directory's own server.
func (d Dir) MarkServed(prefix subjects.Prefix, session string) error {
	served := Dir(d.path(servedDir))
	if err := os.MkdirAll(string(served), 0o700); err != nil {
		return err
	}
	return served.write(entry(prefix, session), nil)
}

// Served reports whether MarkServed was called for the session.
func (d Dir) Served(prefix subjects.Prefix, session string) bool {
	return exists(d.path(servedDir, entry(prefix, session)))
}

// Forget removes what is kept for sessions that no run has used for ttl.
func (d Dir) Forget(ttl time.Duration) error {
	var errs []error
	for _, area := range []string{runsDir, servedDir} {
		entries, _ := os.ReadDir(d.path(area))
		for _, e := range entries {
			// Each start replaces files in a session's directory, which renews its time.
			if info, err := e.Info(); err == nil && time.Since(info.ModTime()) > ttl {
				errs = append(errs, removeIdle(Dir(d.path(area, e.Name())), e.IsDir()))
			}
		}
	}
	return errors.Join(errs...)
}

func removeIdle(d Dir, isDir bool) error {
	if isDir {
		lock := flock.New(d.path(ownerLock))
		defer lock.Close()
		if free, err := lock.TryLock(); !free {
			return err
		}
	}
	return os.RemoveAll(string(d))
}

// LastWorkspace returns where the directory's last worker worked, or "".
func (d Dir) LastWorkspace() string {
	a, _ := d.readAddress()
	return a.Workspace
}
