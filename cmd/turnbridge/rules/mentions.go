package rules

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// maxDepth is how many scripts within scripts are parsed.
const maxDepth = 8

// scriptlike are the characters that make a word worth reading as a script.
const scriptlike = " \t\r\n;|&<>()$`'\"\\"

// mentions returns the words of everything in a script that might be a command.
// Any argument may be one, since wrappers cannot all be known.
func mentions(script string, depth int) (commands [][]string) {
	file, err := parse(script)
	if err != nil || depth == 0 {
		script = strings.NewReplacer(`'`, "", `"`, "", `\`, "").Replace(script)
		return [][]string{tokens(strings.FieldsFunc(script, func(r rune) bool { return strings.ContainsRune(scriptlike, r) }))}
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.CallExpr:
			var words []string
			for _, word := range node.Args {
				words = append(words, loose(word.Parts))
			}
			commands = append(commands, tokens(words))
		case *syntax.DeclClause:
			commands = append(commands, []string{node.Variant.Value})
		case *syntax.Word:
			if text := loose(node.Parts); strings.ContainsAny(text, scriptlike) {
				commands = append(commands, mentions(text, depth-1)...)
			} else {
				commands = append(commands, tokens([]string{text}), []string{text})
			}
		}
		return true
	})
	return commands
}

var backslashed = regexp.MustCompile(`(?s)\\(.)`)

// loose returns a word without its quotes, as if each expansion were empty.
func loose(parts []syntax.WordPart) string {
	var text strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(backslashed.ReplaceAllString(part.Value, "$1"))
		case *syntax.SglQuoted:
			value := part.Value
			if part.Dollar {
				// With a config of its own, since the default one is shared.
				value, _, _ = expand.Format(&expand.Config{}, value, nil)
			}
			text.WriteString(value)
		case *syntax.DblQuoted:
			text.WriteString(loose(part.Parts))
		}
	}
	return text.String()
}

// tokens splits words where one may hold another, as --exec=rm and {rm,x} do.
func tokens(words []string) (all []string) {
	for _, word := range words {
		all = append(all, strings.FieldsFunc(word, func(r rune) bool { return strings.ContainsRune("={},!", r) })...)
	}
	return all
}

// pathsIn returns the words, and the paths that they may hold, as HEAD:.env, @.env and -f.env do.
func pathsIn(words []string) []string {
	all := slices.Clone(words)
	for _, word := range words {
		all = append(all, strings.FieldsFunc(word, func(r rune) bool { return r == ':' || r == '@' })...)
		if len(word) > 2 && shortFlags.MatchString(word[:2]) {
			all = append(all, word[2:])
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// resembles reports whether the words have the denied program, and after it
// each of the denied arguments, in any order.
func resembles(words, denied []string) bool {
	if len(denied) == 0 {
		return false
	}
	at := slices.IndexFunc(words, func(word string) bool { return strings.EqualFold(path.Base(word), path.Base(denied[0])) })
	return at >= 0 && !slices.ContainsFunc(denied[1:], func(argument string) bool { return !hasArgument(words[at+1:], argument) })
}

var shortFlags = regexp.MustCompile(`^-[A-Za-z0-9]+$`)

func hasArgument(words []string, argument string) bool {
	var letters strings.Builder
	for _, word := range words {
		// Long options may be abbreviated, and have longer relatives.
		long := len(word) > 2 && strings.HasPrefix(word, "--") && len(argument) > 2 && strings.HasPrefix(argument, "--")
		if strings.EqualFold(path.Clean(word), path.Clean(argument)) || long && (strings.HasPrefix(word, argument) || strings.HasPrefix(argument, word)) {
			return true
		}
		if shortFlags.MatchString(word) {
			letters.WriteString(strings.ToLower(word))
		}
	}
	// -rf is also -fr, -r -f and -Rfv.
	return shortFlags.MatchString(argument) && strings.Trim(strings.ToLower(argument), letters.String()) == ""
}
