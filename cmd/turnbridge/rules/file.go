package rules

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/turnbridge/turnbridge/schema"
)

// MaxFile is the largest rules file, in bytes.
const MaxFile = 1 << 20

// Parse reads a rules file. An error names the line and the cause.
func Parse(raw []byte) (*Set, error) {
	text, err := schema.Text(raw)
	if err != nil {
		return nil, err
	}
	// The file is walked, not decoded: that gives each key's line, and a decoder
	// would let [[Deny]] replace the rules under [[deny]].
	var parser unstable.Parser
	parser.Reset(text)
	var f file
	for line, read := 1, 0; parser.NextExpression(); {
		node := parser.Expression()
		var key []string
		for parts := node.Key(); parts.Next(); {
			at := int(parts.Node().Raw.Offset)
			line, read = line+strings.Count(string(text[read:at]), "\n"), at
			key = append(key, strings.ToLower(string(parts.Node().Data)))
		}
		if err := f.add(node, strings.Join(key, "."), line); err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
	}
	if parser.Error() != nil {
		if bad, ok := errors.AsType[*toml.DecodeError](toml.Unmarshal(text, new(any))); ok {
			line, _ := bad.Position()
			return nil, fmt.Errorf("line %d: is not TOML: %s", line, strings.TrimPrefix(bad.Error(), "toml: "))
		}
		return nil, parser.Error()
	}
	if f.rule == nil {
		return nil, errors.New("has no [[allow]] or [[deny]] rule")
	}
	for _, r := range slices.Concat(f.allow, f.deny) {
		if err := r.check(slices.Contains(f.allow, r)); err != nil {
			return nil, fmt.Errorf("line %d: %w", r.line, err)
		}
	}
	return &f.Set, nil
}

// file is a Set being read.
type file struct {
	Set
	rule   *rule
	allows bool
	seen   map[string]bool
}

func (f *file) add(node *unstable.Node, key string, line int) error {
	if node.Kind == unstable.ArrayTable && (key == "allow" || key == "deny") {
		f.rule, f.allows, f.seen = &rule{line: line}, key == "allow", map[string]bool{}
		if f.allows {
			f.allow = append(f.allow, f.rule)
		} else {
			f.deny = append(f.deny, f.rule)
		}
		return nil
	}
	if node.Kind != unstable.KeyValue || f.rule == nil {
		return fmt.Errorf("%.64s: each rule starts with [[allow]] or [[deny]]", key)
	}
	err := errors.New("is given twice in this rule")
	if !f.seen[key] {
		f.seen[key], err = true, f.set(key, node.Value())
	}
	if err != nil {
		return fmt.Errorf("%.64s: %w", key, err)
	}
	return nil
}

func (f *file) set(key string, value *unstable.Node) (err error) {
	switch r := f.rule; key {
	case "name":
		if r.name = string(value.Data); value.Kind != unstable.String || len(r.name) > schema.MaxName {
			return fmt.Errorf("must be a string of at most %d bytes", schema.MaxName)
		}
	case "command":
		r.commands, err = list(value, f.command)
	case "path":
		r.paths, err = list(value, pathPattern)
	case "cwd":
		r.cwds, err = list(value, pathPattern)
	case "session":
		r.sessions, err = list(value, sessionPattern)
	case "mcp_server":
		r.servers, err = list(value, namePattern)
	case "mcp_tool":
		r.tools, err = list(value, namePattern)
	case "exact":
		r.exact, err = f.allowFlag(value)
	case "unsandboxed":
		r.unsandboxed, err = f.allowFlag(value)
	default:
		return errors.New("is not one of name, command, exact, unsandboxed, cwd, path, mcp_server, mcp_tool and session")
	}
	return err
}

func (f *file) allowFlag(value *unstable.Node) (bool, error) {
	if !f.allows {
		return false, errors.New("is only for allow rules")
	}
	if value.Kind != unstable.Bool {
		return false, errors.New("must be true or false, without quotes")
	}
	return string(value.Data) == "true", nil
}

