package workspace

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

// defaultRef is where a mirror keeps its source's HEAD.
const defaultRef = "refs/source/HEAD"

var (
	commitID    = regexp.MustCompile(`^[0-9a-fA-F]{40}$`)
	abbreviated = regexp.MustCompile(`^[0-9a-fA-F]{4,40}$`)
)

// mirror is the bare repository whose objects all checkouts of a remote borrow.
type mirror struct {
	remote
	dir string
	run func(context.Context, codex.Program) error
}

func (m *Manager) mirror(repo string) mirror {
	r, _ := m.remote(repo)
	return mirror{remote: r, dir: filepath.Join(m.stateDir, "repos", digest(r.url)+".git"), run: m.run}
}

func (r mirror) objects() string { return filepath.Join(r.dir, "objects") }

// update returns the state's commit, or else the one that its ref now names,
// and the files that make a git directory borrow from the mirror.
func (r mirror) update(ctx context.Context, state State) (commit string, files map[string]string, err error) {
	unlock, err := lock(ctx, r.dir+".lock")
	if err != nil {
		return "", nil, err
	}
	defer unlock()
	ctx, cancel := withLimit(ctx, gitTimeout)
	defer cancel()
	g := newGit(r.dir)
	r.removeStaleLocks()
	if err := g.run(ctx, "init", "--quiet", "--bare", "--template="); err != nil {
		return "", nil, err
	}
	if commit = state.Commit; commit == "" || !r.holds(ctx, commit) {
		if commit, err = r.find(ctx, cmp.Or(state.Commit, state.Ref)); err != nil {
			return "", nil, err
		}
	}
	switch {
	case commit != "":
	case state.Commit != "":
		return "", nil, schema.Errorf(schema.CodeWorkspaceUnavailable, "repo: %q no longer has the session's commit %s; reset starts afresh", r.name, state.Commit)
	default:
		return "", nil, schema.Errorf(schema.CodeInvalidJob, "ref: %q has no branch, tag or commit %q", r.name, cmp.Or(state.Ref, "HEAD"))
	}
	refs, err := g.output(ctx, "for-each-ref", "--format=%(objectname) %(refname)", "refs/remotes", "refs/tags")
	files = map[string]string{"HEAD": commit + "\n", "packed-refs": refs, "objects/info/alternates": filepath.ToSlash(r.objects()) + "\n"}
	if shallow, err := os.ReadFile(filepath.Join(r.dir, "shallow")); err == nil {
		files["shallow"] = string(shallow)
	}
	return commit, files, err
}

// find fetches, and returns the commit that ref names, if any.
func (r mirror) find(ctx context.Context, ref string) (string, error) {
	specs := []string{"+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"}
	names := []string{"refs/tags/" + ref, "refs/remotes/origin/" + ref}
	switch {
	case ref == "" || ref == "HEAD":
		specs, names = append(specs, "+HEAD:"+defaultRef), []string{defaultRef}
	case strings.HasPrefix(ref, "refs/"):
		own := "refs/source/" + digest(ref)
		specs, names = append(specs, "+"+ref+":"+own), []string{own}
	case commitID.MatchString(ref):
		names = []string{ref}
	case abbreviated.MatchString(ref):
		names = append(names, ref)
	case strings.HasPrefix(ref, "origin/"):
		names = append(names, "refs/remotes/"+ref)
	}
	if err := r.fetch(ctx, specs...); err != nil {
		if strings.Contains(err.Error(), "couldn't find remote ref") {
			return "", nil
		}
		return "", err
	}
	if commitID.MatchString(ref) && !r.holds(ctx, ref) && r.fetch(ctx, ref) != nil {
		return "", context.Cause(ctx)
	}
	for _, name := range names {
		if commit, err := newGit(r.dir).output(ctx, "rev-parse", "--verify", "--quiet", "--end-of-options", name+"^{commit}"); err == nil {
			return strings.TrimSpace(commit), nil
		}
	}
	return "", context.Cause(ctx)
}

// holds reports whether the commit is here whole; a fetch that was killed leaves parts.
func (r mirror) holds(ctx context.Context, commit string) bool {
	return commitID.MatchString(commit) && newGit(r.dir).run(ctx, "rev-list", "--quiet", "--objects", commit, "--not", "--all") == nil
}

func (r mirror) fetch(ctx context.Context, specs ...string) error {
	argv := []string{
		"git", "--git-dir", r.dir, "fetch", "--quiet", "--prune", "--no-tags", "--no-write-fetch-head",
		"--no-recurse-submodules", "--update-shallow", "--end-of-options", "source",
	}
	err := r.run(ctx, codex.Program{Argv: append(argv, specs...), Dir: r.dir, Env: r.env()})
	if err == nil {
		return nil
	}
	refusal := schema.Errorf(schema.CodeWorkspaceUnavailable, "repo: %q could not be fetched: %s", r.name, r.redact(cmp.Or(context.Cause(ctx), err).Error()))
	refusal.Retryable = true
	return refusal
}

// removeStaleLocks clears what a killed git left. It needs the mirror's lock.
func (r mirror) removeStaleLocks() {
	_ = filepath.WalkDir(r.dir, func(path string, _ fs.DirEntry, err error) error {
		if path == r.objects() {
			return fs.SkipDir
		}
		if strings.HasSuffix(path, ".lock") {
			return errors.Join(err, os.Remove(path))
		}
		return err
	})
}
