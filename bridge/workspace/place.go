package workspace

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/turnbridge/turnbridge/bridge/paths"
	"github.com/turnbridge/turnbridge/schema"
)

const (
	maxPath = 4096
	// Without O_NONBLOCK, opening a named pipe would wait for ever.
	readFlags = os.O_RDONLY | syscall.O_NONBLOCK
)

var (
	errOutside    = errors.New("is outside the job's directory")
	errHidden     = errors.New("may not be read")
	errNotRegular = errors.New("is not a regular file")
	errReplaced   = errors.New("was replaced while it was being opened")
)

func checkPath(field, path string) *schema.Error {
	if len(path) > maxPath || strings.ContainsRune(path, 0) {
		return schema.Errorf(schema.CodeInvalidJob, "%s: is not a path of at most %d bytes", field, maxPath)
	}
	return nil
}

// resolve follows the links in a path that starts from dir and must end in it.
func resolve(dir, path string) (string, error) {
	if !filepath.IsAbs(path) {
		path = dir + string(filepath.Separator) + path // Join would drop "link/.." unread.
	}
	resolved, err := filepath.EvalSymlinks(path)
	// What exists outside is nobody's business, so both get one answer.
	if (err == nil && !paths.Inside(dir, resolved)) || (err != nil && !paths.Inside(dir, filepath.Clean(path))) {
		return "", errOutside
	}
	return resolved, err
}

// refuse says what is wrong with a path, in the job's own spelling of it.
func refuse(field, path string, err error) *schema.Error {
	code := schema.CodeInvalidJob
	if errors.Is(err, errOutside) || errors.Is(err, errHidden) {
		code = schema.CodeForbidden
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	return schema.Errorf(code, "%s: %.200q: %v", field, path, err)
}

// enter sets Cwd to the job's directory or else the last one, and returns it relative to Root.
func (p *Place) enter(cwd, last string) (string, *schema.Error) {
	if !paths.IsDir(p.Root) {
		return "", schema.Errorf(schema.CodeWorkspaceUnavailable, "the workspace %s is gone", p.Root)
	}
	if cwd == "" && last == "" {
		p.Cwd = p.Root
		return "", nil
	}
	field := "cwd"
	if cwd == "" {
		field, cwd = "cwd: none was given, and the session's last cannot be used", last
	}
	dir, err := resolve(p.Root, cwd)
	switch {
	case errors.Is(err, errOutside):
		return "", schema.Errorf(schema.CodeForbidden, "%s: %.200q is outside the workspace", field, cwd)
	case err == nil && !p.isCheckout() && paths.Inside(p.stateDir, dir):
		return "", schema.Errorf(schema.CodeForbidden, "%s: %.200q is in the worker's state directory", field, cwd)
	case err == nil && !paths.IsDir(dir):
		err = syscall.ENOTDIR
	}
	if err != nil {
		return "", refuse(field, cwd, err)
	}
	p.Cwd = dir
	return filepath.ToSlash(p.below(dir)), nil
}

func (p Place) isCheckout() bool { return paths.Inside(p.stateDir, p.Root) }

// below returns a resolved path relative to Root.
func (p Place) below(path string) string {
	return strings.TrimPrefix(path[len(p.Root):], string(filepath.Separator))
}

// hiddenFiles identifies the hidden paths, which no other spelling then gets
// round. A checkout is exempt from those that hide all checkouts.
func (p Place) hiddenFiles(names []string) ([]fs.FileInfo, error) {
	var hidden []fs.FileInfo
	for _, path := range append(slices.Clip(names), p.stateDir) {
		if rest, ok := strings.CutPrefix(path+"/", "~/"); ok {
			home, _ := os.UserHomeDir()
			path = filepath.Join(home, rest)
		} else if !filepath.IsAbs(path) {
			path = filepath.Join(p.Cwd, path)
		}
		path, err := filepath.EvalSymlinks(path)
		if err != nil || (p.isCheckout() && paths.Inside(path, filepath.Dir(p.Root))) {
			continue
		}
		if paths.Inside(path, p.Root) {
			return nil, errHidden
		}
		if info, err := os.Stat(path); err == nil {
			hidden = append(hidden, info)
		}
	}
	return hidden, nil
}

// read returns at most limit bytes of a regular file inside the job's directory.
func (p Place) read(name string, hiddenPaths []string, limit int) ([]byte, error) {
	path, err := resolve(p.Cwd, name)
	if err != nil {
		return nil, err
	}
	hidden, err := p.hiddenFiles(hiddenPaths)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(p.Root)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	file, err := openDirect(root, p.below(path), hidden)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, int64(limit)))
}

// openDirect opens a regular file by way of no link and nothing hidden. It goes
// one name at a time, and checks that what it opened is what it looked at.
func openDirect(dir *os.Root, path string, hidden []fs.FileInfo) (*os.File, error) {
	name, rest, deeper := strings.Cut(path, string(filepath.Separator))
	if name == "" {
		return nil, errNotRegular
	}
	seen, err := dir.Lstat(name)
	switch {
	case err != nil:
		return nil, err
	case slices.ContainsFunc(hidden, func(h fs.FileInfo) bool { return os.SameFile(h, seen) }):
		return nil, errHidden
	case deeper && !seen.IsDir():
		return nil, errReplaced
	case deeper:
		sub, err := dir.OpenRoot(name)
		if err != nil {
			return nil, err
		}
		defer sub.Close()
		if opened, err := sub.Stat("."); err != nil || !os.SameFile(seen, opened) {
			return nil, errReplaced
		}
		return openDirect(sub, rest, hidden)
	case !seen.Mode().IsRegular():
		return nil, errNotRegular
	}
	file, err := dir.OpenFile(name, readFlags, 0)
	if err != nil {
		return nil, err
	}
	if opened, err := file.Stat(); err != nil || !os.SameFile(seen, opened) || !opened.Mode().IsRegular() {
		file.Close()
		return nil, errReplaced
	}
	return file, nil
}
