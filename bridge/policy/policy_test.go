package policy

import (
	"encoding/json"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/turnbridge/turnbridge/schema"
)

// The same cases run every time, unless -rapid.seed asks for others.
func init() { _ = flag.Set("rapid.seed", "1") }

var open = Limits{MaxSandbox: schema.FullAccess, AllowNetwork: true}

func settings(t *testing.T, text string) (s schema.Settings) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestResolve(t *testing.T) {
	roles := Roles{
		"reader": {Sandbox: schema.ReadOnly, Mode: schema.ModeAuto},
		"online": {Network: new(true)},
		"admin":  {Sandbox: schema.FullAccess},
		"writer": {Instructions: "Write."},
	}
	for _, c := range []struct {
		limits    Limits
		job, want string
	}{
		{Limits{}, `{}`, "{ask workspace-write false}"},
		{open, `{}`, "{ask workspace-write false}"},
		{Limits{MaxSandbox: schema.ReadOnly}, `{}`, "{ask read-only false}"},
		{Limits{MaxSandbox: schema.ReadOnly}, `{"sandbox":"workspace-write"}`, "forbidden: sandbox: this worker"},
		{Limits{}, `{"network":true}`, "forbidden: network: this worker"},
		{Limits{}, `{"timeout":"25h"}`, "forbidden: timeout:"},
		{Limits{}, `{"approval_timeout":"25h"}`, "forbidden: approval_timeout:"},
		{Limits{}, `{"mode":"plan","sandbox":"workspace-write"}`, "{plan read-only false}"},
		{open, `{"mode":"plan","sandbox":"danger-full-access"}`, "{plan read-only false}"},
		{open, `{"sandbox":"danger-full-access"}`, "{ask danger-full-access true}"},
		{open, `{"sandbox":"danger-full-access","network":false}`, "invalid_job: network:"},
		{Limits{MaxSandbox: schema.FullAccess}, `{"sandbox":"danger-full-access"}`, "forbidden: sandbox:"},
		{open, `{"sandbox":"danger-full-access","deny_read":["a"]}`, "invalid_job: deny_read:"},
		{open, `{"deny_read":["a","*.env"]}`, "invalid_job: deny_read[1]: is a pattern"},
		{open, `{"deny_read":[""]}`, "invalid_job: deny_read[0]: is empty"},
		{open, `{"role":"Reader"}`, "{auto read-only false}"},
		{open, `{"role":"reader","mode":"ask"}`, "forbidden: mode: role reader"},
		{open, `{"role":"reader","sandbox":"workspace-write"}`, "forbidden: sandbox: role reader"},
		{open, `{"role":"reader","network":true}`, "forbidden: network: role reader"},
		{open, `{"role":"online"}`, "{ask workspace-write true}"},
		{open, `{"role":"online","network":false}`, "{ask workspace-write false}"},
		{open, `{"role":"admin"}`, "{ask danger-full-access true}"},
		{open, `{"role":"admin","network":false}`, "{ask workspace-write false}"},
		{open, `{"role":"admin","sandbox":"read-only"}`, "{ask read-only false}"},
		{open, `{"role":"admin","mode":"plan"}`, "{plan read-only false}"},
		{open, `{"role":"writer","sandbox":"danger-full-access"}`, "{ask danger-full-access true}"},
		{open, `{"role":"nobody"}`, `invalid_job: role: "nobody" is not one of ["admin"`},
	} {
		e, err := Resolve(settings(t, c.job), roles, c.limits)
		got := fmt.Sprint(e.Permissions)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%s under %+v: got %s, want %s", c.job, c.limits, got, c.want)
		}
	}
}

