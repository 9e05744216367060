package workspace

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/turnbridge/turnbridge/bridge/paths"
	"github.com/turnbridge/turnbridge/bridge/profile"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

const (
	setupTimeout = 30 * time.Minute

	trackingDir = "tracking" // holds the worker's git directory for each checkout
	lockSuffix  = ".lock"

	revsFile     = "revs"     // the states that the work tree is, or is ahead of; written last
	baselineFile = "baseline" // what the setup command left

	// Files are checked out and saved byte for byte, whatever .gitattributes says.
	rawAttributes = "* -text -eol -ident -filter -working-tree-encoding !diff\n"
)

// checkout is a session's work tree, locked. The .git in it is the agent's: once
// that has run, the worker never reads it.
type checkout struct {
	tree, tracking string
	git            git
	unlock         func()
}

// dirName keeps names apart on a file system that ignores case, and from Windows' reserved ones.
func dirName(session string) string { return session + "-" + digest(session) }

func (m *Manager) open(ctx context.Context, session string) (*checkout, error) {
	if err := subjects.CheckSession(session); err != nil {
		return nil, err
	}
	c := &checkout{
		tree:     filepath.Join(m.stateDir, profile.Shelf(session), dirName(session)),
		tracking: filepath.Join(m.stateDir, trackingDir, dirName(session)),
	}
	c.git = newGit(c.tracking).on(c.tree)
	var err error
	if c.unlock, err = lock(ctx, c.tracking+lockSuffix); err != nil {
		return nil, err
	}
	now := time.Now()
	_ = os.Chtimes(c.tracking+lockSuffix, now, now) // for Sessions
	return c, nil
}

// has reports whether the work tree is that state, but for changes made on top of it.
func (c *checkout) has(state State) bool {
	var revs []string
	return c.load(revsFile, &revs) == nil && slices.Contains(revs, state.Rev) && paths.IsDir(c.tree)
}

// load and keep use gob, which, unlike JSON, keeps file names that are not UTF-8.
func (c *checkout) load(name string, into any) error {
	file, err := os.Open(filepath.Join(c.tracking, name))
	if err != nil {
		return err
	}
	defer file.Close()
	return gob.NewDecoder(file).Decode(into)
}

