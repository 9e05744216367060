package workspace

import (
	"cmp"
	"context"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// Limits on the new and changed files in one checkout.
const (
	MaxChangedBytes = 256 << 20
	MaxChangedFiles = 50_000
)

// Git's modes.
const (
	modeNone       = "000000"
	modeFile       = "100644"
	modeExecutable = "100755"
	modeLink       = "120000"
)

var errTooMuch = fmt.Errorf("the new and changed files pass the limit of %d files or %d MiB; have git ignore what need not be kept",
	MaxChangedFiles, MaxChangedBytes>>20)

// change is what is now at a path that differs from the commit.
type change struct {
	Path       string
	Mode       string
	Size, Time int64
	Blob       string // the content's id in git, once it has been read
}

// baseline is what the setup command left, which is no change of the session's.
type baseline struct {
	Files   map[string]change
	Ignored map[string]bool // kept out even if the rule that ignored them goes
}

func (b baseline) ignores(file string) bool {
	for ; file != "." && len(b.Ignored) > 0; file = path.Dir(file) {
		if b.Ignored[file] {
			return true
		}
	}
	return false
}

// release makes a path the session's.
func (b baseline) release(file string) {
	delete(b.Files, file)
	for ; file != "."; file = path.Dir(file) {
		delete(b.Ignored, file)
	}
}

func (c *checkout) takeBaseline(ctx context.Context) (baseline, error) {
	base := baseline{Files: map[string]change{}, Ignored: map[string]bool{}}
	root, err := os.OpenRoot(c.tree)
	if err != nil {
		return base, err
	}
	defer root.Close()
	status, err := c.git.fields(ctx, "status", "--porcelain", "-z", "--no-renames", "--ignored=matching", "--ignore-submodules=all")
	if err != nil {
		return base, err
	}
	for _, entry := range status {
		if name, ok := strings.CutPrefix(entry, "!! "); ok {
			base.Ignored[path.Clean(name)] = true
		}
	}
	found, err := c.scan(ctx, root)
	for _, file := range found {
		if file.Size <= MaxChangedBytes {
			_ = file.identify(root) // Its size and time will have to do.
		}
		base.Files[file.Path] = file
	}
	return base, err
}

// changes returns the session's own changes, in order.
func (c *checkout) changes(ctx context.Context, root *os.Root) ([]change, error) {
	var base baseline
	if err := c.load(baselineFile, &base); err != nil {
		return nil, err
	}
	found, err := c.scan(ctx, root)
	if err != nil {
		return nil, err
	}
	var (
		changes []change
		total   int64
	)
	for _, file := range found {
		before := base.Files[file.Path]
		alike := before.Mode == file.Mode && before.Size == file.Size
		if base.ignores(file.Path) || (alike && before.Time == file.Time) {
			continue
		}
		if !alike && total+file.Size > MaxChangedBytes {
			return nil, fmt.Errorf("at %q, %w", file.Path, errTooMuch)
		}
		if err := cmp.Or(context.Cause(ctx), file.identify(root)); err != nil {
			return nil, err
		}
		if alike && before.Blob == file.Blob {
			continue
		}
		changes = append(changes, file)
		if total += file.Size; total > MaxChangedBytes || len(changes) > MaxChangedFiles {
			return nil, fmt.Errorf("at %q, %w", file.Path, errTooMuch)
		}
	}
	return changes, nil
}

// scan finds the paths that differ from the commit. Git only names them: git add
// would run git inside nested repositories, under the agent's configuration, and
// could be led out of the tree by a link made while it reads.
func (c *checkout) scan(ctx context.Context, root *os.Root) ([]change, error) {
	_ = os.Remove(filepath.Join(c.tracking, "index.lock")) // left by a git that was killed
	if err := c.git.run(ctx, "update-index", "-q", "--ignore-submodules", "--refresh"); err != nil {
		return nil, err
	}
	tracked, err := c.git.fields(ctx, "diff-files", "--raw", "-z", "--no-renames", "--ignore-submodules=all")
	if err != nil {
		return nil, err
	}
	found := map[string]change{}
	var names []string
	for entry := range slices.Chunk(tracked, 2) {
		// Each is ":OLDMODE NEWMODE ..." and a path, which counts as deleted unless a file is found there.
		name := entry[1]
		found[name] = change{Path: name, Mode: modeNone}
		if mode := strings.Fields(entry[0])[1]; mode != modeNone {
			names = append(names, name)
			if file, ok := describe(root, name); ok && runtime.GOOS == "windows" {
				file.Mode = mode // Only the index knows it.
				found[name] = file
			}
		} else if _, err := root.Lstat(name + "/.git"); err == nil {
			names = append(names, name)
		}
	}
	others, err := c.git.fields(ctx, "ls-files", "-z", "--others", "--exclude-standard")
	for names = append(names, others...); err == nil && len(names) > 0; names = names[1:] {
		name := path.Clean(names[0])
		if file, ok := describe(root, name); ok && cmp.Or(found[name].Mode, modeNone) == modeNone {
			found[name] = file
		} else if info, statErr := root.Lstat(name); statErr == nil && info.IsDir() {
			// Git stops at a nested repository. Its files are saved like any others.
			nested := c.git.on(filepath.Join(c.tree, name)).with("GIT_INDEX_FILE=" + filepath.Join(c.tracking, "no-index"))
			others, err = nested.fields(ctx, "ls-files", "-z", "--others", "--exclude-standard")
			for _, other := range others {
				names = append(names, name+"/"+other)
			}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b change) int { return strings.Compare(a.Path, b.Path) }), err
}

// describe is false for anything that git cannot hold.
func describe(root *os.Root, name string) (change, bool) {
	info, err := root.Lstat(name)
	if err != nil {
		return change{}, false
	}
	file := change{Path: name, Mode: modeFile, Size: info.Size(), Time: info.ModTime().UnixNano()}
	switch mode := info.Mode(); {
	case mode&fs.ModeSymlink != 0:
		target, err := root.Readlink(name)
		file.Mode, file.Size = modeLink, int64(len(target))
		return file, err == nil
	case mode&0o100 != 0:
		file.Mode = modeExecutable
	}
	return file, info.Mode().IsRegular()
}

// copyTo writes exactly Size bytes, so that a file that grows meanwhile still has one content.
func (f *change) copyTo(w io.Writer, root *os.Root) error {
	if f.Mode == modeLink {
		if target, err := root.Readlink(f.Path); err == nil {
			_, err = io.CopyN(w, strings.NewReader(filepath.ToSlash(target)), f.Size)
			return err
		}
	}
	file, err := openDirect(root, filepath.FromSlash(f.Path), nil)
	if err == nil {
		_, err = io.CopyN(w, file, f.Size)
		file.Close()
	}
	if errors.Is(err, io.EOF) {
		err = errReplaced
	}
	if err != nil {
		return fmt.Errorf("%q: %w", f.Path, err)
	}
	return nil
}

func (f *change) identify(root *os.Root) error {
	if f.Mode == modeNone {
		f.Blob = strings.Repeat("0", 2*sha1.Size)
		return nil
	}
	sum := sha1.New()
	fmt.Fprintf(sum, "blob %d\x00", f.Size)
	err := f.copyTo(sum, root)
	f.Blob = hex.EncodeToString(sum.Sum(nil))
	return err
}
