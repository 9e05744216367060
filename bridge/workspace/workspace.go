// Package workspace gives each job its directory: the worker's plain workspace,
// or a git checkout of the session's own whose changes move with the session.
//
// Errors that users should see are *[schema.Error]. Those that match
// [store.ErrUnavailable] may pass, and the call can be made again.
package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/paths"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// Config says where a worker's jobs run.
type Config struct {
	Root         string            // the plain workspace; unset: the current directory
	StateDir     string            // holds checkouts and mirrors
	Repos        map[string]string // URL or path, by name
	SetupCommand string            // a shell command that prepares a fresh checkout

	// Run runs fetches and the setup command. Set it to [codex.Supervisor.Run],
	// so that they do not outlive the worker's lease.
	Run func(context.Context, codex.Program) error
}

// State is what a session's record keeps about its files.
type State struct {
	Version int    `json:"v,omitempty"`
	Repo    string `json:"repo,omitempty"` // unset: the plain workspace
	Ref     string `json:"ref,omitempty"`
	Commit  string `json:"commit,omitempty"`
	Patch   string `json:"patch,omitempty"` // dataref of all changes against Commit; unset: none
	Sum     string `json:"sum,omitempty"`   // of those changes
	// Rev is new with each checkout and each change. A patch cannot tell whether
	// a local checkout is stale, because changes can be undone.
	Rev string `json:"rev,omitempty"`
	Cwd string `json:"cwd,omitempty"` // relative to the root, with slashes
	// Disk is set by the caller, to [Manager.Disk], once the session has written
	// to the plain workspace.
	Disk string `json:"disk,omitempty"`
}

// Place is where a job runs. Its paths are absolute and hold no link.
type Place struct {
	Root     string
	Cwd      string
	Borrowed string // what git reads from outside a checkout: its mirror's objects
	Restored bool   // the checkout was rebuilt from the session's record

	stateDir string
}

// Manager owns a worker's directories. It is safe for concurrent use.
type Manager struct {
	root, stateDir string
	repos          map[string]remote
	setupCommand   string
	run            func(context.Context, codex.Program) error
	js             jetstream.JetStream
	prefix         subjects.Prefix
	disk           atomic.Pointer[knownDisk]
}

// New checks the configuration. Patches go to the fleet's files bucket, which must exist.
func New(cfg Config, js jetstream.JetStream, prefix subjects.Prefix) (*Manager, error) {
	m := &Manager{setupCommand: cfg.SetupCommand, run: cfg.Run, js: js, prefix: prefix}
	if m.run == nil {
		m.run = runUnwatched
	}
	var err error
	if m.root, err = realDir(cmp.Or(cfg.Root, ".")); err != nil {
		return nil, fmt.Errorf("WORKSPACE: %w", err)
	}
	if err = os.MkdirAll(cfg.StateDir, 0o700); err == nil {
		m.stateDir, err = realDir(cfg.StateDir)
	}
	if err != nil {
		return nil, fmt.Errorf("STATE_DIR: %w", err)
	}
	if paths.Inside(m.stateDir, m.root) {
		return nil, errors.New("WORKSPACE: is inside STATE_DIR, which is hidden from the agent")
	}
	if m.repos, err = parseRemotes(cfg.Repos); err != nil {
		return nil, fmt.Errorf("REPOS: %w", err)
	}
	// Only what exists when a job starts can be hidden from it.
	for _, r := range m.repos {
		if err := os.MkdirAll(m.mirror(r.name).dir, 0o700); err != nil {
			return nil, fmt.Errorf("STATE_DIR: %w", err)
		}
	}
	return m, nil
}

func runUnwatched(ctx context.Context, program codex.Program) error {
	supervisor := codex.NewSupervisor(codex.Command{}, codex.Options{})
	defer supervisor.Close()
	return supervisor.Run(ctx, program)
}

