package workspace

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/turnbridge/turnbridge/schema"
)

// A command left running may change a file while it is read.
const saveTries = 3

// Save archives all that a checkout differs from its commit by, as one patch,
// and returns the state to record. With nothing changed since the last save, or
// with an error, that is the state it was given.
func (m *Manager) Save(ctx context.Context, session string, state State) (State, error) {
	if state.Repo == "" {
		return state, nil
	}
	next, err := m.save(ctx, session, state)
	if err != nil {
		return state, explain(ctx, schema.CodeArchiveFailed, "the checkout's changes could not be saved", err)
	}
	return next, nil
}

func (m *Manager) save(ctx context.Context, session string, state State) (State, error) {
	if err := checkVersion(state); err != nil {
		return state, err
	}
	c, err := m.open(ctx, session)
	if err != nil {
		return state, err
	}
	defer c.unlock()
	if !c.has(state) {
		return state, errors.New("the checkout was removed or replaced")
	}
	ctx, cancel := withLimit(ctx, gitTimeout)
	defer cancel()
	defer os.RemoveAll(c.scratch())
	next := state
	var patch string
	for range saveTries {
		if next.Sum, patch, err = c.diff(ctx, state.Sum); err == nil || errors.Is(err, errTooMuch) {
			break
		}
	}
	if err != nil || next.Sum == state.Sum {
		return state, err
	}
	next.Rev = rand.Text()
	if next.Patch, err = m.upload(ctx, session, patch, next.Rev); err != nil {
		return state, err
	}
	// Which of the two the record will hold is not known here.
	return next, c.keep(revsFile, []string{state.Rev, next.Rev})
}

func (c *checkout) scratch() string { return filepath.Join(c.tracking, "scratch") }

// stage returns a git whose index, at first the commit's, and new objects are thrown away afterwards.
func (c *checkout) stage() (git, error) {
	index, objects := filepath.Join(c.scratch(), "index"), filepath.Join(c.scratch(), "objects")
	return c.git.with("GIT_INDEX_FILE="+index, "GIT_OBJECT_DIRECTORY="+objects), errors.Join(
		os.RemoveAll(c.scratch()),
		writeFiles(objects, map[string]string{"info/alternates": "../../objects\n"}),
		c.copyIndex(index),
	)
}

// diff returns the sum of the changes and, unless there are none or the sum is known, their patch's file.
func (c *checkout) diff(ctx context.Context, known string) (sum, patch string, err error) {
	root, err := os.OpenRoot(c.tree)
	if err != nil {
		return "", "", err
	}
	defer root.Close()
	changes, err := c.changes(ctx, root)
	if err != nil || len(changes) == 0 {
		return "", "", err
	}
	var entries strings.Builder
	for _, file := range changes {
		fmt.Fprintf(&entries, "%s %s\t%s\x00", file.Mode, file.Blob, file.Path)
	}
	if sum = digest(entries.String()); sum == known {
		return sum, "", nil
	}
	g, err := c.stage()
	if err != nil {
		return "", "", err
	}
	blobs, err := os.Create(filepath.Join(c.scratch(), "blobs"))
	if err != nil {
		return "", "", err
	}
	defer blobs.Close()
	out, err := os.Create(filepath.Join(c.scratch(), "patch"))
	if err != nil {
		return "", "", err
	}
	defer out.Close()
	err = writeBlobs(blobs, root, changes)
	if err == nil {
		err = withoutCompression(g).pipe(ctx, blobs, nil, "fast-import", "--quiet", "--depth=0")
	}
	if err == nil {
		err = g.pipe(ctx, strings.NewReader(entries.String()), nil, "update-index", "-z", "--index-info")
	}
	if err == nil {
		err = g.pipe(ctx, nil, out, "diff-index", "--cached", "--patch", "--binary", "--full-index", "--no-renames", "--no-ext-diff", "--no-textconv", "HEAD", "--")
	}
	return sum, out.Name(), err
}

func withoutCompression(g git) git {
	g.env = withConfig(slices.Clip(g.env), "pack.compression", "0", "fastimport.unpackLimit", "0")
	return g
}

// writeBlobs leaves the files' contents in to, ready for git fast-import to read.
func writeBlobs(to *os.File, root *os.Root, changes []change) error {
	w := bufio.NewWriter(to)
	for _, file := range changes {
		if file.Mode == modeNone {
			continue
		}
		fmt.Fprintf(w, "blob\ndata %d\n", file.Size)
		if err := file.copyTo(w, root); err != nil {
			return err
		}
		fmt.Fprintln(w)
	}
	if err := w.Flush(); err != nil {
		return err
	}
	_, err := to.Seek(0, io.SeekStart)
	return err
}

// apply gives each path in the patch the content that it had when it was saved,
// whatever the setup command has done to it.
func (c *checkout) apply(ctx context.Context, patch string, base baseline) error {
	ctx, cancel := withLimit(ctx, gitTimeout)
	defer cancel()
	defer os.RemoveAll(c.scratch())
	g, err := c.stage()
	if err != nil {
		return err
	}
	if err := g.run(ctx, "apply", "--cached", "--whitespace=nowarn", patch); err != nil {
		return err
	}
	changed, err := g.fields(ctx, "diff-index", "--cached", "--name-status", "-z", "--no-renames", "HEAD", "--")
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(c.tree)
	if err != nil {
		return err
	}
	defer root.Close()
	var written strings.Builder
	for entry := range slices.Chunk(changed, 2) {
		name := entry[1]
		base.release(name)
		if entry[0] != "D" {
			written.WriteString(name + "\x00")
			continue
		}
		for name != "." && root.Remove(name) == nil { // and the directories that this empties
			name = path.Dir(name)
		}
	}
	return g.pipe(ctx, strings.NewReader(written.String()), nil, "checkout-index", "--force", "-z", "--stdin")
}
