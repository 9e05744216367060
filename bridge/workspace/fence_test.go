package workspace

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/schema"
)

func fenced(t *testing.T) *Manager {
	m, err := New(Config{Root: t.TempDir(), StateDir: t.TempDir()}, nil, "")
	must(t, err)
	sh(t, m.root, "mkdir -p a/deep a-b b")
	return m
}

// claimant is a job that encloses its writable paths, in the background.
type claimant struct {
	Fence
	waits bool // at first
	done  chan error
}

func claim(t *testing.T, m *Manager, writable string) *claimant {
	paths := []string{m.stateDir}
	for name := range strings.FieldsSeq(writable) {
		paths = append(paths, filepath.Join(m.root, name))
	}
	ctx, cancel := context.WithCancel(t.Context())
	c, waits, ended := &claimant{Fence: m.Fence(), done: make(chan error, 1)}, make(chan struct{}, 9), make(chan struct{})
	go func() {
		defer close(ended)
		_, err := c.Enclose(ctx, paths, func(string) { waits <- struct{}{} })
		c.done <- err
	}()
	t.Cleanup(func() { cancel(); <-ended; c.Open() })
	select {
	case <-waits:
		c.waits = true
	case <-ended:
		c.waits = len(waits) > 0
	}
	return c
}

func TestJobsRunTogetherUnlessOneCouldSwapTheOthersDirectory(t *testing.T) {
	for _, c := range []struct {
		one, other string
		apart      bool
	}{
		{".", ".", false}, {"a", "a", false}, {"a", "b", false}, {"a", "a-b", false}, {"a/deep", "b", false}, {". a", "a .", false}, {"", ".", false},
		{".", "a", true}, {".", "a/deep", true}, {"a", "a/deep", true}, {".", ". a", true}, {". a", ". b", true}, {"a a-b", "a a-b a/deep", true},
	} {
		for _, order := range [][2]string{{c.one, c.other}, {c.other, c.one}} {
			m := fenced(t)
			first := claim(t, m, order[0])
			must(t, <-first.done)
			second := claim(t, m, order[1])
			if second.waits != c.apart {
				t.Errorf("%q: the second waits: %v", order, second.waits)
			}
			first.Open()
			must(t, <-second.done)
		}
	}
}

func TestLaterJobsDoNotStarveOneThatWaits(t *testing.T) {
	m := fenced(t)
	running, outer, later := claim(t, m, "a"), claim(t, m, "."), claim(t, m, "b")
	if !outer.waits || !later.waits {
		t.Fatalf("the outer job waits: %v; the later one: %v", outer.waits, later.waits)
	}
	running.Open()
	must(t, <-outer.done)
	if len(later.done) > 0 {
		t.Error("the later job runs beside the outer one")
	}
	outer.Open()
	must(t, <-later.done)
}

func TestADirectoryThatBecameALinkIsNotEnclosed(t *testing.T) {
	m := fenced(t)
	must(t, os.Symlink("a", filepath.Join(m.root, "link")))
	refused(t, <-claim(t, m, "link/deep").done, schema.CodeWorkspaceUnavailable, "link is no longer a directory")
	if claim(t, m, ".").waits {
		t.Error("the refused job still holds the workspace")
	}
}

func TestAJobDoesNotWaitForItselfThroughALink(t *testing.T) {
	m := fenced(t)
	outer, inner := claim(t, m, "."), claim(t, m, "a")
	sh(t, m.root, "rm -r a && ln -s . a")
	outer.Open()
	must(t, <-inner.done)
	if claim(t, m, ".").waits {
		t.Error("the job still holds the workspace")
	}
}
