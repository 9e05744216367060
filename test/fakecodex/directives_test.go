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

	"github.com/turnbridge/turnbridge/test/assert"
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
		assert.Equal(t, s.run(prompt).Answer(), answer, prompt)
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
		assert.Equal(t, turn.Status+turn.Error.Message+string(turn.Error.CodexErrorInfo), "failedno more"+sent, "error")
	}
}

func TestFlood(t *testing.T) {
	s := setup(t)
	const n = floodBatch + 3
	assert.Equal(t, s.run(script.Flood(n)).Answer(), script.FloodText(n), "answer")
	deltas := s.deltas(messageDelta)
	assert.Equal(t, strings.Join(deltas, ""), script.FloodText(n), "deltas")
	slices.Sort(deltas)
	assert.Equal(t, len(slices.Compact(deltas)), n, "distinct deltas")
}

func TestPaced(t *testing.T) {
	s := setup(t)
	begin := time.Now()
	answer := s.run(script.Paced(5, 100)).Answer()
	assert.Equal(t, strings.Join(s.deltas(messageDelta), ""), answer, "deltas")
	times, err := script.PacedTimes(answer)
	if err != nil || len(times) != 5 || times[4].Sub(begin) < 40*time.Millisecond || times[4].After(time.Now()) {
		t.Errorf("begun at %v, sent at %v, %v", begin, times, err)
	}
}

func TestOutputAndLongLine(t *testing.T) {
	s := setup(t)
	s.run(script.Output(20_000), script.Line(1))
	assert.Equal(t, strings.Join(s.deltas("item/commandExecution/outputDelta"), ""), script.OutputText(20_000), "output")
	assert.Equal(t, slices.ContainsFunc(s.Log, func(l rig.Line) bool { return len(l.Raw) > 1<<20 }), true, "a long line")
}

func TestEndlessTurnsCanBeInterrupted(t *testing.T) {
	s := setup(t)
	for _, line := range []string{script.Hang, script.Chatter, script.Sleep(time.Hour), script.Paced(3600, 1), script.Flood(script.MaxFlood), script.Output(1 << 30)} {
		turn := s.start(line)
		s.Await("item/completed")
		seen := len(s.Log)
		s.interrupt(turn)
		s.Log = s.Log[:seen] // too many deltas to validate
		assert.Equal(t, s.AwaitTurn().Status, aborted, line)
	}
}

func TestSteers(t *testing.T) {
	s := setup(t)
	turn := s.start(script.Sleep(time.Hour))
	assert.Equal(t, s.steer("x", "no").Error.Message, "expected active turn id `x` but found `"+turn+"`", "wrong turn")
	s.steer(turn, "taken")
	s.awaitText("item/completed", `"clientId":"steer"`)
	assert.Equal(t, s.start("joined"), turn, "turn/start on a busy thread")
	s.awaitText("item/completed", "joined")
	s.interrupt(turn)

	turn = s.start(script.Hang)
	s.Await("item/completed")
	s.steer(turn, "lost")
	s.interrupt(turn)
	assert.Equal(t, s.prompts(), `!sleep 1h0m0s|taken|joined|!hang`, "history")
}

func TestInterruptBeforeTheTurnHasStarted(t *testing.T) {
	s := setup(t)
	turn := s.start(script.StartAfter(time.Hour))
	assert.Equal(t, s.interrupt(turn).Error.Message, "no active turn to interrupt", "by id")
	s.interrupt("")
	assert.Equal(t, s.AwaitTurn().Status, aborted, "status")
}

func TestIgnoredInterrupts(t *testing.T) {
	s := setup(t)
	for line, answered := range map[string]bool{script.IgnoreInterrupts: true, script.IgnoreInterruptsMute: false} {
		turn := s.start(line, script.Ask(script.ToolCall))
		request := s.Await(script.ToolCall)
		id := s.Send("turn/interrupt", s.with(`"turnId":"`+turn+`"`))
		s.Answer(request, `{}`)
		assert.Equal(t, s.AwaitTurn().Status, completed, line)
		assert.Equal(t, slices.ContainsFunc(s.Log, func(l rig.Line) bool { return l.Method == "" && string(l.ID) == id }), answered, "answered")
	}
}

func TestCompletedBeforeReply(t *testing.T) {
	s := setup(t)
	s.start(script.CompletedBeforeReply)
	assert.Equal(t, s.saw("turn/completed"), true, "completed")
}

