package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/rig"
)

const messageDelta = "item/agentMessage/delta"

func TestAnswers(t *testing.T) {
	s := setup(t)
	for prompt, answer := range map[string]string{
		"no directive":                  script.DefaultAnswer,
		"text\r\n!say two words\r\n":    "two words",
		script.Say("\"100%\"\n!exit 1"): "\"100%\"\n!exit 1",
		script.Comment("aside"):         script.DefaultAnswer,
		script.Retry("again"):           script.DefaultAnswer,
		script.Command(0):               script.DefaultAnswer,
	} {
		want(t, prompt, s.run(prompt).Answer(), answer)
	}
}

func TestBadDirectiveFailsTheTurn(t *testing.T) {
	s := setup(t)
	for _, line := range []string{"!", "!flod 1", "!flood", "!flood -1", "!paced 1 0", "!sleep 1", "!hang on", "!fail {", "!unknown x"} {
		if turn := s.run(line); turn.Status != failed || !strings.Contains(turn.Error.Message, line) {
			t.Errorf("%s: %+v", line, turn)
		}
	}
}

func TestFail(t *testing.T) {
	s := setup(t)
	const object = `{"httpConnectionFailed":{"httpStatusCode":401}}`
	for info, sent := range map[string]string{"usageLimitExceeded": `"usageLimitExceeded"`, object: object} {
		turn := s.run(script.Fail(info, "no more"))
		want(t, "error", turn.Status+turn.Error.Message+string(turn.Error.CodexErrorInfo), "failedno more"+sent)
	}
}

func TestFlood(t *testing.T) {
	s := setup(t)
	const n = floodBatch + 3
	want(t, "answer", s.run(script.Flood(n)).Answer(), script.FloodText(n))
	deltas := s.deltas(messageDelta)
	want(t, "deltas", strings.Join(deltas, ""), script.FloodText(n))
	slices.Sort(deltas)
	want(t, "distinct deltas", len(slices.Compact(deltas)), n)
}

func TestPaced(t *testing.T) {
	s := setup(t)
	begin := time.Now()
	answer := s.run(script.Paced(5, 100)).Answer()
	want(t, "deltas", strings.Join(s.deltas(messageDelta), ""), answer)
	times, err := script.PacedTimes(answer)
	if err != nil || len(times) != 5 || times[4].Sub(begin) < 40*time.Millisecond || times[4].After(time.Now()) {
		t.Errorf("begun at %v, sent at %v, %v", begin, times, err)
	}
}

func TestOutputAndLongLine(t *testing.T) {
	s := setup(t)
	s.run(script.Output(20_000), script.Line(1))
	want(t, "output", strings.Join(s.deltas("item/commandExecution/outputDelta"), ""), script.OutputText(20_000))
	want(t, "a long line", slices.ContainsFunc(s.Log, func(l rig.Line) bool { return len(l.Raw) > 1<<20 }), true)
}

func TestEndlessTurnsCanBeInterrupted(t *testing.T) {
	s := setup(t)
	for _, line := range []string{script.Hang, script.Chatter, script.Sleep(time.Hour), script.Paced(3600, 1), script.Flood(script.MaxFlood), script.Output(1 << 30)} {
		turn := s.start(line)
		s.Await("item/completed")
		seen := len(s.Log)
		s.interrupt(turn)
		s.Log = s.Log[:seen] // too many deltas to validate
		want(t, line, s.AwaitTurn().Status, aborted)
	}
}

func TestSteers(t *testing.T) {
	s := setup(t)
	turn := s.start(script.Sleep(time.Hour))
	want(t, "wrong turn", s.steer("x", "no").Error.Message, "expected active turn id `x` but found `"+turn+"`")
	s.steer(turn, "taken")
	s.awaitText("item/completed", `"clientId":"steer"`)
	want(t, "turn/start on a busy thread", s.start("joined"), turn)
	s.awaitText("item/completed", "joined")
	s.interrupt(turn)

	turn = s.start(script.Hang)
	s.Await("item/completed")
	s.steer(turn, "lost")
	s.interrupt(turn)
	want(t, "history", s.prompts(), `!sleep 1h0m0s|taken|joined|!hang`)
}

func TestInterruptBeforeTheTurnHasStarted(t *testing.T) {
	s := setup(t)
	turn := s.start(script.StartAfter(time.Hour))
	want(t, "by id", s.interrupt(turn).Error.Message, "no active turn to interrupt")
	s.interrupt("")
	want(t, "status", s.AwaitTurn().Status, aborted)
}

func TestIgnoredInterrupts(t *testing.T) {
	s := setup(t)
	for line, answered := range map[string]bool{script.IgnoreInterrupts: true, script.IgnoreInterruptsMute: false} {
		turn := s.start(line, script.Ask(script.ToolCall))
		request := s.Await(script.ToolCall)
		id := s.Send("turn/interrupt", s.with(`"turnId":"`+turn+`"`))
		s.Answer(request, `{}`)
		want(t, line, s.AwaitTurn().Status, completed)
		want(t, "answered", slices.ContainsFunc(s.Log, func(l rig.Line) bool { return l.Method == "" && string(l.ID) == id }), answered)
	}
}

func TestCompletedBeforeReply(t *testing.T) {
	s := setup(t)
	s.start(script.CompletedBeforeReply)
	want(t, "completed", s.saw("turn/completed"), true)
}

func TestNoCompletion(t *testing.T) {
	s := setup(t)
	for _, line := range []string{script.NoCompletion, script.NoCompletionQuiet} {
		s.start(line)
		s.Await("thread/readState/changed")
		want(t, "listed", rig.Decode[rig.Turn](t, s.list("thread/turns/list").Data[0]).Status, completed)
	}
	read := rig.Decode[struct{ Thread struct{ Turns []rig.Turn } }](t, s.Call("thread/read", s.with(`"includeTurns":true`)))
	want(t, "read", read.Thread.Turns[1].Answer(), script.DefaultAnswer)
	want(t, "turn/completed", s.saw("turn/completed"), false)
}

