// Package attach joins the threads of an app-server that belongs to somebody
// else, without changing how they are set up. It knows nothing of NATS.
package attach

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"

	"github.com/turnbridge/turnbridge/bridge/paths"
	"github.com/turnbridge/turnbridge/bridge/policy"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

var threadID = regexp.MustCompile(`^[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}$`)

// IsThreadID reports whether a session's name could be a Codex thread's id.
func IsThreadID(name string) bool { return threadID.MatchString(name) }

// Bounds say which threads a worker may drive.
type Bounds struct {
	Workspace string // a real path
	Limits    policy.Limits
}

// ErrNotHere means that the server has no such thread in the workspace.
var ErrNotHere = errors.New("the attached Codex has no thread with this id in the worker's workspace")

// ErrNotLoaded means that the thread cannot be joined without waking it.
var ErrNotLoaded = errors.New("the thread is not loaded")

// Holds reports whether a directory is inside the workspace.
func (b Bounds) Holds(dir string) bool {
	dir, err := filepath.EvalSymlinks(dir)
	return err == nil && paths.Inside(b.Workspace, dir)
}

// Find returns the thread if it is a session. Any error but ErrNotHere means
// that the server did not say.
func (b Bounds) Find(ctx context.Context, client *codex.Client, id string) (codex.Thread, error) {
	if !IsThreadID(id) {
		return codex.Thread{}, ErrNotHere
	}
	thread, err := client.ReadThread(ctx, id)
	if errors.Is(err, codex.ErrThreadNotFound) || errors.Is(err, codex.ErrNoRollout) ||
		(err == nil && (thread.ParentThreadID != "" || thread.Ephemeral || !b.Holds(thread.Cwd))) {
		return thread, ErrNotHere
	}
	return thread, err
}

// Permissions are a thread's, as they were last seen.
type Permissions struct {
	schema.Permissions
	Approval string   `json:"approval"`
	Reviewer string   `json:"reviewer"`
	Profile  string   `json:"profile,omitempty"` // the user's own, which may deny more than the sandbox says
	Writable []string `json:"writable,omitempty"`
}

// PermissionsOf reads them from a thread's settings.
func PermissionsOf(s codex.Settings) *Permissions {
	p := &Permissions{
		Permissions: schema.Permissions{Mode: schema.ModeAsk, Sandbox: schema.Sandbox(s.Sandbox.Mode()), Network: s.Sandbox.Network()},
		Approval:    string(s.ApprovalPolicy), Reviewer: s.ApprovalsReviewer, Writable: append([]string(nil), s.Sandbox.WritableRoots...),
	}
	if p.Approval == codex.ApprovalNever {
		p.Mode = schema.ModeAuto
	}
	if s.Profile != nil && !strings.HasPrefix(s.Profile.ID, ":") {
		p.Profile = s.Profile.ID
	}
	return p
}

// Check refuses permissions that are wider than the worker allows.
func (b Bounds) Check(p *Permissions) *schema.Error {
	refuse := func(field, what string) *schema.Error {
		return schema.Errorf(schema.CodeForbidden, "%s: the thread %s, which this worker does not allow", field, what)
	}
	switch {
	case p.Sandbox.Wider(cmp.Or(b.Limits.MaxSandbox, schema.WorkspaceWrite)):
		return refuse("sandbox", "runs with "+string(p.Sandbox))
	case p.Network && !b.Limits.AllowNetwork:
		return refuse("network", "may use the network")
	case p.Reviewer != "user" && p.Mode == schema.ModeAsk && b.Limits.Reviewer != policy.AutoReview:
		return refuse("reviewer", "lets Codex approve for itself")
	}
	for _, dir := range p.Writable {
		if !b.Holds(dir) && b.Limits.MaxSandbox != schema.FullAccess {
			return refuse("sandbox", "may write outside the workspace")
		}
	}
	return nil
}

// options state the permissions outright, since a cold resume may bring back
// wider ones than were last in force.
func (p *Permissions) options(cwd string) codex.ThreadOptions {
	options := codex.ThreadOptions{Cwd: cwd, Sandbox: codex.SandboxReadOnly, ApprovalPolicy: codex.ApprovalOnRequest, ApprovalsReviewer: "user"}
	if p == nil {
		return options
	}
	if options.ApprovalsReviewer = p.Reviewer; p.Approval == codex.ApprovalNever || p.Approval == codex.ApprovalUntrusted {
		options.ApprovalPolicy = p.Approval
	}
	if p.Profile != "" {
		options.Sandbox, options.Config = "", struct {
			Profile string `json:"default_permissions"`
		}{p.Profile}
		return options
	}
	options.Sandbox, options.Config = string(p.Sandbox), struct {
		Network  bool     `json:"sandbox_workspace_write.network_access"`
		Writable []string `json:"sandbox_workspace_write.writable_roots"`
	}{p.Network, append([]string{}, p.Writable...)}
	return options
}

// CheckJob refuses a job that would change the thread: Codex keeps every
// override for the turns that its owner types later.
func CheckJob(job schema.Job) *schema.Error {
	for _, field := range []struct {
		name string
		set  bool
	}{
		{"cwd", job.Cwd != ""}, {"repo", job.Repo != ""}, {"ref", job.Ref != ""}, {"mode", job.Mode != ""},
		{"sandbox", job.Sandbox != ""}, {"network", job.Network != nil}, {"deny_read", len(job.DenyRead) > 0},
		{"role", job.Role != ""}, {"model", job.Model != ""}, {"effort", job.Effort != ""},
		{"instructions", job.Instructions != ""}, {"reset", job.Reset}, {"history", len(job.History) > 0},
	} {
		if field.set {
			return schema.Errorf(schema.CodeForbidden, "%s: an attached thread keeps its owner's settings, so a job cannot set this", field.name)
		}
	}
	return nil
}

// Equal reports whether both say the same.
func (p *Permissions) Equal(other *Permissions) bool { return reflect.DeepEqual(p, other) }