func (c *checkout) keep(name string, value any) error {
	path := filepath.Join(c.tracking, name)
	file, err := os.Create(path + ".new")
	if err != nil {
		return err
	}
	if err := errors.Join(gob.NewEncoder(file).Encode(value), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func (m *Manager) prepareCheckout(ctx context.Context, session string, state State, place *Place) (State, error) {
	c, err := m.open(ctx, session)
	if err != nil {
		return state, err
	}
	defer c.unlock()
	source := m.mirror(state.Repo)
	place.Root, place.Borrowed = c.tree, source.objects()
	if c.has(state) && paths.IsDir(place.Borrowed) {
		return state, nil
	}
	place.Restored = state.Commit != ""

	// What can be refused comes first, while the old checkout is still whole.
	commit, files, err := source.update(ctx, state)
	if err != nil {
		return state, err
	}
	state.Commit, state.Rev = commit, cmp.Or(state.Rev, rand.Text())
	patch := c.tracking + ".patch"
	defer os.Remove(patch)
	if err := m.download(ctx, state.Patch, patch); err != nil {
		return state, err
	}
	if err := c.create(ctx, files); err != nil {
		return state, err
	}
	base, err := m.setUp(ctx, c)
	if err == nil && state.Patch != "" {
		err = c.apply(ctx, patch, base)
	}
	if err == nil {
		err = c.keep(baselineFile, base)
	}
	if err != nil {
		return state, errors.Join(err, c.remove())
	}
	// The last directory may be empty or ignored, and so in no patch.
	if root, err := os.OpenRoot(c.tree); err == nil {
		_ = root.MkdirAll(cmp.Or(state.Cwd, "."), 0o755)
		root.Close()
	}
	return state, c.keep(revsFile, []string{state.Rev})
}

// create checks out the commit afresh, with one git directory for the worker and one for the agent.
func (c *checkout) create(ctx context.Context, files map[string]string) error {
	ctx, cancel := withLimit(ctx, gitTimeout)
	defer cancel()
	if err := errors.Join(c.remove(), os.MkdirAll(c.tree, 0o700)); err != nil {
		return err
	}
	agents := filepath.Join(c.tree, ".git")
	for _, dir := range []string{c.tracking, agents} {
		if err := newGit(dir).run(ctx, "init", "--quiet", "--template="); err != nil {
			return err
		}
		if err := writeFiles(dir, files); err != nil {
			return err
		}
	}
	if err := writeFiles(c.tracking, map[string]string{"info/attributes": rawAttributes}); err != nil {
		return err
	}
	if err := c.git.run(ctx, "read-tree", "--reset", "-u", "HEAD"); err != nil {
		return err
	}
	return c.copyIndex(filepath.Join(agents, "index"))
}

// copyIndex keeps the index's time, from which git knows which of its entries to doubt.
func (c *checkout) copyIndex(to string) error {
	from := filepath.Join(c.tracking, "index")
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	index, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(to, index, 0o644), os.Chtimes(to, info.ModTime(), info.ModTime()))
}

// setUp runs the setup command, which has no sandbox, on a tree that holds nothing of the agent's.
func (m *Manager) setUp(ctx context.Context, c *checkout) (baseline, error) {
	if strings.TrimSpace(m.setupCommand) == "" {
		return baseline{}, nil
	}
	argv := []string{"/bin/sh", "-c", m.setupCommand}
	if runtime.GOOS == "windows" {
		argv = []string{"cmd", "/C", m.setupCommand}
	}
	ctx, cancel := withLimit(ctx, setupTimeout)
	defer cancel()
	if err := m.run(ctx, codex.Program{Argv: argv, Dir: c.tree, Env: operatorEnv()}); err != nil {
		return baseline{}, schema.Errorf(schema.CodeSetupFailed, "SETUP_COMMAND: %s", remote{}.redact(cmp.Or(context.Cause(ctx), err).Error()))
	}
	return c.takeBaseline(ctx)
}

func (c *checkout) remove() error {
	// Without its revs, what is left of a checkout is never used.
	if err := os.RemoveAll(filepath.Join(c.tracking, revsFile)); err != nil {
		return err
	}
	if os.RemoveAll(c.tree) != nil {
		// Some tools, Go's among them, make directories read-only.
		if root, err := os.OpenRoot(c.tree); err == nil {
			_ = fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
				if err == nil && entry.IsDir() {
					_ = root.Chmod(path, 0o700)
				}
				return nil
			})
			root.Close()
		}
	}
	return errors.Join(os.RemoveAll(c.tree), os.RemoveAll(c.tracking))
}

// Remove deletes the session's local checkout and the state's patch. With an
// empty state it deletes only the checkout, which Prepare can rebuild.
func (m *Manager) Remove(ctx context.Context, session string, state State) error {
	if err := m.Drop(ctx, state, State{}); err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(m.stateDir, trackingDir, dirName(session)+lockSuffix)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	c, err := m.open(ctx, session)
	if err != nil {
		return err
	}
	defer c.unlock()
	if err := c.remove(); err != nil {
		return fmt.Errorf("removing the checkout of %s: %w", session, err)
	}
	_ = os.Remove(c.tracking + ".patch")
	_ = os.Remove(c.tracking + lockSuffix)
	return nil
}

// Local is a checkout in the state directory.
type Local struct {
	Session string
	Used    time.Time // when it was last prepared or saved
}

// Sessions lists the local checkouts, unfinished ones too.
func (m *Manager) Sessions() ([]Local, error) {
	entries, err := os.ReadDir(filepath.Join(m.stateDir, trackingDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var all []Local
	for _, entry := range entries {
		name := entry.Name()
		session := name[:max(0, strings.LastIndexByte(name, '-'))]
		if name != dirName(session)+lockSuffix {
			continue
		}
		if info, err := entry.Info(); err == nil {
			all = append(all, Local{Session: session, Used: info.ModTime()})
		}
	}
	return all, err
}
