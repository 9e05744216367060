package profile

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	json "github.com/goccy/go-json"

	"github.com/turnbridge/turnbridge/bridge/paths"
	"github.com/turnbridge/turnbridge/schema"
)

// maxRuleBytes keeps the rules within the one argument that carries them to the sandbox.
const maxRuleBytes = 96 << 10

// filesystem maps paths to the access that commands have.
type filesystem map[string]string

// MarshalJSON adds the one entry of Codex's table that is no path. The table is never empty without it.
func (f filesystem) MarshalJSON() ([]byte, error) {
	table, err := json.Marshal(map[string]string(f))
	return append(table[:len(table)-1], `,"glob_scan_max_depth":1}`...), err
}

func (f filesystem) give(access string, paths ...string) {
	for _, path := range paths {
		f[path] = access
	}
}

// permissionProfile is an entry of Codex's [permissions] table.
type permissionProfile struct {
	Extends    string     `json:"extends"`
	Filesystem filesystem `json:"filesystem"`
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
	if !slices.ContainsFunc(r.open, func(open string) bool { return paths.Below(path, open) }) {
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

// sandbox returns the permission profile of a job that has a sandbox, and notes its paths in spec.
func (p *Profile) sandbox(req Request, spec *Spec) (permissionProfile, *schema.Error) {
	r := rules{open: slices.Concat(p.private.open, []string{req.Root})}
	if req.Repo != "" {
		r.open = append(r.open, req.Borrowed)
		if err := p.fillShelves(req); err != nil {
			return permissionProfile{}, schema.Errorf(schema.CodeWorkspaceUnavailable, "repo: the other checkouts cannot be hidden: %v", err)
		}
	}
	for _, path := range p.private.list() {
		r.hide(path)
	}
	if insideAny(r.denied, req.Cwd) || req.Cwd == p.config.Home || slices.Contains(r.around, req.Cwd) {
		return permissionProfile{}, schema.Errorf(schema.CodeForbidden, "cwd: is in the worker's state, Codex's home or a credential store, which are hidden from commands")
	}
	if i := slices.IndexFunc(r.denied, isPattern); i >= 0 {
		return permissionProfile{}, schema.Errorf(schema.CodeForbidden, "sandbox: the worker's %s %s", r.denied[i], patternFault)
	}
	for _, path := range req.DenyRead {
		before, path := len(r.denied), realPath(p.resolve(req.Cwd, path))
		r.hide(path)
		switch added := r.denied[before:]; {
		case blocked(path):
			return permissionProfile{}, schema.Errorf(schema.CodeInvalidJob, "deny_read: a path leads through a file, or through a link to nothing")
		case slices.ContainsFunc(added, isPattern):
			return permissionProfile{}, schema.Errorf(schema.CodeInvalidJob, "deny_read: a path %s", patternFault)
		case insideAny(added, req.Cwd):
			return permissionProfile{}, schema.Errorf(schema.CodeInvalidJob, "deny_read: a path holds the job's own directory")
		}
	}
	r.denied = outermost(r.denied)

	profile := permissionProfile{Extends: ":read-only", Filesystem: filesystem{}}
	profile.Network.Enabled = req.Network
	if req.Sandbox == schema.WorkspaceWrite {
		profile.Extends, spec.writes = ":workspace", p.writes(req, &r)
		profile.Filesystem.give("write", spec.writes.open...)
		profile.Filesystem.give("read", spec.writes.readOnly...)
	}
	profile.Filesystem.give("deny", r.denied...)
	size := 0
	for path := range profile.Filesystem {
		size += len(path) + len(`{"path":{"type":"path","path":""},"access":"deny"},`)
	}
	if size > maxRuleBytes {
		return permissionProfile{}, schema.Errorf(schema.CodeForbidden, "sandbox: %d paths are more than Codex can hide from a command", len(profile.Filesystem))
	}
	for _, pattern := range p.private.patterns {
		if !insideAny(r.denied, pattern) {
			profile.Filesystem.give("deny", pattern)
		}
	}
	spec.Hidden, spec.common = r.denied, append([]string{req.Workspace}, p.temporary...)
	return profile, nil
}
