package rules

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// wrapper is a program that runs another. Only the options listed are known to
// leave the choice of that program to the word after them.
type wrapper struct {
	flags    string // options without a value
	valued   string // options with one
	operands int    // words of its own before the program
	reads    bool   // with no program, it runs what its input says
	opaque   bool   // later arguments can still change what it runs
}

// A shell's program is a script file. With -c or -s it would be later words, or the input.
var shell = wrapper{flags: "-e -u -x -l -eu -eux", reads: true}

var wrappers = map[string]wrapper{
	"sh": shell, "bash": shell, "dash": shell, "ash": shell, "zsh": shell, "ksh": shell,

	"busybox": {},
	"chroot":  {valued: "--userspec", operands: 1, reads: true},
	"doas":    {flags: "-n", valued: "-u"},
	"env":     {flags: "- -i --ignore-environment", valued: "-u --unset -C --chdir"},
	"flock":   {flags: "-n -s -x", valued: "-w", operands: 1},
	"ionice":  {flags: "-t", valued: "-c -n"},
	"nice":    {valued: "-n --adjustment"},
	"nohup":   {},
	"setsid":  {flags: "-f -w"},
	"stdbuf":  {valued: "-i -o -e"},
	"sudo":    {flags: "-n --non-interactive -E -H", valued: "-u --user -g --group"},
	"taskset": {flags: "-c", operands: 1},
	"time":    {flags: "-p -v", valued: "-f"},
	"timeout": {flags: "-v --foreground --preserve-status", valued: "-k --kill-after -s --signal", operands: 1},
	"xargs":   {flags: "-0 --null -r --no-run-if-empty -t", valued: "-d -L -n -P", reads: true},

	"fish": {opaque: true, reads: true}, "runuser": {opaque: true, reads: true}, "su": {opaque: true, reads: true},
	"parallel": {opaque: true, reads: true}, "ssh": {opaque: true, operands: 1, reads: true}, "watch": {opaque: true},
}

// checkWrappers refuses an allowed command that leaves open which program runs.
func checkWrappers(words []string, exact bool) error {
	for reads := false; ; {
		if len(words) == 0 {
			if exact && !reads {
				return nil
			}
			return errors.New("would allow any command; add what it is to run")
		}
		name := path.Base(words[0])
		w, wraps := wrappers[strings.ToLower(name)]
		if !wraps {
			return nil
		}
		if w.opaque && !exact {
			return fmt.Errorf("would allow any command, since more arguments change what %s runs; give all of them, and `exact = true`", name)
		}
		rest, unknown := w.unwrap(words[1:])
		switch {
		case unknown == "":
			words, reads = rest, reads || w.reads
		case exact:
			return nil
		default:
			return fmt.Errorf("would allow any command if %.40q leaves open what %s runs; give the whole command, and `exact = true`", unknown, name)
		}
	}
}

// unwrap returns the arguments from the program on, or else an option that it does not know.
func (w wrapper) unwrap(args []string) (rest []string, unknown string) {
	flags, valued := strings.Fields(w.flags), strings.Fields(w.valued)
	for i, operands := 0, w.operands; i < len(args); i++ {
		arg := args[i]
		option, _, assigns := strings.Cut(arg, "=")
		switch {
		case arg == "--", slices.Contains(flags, arg):
		case slices.Contains(valued, arg):
			i++
		case strings.HasPrefix(arg, "-"), strings.HasPrefix(arg, "+"):
			// The value may be attached, as in --user=root and -n5.
			if !slices.Contains(valued, option) && !slices.Contains(valued, arg[:min(2, len(arg))]) {
				return nil, arg
			}
		case operands > 0:
			operands--
		case !assigns:
			return args[i:], ""
		}
	}
	return nil, ""
}
