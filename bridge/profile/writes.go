package profile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/turnbridge/turnbridge/bridge/paths"
)

// writes says where a job's commands may write. Each path in it is a mount point
// in their sandbox, so they cannot move it.
//
// Codex follows a link at a writable path, before each command. So no directory on
// the way to one may be movable: not by this job, which is seen to here, and not
// by another that runs beside it, which is the caller's part.
type writes struct {
	own      string // the job's directory, or its checkout
	open     []string
	readOnly []string // inside those
}

// allows reports whether commands may write at path.
func (w *writes) allows(path string) bool {
	root := nearest(w.open, path)
	if len(root) <= len(nearest(w.readOnly, path)) {
		return false
	}
	// Codex keeps these read-only at the top of each writable path.
	top, _, _ := strings.Cut(strings.TrimLeft(path[len(root):], string(filepath.Separator)), string(filepath.Separator))
	return !slices.Contains([]string{".git", ".codex", ".agents", ".aws"}, top)
}

// movable reports whether commands could put something else at path.
func (w *writes) movable(path string) bool { return w.allows(path) && !slices.Contains(w.open, path) }

// pin makes each directory above path stay put. Where it may not be a writable
// path of its own, it is closed to writing.
func (w *writes) pin(path string, mayOpen func(dir string) bool) {
	for _, dir := range slices.Backward(lineage(path)[1:]) {
		switch {
		case !w.movable(dir) || !paths.IsDir(dir):
		case mayOpen(dir):
			w.open = append(w.open, dir)
		default:
			w.readOnly = append(w.readOnly, dir)
		}
	}
}

// writes works out where a job with a writable sandbox writes, and drops the
// denials that Codex could not apply there.
func (p *Profile) writes(req Request, r *rules) writes {
	own := req.Cwd
	if req.Repo != "" {
		own = req.Root
	}
	w := writes{own: own, open: slices.Concat([]string{own}, p.temporary)}
	if req.Cwd != own {
		w.open = append(w.open, req.Cwd)
	}
	closed := slices.Concat(p.private.open, p.config.Programs, r.around)
	if req.Workspace != "" && !paths.Inside(own, req.Workspace) {
		closed = append(closed, req.Workspace) // which may lie in a temporary directory
	}
	for _, dir := range slices.Sorted(slices.Values(closed)) {
		if w.movable(dir) && !insideAny(r.denied, dir) {
			w.readOnly = append(w.readOnly, dir)
		}
	}
	// All jobs share the temporary directories, so there only what all of them pin may be writable.
	for _, path := range append([]string{req.Workspace, p.config.StateDir, p.config.Home}, w.open...) {
		w.pin(path, func(dir string) bool { return !insideAny(r.denied, dir) })
	}
	// Moving a directory would take what is hidden in it out from under its rule.
	for _, path := range slices.Sorted(slices.Values(slices.Concat(r.denied, w.readOnly))) {
		w.pin(path, func(dir string) bool { return paths.Inside(own, dir) })
	}
	// In the read-only parts of a writable path Codex can make no placeholder for a missing
	// one, and would fail every command. Nor can a command make the file.
	r.denied = slices.DeleteFunc(r.denied, func(path string) bool {
		return insideAny(w.open, path) && !w.allows(path) && (modified(path).IsZero() || w.placeholder(path))
	})
	return w
}

// placeholder reports whether a read-only path may be Codex's own, and go when another job's command ends.
func (w *writes) placeholder(path string) bool {
	entries, err := os.ReadDir(path)
	return err == nil && len(entries) == 0 && slices.Contains(w.open, filepath.Dir(path))
}
