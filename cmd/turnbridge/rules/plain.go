package rules

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"
)

// maxScript bounds what is parsed, in bytes.
const maxScript = 64 << 10

var (
	// A shell anywhere else could be a program that the agent wrote.
	systemShell = regexp.MustCompile(`^(/bin/|/usr/bin/|/usr/local/bin/|/opt/homebrew/bin/)?(ba|da|z)?sh$`)
	// bare is what sh, bash and zsh all take as it stands, without quotes.
	bare = regexp.MustCompile(`^[A-Za-z0-9_./:@%+,=-]*$`)
	// unsure is what the parser and a shell might read differently.
	unsure = regexp.MustCompile(`[^\P{Cc}\t\n]|\\\n`)
	// inert is text in double quotes where nothing expands.
	inert   = regexp.MustCompile("^(?:[^\\\\$`]|\\\\.)*\\$?$")
	escaped = regexp.MustCompile("\\\\([\\\\\"$`])")
)

func parse(script string) (*syntax.File, error) {
	if len(script) > maxScript {
		return nil, fmt.Errorf("is longer than %d bytes", maxScript)
	}
	file, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(script), "")
	if err != nil {
		return nil, fmt.Errorf("cannot be parsed: %w", err)
	}
	return file, nil
}

// scriptOf takes off the shell that Codex wraps a command in.
func scriptOf(command string) string {
	if all, _ := plainCommands(command); len(all) == 1 {
		if words := all[0]; len(words) == 3 && systemShell.MatchString(words[0]) && (words[1] == "-c" || words[1] == "-lc") {
			return words[2]
		}
	}
	return command
}

// plainCommands returns the words of each command, if the script is nothing but
// lists and pipelines of fixed words. An error says what else it has.
func plainCommands(script string) (commands [][]string, err error) {
	file, err := parse(script)
	if err != nil {
		return nil, err
	}
	if !utf8.ValidString(script) || unsure.MatchString(script) {
		return nil, errors.New("has a control character or a continued line")
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		what := ""
		switch node := node.(type) {
		case nil, *syntax.File:
		case *syntax.Stmt:
			if node.Background || node.Coprocess || node.Disown || node.Negated {
				what = "runs in the background or is negated"
			}
		case *syntax.BinaryCmd:
			if node.Op != syntax.AndStmt && node.Op != syntax.OrStmt && node.Op != syntax.Pipe {
				what = "has a redirection"
			}
		case *syntax.CallExpr:
			var words []string
			if words, what = plainWords(node); what == "" {
				commands = append(commands, words)
				return false
			}
		case *syntax.Redirect:
			what = "has a redirection"
		case *syntax.Comment:
			what = "has a comment"
		default:
			what = "has shell syntax other than lists and pipelines"
		}
		if what != "" && err == nil {
			err = errors.New(what)
		}
		return err == nil
	})
	if err != nil {
		return nil, err
	}
	return commands, nil
}

func plainWords(call *syntax.CallExpr) (words []string, problem string) {
	if len(call.Assigns) > 0 {
		return nil, "changes the environment"
	}
	for _, word := range call.Args {
		text, ok := fixed(word)
		if !ok {
			return nil, "has a substitution, an expansion, a glob or an unquoted special character"
		}
		words = append(words, text)
	}
	return words, ""
}

// fixed returns a word's text if no shell would make anything else of it.
func fixed(word *syntax.Word) (string, bool) {
	var text strings.Builder
	for _, part := range word.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			// To zsh, =ls is the path of ls.
			if !bare.MatchString(part.Value) || text.Len() == 0 && strings.HasPrefix(part.Value, "=") {
				return "", false
			}
			text.WriteString(part.Value)
		case *syntax.SglQuoted:
			if part.Dollar {
				return "", false
			}
			text.WriteString(part.Value)
		case *syntax.DblQuoted:
			var raw strings.Builder
			for _, inner := range part.Parts {
				literal, ok := inner.(*syntax.Lit)
				if !ok {
					return "", false
				}
				raw.WriteString(literal.Value)
			}
			if part.Dollar || !inert.MatchString(raw.String()) {
				return "", false
			}
			text.WriteString(escaped.ReplaceAllString(raw.String(), "$1"))
		default:
			return "", false
		}
	}
	return text.String(), true
}
