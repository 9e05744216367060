package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/turnbridge/turnbridge/schema"
)

const maxPath = 4096

// Effective is what is in force for one job.
type Effective struct {
	schema.Permissions
	DenyRead        []string // sorted; a relative path is relative to the job's directory
	Model           string   // unset: Codex's default
	Effort          string   // unset: Codex's default
	Instructions    string   // the role's, then the job's
	Reviewer        Reviewer // Approvers, unless the mode is ask and the operator chose otherwise
	Timeout         time.Duration
	ApprovalTimeout time.Duration
	MaxTokens       int64 // 0: no limit
	MaxAttempts     int   // at least 1
}

// Resolve decides what a job may do, given its normalized settings. What the job
// leaves open is fitted to its role and the limits; what it asks beyond them fails it.
func Resolve(s schema.Settings, roles Roles, limits Limits) (Effective, *schema.Error) {
	limits = limits.withDefaults()
	role, err := roles.find(s.Role)
	if err != nil {
		return Effective{}, err
	}
	if s.Sandbox == schema.FullAccess && s.Network != nil && !*s.Network {
		return Effective{}, schema.Errorf(schema.CodeInvalidJob, "network: cannot be false with sandbox %s, which always has the network", s.Sandbox)
	}
	if err := cmp.Or(
		within(s, limits.ceiling(), "this worker"),
		within(s, role.ceiling(), "role "+keyword(s.Role)),
		withinTime("timeout", s.Timeout, limits.MaxTimeout),
		withinTime("approval_timeout", s.ApprovalTimeout, limits.MaxTimeout),
	); err != nil {
		return Effective{}, err
	}
	e := Effective{
		Permissions:     narrower(role.apply(s), limits.ceiling()),
		DenyRead:        slices.Compact(slices.Sorted(slices.Values(s.DenyRead))),
		Model:           cmp.Or(strings.TrimSpace(s.Model), role.Model),
		Effort:          cmp.Or(s.Effort, role.Effort),
		Instructions:    strings.TrimSpace(role.Instructions + "\n\n" + s.Instructions),
		Reviewer:        Approvers,
		Timeout:         min(cmp.Or(time.Duration(s.Timeout), limits.TurnTimeout), limits.MaxTimeout),
		ApprovalTimeout: min(cmp.Or(time.Duration(s.ApprovalTimeout), limits.ApprovalTimeout), limits.MaxTimeout),
		MaxTokens:       s.MaxTokens,
		MaxAttempts:     max(s.MaxAttempts, 1),
	}
	if e.Mode == schema.ModeAsk {
		e.Reviewer = limits.Reviewer
	}
	if err := checkDenyRead(s.DenyRead, e.Sandbox); err != nil {
		return Effective{}, err
	}
	return e, nil
}

// Wake returns the settings of the job that mail starts: the last job's, with
// the narrower of its permissions and the worker's defaults. If the last job's
// role is gone, nobody knows what it allowed, and the wake gets the least.
func Wake(last schema.Settings, roles Roles, limits Limits) schema.Settings {
	limits = limits.withDefaults()
	role, err := roles.find(last.Role)
	p := narrower(role.apply(last), narrower(defaults, limits.ceiling()))
	if err != nil {
		last.Role, p = "", schema.Permissions{Mode: schema.ModePlan, Sandbox: schema.ReadOnly}
	}
	last.Mode, last.Sandbox, last.Network = p.Mode, p.Sandbox, &p.Network
	last.Timeout = min(last.Timeout, schema.Duration(limits.MaxTimeout))
	last.ApprovalTimeout = min(last.ApprovalTimeout, schema.Duration(limits.MaxTimeout))
	return last
}

// within refuses what s states beyond the ceiling.
func within(s schema.Settings, ceiling schema.Permissions, who string) *schema.Error {
	switch {
	case widerMode(s.Mode, ceiling.Mode):
		return schema.Errorf(schema.CodeForbidden, "mode: %s allows at most %s, not %s", who, ceiling.Mode, s.Mode)
	case s.Sandbox.Wider(ceiling.Sandbox):
		return schema.Errorf(schema.CodeForbidden, "sandbox: %s allows at most %s, not %s", who, ceiling.Sandbox, s.Sandbox)
	case s.Network != nil && *s.Network && !ceiling.Network:
		return schema.Errorf(schema.CodeForbidden, "network: %s does not allow it", who)
	}
	return nil
}

func withinTime(field string, asked schema.Duration, limit time.Duration) *schema.Error {
	if time.Duration(asked) > limit {
		return schema.Errorf(schema.CodeForbidden, "%s: this worker allows at most %s, not %s", field, limit, time.Duration(asked))
	}
	return nil
}

// checkDenyRead names a bad path by its index, because the list is never published.
func checkDenyRead(paths []string, sandbox schema.Sandbox) *schema.Error {
	if len(paths) > 0 && sandbox == schema.FullAccess {
		return schema.Errorf(schema.CodeInvalidJob, "deny_read: cannot be enforced with sandbox %s; ask for %s", sandbox, schema.WorkspaceWrite)
	}
	for i, path := range paths {
		var fault string
		switch {
		case strings.TrimSpace(path) == "":
			fault = "is empty"
		case strings.TrimSpace(path) != path:
			fault = "begins or ends with white space"
		case len(path) > maxPath:
			fault = "is longer than a path can be"
		case strings.ContainsFunc(path, unicode.IsControl):
			fault = "holds a control character"
		case strings.ContainsAny(path, "*?"):
			fault = "is a pattern, which cannot be enforced; name a file or a directory"
		default:
			continue
		}
		return schema.Errorf(schema.CodeInvalidJob, "deny_read[%d]: %s", i, fault)
	}
	return nil
}
