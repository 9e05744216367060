// Package rules decides approvals by a file of allow and deny rules. An allow
// rule matches only what it is sure of, and a deny rule whatever might be meant.
package rules

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/turnbridge/turnbridge/schema"
)

// Set is a file's rules. It is safe for concurrent use.
type Set struct{ allow, deny []*rule }

// rule applies where each of its lists is empty or has a match.
type rule struct {
	name        string
	line        int
	commands    [][]string
	paths       []string
	servers     []string
	tools       []string
	sessions    []string
	cwds        []string
	exact       bool
	unsandboxed bool
}

func (r *rule) String() string {
	if r.name == "" {
		return fmt.Sprintf("the rule on line %d", r.line)
	}
	return fmt.Sprintf("the rule %q (line %d)", r.name, r.line)
}

// Decide allows or denies a request, or leaves the decision empty. The reason
// names the rules that decided, or says why none did.
func (s *Set) Decide(session string, a *schema.ApprovalRequested) schema.Reply {
	reply := schema.Reply{Decision: schema.Deny}
	suspect := suspectOf(a)
	if at := slices.IndexFunc(s.deny, func(r *rule) bool { return r.denies(session, a, suspect) }); at >= 0 {
		reply.Reason = "denied by " + s.deny[at].String()
	} else if used, err := s.allowing(session, a); err != nil {
		reply = schema.Reply{Reason: err.Error()}
	} else {
		var names []string
		for _, r := range s.allow {
			if used[r] {
				names = append(names, r.String())
			}
		}
		reply = schema.Reply{Decision: schema.Allow, Reason: "allowed by " + strings.Join(names, " and ")}
	}
	// A longer reason would make the reply invalid.
	reply.Reason, _ = schema.CutText(reply.Reason, schema.MaxReason/4)
	return reply
}

// suspect is everything that a request might run or touch.
type suspect struct {
	commands [][]string
	paths    func() []string
}

func suspectOf(a *schema.ApprovalRequested) suspect {
	commands := mentions(scriptOf(a.Command), maxDepth)
	return suspect{commands, sync.OnceValue(func() (all []string) {
		for _, name := range changed(a) {
			all = append(all, aliases(a.Cwd, name)...)
		}
		for _, name := range pathsIn(slices.Concat(commands...)) {
			all = append(all, aliases(a.Cwd, name)...)
		}
		return all
	})}
}

func (r *rule) denies(session string, a *schema.ApprovalRequested, s suspect) bool {
	switch {
	case !fits(r.sessions, session, foldedName):
		return false
	case r.commands != nil:
		inCwd := a.Cwd == "" || slices.ContainsFunc(aliases("", a.Cwd), func(cwd string) bool { return fits(r.cwds, cwd, foldedPath) })
		return inCwd && slices.ContainsFunc(r.commands, func(denied []string) bool {
			denied = tokens(denied)
			return slices.ContainsFunc(s.commands, func(words []string) bool { return resembles(words, denied) })
		})
	case r.paths != nil:
		return slices.ContainsFunc(s.paths(), func(name string) bool { return fits(r.paths, name, foldedPath) })
	case r.servers != nil:
		// A call whose tool the worker could not name might be any.
		return a.MCP != nil && fits(r.servers, a.MCP.Server, foldedName) && (a.MCP.Tool == "" || fits(r.tools, a.MCP.Tool, foldedName))
	}
	return true
}

// allowing returns the rules that between them allow all of the request.
func (s *Set) allowing(session string, a *schema.ApprovalRequested) (map[*rule]bool, error) {
	used := map[*rule]bool{}
	find := func(match func(*rule) bool) *rule {
		for _, r := range s.allow {
			if fits(r.sessions, session, matchName) && match(r) {
				used[r] = true
				return r
			}
		}
		return nil
	}
	switch {
	case a.Truncated:
		return nil, errors.New("no rule allows a request that is cut")
	case len(a.Permissions) > 0 && string(a.Permissions) != "null":
		return nil, errors.New("no rule allows more permissions")
	case a.Kind == schema.KindCommand:
		commands, err := plainCommands(scriptOf(a.Command))
		if err != nil {
			return nil, fmt.Errorf("no rule allows a command that %w", err)
		}
		for _, words := range commands {
			if find(func(r *rule) bool { return r.covers(words, a.Cwd) && (r.unsandboxed || !a.Unsandboxed) }) != nil {
				continue
			}
			if r := find(func(r *rule) bool { return r.covers(words, a.Cwd) }); r != nil {
				return nil, fmt.Errorf("%s needs `unsandboxed = true` to allow this: Codex does not say which approved commands stay in its sandbox, so all count as outside it", r)
			}
			return nil, fmt.Errorf("no rule allows %.200q here", strings.Join(words, " "))
		}
	case a.Kind == schema.KindFileChange:
		for _, name := range changed(a) {
			if find(func(r *rule) bool { return r.paths != nil && within(r.paths, a.Cwd, name) }) == nil {
				return nil, fmt.Errorf("no rule allows a change to %.200q", strings.Join(aliases(a.Cwd, name), ", a link to "))
			}
		}
	case a.Kind == schema.KindMCP && a.MCP != nil && a.MCP.Tool != "" && a.MCP.URL == "":
		find(func(r *rule) bool {
			return r.servers != nil && fits(r.servers, a.MCP.Server, matchName) && fits(r.tools, a.MCP.Tool, matchName)
		})
	}
	if len(used) == 0 {
		return nil, errors.New("no rule allows it")
	}
	return used, nil
}

func (r *rule) covers(words []string, cwd string) bool {
	return slices.ContainsFunc(r.commands, func(allowed []string) bool {
		return len(words) >= len(allowed) && slices.Equal(words[:len(allowed)], allowed) && (!r.exact || len(words) == len(allowed))
	}) && (r.cwds == nil || within(r.cwds, "", cwd))
}

func changed(a *schema.ApprovalRequested) (names []string) {
	for _, change := range a.Changes {
		if names = append(names, change.Path); change.MoveTo != "" {
			names = append(names, change.MoveTo)
		}
	}
	return names
}

// fits reports whether there are no patterns, or one that matches.
func fits(patterns []string, value string, match func(pattern, value string) bool) bool {
	return patterns == nil || slices.ContainsFunc(patterns, func(pattern string) bool { return match(pattern, value) })
}

func matchName(pattern, name string) bool {
	// path.Match's * stops at a slash, which is nothing special in a name.
	matched, _ := path.Match(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(name, "/", "\x00"))
	return matched
}

func foldedName(pattern, name string) bool {
	return matchName(strings.ToLower(pattern), strings.ToLower(name))
}
