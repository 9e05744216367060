// Package policy turns a job, its role and the worker's limits into the
// permissions in force, or a refusal. Apart from loading roles it is pure.
package policy

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/turnbridge/turnbridge/schema"
)

// Reviewer says who decides on escalations in mode ask.
type Reviewer string

// The reviewers.
const (
	Approvers  Reviewer = "approvers"
	AutoReview Reviewer = "auto_review"
)

// ParseReviewer reads a reviewer's name, in any letter case.
func ParseReviewer(field, name string) (Reviewer, error) {
	r := Reviewer(keyword(name))
	if r != Approvers && r != AutoReview {
		return "", fmt.Errorf("%s: %.40q is not one of %q", field, name, []Reviewer{Approvers, AutoReview})
	}
	return r, nil
}

// Limits are the operator's bounds on every job. The zero value holds the defaults.
type Limits struct {
	MaxSandbox      schema.Sandbox // unset: workspace-write
	AllowNetwork    bool
	Reviewer        Reviewer      // unset: approvers
	TurnTimeout     time.Duration // for a job that names none; unset: 1 h
	ApprovalTimeout time.Duration // for a job that names none; unset: 300 s
	MaxTimeout      time.Duration // bounds both; unset: 24 h
}

// Check refuses limits that are misspelt or contradict each other.
func (l Limits) Check() error {
	l = l.withDefaults()
	if _, err := schema.ParseSandbox("MAX_SANDBOX", string(l.MaxSandbox)); err != nil {
		return err
	}
	if _, err := ParseReviewer("REVIEWER", string(l.Reviewer)); err != nil {
		return err
	}
	if min(l.TurnTimeout, l.ApprovalTimeout, l.MaxTimeout) < 0 {
		return fmt.Errorf("TURN_TIMEOUT, APPROVAL_TIMEOUT and MAX_TIMEOUT must be positive")
	}
	if l.MaxSandbox == schema.FullAccess && !l.AllowNetwork {
		return fmt.Errorf("MAX_SANDBOX: %s always has the network, so it needs ALLOW_NETWORK=true", schema.FullAccess)
	}
	return nil
}

func (l Limits) withDefaults() Limits {
	l.MaxSandbox = cmp.Or(keyword(l.MaxSandbox), schema.WorkspaceWrite)
	l.Reviewer = cmp.Or(keyword(l.Reviewer), Approvers)
	l.TurnTimeout = cmp.Or(l.TurnTimeout, time.Hour)
	l.ApprovalTimeout = cmp.Or(l.ApprovalTimeout, 300*time.Second)
	l.MaxTimeout = cmp.Or(l.MaxTimeout, 24*time.Hour)
	return l
}

// ceiling is the most that any job gets.
func (l Limits) ceiling() schema.Permissions {
	return narrower(widest, schema.Permissions{Mode: schema.ModeAsk, Sandbox: l.MaxSandbox, Network: l.AllowNetwork})
}

func keyword[T ~string](s T) T { return T(strings.ToLower(strings.TrimSpace(string(s)))) }