// Check refuses what is wrong with a job whichever disk it runs on. It touches
// neither NATS nor a repository.
func (m *Manager) Check(state State, job schema.Job) *schema.Error {
	_, refusal := m.target(state, job)
	return refusal
}

// target returns the state that the job starts from; one without a commit needs a fresh checkout.
func (m *Manager) target(state State, job schema.Job) (State, *schema.Error) {
	if err := checkVersion(state); err != nil {
		return state, schema.Errorf(schema.CodeWorkspaceUnavailable, "%v", err)
	}
	if refusal := cmp.Or(checkPath("cwd", job.Cwd), checkRef(job.Ref)); refusal != nil {
		return state, refusal
	}
	repo, ref := state.Repo, cmp.Or(job.Ref, state.Ref)
	if job.Repo != "" {
		named, ok := m.remote(job.Repo)
		if !ok {
			// Not echoed: it may be a URL with a password in it.
			return state, schema.Errorf(schema.CodeForbidden, "repo: is not one of the repositories that the operator named: %q", m.remoteNames())
		}
		repo, ref = named.name, job.Ref
	}
	switch _, known := m.remote(repo); {
	case repo == "" && job.Ref != "":
		return state, schema.Errorf(schema.CodeInvalidJob, "ref: needs repo")
	case repo != "" && !known:
		return state, schema.Errorf(schema.CodeWorkspaceUnavailable, "repo: the session's repository %q is not in this worker's REPOS", repo)
	case job.Reset || state == State{}:
		return State{Version: store.Format, Repo: repo, Ref: ref}, nil
	case repo != state.Repo && state.Repo == "":
		return state, schema.Errorf(schema.CodeInvalidJob, "repo: the session runs in the plain workspace; a checkout needs reset, or a new session")
	case repo != state.Repo:
		return state, schema.Errorf(schema.CodeInvalidJob, "repo: the session has a checkout of %q; another needs reset", state.Repo)
	case job.Ref != "" && job.Ref != state.Ref && job.Ref != state.Commit:
		return state, schema.Errorf(schema.CodeInvalidJob, "ref: the session's checkout is of %q; another needs reset", cmp.Or(state.Ref, "HEAD"))
	}
	return state, nil
}

func checkVersion(state State) error {
	return store.CheckFormat("the session's workspace", state.Version)
}

// Prepare makes the job's directory ready, and returns the state to record. With
// an error it returns the state it was given.
func (m *Manager) Prepare(ctx context.Context, session string, state State, job schema.Job) (Place, State, error) {
	next, refusal := m.target(state, job)
	if refusal != nil {
		return Place{}, state, refusal
	}
	place := Place{Root: m.root, stateDir: m.stateDir}
	if next.Repo != "" {
		var err error
		if next, err = m.prepareCheckout(ctx, session, next, &place); err != nil {
			return Place{}, state, explain(ctx, schema.CodeWorkspaceUnavailable, "repo: the checkout could not be made", err)
		}
	} else if next.Disk != "" && next.Disk != m.Disk() {
		return Place{}, state, schema.Errorf(schema.CodeWorkspaceUnavailable,
			"the session's files are on a disk that this worker does not have; start a worker there, or send reset to start afresh")
	}
	if next.Cwd, refusal = place.enter(job.Cwd, next.Cwd); refusal != nil {
		return Place{}, state, refusal
	}
	return place, next, nil
}

// explain turns a failure into one for users, unless the caller is to act on it.
func explain(ctx context.Context, code schema.Code, what string, err error) error {
	_, told := errors.AsType[*schema.Error](err)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case told, errors.Is(err, store.ErrUnavailable):
		return err
	}
	return schema.Errorf(code, "%s: %v", what, err)
}

func realDir(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err == nil && !paths.IsDir(path) {
		err = fmt.Errorf("%s is not a directory", path)
	}
	return path, err
}

// Root is the plain workspace's real path.
func (m *Manager) Root() string { return m.root }
