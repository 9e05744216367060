package policy

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/turnbridge/turnbridge/schema"
)

var (
	widest   = schema.Permissions{Mode: schema.ModeAsk, Sandbox: schema.FullAccess, Network: true}
	defaults = schema.Permissions{Mode: schema.ModeAsk, Sandbox: schema.WorkspaceWrite}
)

// narrower returns the most that both a and b allow.
func narrower(a, b schema.Permissions) schema.Permissions {
	if widerMode(a.Mode, b.Mode) {
		a.Mode = b.Mode
	}
	if a.Sandbox.Wider(b.Sandbox) {
		a.Sandbox = b.Sandbox
	}
	a.Network = a.Network && b.Network
	switch {
	case a.Mode == schema.ModePlan:
		a.Sandbox = schema.ReadOnly
	case a.Sandbox == schema.FullAccess && !a.Network:
		// Only a sandbox can keep commands off the network.
		a.Sandbox = schema.WorkspaceWrite
	}
	return a
}

func widerMode(a, b schema.Mode) bool {
	return slices.Index(schema.Modes, a) > slices.Index(schema.Modes, b)
}

// overlay returns base with the permissions that s states.
func overlay(base schema.Permissions, s schema.Settings) schema.Permissions {
	base.Mode, base.Sandbox = cmp.Or(s.Mode, base.Mode), cmp.Or(s.Sandbox, base.Sandbox)
	switch {
	case s.Network != nil:
		base.Network = *s.Network
	case s.Sandbox == schema.FullAccess && base.Mode != schema.ModePlan:
		base.Network = true
	}
	return base
}

// Scope is what a session remembers of a job's permissions. It is comparable,
// can be stored as JSON, and does not hold the deny_read list.
type Scope struct {
	schema.Permissions
	Denied string `json:"denied,omitempty"` // a digest of the list
}

// Scope returns the value to pass to the next job's [Effective.Narrows].
func (e Effective) Scope() Scope {
	scope := Scope{Permissions: e.Permissions}
	if len(e.DenyRead) > 0 {
		scope.Denied = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", e.DenyRead)))
	}
	return scope
}

// Narrows reports whether e forbids anything that prev allowed, so that grants
// made for the session must end. Any other deny_read list counts, unless it is
// empty. Nothing narrows the zero Scope.
func (e Effective) Narrows(prev Scope) bool {
	if prev == (Scope{}) {
		return false
	}
	now := e.Scope()
	return narrower(prev.Permissions, now.Permissions) != prev.Permissions || now.Denied != "" && now.Denied != prev.Denied
}
