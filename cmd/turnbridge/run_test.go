//go:build unix

package main

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
)

// listed waits until "approvals" shows one, which is a little after its request is announced.
func (w world) listed(flags ...string) (p *process) {
	w.t.Helper()
	assert.Eventually(w.t, "an approval is listed", func() bool {
		p = w.run(0, append([]string{"approvals"}, flags...)...)
		return p.out.String() != ""
	})
	return p
}

func TestRunByItselfContinuesANamedSession(t *testing.T) {
	w := newWorld(t)
	w.model.On("first", model.Exec("echo made > made.txt; cat "+w.path("state/runs/*/nats.token")+" || echo hidden"), model.EchoTools)
	w.model.Handle(recall)
	w.run(0, "run", "-s", "notes", "first").says("$ ", "hidden", "✓ completed", `!"level"`)
	if !w.exists("project/made.txt") {
		t.Error("the job did not run in the current directory")
	}
	w.in("project/sub").piped("\ufeffsecond\r\n").run(0, "run", "-s", "notes").prints("first|second\n").says("project/sub")
	w.in("elsewhere").run(exitUsage, "run", "-s", "notes", "third").says("works in " + w.dir)
	w.run(0, "result", "-s", "notes").prints("first|second\n")

	server := w.serve()
	w.run(0, "run", "-s", "notes", "third").prints("first|second|third\n")
	w.run(0, "run", "-s", "served", "one").prints("one\n")
	server.signal(syscall.SIGTERM).exits(0)
	w.run(exitUnavailable, "run", "-s", "served", "two").says("is kept by `turnbridge serve`")
}

func TestRunByItselfSharesNothing(t *testing.T) {
	w := newWorld(t)
	w.model.On("slow", working)
	w.model.On("backlog", model.Exec("touch backlog-ran"), model.Say("ran"))
	first := w.start("run", "-s", "a", "slow")
	first.await(first.err, "thinking hard")
	w.run(0, "run", "beside it").prints("beside it\n")

	server := w.with("TURNBRIDGE_CONCURRENCY=1").serve()
	slow := w.start("run", "-s", "b", "slow")
	slow.await(slow.err, "thinking hard")
	w.run(0, "submit", "-s", "old", "backlog")
	server.signal(syscall.SIGTERM).await(server.err, "draining")
	server.signal(syscall.SIGTERM).exits(0)
	slow.exits(exitFailed).says("worker_shutdown")

	second := w.start("run", "-s", "a", "in its turn")
	second.await(second.err, "waiting for another turnbridge")
	w.run(0, "cancel", "-s", "a", "--reason", "enough")
	first.exits(exitCancelled).says("enough").prints("")
	second.exits(0).prints("in its turn\n")
	if w.exists("project/backlog-ran") {
		t.Error("a run took another session's queued job")
	}
	w.serve()
	w.run(0, "result", "-s", "old", "--wait").prints("ran\n")
}

func TestRunAfterAKilledRun(t *testing.T) {
	w := newWorld(t)
	w.model.On("slow", working)
	w.model.Handle(recall)
	killed := w.start("run", "-s", "a", "slow")
	killed.await(killed.err, "thinking hard")
	url := w.run(0, "env", "-s", "a", "--json")
	nc := natstest.Connect(t, lines[map[string]string](url)[0]["NATS_URL"])
	_, err := nc.Request("codex.turn.a", []byte("left behind"), patience)
	w.must(err)
	killed.signal(os.Kill).exits(-1)
	w.run(0, "run", "-s", "a", "again").says("|again", "!left behind")
}

func TestRunAtATerminal(t *testing.T) {
	w := newWorld(t, "features.default_mode_request_user_input=true")
	w.serve()
	escalate := func(file string) model.Handler { return model.Escalate("touch "+w.path(file), "it needs to") }

	t.Run("keys typed early approve nothing", func(t *testing.T) {
		w.t = t
		typed := make(chan struct{})
		w.model.On("two commands", model.All(model.Until(typed), escalate("denied")), escalate("allowed"), model.Say("all done"))
		p := w.terminal(`echo two commands | "$0" run`)
		p.press("y\ry\r")
		p.await(p.out, `y\s+y`)
		close(typed)
		p.await(p.out, `(?s)denied.*outside the sandbox.*Allow\?`)
		p.press("n\r")
		p.await(p.out, `(?s)Allow\?.*Allow\?`)
		p.press("Y\r")
		p.exits(0).says(": deny (answered by ", ": allow (answered by ", "!\x1b")
		if w.exists("denied") || !w.exists("allowed") || strings.Count(p.out.String(), "all done") != 1 {
			p.fail("wrong effects")
		}
	})
	t.Run("a question is answered", func(t *testing.T) {
		w.t = t
		w.model.On("ask me", model.Call("message_user", "request_user_input", `{"questions":[{"id":"q","header":"DB","question":"Which?",
			"options":[{"label":"sqlite","description":"small"},{"label":"postgres","description":"big"}]}]}`), model.EchoTools)
		p := w.terminal(`exec "$0" run ask me`)
		p.await(p.out, `Answer \(`)
		p.press("2\r")
		p.exits(0).says(`["postgres"]`)
	})
	t.Run("another approver closes the prompt", func(t *testing.T) {
		w.t = t
		w.model.On("someone else", escalate("other"), escalate("next"), model.Say("went on"))
		p := w.with("NO_COLOR=").terminal(`exec "$0" run someone else`)
		id := p.await(p.out, `(?s)approval ([^)]+)\).*Allow\?`)
		w.listed().says(id)
		w.run(0, "decide", id, "deny", "--by", "ops")
		p.await(p.out, `(?s)Allow\?.*Allow\?`)
		p.press("n\r")
		p.exits(0).says("by ops", "went on", "\x1b[")
	})
	for name, at := range map[string]struct {
		step model.Handler
		sign string
	}{"at a prompt": {escalate("never"), `Allow\?`}, "in a turn": {working, "thinking hard"}} {
		t.Run("Ctrl-C cancels "+name, func(t *testing.T) {
			w.t = t
			w.model.On(name, at.step)
			p := w.terminal(`exec "$0" run ` + name)
			p.await(p.out, at.sign)
			p.press("\x03")
			p.exits(exitInterrupted).says("✗ cancelled")
		})
	}
}

