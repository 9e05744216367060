//go:build unix

package main

import (
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/model"
)

// asked is a job that needs one approval to make the file named for its session.
type asked struct {
	w           world
	job         *process
	session, id string
}

func (w world) asks(session string, step model.Handler, flags ...string) asked {
	w.t.Helper()
	w.model.On("<"+session+">", step, model.EchoTools)
	job := w.start(append([]string{"run", "--json", "-s", session, "<" + session + ">"}, flags...)...)
	return asked{w, job, session, job.await(job.out, `"approval":"(\w+)"`)}
}

func (w world) asksToRun(session, command string, flags ...string) asked {
	w.t.Helper()
	return w.asks(session, model.Escalate(command, "needed"), flags...)
}

func (a asked) ends(want schema.Decision, by, reason string) {
	a.w.t.Helper()
	got := &schema.ApprovalResolved{}
	for _, event := range lines[schema.Event](a.job.exits(0)) {
		if resolved, ok := event.Data.(*schema.ApprovalResolved); ok {
			got = resolved
		}
	}
	made := a.w.exists("project/" + a.session)
	if got.Decision != want || got.By != by || !strings.Contains(got.Reason, reason) || made != want.Allows() {
		a.w.t.Errorf("%s: got %+v, made %v; want %s by %q (%s)", a.session, got, made, want, by, reason)
	}
}

func (a asked) denyElsewhere() {
	a.w.t.Helper()
	a.w.run(0, "decide", "-s", a.session, a.id, "deny", "--by", "other")
	a.ends(schema.Deny, "other", "")
}

func TestApproverDecidesByRulesAndLeavesTheRest(t *testing.T) {
	w := newWorld(t)
	file := w.write("rules.toml", `
		[[allow]]
		name = "touching"
		command = "touch"
		cwd = "`+w.dir+`"
		unsandboxed = true
		[[allow]]
		command = "mkdir"
		[[allow]]
		name = "patching"
		path = "`+w.dir+`/patch*"
		[[deny]]
		name = "no links"
		command = "ln"`)
	w.run(0, "approver", "--rules", file, "--try", "touch x").prints("allowed by the rule \"touching\" (line 2)\n")
	w.in("home").run(exitFailed, "approver", "--rules", file, "--try", "touch x").says("no rule allows")
	w.run(exitUsage, "approver", "--rules", w.write("bad.toml", "[[allow]]\ncomand = 'ls'")).says("bad.toml: line 2: comand:")
	w.run(exitUsage, "approver").says("no terminal")

	w.serve()
	early := w.asksToRun("early", `touch early "it's" 'a "b" ^$c!\' && touch x`)
	p := w.start("approver", "--rules", file, "--by", "bot")
	early.ends(schema.Allow, "bot", `"touching"`)
	w.asksToRun("denied", "touch denied; env sh -c '/bin/ln -s a b'").ends(schema.Deny, "bot", `"no links"`)
	w.asks("patched", model.Patch(model.AddFile("patched", "text")), "--sandbox", "read-only").ends(schema.Allow, "bot", `"patching"`)

	for says, left := range map[string]asked{
		`no rule allows "id"`:        w.asksToRun("listed", "touch listed; id"),
		"has a redirection":          w.asksToRun("redirected", "touch x > redirected"),
		"needs `unsandboxed = true`": w.asksToRun("boxed", "mkdir boxed"),
		"no rule allows a change to": w.asks("moved", model.Patch("*** Update File: patched\n*** Move to: moved\n@@\n-text\n+new"), "--sandbox", "read-only"),
	} {
		p.await(p.out, left.id+" abstain .*"+regexp.QuoteMeta(says))
		left.denyElsewhere()
	}
	p.signal(syscall.SIGTERM).exits(0)
}

func TestApproverAsksThePersonOneAtATime(t *testing.T) {
	w := newWorld(t)
	w.serve()
	w.write("project/rules.toml", "[[allow]]\ncommand = 'mkdir'\nunsandboxed = true")
	p := w.terminal(`exec "$0" approver --rules rules.toml --by me`)
	prompted := func(a asked) { p.await(p.out, `(?s)approval `+a.id+`\).*Allow\?`) }
	p.await(p.out, "waiting for approvals")
	p.press("y\ry\r")
	p.await(p.out, `y\s+y`)

	first := w.asksToRun("first", "touch first")
	prompted(first)
	second := w.asksToRun("second", "touch second")
	ruled := w.asksToRun("ruled", "mkdir ruled")
	ruled.ends(schema.Allow, "me", "line 1")
	p.says("!"+second.id, "!"+ruled.id)
	p.press("n\ry\r")
	first.ends(schema.Deny, "me", "")
	p.await(p.out, ruled.id+" allow")

	prompted(second)
	third := w.asksToRun("third", "touch third")
	p.press("y")
	second.denyElsewhere()
	p.await(p.out, second.id+" is no longer asked")
	prompted(third)
	p.press("\r") // must not complete the y that was meant for the second
	p.await(p.out, `(?s)approval `+third.id+`\).*Allow\?.*Allow\?`)
	p.press("Yes\r")
	third.ends(schema.Allow, "me", "")

	w.asksToRun("late", "touch late", "--approval-timeout", "1s").ends(schema.Deny, "", "")
	left := w.asksToRun("left", "touch left")
	prompted(left)
	p.press("\x03")
	p.exits(0)
	left.denyElsewhere()
}