func TestNoCompletion(t *testing.T) {
	s := setup(t)
	for _, line := range []string{script.NoCompletion, script.NoCompletionQuiet} {
		s.start(line)
		s.Await("thread/readState/changed")
		assert.Equal(t, rig.Decode[rig.Turn](t, s.list("thread/turns/list").Data[0]).Status, completed, "listed")
	}
	read := rig.Decode[struct{ Thread struct{ Turns []rig.Turn } }](t, s.Call("thread/read", s.with(`"includeTurns":true`)))
	assert.Equal(t, read.Thread.Turns[1].Answer(), script.DefaultAnswer, "read")
	assert.Equal(t, s.saw("turn/completed"), false, "turn/completed")
}

func (s *session) marks() string {
	marks, err := script.ReadMarks(filepath.Join(s.home, "marks"))
	assert.OK(s.t, err)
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
		assert.Equal(t, s.AwaitTurn().Status, status, decision)
	}
	assert.Equal(t, s.marks(), "accept start, accept end", "marks")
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
	assert.Equal(t, status, 0, "status")
	assert.Equal(t, s.marks(), "a start, b start, b killed, a killed, c start, c killed", "marks")
}

func TestAskReportsEachReply(t *testing.T) {
	s := setup(t)
	for method := range script.ResponseTypes() {
		s.start(script.Ask(method, script.AtOnce(2)))
		first, second := s.Await(method), s.Await(method)
		s.Answer(second, `{"n":2}`)
		s.Answer(first, `{"decision":"accept"}`)
		replies, err := script.ParseReplies(s.AwaitTurn().Answer())
		assert.OK(t, err)
		assert.Equal(t, string(replies[0].Result)+string(replies[1].Result), `{"decision":"accept"}{"n":2}`, method)
		assert.Equal(t, replies[0].Took > 0, true, "timed")
	}
}

func TestAskForOthers(t *testing.T) {
	s := setup(t)
	for option, ownThread := range map[script.AskOption]bool{script.ForeignThread: false, script.ForeignTurn: true} {
		turn := s.start(script.Ask(script.CommandApproval, option, script.Rounds(2)))
		for range 2 {
			request := s.Await(script.CommandApproval)
			named := rig.Decode[struct{ ThreadID, TurnID string }](t, request.Params)
			assert.Equal(t, named.ThreadID == s.thread, ownThread, "own thread")
			assert.Equal(t, named.TurnID == turn, false, "own turn")
			s.Answer(request, `{"decision":"decline"}`)
		}
		s.AwaitTurn()
	}
}

func TestDeliberateFaultsBreakTheSchema(t *testing.T) {
	s := setup(t)
	for _, line := range []string{script.Garbage, script.UnknownMethod, script.UnknownItem, script.UnknownEnum} {
		assert.Equal(t, s.run(line).Answer(), script.DefaultAnswer, line)
		assert.Equal(t, len(s.violations()) > 0, true, line+" is invalid")
		s.Log = nil
	}
	s.start(script.Ask(script.UnknownRequest))
	s.Answer(s.Await(script.UnknownRequest), `{}`)
	assert.Equal(t, len(s.violations()), 1, "unknown request is invalid")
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
	assert.Equal(t, status, 3, "status")
	assert.Equal(t, stderr, "out of luck\n", "stderr")
}

func TestFrozenProcessHasToBeKilled(t *testing.T) {
	s := setup(t)
	s.start(script.Freeze)
	s.Await("item/completed")
	status, _ := s.Stop(stopGrace + time.Second)
	assert.Equal(t, status, -1, "status")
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
	assert.OK(t, err)
	assert.Equal(t, string(version), "codex-cli "+rig.CodexVersion+"\n", "version")

	_, err = command("-c", "fakecodex.exit_at_start=7", "-c", "fakecodex.stderr=bad day", "-c", "features.goals=false", "app-server").Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 7 || string(exit.Stderr) != "bad day\n" {
		t.Errorf("exit at start: %v", err)
	}

	assert.OK(t, script.Settings{PeerDeltas: true, Trace: true}.Write(home))
	s := open(t, rig.Build(t, script.Package), home)
	s.thread = s.StartThread(`{}`)
	s.run(script.Flood(3))
	assert.Equal(t, strings.Join(s.deltas("agent/message/delta"), ""), script.FloodText(3), "the peer's deltas")
	trace, err := os.ReadFile(filepath.Join(home, script.TraceFile))
	assert.OK(t, err)
	assert.Equal(t, strings.Count(string(trace), "\n"), 4, "traced lines")
}
