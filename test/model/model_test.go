package model_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// session is the real Codex on a scripted model, with one thread.
type session struct {
	*rig.AppServer
	model       *model.Server
	thread, cwd string
	ctx         context.Context
}

func setup(t *testing.T, overrides ...string) session {
	t.Parallel()
	s := session{model: rig.Model(t), cwd: rig.Dir(t)}
	s.AppServer = rig.StartAppServer(t, rig.Codex(t).Native, rig.Home(t, s.model, overrides...))
	s.thread = s.StartThread(fmt.Sprintf(`{"cwd":%q,"sandbox":"workspace-write","developerInstructions":"Be brief."}`, s.cwd))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	s.ctx = ctx
	return s
}

func (s session) run(prompt string) rig.Turn {
	s.StartTurn(s.thread, prompt)
	return s.AwaitTurn()
}

func (s session) saw(method, text string) bool {
	return slices.ContainsFunc(s.Log, func(l rig.Line) bool { return l.Method == method && strings.Contains(string(l.Params), text) })
}

func TestRequestShowsWhatCodexSent(t *testing.T) {
	s := setup(t, `model_providers.mock.experimental_bearer_token = "key"`, `model_reasoning_effort = "high"`)
	for _, prompt := range []string{"one", "two <b>"} {
		if got := s.run(prompt).Answer(); got != prompt {
			t.Fatalf("echo of %q: %q", prompt, got)
		}
	}
	r := s.model.Requests()[1]
	got := fmt.Sprintf("%s %s %s %q %q %q", r.Model, r.Effort, r.Token(), r.UserTexts(), r.Prompts(), r.AssistantTexts())
	if want := `mock-model high key ["one" "two <b>"] ["two <b>"] ["one"]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if r.ThreadID != s.thread || r.TurnID == "" || r.IsSubAgent() || r.IsGuardian() {
		t.Errorf("thread %s, turn %s, headers %v", r.ThreadID, r.TurnID, r.Header)
	}
	if !strings.Contains(r.Instructions, "coding agent") || !slices.Contains(r.DeveloperTexts(), "Be brief.") {
		t.Errorf("instructions %.80q, developer texts %.80q", r.Instructions, r.DeveloperTexts())
	}
}

func TestStepsAnswerOneCallEach(t *testing.T) {
	s := setup(t)
	s.model.On("work",
		model.All(model.Reason("thin", "king"), model.Stream(model.Commentary, "On it."), model.Exec("echo sandboxed")),
		model.Patch(model.AddFile("a.txt", "1\n2\n"), model.AddFile("b.txt", "3")),
		model.Escalate("echo escalated", "why not"),
		model.All(model.EchoTools, model.Use(model.Usage{Input: 70, Cached: 30, Output: 9, Reasoning: 4})))
	for range 2 { // a script starts over in each turn
		s.StartTurn(s.thread, "do the work")
		s.Answer(s.Await("item/commandExecution/requestApproval"), `{"decision":"accept"}`)
		if got := s.AwaitTurn().Answer(); strings.Count(got, "sandboxed\n") != 1 || strings.Count(got, "escalated\n") != 1 {
			t.Errorf("tool outputs: %q", got)
		}
	}
	if data, err := os.ReadFile(filepath.Join(s.cwd, "a.txt")); string(data) != "1\n2\n" {
		t.Errorf("patched file: %q, %v", data, err)
	}
	for method, text := range map[string]string{
		"item/reasoning/summaryTextDelta": `"delta":"king"`,
		"item/completed":                  `"text":"On it.","phase":"commentary"`,
		"item/started":                    `"type":"fileChange"`,
		"thread/tokenUsage/updated":       `"inputTokens":70,"cachedInputTokens":30,"cacheWriteInputTokens":0,"outputTokens":9,"reasoningOutputTokens":4`,
	} {
		if !s.saw(method, text) {
			t.Errorf("no %s with %s", method, text)
		}
	}
}

func TestFailures(t *testing.T) {
	s := setup(t, `model_providers.mock.stream_max_retries = 1`)
	s.model.On("overflow", model.Fail("context_length_exceeded", "too long"))
	s.model.On("limit", model.Status(429, `{"error":{"type":"usage_limit_reached"}}`))
	s.model.On("flaky", model.All(model.Partial("half"), model.Drop), model.Say("whole"))
	for prompt, want := range map[string]string{"overflow": `"contextWindowExceeded"`, "limit": `"usageLimitExceeded"`} {
		if turn := s.run(prompt); turn.Status != "failed" || string(turn.Error.CodexErrorInfo) != want {
			t.Errorf("%s: %s, %s", prompt, turn.Status, turn.Error.CodexErrorInfo)
		}
	}
	// The failed prompts are still unanswered, and must not start their scripts again.
	if got := s.run("plain").Answer(); got != "plain" {
		t.Errorf("after the failures: %q", got)
	}
	if got := s.run("flaky").Answer(); got != "whole" || !s.saw("error", `"willRetry":true`) {
		t.Errorf("after a dropped stream: %q", got)
	}
}

func TestSteerHangsUpAndMaySwitchTheScript(t *testing.T) {
	s := setup(t)
	s.model.On("slow", model.All(model.Partial("a"), model.Hang), model.All(model.Partial("b"), model.Hang))
	s.model.On("switch", model.Say("switched"))
	turn := s.StartTurn(s.thread, "slow")
	for _, steer := range []string{"unscripted", "switch"} {
		s.Await("item/agentMessage/delta")
		s.Call("turn/steer", fmt.Sprintf(`{"threadId":%q,"expectedTurnId":%q,"input":%s}`, s.thread, turn, rig.Input(steer)))
	}
	if got := s.AwaitTurn().Answer(); got != "switched" {
		t.Errorf("answer %q", got)
	}
	select {
	case <-s.model.Requests()[0].Context().Done():
	case <-s.ctx.Done():
		t.Error("the first call's context did not end")
	}
}

func TestSubAgentIsRecognised(t *testing.T) {
	s := setup(t)
	s.model.On("delegate", model.Spawn("child task"))
	s.StartTurn(s.thread, "delegate")
	r, err := s.model.WaitPrompt(s.ctx, "child task")
	if err != nil || !r.IsSubAgent() || r.ThreadID == s.thread {
		t.Fatalf("got %+v, %v", r, err)
	}
}

func TestGuardianSkipsTheScripts(t *testing.T) {
	s := setup(t, `approvals_reviewer = "auto_review"`)
	s.model.Handle(model.Say(`{"outcome":"allow"}`))
	s.model.On("risky", model.Escalate("echo reviewed", "why not"), model.EchoTools)
	if got := s.run("risky").Answer(); !strings.Contains(got, "reviewed\n") {
		t.Errorf("answer %q", got)
	}
	if _, err := s.model.Wait(s.ctx, (*model.Request).IsGuardian); err != nil {
		t.Error(err)
	}
}
