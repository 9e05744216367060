package main

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

const (
	outputDelta = 8 << 10
	outputKept  = 1 << 20
)

// effect is what a command does. With no file, it only takes time.
type effect struct {
	file, tag string
	duration  time.Duration
}

// command is a running command, which may outlive its turn.
type command struct {
	effect
	t    *turn
	item *script.Item
}

// startCommand announces a command. One that needs approval has no process yet.
func (t *turn) startCommand(text string, needsApproval bool) *script.Item {
	it := &script.Item{Type: script.CommandExecution, ID: t.itemID("call"), Command: text, Cwd: t.th.cwd, Status: inProgress}
	if !needsApproval {
		t.s.assignProcess(it)
	}
	return t.start(it)
}

func (s *server) assignProcess(it *script.Item) {
	if it.ProcessID == "" {
		s.processIDs++
		it.ProcessID = strconv.Itoa(1000 + s.processIDs)
	}
}

func (t *turn) completeCommand(it *script.Item, exitCode int) {
	it.Status, it.ExitCode = completed, &exitCode
	if exitCode != 0 {
		it.Status = failed
	}
	t.complete(it)
}

func (t *turn) execute(it *script.Item, e effect) {
	t.s.assignProcess(it)
	c := &command{effect: e, t: t, item: it}
	t.th.commands = append(t.th.commands, c)
	t.s.flush()
	c.mark(script.Started)
	t.s.after(e.duration, func() { c.end(script.Ended) })
	if t.wait(func() bool { return it.Status != inProgress }) {
		t.endCall()
	}
}

func (c *command) end(how string) {
	if c.item.Status != inProgress {
		return
	}
	c.t.th.commands = slices.DeleteFunc(c.t.th.commands, func(other *command) bool { return other == c })
	c.mark(how)
	exitCode := 0
	if how == script.Killed {
		exitCode = 143
	}
	c.t.completeCommand(c.item, exitCode)
	c.t.signal()
}

func (c *command) mark(event string) {
	path := c.file
	if path == "" {
		return
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(c.item.Cwd, path)
	}
	appendFile(path, encode(script.Mark{Event: event, Tag: c.tag, PID: os.Getpid(), Time: time.Now(), Thread: c.t.th.id}))
}

func (th *thread) killCommands() {
	for len(th.commands) > 0 {
		th.commands[0].end(script.Killed)
	}
}

func (t *turn) output(size int) {
	it := t.startCommand("print "+strconv.Itoa(size), false)
	chunk := quote(script.OutputText(outputDelta))
	for left := size; left > 0; left -= outputDelta {
		if left < outputDelta {
			chunk = quote(script.OutputText(left))
		}
		t.delta("item/commandExecution/outputDelta", it, chunk)
		if !t.yield() {
			return
		}
	}
	it.Output = script.OutputText(min(size, outputKept))
	t.completeCommand(it, 0)
	t.endCall()
}
