package profile

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/turnbridge/turnbridge/schema"
)

// maxRuleBytes keeps the rules within the one argument that carries them to the sandbox.
const maxRuleBytes = 96 << 10

// The kinds of access in a permission profile.
const (
	deny  = "deny"
	read  = "read"
	write = "write"
)

// permissionProfile is an entry of Codex's [permissions] table.
type permissionProfile struct {
	Extends string `json:"extends"`
	// Filesystem maps paths to access, and glob_scan_max_depth to a number.
	Filesystem map[string]any `json:"filesystem"`
	Network    struct {
		Enabled bool `json:"enabled"`
	} `json:"network"`
}

// rules collects what a job may not read. Codex cannot reopen a path inside a
// denied one for reading, nor at all for an approved command. So a directory
// that holds something open is hidden entry by entry, around it.
type rules struct {
	open   []string
	denied []string
	around []string // the directories hidden entry by entry
}

func (r *rules) hide(path string) {
	if !slices.ContainsFunc(r.open, func(open string) bool { return below(path, open) }) {
		r.denied = append(r.denied, path)
		return
	}
	if slices.Contains(r.around, path) {
		return
	}
	r.around = append(r.around, path)
	// What cannot be listed by the worker cannot be by its commands.
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		// A link leads to a sibling, or to a place that is hidden or open in its own right.
		if child := filepath.Join(path, entry.Name()); entry.Type()&os.ModeSymlink == 0 && !slices.Contains(r.open, child) {
			r.hide(child)
		}
	}
}

// outermost drops the paths inside others, for which the sandbox could make no mount point.
func outermost(paths []string) []string {
	set := make(map[string]bool, len(paths))
	for _, path := range paths {
		set[path] = true
	}
	for path := range set {
		for end := len(path); end > 0; {
			if end = strings.LastIndexByte(path[:end], filepath.Separator); end > 0 && set[path[:end]] {
				delete(set, path)
				break
			}
		}
	}
	return slices.Collect(maps.Keys(set))
}

// sandbox returns the permission profile of a job that has a sandbox, and the paths that it denies.
func (p *Profile) sandbox(req Request) (permissionProfile, []string, *schema.Error) {
	r := rules{open: slices.Concat(p.private.open, []string{req.Root})}
	if req.Repo != "" {
		r.open = append(r.open, req.Borrowed)
		if err := p.fillShelves(req); err != nil {
			return permissionProfile{}, nil, schema.Errorf(schema.CodeWorkspaceUnavailable, "repo: the other checkouts cannot be hidden: %v", err)
		}
	}
	for _, path := range p.private.list() {
		r.hide(path)
	}
	if insideAny(r.denied, req.Cwd) || req.Cwd == p.config.Home || slices.Contains(r.around, req.Cwd) {
		return permissionProfile{}, nil, schema.Errorf(schema.CodeForbidden, "cwd: is in the worker's state, Codex's home or a credential store, which are hidden from commands")
	}
	if i := slices.IndexFunc(r.denied, isPattern); i >= 0 {
		return permissionProfile{}, nil, schema.Errorf(schema.CodeForbidden, "sandbox: the worker's %s %s", r.denied[i], patternFault)
	}
	for _, path := range req.DenyRead {
		before := len(r.denied)
		r.hide(realPath(p.resolve(req.Cwd, path)))
		switch added := r.denied[before:]; {
		case slices.ContainsFunc(added, isPattern):
			return permissionProfile{}, nil, schema.Errorf(schema.CodeInvalidJob, "deny_read: a path %s", patternFault)
		case insideAny(added, req.Cwd):
			return permissionProfile{}, nil, schema.Errorf(schema.CodeInvalidJob, "deny_read: a path holds the job's own directory")
		}
	}
	r.denied = outermost(r.denied)

	profile := permissionProfile{Extends: ":read-only", Filesystem: map[string]any{"glob_scan_max_depth": 1}}
	profile.Network.Enabled = req.Network
	if req.Sandbox == schema.WorkspaceWrite {
		profile.Extends = ":workspace"
		p.guardWrites(profile.Filesystem, req, &r)
	}
	size := 0
	for _, path := range r.denied {
		profile.Filesystem[path] = deny
		size += len(path) + len(`{"path":{"type":"path","path":""},"access":"deny"},`)
	}
	if size > maxRuleBytes {
		return permissionProfile{}, nil, schema.Errorf(schema.CodeForbidden, "sandbox: %d paths are more than Codex can hide from a command", len(r.denied))
	}
	for _, pattern := range p.private.patterns {
		if !insideAny(r.denied, pattern) {
			profile.Filesystem[pattern] = deny
		}
	}
	return profile, r.denied, nil
}

// guardWrites adds the rules that matter where something hidden lies in a writable directory.
func (p *Profile) guardWrites(filesystem map[string]any, req Request, r *rules) {
	own := req.Cwd
	if req.Repo != "" {
		own = req.Root
		filesystem[own] = write
	}
	roots := append([]string{own}, p.temporary...)
	var readOnly []string
	writable := func(path string) bool {
		return insideAny(roots, path) && len(nearest(roots, path)) > len(nearest(readOnly, path))
	}
	for _, dir := range slices.Sorted(slices.Values(append(r.around, p.config.Home))) {
		if writable(dir) && !slices.Contains(roots, dir) && !insideAny(r.denied, dir) {
			readOnly, filesystem[dir] = append(readOnly, dir), read
		}
	}
	// In the read-only parts of a workspace Codex can make no placeholder for a missing
	// path, and would fail every command. Nor can a command make the file.
	r.denied = slices.DeleteFunc(r.denied, func(path string) bool {
		return insideAny(roots, path) && (!writable(path) || isMetadata(strings.TrimPrefix(path, own))) && modified(path).IsZero()
	})
	// Moving a directory would take what is hidden in it out from under its rule.
	// A directory with a rule of its own is a mount point, and stays put.
	for _, path := range slices.Concat(r.denied, readOnly) {
		for dir := filepath.Dir(path); below(nearest(roots, path), dir); dir = filepath.Dir(dir) {
			if writable(dir) && !isMetadata(strings.TrimPrefix(dir, own)) && !modified(dir).IsZero() {
				filesystem[dir] = write
			}
		}
	}
	// Codex follows a link at the job's directory, and makes its target writable.
	// So no directory on the way there may be moved aside for one.
	for _, dir := range lineage(req.Cwd)[1:] {
		top, _, _ := strings.Cut(strings.TrimPrefix(dir, nearest(roots, dir)+string(filepath.Separator)), string(filepath.Separator))
		if writable(dir) && !slices.Contains(roots, dir) && !isMetadata(top) {
			filesystem[dir] = write
		}
	}
}

// isMetadata reports whether path is in a directory that Codex keeps read-only in a workspace.
func isMetadata(path string) bool {
	return slices.ContainsFunc(strings.Split(path, string(filepath.Separator)), func(name string) bool {
		return name == ".git" || name == ".codex" || name == ".agents" || name == ".aws"
	})
}

// Uncovers reports whether granting these permissions, in Codex's form, would
// open something hidden: a grant inside a denied directory overrides the denial.
func (s Spec) Uncovers(permissions json.RawMessage) bool {
	for tokens := json.NewDecoder(bytes.NewReader(permissions)); ; {
		token, err := tokens.Token()
		if err != nil {
			return false
		}
		text, _ := token.(string)
		if path := strings.TrimPrefix(text, "file://"); filepath.IsAbs(path) && insideAny(s.Hidden, realPath(filepath.Clean(path))) {
			return true
		}
	}
}
