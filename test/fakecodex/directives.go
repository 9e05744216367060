package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

type step func(*turn)

// plan adds the directives in a text to the turn.
func (t *turn) plan(text string) {
	for line := range strings.Lines(text) {
		line, ok := strings.CutPrefix(strings.TrimSpace(line), "!")
		if !ok {
			continue
		}
		a := &args{rest: line}
		next := t.directive(a)
		if a.err == nil && a.rest != "" {
			a.err = fmt.Errorf("unexpected %q", a.rest)
		}
		if a.err != nil {
			next = func(t *turn) { t.fail("other", fmt.Sprintf("fakecodex: bad directive !%s: %v", line, a.err)) }
		}
		if next != nil {
			t.steps = append(t.steps, next)
		}
	}
}

// directive returns a line's step, or nil once it has set a mode of the turn.
func (t *turn) directive(a *args) step {
	switch verb := a.word(); verb {
	case "say":
		text := a.text()
		return func(t *turn) { t.say(finalAnswer, text) }
	case "comment":
		text := a.text()
		return func(t *turn) { t.say(commentary, text) }
	case "flood":
		n := a.number(0, script.MaxFlood)
		return func(t *turn) { t.flood(n) }
	case "paced":
		n, rate := a.number(0, math.MaxInt), a.number(1, int(time.Second))
		return func(t *turn) { t.paced(n, time.Second/time.Duration(rate)) }
	case "chatter":
		return (*turn).chatter
	case "sleep":
		d := a.duration()
		return func(t *turn) { t.pause(d, t.takeSteers) }
	case "hang":
		return func(t *turn) { t.wait(func() bool { return false }) }
	case "command":
		d := a.duration()
		return func(t *turn) { t.execute(t.startCommand("sleep "+d.String(), false), effect{duration: d}) }
	case "output":
		n := a.number(0, math.MaxInt)
		return func(t *turn) { t.output(n) }
	case "effect":
		e := a.effect()
		return func(t *turn) { t.execute(t.startCommand("effect "+e.tag, false), e) }
	case "approve":
		e := a.effect()
		return func(t *turn) { t.approve(e) }
	case "ask":
		return a.asking().run
	case "retry":
		message := a.text()
		return func(t *turn) { t.retry(message) }
	case "fail":
		info, message := a.word(), a.text()
		if strings.HasPrefix(info, "{") && !json.Valid([]byte(info)) {
			a.fail(errors.New("the error info is not JSON"))
		}
		return func(t *turn) { t.fail(info, message) }
	case "exit":
		code, text := a.number(0, 255), a.text()
		return func(t *turn) {
			t.s.flush()
			fmt.Fprintln(os.Stderr, text)
			os.Exit(code)
		}
	case "freeze":
		return (*turn).freeze
	case "garbage":
		return (*turn).garbage
	case "line":
		mib := a.number(0, 1024)
		return func(t *turn) { t.longLine(mib << 20) }
	case "unknown":
		next := novelties[a.word()]
		if next == nil {
			a.fail(errors.New("want method, item, field or enum"))
		}
		return next
	case "start-after":
		t.startAfter = a.duration()
	case "completed-before-reply":
		t.replyLast = true
	case "no-completion":
		t.noCompletion = a.manner()
	case "ignore-interrupts":
		t.ignoreInterrupts = a.manner()
	default:
		a.fail(errors.New("no such directive"))
	}
	return nil
}

// args reads a directive's arguments and keeps the first error.
type args struct {
	rest string
	err  error
}

func (a *args) fail(err error) {
	if a.err == nil {
		a.err = err
	}
}

func (a *args) word() string {
	if a.rest == "" {
		a.fail(errors.New("an argument is missing"))
	}
	word, rest, _ := strings.Cut(a.rest, " ")
	if quoted, err := strconv.QuotedPrefix(a.rest); err == nil {
		word, _ = strconv.Unquote(quoted)
		rest = a.rest[len(quoted):]
	}
	a.rest = strings.TrimSpace(rest)
	return word
}

// text is the rest of the line.
func (a *args) text() string {
	text := a.rest
	a.rest = ""
	if unquoted, err := strconv.Unquote(text); err == nil {
		return unquoted
	}
	return text
}

func (a *args) number(least, most int) int {
	n, err := strconv.Atoi(a.word())
	if err != nil || n < least || n > most {
		a.fail(fmt.Errorf("want a number from %d to %d", least, most))
	}
	return n
}

func (a *args) duration() time.Duration {
	d, err := time.ParseDuration(a.word())
	a.fail(err)
	return d
}

func (a *args) manner() manner {
	if a.rest == "quiet" {
		a.rest = ""
		return quietly
	}
	return openly
}

func (a *args) effect() effect {
	e := effect{file: a.word(), tag: a.word()}
	if a.rest != "" {
		e.duration = a.duration()
	}
	return e
}

func (a *args) asking() asking {
	k := asking{method: a.word(), atOnce: 1, rounds: 1}
	for a.rest != "" {
		switch option := a.word(); option {
		case "at-once":
			k.atOnce = a.number(1, 1<<20)
		case "rounds":
			k.rounds = a.number(1, 1<<20)
		case string(script.ForeignThread):
			k.foreignThread = true
		case string(script.ForeignTurn):
			k.foreignTurn = true
		default:
			a.fail(fmt.Errorf("no option %q", option))
		}
	}
	return k
}