func TestResolveFillsInTheRest(t *testing.T) {
	roles := Roles{"r": {Instructions: "Role.", Model: "role-model", Effort: "low"}}
	limits := Limits{Reviewer: AutoReview, MaxTimeout: 10 * time.Minute}
	e, err := Resolve(settings(t, `{"role":"r","instructions":"Job.","effort":"high","deny_read":["b","a","b"],"max_tokens":7}`), roles, limits)
	got := fmt.Sprintf("%v %q %v", err, e.Instructions, []any{e.Model, e.Effort, e.DenyRead, e.Reviewer, e.Timeout, e.ApprovalTimeout, e.MaxTokens, e.MaxAttempts})
	if want := `<nil> "Role.\n\nJob." [role-model high [a b] auto_review 10m0s 5m0s 7 1]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestNarrows(t *testing.T) {
	for _, c := range []struct {
		prev, next string
		want       bool
	}{
		{`{}`, `{}`, false},
		{`{}`, `{"sandbox":"read-only"}`, true},
		{`{"sandbox":"read-only"}`, `{}`, false},
		{`{}`, `{"mode":"auto"}`, true},
		{`{"sandbox":"read-only","network":true}`, `{}`, true},
		{`{}`, `{"deny_read":["private"]}`, true},
		{`{"deny_read":["private"]}`, `{"deny_read":["other"]}`, true},
		{`{"deny_read":["private","b"]}`, `{"deny_read":["b","private"]}`, false},
		{`{"deny_read":["private"]}`, `{}`, false},
	} {
		prev, _ := Resolve(settings(t, c.prev), nil, open)
		next, _ := Resolve(settings(t, c.next), nil, open)
		stored, _ := json.Marshal(prev.Scope())
		var scope Scope
		if err := json.Unmarshal(stored, &scope); err != nil || strings.Contains(string(stored), "private") {
			t.Errorf("stored as %s: %v", stored, err)
		}
		if got := next.Narrows(scope); got != c.want {
			t.Errorf("%s after %s: got %v", c.next, c.prev, got)
		}
	}
}

func draw(t *rapid.T) (schema.Settings, Role, Limits) {
	mode := rapid.SampledFrom(append([]schema.Mode{""}, schema.Modes...))
	sandbox := rapid.SampledFrom(append([]schema.Sandbox{""}, schema.Sandboxes...))
	network := rapid.Ptr(rapid.Bool(), true)
	hours := rapid.Map(rapid.IntRange(0, 30), func(n int) time.Duration { return time.Duration(n) * time.Hour })
	s := schema.Settings{
		Role: "r", Mode: mode.Draw(t, "mode"), Sandbox: sandbox.Draw(t, "sandbox"), Network: network.Draw(t, "network"),
		Timeout: schema.Duration(hours.Draw(t, "timeout")), ApprovalTimeout: schema.Duration(hours.Draw(t, "approval timeout")),
		DenyRead: rapid.SliceOfN(rapid.Just("path"), 0, 1).Draw(t, "deny_read"),
	}
	role := Role{Mode: mode.Draw(t, "role's mode"), Sandbox: sandbox.Draw(t, "role's sandbox"), Network: network.Draw(t, "role's network")}
	return s, role, Limits{
		MaxSandbox: rapid.SampledFrom(schema.Sandboxes).Draw(t, "max sandbox"), AllowNetwork: rapid.Bool().Draw(t, "allow network"),
		Reviewer: AutoReview, TurnTimeout: hours.Draw(t, "turn timeout"), MaxTimeout: hours.Draw(t, "max timeout") + time.Hour,
	}
}

// exceeds reports whether p has more than the bounds that are set.
func exceeds(p schema.Permissions, mode schema.Mode, sandbox schema.Sandbox, network *bool) bool {
	return mode != "" && widerMode(p.Mode, mode) || sandbox != "" && p.Sandbox.Wider(sandbox) || network != nil && p.Network && !*network
}

func TestNeverExceedsLimitsRoleOrJob(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			s, role, limits := draw(t)
			e, err := Resolve(s, Roles{"r": role}, limits)
			if err != nil {
				continue
			}
			full := e.Sandbox == schema.FullAccess
			if exceeds(e.Permissions, "", limits.MaxSandbox, &limits.AllowNetwork) ||
				exceeds(e.Permissions, role.Mode, role.Sandbox, role.Network) ||
				exceeds(e.Permissions, s.Mode, s.Sandbox, s.Network) ||
				max(e.Timeout, e.ApprovalTimeout) > limits.MaxTimeout ||
				e.Mode == schema.ModePlan && e.Sandbox != schema.ReadOnly ||
				e.Mode != schema.ModeAsk && e.Reviewer == AutoReview ||
				full && (!e.Network || len(e.DenyRead) > 0) {
				t.Fatalf("got %+v", e)
			}
		}
	})
}

func TestWakeRunsOnAnyWorkerWithNoMoreThanBefore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			s, role, limits := draw(t)
			last, err := Resolve(s, Roles{"r": role}, limits)
			if err != nil {
				continue
			}
			roles := rapid.SampledFrom([]Roles{nil, {"r": role}}).Draw(t, "roles")
			_, _, elsewhere := draw(t)
			// A wake takes what the last job had in force, even on a wider worker.
			s.Mode, s.Sandbox, s.Network = last.Mode, last.Sandbox, &last.Network
			wake, err := Resolve(Wake(s, roles, elsewhere), roles, elsewhere)
			if err != nil || wake.Network || len(wake.DenyRead) != len(last.DenyRead) ||
				exceeds(wake.Permissions, last.Mode, last.Sandbox, nil) || wake.Sandbox == schema.FullAccess {
				t.Fatalf("after %+v: got %+v, %v", last, wake, err)
			}
		}
	})
}

func TestWakeKeepsTheOtherSettings(t *testing.T) {
	got, _ := json.Marshal(Wake(settings(t, `{"cwd":"sub","mode":"auto","sandbox":"danger-full-access","model":"m","timeout":"30h"}`), nil, open))
	if want := `{"cwd":"sub","mode":"auto","sandbox":"workspace-write","network":false,"model":"m","timeout":"24h0m0s"}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