// list reads a string, or a list of them.
func list[T any](value *unstable.Node, read func(string) (T, error)) (all []T, _ error) {
	items := []*unstable.Node{value}
	if value.Kind == unstable.Array {
		items = nil
		for children := value.Children(); children.Next(); {
			items = append(items, children.Node())
		}
	}
	if len(items) == 0 {
		return nil, errors.New("is an empty list")
	}
	for _, item := range items {
		text := strings.TrimSpace(string(item.Data))
		if item.Kind != unstable.String || text == "" {
			return nil, errors.New("must be a string that is not empty, or a list of them")
		}
		// Pasted from a page, such a character would quietly keep a denial from matching.
		if unseen.MatchString(text) {
			return nil, fmt.Errorf("%+.80q has an invisible character", text)
		}
		parsed, err := read(text)
		if err != nil {
			return nil, fmt.Errorf("%.80q %w", text, err)
		}
		all = append(all, parsed)
	}
	return all, nil
}

var (
	unseen      = regexp.MustCompile(`[^\PC\t]|[^\PZ ]`)
	sessionGlob = regexp.MustCompile(`^[A-Za-z0-9_*?\[\]^-]+$`)
	// builtins can change what the commands after them mean, or evaluate their arguments.
	builtins = strings.Fields(`. [ alias autoload bind builtin cd chdir command compgen complete declare disable emulate enable
		eval exec export fc float functions getopts hash integer let local mapfile nocorrect noglob popd print printf pushd read readarray
		readonly rehash repeat set setopt shopt source test trap typeset ulimit umask unalias unset unsetopt wait zmodload`)
)

func (f *file) command(text string) ([]string, error) {
	commands, err := plainCommands(text)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w; give a program and its first arguments as fixed words, and any more arguments match", err)
	case len(commands) != 1:
		return nil, errors.New("is not one command; list each by itself")
	case f.allows && slices.Contains(builtins, commands[0][0]):
		return nil, errors.New("is a shell builtin that can change what other commands do, so no rule can allow it")
	}
	return commands[0], nil
}

func namePattern(text string) (string, error) {
	if _, err := path.Match(text, ""); err != nil {
		return "", errors.New("is not a valid pattern")
	}
	return text, nil
}

func sessionPattern(text string) (string, error) {
	if !sessionGlob.MatchString(text) {
		return "", errors.New("can match no session; names have only letters, digits, _ and -")
	}
	return namePattern(text)
}

func pathPattern(text string) (string, error) {
	if !path.IsAbs(text) && !strings.HasPrefix(text, "**/") {
		return "", errors.New("must start with / or **/; it is a path on the worker")
	}
	for part := range strings.SplitSeq(text, "/") {
		if part == ".." || part != "**" && strings.Contains(part, "**") || strings.ContainsAny(part, "{}") {
			return "", errors.New("may not have .., braces, or ** inside a name")
		}
		if _, err := namePattern(part); err != nil {
			return "", err
		}
	}
	return path.Clean(text), nil
}

// check refuses a rule whose keys do not go together.
func (r *rule) check(allows bool) error {
	subjects := 0
	for _, n := range []int{len(r.commands), len(r.paths), len(r.servers)} {
		subjects += min(n, 1)
	}
	switch {
	case r.tools != nil && r.servers == nil:
		return errors.New(`mcp_tool needs mcp_server, which may be "*"`)
	case subjects > 1 || subjects == 0 && (allows || r.sessions == nil):
		return errors.New("a rule needs exactly one of command, path and mcp_server")
	case r.commands == nil && (r.cwds != nil || r.exact || r.unsandboxed):
		return errors.New("cwd, exact and unsandboxed go only with command")
	case allows && r.servers != nil && r.tools == nil:
		return errors.New(`an allow rule with mcp_server needs mcp_tool, which may be "*"`)
	}
	for _, words := range r.commands {
		if err := checkWrappers(words, r.exact); allows && err != nil {
			return fmt.Errorf("%.200q %w", strings.Join(words, " "), err)
		}
	}
	return nil
}
