package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const (
	// Kept in sessions/, which the agent cannot read, under names that Codex ignores.
	tempPrefix = ".turnbridge-restore-"
	lockName   = ".turnbridge.lock"

	tempLife = 24 * time.Hour
	lockWait = time.Minute
)

// Restore makes sure that codexHome holds the history up to mark, and returns
// the file's path. A local file that begins with that history is left alone,
// whatever follows. If fetched, the file was replaced: a Codex that has the
// thread loaded must load it again. A mark with nothing archived gives no path.
func (a *Archive) Restore(ctx context.Context, session string, mark Mark, codexHome string) (path string, fetched bool, err error) {
	if err := check(session, mark); err != nil || mark.Size == 0 {
		return "", false, err
	}
	name, err := mark.local()
	if err != nil {
		return "", false, fmt.Errorf("%w: %w", ErrLost, err)
	}
	dir := filepath.Join(codexHome, sessionsDir)
	path = filepath.Join(dir, name)
	if current(mark, path) {
		return path, false, nil
	}
	if err := a.replace(ctx, session, mark, dir, path); err != nil {
		return "", false, err
	}
	return path, true, nil
}

func current(mark Mark, path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return mark.prefixOf(file)
}

func (a *Archive) replace(ctx context.Context, session string, mark Mark, dir, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	var spool, out *os.File
	for _, file := range []**os.File{&spool, &out} {
		temp, err := os.CreateTemp(dir, tempPrefix)
		if err != nil {
			return err
		}
		defer os.Remove(temp.Name())
		defer temp.Close()
		*file = temp
	}
	pieces, err := a.download(ctx, session, mark, spool)
	if err != nil {
		return err
	}
	if err := assemble(mark, pieces, spool, out); err != nil {
		return err
	}
	if err := errors.Join(out.Sync(), out.Close(), removeOthers(mark, dir, path)); err != nil {
		return err
	}

	// A worker that shares the home may have restored the thread meanwhile, and
	// its Codex would go on writing to a file that a rename had unlinked.
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	lock := flock.New(filepath.Join(dir, lockName))
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return fmt.Errorf("locking %s: %w", lock.Path(), err)
	}
	defer lock.Close()
	if current(mark, path) {
		return nil
	}
	return os.Rename(out.Name(), path)
}

// removeOthers deletes the thread's files other than keep, and what restores
// that were killed left behind.
func removeOthers(mark Mark, dir, keep string) error {
	// The separator makes the walk enter a sessions/ that is a link.
	return filepath.WalkDir(dir+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || path == keep {
			return unlessMissing(err)
		}
		if mark.owns(entry.Name()) || abandoned(entry) {
			return unlessMissing(os.Remove(path))
		}
		return nil
	})
}

func abandoned(entry fs.DirEntry) bool {
	if !strings.HasPrefix(entry.Name(), tempPrefix) {
		return false
	}
	info, err := entry.Info()
	return err == nil && time.Since(info.ModTime()) > tempLife
}

// RemoveLocal deletes codexHome's copy of the history, if it has one.
func RemoveLocal(mark Mark, codexHome string) error {
	if mark.Size == 0 {
		return nil
	}
	name, err := mark.local()
	if err != nil {
		return err
	}
	return unlessMissing(os.Remove(filepath.Join(codexHome, sessionsDir, name)))
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