func TestRunWithoutATerminalLeavesApprovalsToOthers(t *testing.T) {
	w := newWorld(t)
	w.model.On("deploy", model.Escalate("echo ok\u202e\r\x1b[2K > "+w.path("deployed"), "routine\nAllow? y"), model.Say("done\x1b]0;title\a\u009b"))
	p := w.start("run", "-s", "ops", "--json", "deploy")
	id := p.await(p.err, `turnbridge decide --session ops (\S+) allow`)
	hostile := []string{"!\x1b", "!\r", "!\a", "!\u202e", "!\u009b", "!\nAllow?"}
	w.listed("-s", "ops").says("<U+202E><U+000D><U+001B>", id).says(hostile...)
	w.run(exitNotFound, "decide", "-s", "ops", "nonesuch", "allow")
	watch := w.start("watch", "-s", "ops", "--replay")
	watch.await(watch.out, "asks to run a command")
	w.run(0, "decide", "-s", "ops", "ALLOW", strings.ToLower(id)).says("allow (answered")
	events := lines[schema.Event](p.exits(0).says(hostile...))
	if result := events[len(events)-1].Data.(*schema.TurnFinished); result.Text != "done\x1b]0;title\a\u009b" || !w.exists("deployed") {
		p.fail("the answer is %q", result.Text)
	}
	watch.exits(0).says(hostile...)
}

func TestRunWithALocalWorkerWorksWhereTheUserIs(t *testing.T) {
	w := newWorld(t)
	w.serve()
	w.model.Handle(func(req *model.Request, r *model.Reply) { r.Say("here") })
	w.in("project/sub").run(0, "run", "where").says("in " + w.path("project/sub") + " on")
	away := w.in("away")
	away.run(exitUsage, "run", "where").says("works in "+w.dir, "--standalone")
	away.run(0, "run", "--cwd", w.dir, "where").says("in " + w.dir + " on")
	away.run(0, "run", "--standalone", "where").says("in " + away.dir + " on")
	away.run(0, "submit", "-s", "x", "where").says("workspace is " + w.dir)
	w.run(exitFailed, "run", "--sandbox", "Danger-Full-Access", "more").says("forbidden").prints("")
}

func TestACutApprovalIsShownWhole(t *testing.T) {
	w := newWorld(t)
	w = w.with("TURNBRIDGE_NATS_URL=" + natstest.New(t, natstest.MaxPayload(256<<10)).URL())
	w.serve()
	content := strings.Repeat(strings.Repeat("x", 150)+"\n", 2000) + "the last line"
	w.model.On("big", model.Patch(model.AddFile("big.txt", content)), model.Say("done"))
	p := w.terminal(`exec "$0" run --sandbox read-only big`)
	p.await(p.out, `Allow\?`)
	w.listed().says("+the last line", "!only part")
	p.press("n\r")
	p.exits(0).says("+the last line", "starts above the top", "!only part")
}

func TestResultPatchOfACheckout(t *testing.T) {
	w := newWorld(t)
	origin := w.in("origin")
	origin.spawn("/bin/sh", "-ec", `git init -q; echo old > a.txt; git add .; git -c user.name=t -c user.email=t@example.com commit -qm start`).exits(0)
	w = w.with("TURNBRIDGE_REPOS= app = " + origin.dir + ",\r")
	w.model.On("edit", model.Exec(`printf 'new\r\n' > a.txt`), model.EchoTools)
	w.run(0, "run", "-s", "fix", "--repo", "app", "edit")
	origin.piped(w.run(0, "result", "-s", "fix", "--patch").out.String()).spawn("git", "apply").exits(0)
	if got, _ := os.ReadFile(w.path("origin/a.txt")); string(got) != "new\r\n" {
		t.Errorf("after the patch the file holds %q", got)
	}
	w.run(exitFailed, "run", "-s", "fix", "--network", "x")
	w.run(exitFailed, "result", "-s", "fix", "--patch").says("+new", "forbidden: network")
	w.run(0, "run", "-s", "fix", "--reset", "begin again")
	w.run(0, "result", "-s", "fix", "--patch").prints("").says("no changes")
}
