package workspace

import (
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/turnbridge/turnbridge/bridge/paths"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
)

// Fence keeps apart the jobs in the plain workspace that could redirect each
// other's writes, on all workers that share it on one machine.
//
// Codex follows a link at a job's writable path. A job cannot move its own such
// paths, but it can move any other directory below them. So jobs share a directory
// only if they make the same use of it: they all pass through it, or they all
// write there and have the same writable paths below it.
type Fence struct {
	m    *Manager
	uses map[string]int64 // by directory
	held []marks
}

// A directory's marks are numbers. A running job marks its use, and a waiting
// one the time when it came, so that later jobs cannot starve it.
const (
	passing   = 1
	waitMarks = 1 << 62
	fencePoll = 20 * time.Millisecond
)

// Fence returns one that encloses nothing yet.
func (m *Manager) Fence() Fence { return Fence{m: m} }

// Enclose holds a job's writable paths until Open, in place of any held before.
// If it must wait, it calls waiting with the directory in question. Unless it is
// ready, the files may have changed, and the paths must be worked out again.
func (f *Fence) Enclose(ctx context.Context, writable []string, waiting func(dir string)) (ready bool, _ error) {
	writable = slices.DeleteFunc(slices.Clone(writable), func(path string) bool {
		return !paths.Inside(f.m.root, path) || paths.Inside(f.m.stateDir, path) // no other job writes in a checkout
	})
	slices.Sort(writable)
	writable, ready = slices.Compact(writable), true
	if uses := f.usesOf(writable); !maps.Equal(uses, f.uses) {
		f.Open()
		// In one order, so that no two wait for each other; and from the top, so
		// that a directory stays put once it is opened.
		for _, dir := range slices.Sorted(maps.Keys(uses)) {
			if err := f.hold(ctx, dir, uses[dir], func() { ready = false; waiting(dir) }); err != nil && !paths.IsDir(dir) {
				return false, f.lost(dir, ready)
			} else if err != nil {
				return false, schema.Errorf(schema.CodeWorkspaceUnavailable, "cwd: %s cannot be held for the job: %v", dir, err)
			}
		}
		f.uses = uses
	}
	for _, path := range writable {
		for dir := path; dir != f.m.root; dir = filepath.Dir(dir) {
			if !paths.IsDir(dir) {
				return false, f.lost(dir, ready)
			}
		}
	}
	return ready, nil
}

// lost lets go of all, since some may be a link's target. After a wait that is no error.
func (f *Fence) lost(dir string, ready bool) error {
	if f.Open(); !ready {
		return nil
	}
	return schema.Errorf(schema.CodeWorkspaceUnavailable, "cwd: %s is no longer a directory", dir)
}

// usesOf takes sorted paths.
func (f *Fence) usesOf(writable []string) map[string]int64 {
	uses := map[string]int64{}
	for i, top := range writable {
		if slices.ContainsFunc(writable[:i], func(above string) bool { return paths.Inside(above, top) }) {
			continue
		}
		shape := fnv.New64a()
		for _, path := range writable[i:] {
			if paths.Inside(top, path) {
				fmt.Fprintf(shape, "%q", path[len(top):])
			}
		}
		uses[top] = passing + 1 + int64(shape.Sum64()>>3)
		for dir := top; dir != f.m.root; {
			dir = filepath.Dir(dir)
			uses[dir] = passing
		}
	}
	return uses
}

func (f *Fence) hold(ctx context.Context, dir string, use int64, waiting func()) error {
	m, err := openMarks(dir)
	if err != nil {
		return err
	}
	f.held = append(f.held, m)
	place := waitMarks + time.Now().UnixNano()
	if in, err := enter(m, use, place); in || err != nil {
		return err
	}
	if err := m.set(place); err != nil {
		return err
	}
	waiting()
	for {
		if err := store.Sleep(ctx, fencePoll); err != nil {
			return err
		}
		if in, err := enter(m, use, place); err != nil {
			return err
		} else if in {
			return m.clear(place)
		}
	}
}

// enter marks the use before it looks for others, so of two that come at once, one at least sees the other.
func enter(m marks, use, place int64) (bool, error) {
	if ahead, err := m.others(waitMarks, place); ahead || err != nil {
		return false, err
	}
	if err := m.set(use); err != nil {
		return false, err
	}
	for _, span := range [][2]int64{{0, use}, {use + 1, waitMarks}} {
		if taken, err := m.others(span[0], span[1]); err != nil {
			return false, err
		} else if taken {
			return false, m.clear(use)
		}
	}
	return true, nil
}

// Open lets go of what the fence holds.
func (f *Fence) Open() {
	for _, m := range f.held {
		m.close()
	}
	f.held, f.uses = nil, nil
}
