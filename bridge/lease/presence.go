package lease

import (
	"context"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/turnbridge/turnbridge/subjects"
)

// announce locks a file for as long as this process lives. A file whose lock is
// free was left by a worker that crashed on this machine and took its processes
// with it, so a restart need not wait out its lease.
func (l *Lease) announce(ctx context.Context) (*flock.Flock, error) {
	// Locks may not reach across a shared volume, so each host has its own folder.
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(l.cfg.Dir, "workers", filepath.Base(host), l.store.Names.Key)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	others, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, other := range others {
		if subjects.CheckSession(other.Name()) != nil {
			continue
		}
		lock := flock.New(filepath.Join(dir, other.Name()))
		if free, _ := lock.TryLock(); free {
			err := l.bury(ctx, other.Name())
			_ = lock.Close()
			if err != nil {
				return nil, err
			}
			_ = os.Remove(lock.Path())
			l.Crashed = append(l.Crashed, other.Name())
		}
	}
	own := flock.New(filepath.Join(dir, l.cfg.Instance))
	return own, own.Lock()
}

func (l *Lease) withdraw() {
	if l.presence != nil {
		_ = l.presence.Close()
		_ = os.Remove(l.presence.Path())
	}
}