func (s *session) marks() string {
	marks, err := script.ReadMarks(filepath.Join(s.home, "marks"))
	check(s.t, err)
	var events []string
	for _, m := range marks {
		events = append(events, m.Tag+" "+m.Event)
	}
	return strings.Join(events, ", ")
}

func TestOnlyAnAcceptedCommandHasItsEffect(t *testing.T) {
	s := setup(t)
	for decision, status := range map[string]string{"accept": completed, "decline": completed, "approved": completed, "cancel": aborted} {
		s.start(script.Approve("marks", decision, 0))
		s.Answer(s.Await(script.CommandApproval), `{"decision":"`+decision+`"}`)
		want(t, decision, s.AwaitTurn().Status, status)
	}
	want(t, "marks", s.marks(), "accept start, accept end")
}

func TestCommandOutlivesAnInterrupt(t *testing.T) {
	s := setup(t)
	for _, tag := range []string{"a", "b", "c"} {
		turn := s.start(script.Effect("marks", tag, time.Hour))
		s.awaitText("item/started", "commandExecution")
		s.interrupt(turn)
		if tag == "b" {
			terminals := s.list("thread/backgroundTerminals/list").Data
			second := rig.Decode[struct{ ProcessID string }](t, terminals[1])
			s.Call("thread/backgroundTerminals/terminate", s.with(`"processId":"`+second.ProcessID+`"`))
			s.Call("thread/backgroundTerminals/clean", s.with())
		}
	}
	status, _ := s.Stop(time.Minute)
	want(t, "status", status, 0)
	want(t, "marks", s.marks(), "a start, b start, b killed, a killed, c start, c killed")
}

func TestAskReportsEachReply(t *testing.T) {
	s := setup(t)
	for method := range script.ResponseTypes() {
		s.start(script.Ask(method, script.AtOnce(2)))
		first, second := s.Await(method), s.Await(method)
		s.Answer(second, `{"n":2}`)
		s.Answer(first, `{"decision":"accept"}`)
		replies, err := script.ParseReplies(s.AwaitTurn().Answer())
		check(t, err)
		want(t, method, string(replies[0].Result)+string(replies[1].Result), `{"decision":"accept"}{"n":2}`)
		want(t, "timed", replies[0].Took > 0, true)
	}
}

func TestAskForOthers(t *testing.T) {
	s := setup(t)
	for option, ownThread := range map[script.AskOption]bool{script.ForeignThread: false, script.ForeignTurn: true} {
		turn := s.start(script.Ask(script.CommandApproval, option, script.Rounds(2)))
		for range 2 {
			request := s.Await(script.CommandApproval)
			named := rig.Decode[struct{ ThreadID, TurnID string }](t, request.Params)
			want(t, "own thread", named.ThreadID == s.thread, ownThread)
			want(t, "own turn", named.TurnID == turn, false)
			s.Answer(request, `{"decision":"decline"}`)
		}
		s.AwaitTurn()
	}
}

func TestDeliberateFaultsBreakTheSchema(t *testing.T) {
	s := setup(t)
	for _, line := range []string{script.Garbage, script.UnknownMethod, script.UnknownItem, script.UnknownEnum} {
		want(t, line, s.run(line).Answer(), script.DefaultAnswer)
		want(t, line+" is invalid", len(s.violations()) > 0, true)
		s.Log = nil
	}
	s.start(script.Ask(script.UnknownRequest))
	s.Answer(s.Await(script.UnknownRequest), `{}`)
	want(t, "unknown request is invalid", len(s.violations()), 1)
	s.AwaitTurn()
	s.Log = nil

	s.start(script.UnknownField)
	s.awaitText(messageDelta, `"future":`)
}

func TestExit(t *testing.T) {
	s := setup(t)
	s.start(script.Exit(3, "out of luck"))
	s.Await("item/completed")
	status, stderr := s.Stop(time.Minute)
	want(t, "status", status, 3)
	want(t, "stderr", stderr, "out of luck\n")
}

func TestFrozenProcessHasToBeKilled(t *testing.T) {
	s := setup(t)
	s.start(script.Freeze)
	s.Await("item/completed")
	status, _ := s.Stop(stopGrace + time.Second)
	want(t, "status", status, -1)
}

func TestSettings(t *testing.T) {
	t.Parallel()
	home := rig.Dir(t)
	command := func(args ...string) *exec.Cmd {
		cmd := exec.Command(rig.Build(t, script.Package), args...)
		cmd.Env = []string{"CODEX_HOME=" + home, "GORACE=atexit_sleep_ms=0"}
		return cmd
	}
	version, err := command("--version").Output()
	check(t, err)
	want(t, "version", string(version), "codex-cli "+rig.CodexVersion+"\n")

	_, err = command("-c", "fakecodex.exit_at_start=7", "-c", "fakecodex.stderr=bad day", "-c", "features.goals=false", "app-server").Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 7 || string(exit.Stderr) != "bad day\n" {
		t.Errorf("exit at start: %v", err)
	}

	check(t, script.Settings{PeerDeltas: true, Trace: true}.Write(home))
	s := open(t, rig.Build(t, script.Package), home)
	s.thread = s.StartThread(`{}`)
	s.run(script.Flood(3))
	want(t, "the peer's deltas", strings.Join(s.deltas("agent/message/delta"), ""), script.FloodText(3))
	trace, err := os.ReadFile(filepath.Join(home, script.TraceFile))
	check(t, err)
	want(t, "traced lines", strings.Count(string(trace), "\n"), 4)
}
