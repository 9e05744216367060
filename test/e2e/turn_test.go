package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestAJobStreamsItsTurn(t *testing.T) {
	e := onCodex(t, "tools.update_plan.enabled = true")
	e.Model.On("fix the tests",
		model.All(model.Reason("think", "ing"), model.Stream(model.Commentary, "Looking."), model.Exec("echo one; until [ -e go ]; do sleep 0.05; done; echo two; exit 3")),
		model.Call("", "update_plan", `{"plan":[{"step":"mend","status":"in_progress"}]}`),
		model.Patch(model.AddFile("mended.txt", "yes")),
		model.Say("All ", "green."))
	job := e.Submit("demo", `{"prompt":"fix the tests","metadata":{"ticket":7}}`)
	// Codex may stream nothing that a command prints before it is announced.
	first[*schema.ToolStarted](e, "demo", job)
	write(t, filepath.Join(e.Config.Workspace.Root, "go"), "")
	result := e.Result("demo", job)

	equal(t, "status", result.Status, schema.Completed)
	equal(t, "the final answer alone", result.Text, "All green.")
	equal(t, "metadata", string(result.Metadata), `{"ticket":7}`)
	equal(t, "usage of four calls", result.Usage, schema.Usage{InputTokens: 40, OutputTokens: 20, TotalTokens: 60})
	equal(t, "tokens", streamed(e, "demo", job), "Looking.All green.")
	started := first[*schema.TurnStarted](e, "demo", job)
	equal(t, "permissions", started.Permissions, schema.Permissions{Mode: schema.ModeAsk, Sandbox: schema.WorkspaceWrite})
	equal(t, "started", fmt.Sprint(started.Worker, " ", started.Attempt, " ", started.Model, " ", started.CodexVersion, " ", started.Cwd),
		"w1 1 "+model.Name+" "+rig.CodexVersion+" "+e.Config.Workspace.Root)
	contains(t, "reasoning", first[*schema.TokenReasoning](e, "demo", job).Text, "think")
	contains(t, "output", first(e, "demo", job, func(o *schema.TokenOutput) bool { return strings.Contains(o.Text, "two") }).Text, "two")
	tools, done := all[*schema.ToolStarted](e, "demo", job), all[*schema.ToolCompleted](e, "demo", job)
	if len(tools) != 2 || len(done) != 2 {
		t.Fatalf("%d tools started and %d completed", len(tools), len(done))
	}
	contains(t, "command", tools[0].Input.Command, "echo one")
	equal(t, "command's end", fmt.Sprint(done[0].Status, " ", *done[0].ExitCode, " ", done[0].Output), "failed 3 one\ntwo\n")
	equal(t, "patch", tools[1].Kind+" "+filepath.Base(tools[1].Input.Changes[0].Path), "file_change mended.txt")
	contains(t, "diff", first[*schema.DiffUpdated](e, "demo", job).Diff, "+yes")
	equal(t, "plan", first[*schema.PlanUpdated](e, "demo", job).Steps[0], schema.PlanStep{Step: "mend", Status: "in_progress"})
}

func TestModelFailuresHaveACodeAndAMessage(t *testing.T) {
	e := onCodex(t)
	for name, c := range map[string]struct {
		step      model.Handler
		code      schema.Code
		says      string
		retryable bool
	}{
		"bad":      {model.Status(http.StatusBadRequest, `{"error":{"message":"no such thing"}}`), schema.CodeModelError, "no such thing", false},
		"down":     {model.Status(http.StatusServiceUnavailable, "away"), schema.CodeModelError, "503", true},
		"overflow": {model.Fail("context_length_exceeded", "too long"), schema.CodeContextExceeded, "context", false},
	} {
		e.Model.On("fail "+name, c.step)
		e.Complete(name, "first")
		result := e.Run(name, "fail "+name)
		failed(t, result, c.code, c.says)
		equal(t, name+" retryable", result.Error.Retryable, c.retryable)
		equal(t, name+" usage", result.Usage, schema.Usage{})
		// After an overflow that includes the call that compacts the history.
		before := len(e.Model.Requests())
		usage := e.Complete(name, "go on").Usage
		equal(t, "the next job's usage", usage.TotalTokens, int64(15*(len(e.Model.Requests())-before)))
	}
}

func TestARetryDiscardsThePartialMessage(t *testing.T) {
	e := onCodex(t, "model_providers.mock.stream_max_retries = 2")
	e.Model.On("try", model.All(model.Partial("Half an"), model.Drop), model.Say("Whole."))
	job := e.Submit("s", "try")
	equal(t, "text", e.Result("s", job).Text, "Whole.")
	equal(t, "retries", len(all[*schema.TurnRetrying](e, "s", job)), 1)
	equal(t, "discarded", first[*schema.MessageDiscarded](e, "s", job).Item, first[*schema.TokenMessage](e, "s", job).Item)
}

func TestJobsWaitForAWorkerAndKeepTheirThread(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	w := e.Start()
	e.Model.On("three calls", model.Exec("true"), model.Exec("true"), model.Say("done"))
	equal(t, "usage", e.Complete("s", "three calls").Usage.TotalTokens, 45)
	e.Stop(w)

	second, third := e.Submit("s", "second"), e.Submit("s", "third")
	e.Start()
	equal(t, "third", e.Result("s", third).Text, "third")
	equal(t, "second", e.Result("s", second).Text, "second")
	equal(t, "usage after a restart", e.Result("s", second).Usage.TotalTokens, 15)
	started := all[*schema.TurnStarted](e, "s", "")
	equal(t, "thread", started[2].Thread, started[0].Thread)
	equal(t, "history", strings.Join(lastRequest(e).UserTexts(), ","), "three calls,second,third")

	e.Complete("s", schema.Job{Prompt: "afresh", Reset: true})
	equal(t, "history after reset", strings.Join(lastRequest(e).UserTexts(), ","), "afresh")
}

func lastRequest(e *bridgetest.Env) *model.Request {
	requests := e.Model.Requests()
	return requests[len(requests)-1]
}

func TestAJobsSettingsAreItsOwn(t *testing.T) {
	e := onCodex(t)
	sub := filepath.Join(e.Config.Workspace.Root, "sub")
	if err := os.Mkdir(sub, 0o700); err != nil {
		t.Fatal(err)
	}
	e.Model.On("where", model.Exec("pwd; echo $TURNBRIDGE_SESSION"), model.EchoTools)
	e.Complete("s", "plain")
	result := e.Complete("s", `{"prompt":"where","cwd":"sub","model":"other-model","effort":"HIGH","instructions":"Speak Latin."}`)
	contains(t, "pwd", result.Text, sub+"\ns\n")
	request := lastRequest(e)
	equal(t, "model", request.Model+" "+request.Effort, "other-model high")
	contains(t, "instructions", strings.Join(request.DeveloperTexts(), "\n"), "Speak Latin.")

	contains(t, "the session's last directory", e.Complete("s", "where again").Text, sub)
	equal(t, "model", lastRequest(e).Model, model.Name)
}

func TestEachJobRunsUnderItsOwnPermissions(t *testing.T) {
	e := onCodex(t)
	for i, sandbox := range []schema.Sandbox{schema.WorkspaceWrite, schema.ReadOnly, schema.WorkspaceWrite} {
		name := fmt.Sprint("file", i)
		e.Model.On(name, model.Exec("touch "+name), model.Say("tried"))
		e.Complete("s", schema.Job{Prompt: name, Settings: schema.Settings{Sandbox: sandbox}})
		equal(t, name+" written", exists(t, filepath.Join(e.Config.Workspace.Root, name)), sandbox != schema.ReadOnly)
	}
}

func TestOutputSchema(t *testing.T) {
	e := onCodex(t)
	wanted := json.RawMessage(`{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"],"additionalProperties":false}`)
	job := func(answer string) schema.Job { return schema.Job{Prompt: answer, OutputSchema: wanted} }
	equal(t, "output", string(e.Complete("s", job(`{"n":3}`)).Output), `{"n":3}`)
	contains(t, "the model's request", string(lastRequest(e).Body), `"required":["n"]`)
	failed(t, e.Run("s", job(`{"n":"three"}`)), schema.CodeInvalidOutput, "/n")
	failed(t, e.Run("s", job("three")), schema.CodeInvalidOutput, "not JSON")
	failed(t, e.Run("s", `{"prompt":"x","output_schema":{"$ref":"file:///no/such/schema.json"}}`), schema.CodeInvalidJob, "output_schema")
}

func TestMaxTokensStopsInMidTurn(t *testing.T) {
	e := onCodex(t)
	e.Model.On("spend", model.Exec("true"), model.Exec("true"), model.Hang)
	result := e.Run("s", schema.Job{Prompt: "spend", Settings: schema.Settings{MaxTokens: 20}})
	failed(t, result, schema.CodeBudgetExceeded, "max_tokens")
	equal(t, "usage", result.Usage.TotalTokens, 30)
}

const pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="

func TestFilesAndImagesStayInsideTheDirectory(t *testing.T) {
	e := onCodex(t)
	root, outside := e.Config.Workspace.Root, rig.Dir(t)
	write(t, filepath.Join(root, "task.md"), "\ufefffrom a file")
	write(t, filepath.Join(root, "hidden.md"), "hidden")
	write(t, filepath.Join(outside, "secret"), "secret")
	if err := os.Symlink(outside, filepath.Join(root, "out")); err != nil {
		t.Fatal(err)
	}
	e.Complete("s", schema.Job{PromptFile: "task.md", Images: []string{"data:image/png;base64," + pixel}})
	equal(t, "prompt", lastRequest(e).LastUserText(), "from a file")
	contains(t, "the model's request", string(lastRequest(e).Body), "input_image")
	for body, field := range map[string]string{
		`{"prompt_file":"out/secret"}`:                          "prompt_file",
		`{"prompt_file":"hidden.md","deny_read":["hidden.md"]}`: "prompt_file",
		`{"prompt":"x","images":["out/secret"]}`:                "images",
		`{"prompt":"x","cwd":"out"}`:                            "cwd",
	} {
		result := e.Run("s", body)
		equal(t, body, result.Status, schema.Failed)
		contains(t, body, result.Error.Message, field)
	}
}

func TestHistorySeedsAThread(t *testing.T) {
	e := onCodex(t)
	history := []schema.HistoryMessage{{Role: "User", Text: "my name is Ada"}, {Role: "assistant", Text: "noted"}}
	e.Complete("s", schema.Job{Prompt: "who am I", History: history})
	e.Complete("s", schema.Job{Prompt: "again", History: history})
	equal(t, "history", strings.Join(lastRequest(e).UserTexts(), ","), "my name is Ada,who am I,again")
}

func TestASubAgentIsLabelledAndEndsWithItsParent(t *testing.T) {
	e := onCodex(t)
	e.Approve(bridgetest.Always("allow"))
	root := e.Config.Workspace.Root
	childDone, lingering := make(chan struct{}), make(chan *model.Request, 1)
	// News of a child's end can cost the parent one more call.
	parentDone := model.All(model.Until(childDone), model.Say("Parent done."))
	e.Model.On("the parent's task", model.Spawn("helpful child"), model.Spawn("lingering child"), parentDone, parentDone)
	e.Model.On("helpful child", model.Escalate("touch "+filepath.Join(root, "child"), "needs it"), model.Say("Child done."))
	e.Model.On("lingering child", func(r *model.Request, reply *model.Reply) {
		lingering <- r
		model.Hang(r, reply)
	})
	job := e.Submit("s", "the parent's task")
	said := first(e, "s", job, func(m *schema.MessageCompleted) bool { return m.Text == "Child done." })
	left := <-lingering
	close(childDone)

	equal(t, "text", e.Result("s", job).Text, "Parent done.")
	if request := first[*schema.ApprovalRequested](e, "s", job); said.Agent == "" || request.Agent != said.Agent {
		t.Errorf("the child's message has the agent %q, and its approval %q", said.Agent, request.Agent)
	}
	equal(t, "the child's command ran", exists(t, filepath.Join(root, "child")), true)
	equal(t, "agent tools", slices.ContainsFunc(all[*schema.ToolStarted](e, "s", job), func(t *schema.ToolStarted) bool { return t.Kind == schema.KindAgent }), true)
	select {
	case <-left.Context().Done():
	case <-e.Context().Done():
		t.Error("a child outlived the job")
	}
}

func TestNoTurnStartsByItself(t *testing.T) {
	e := onCodex(t, "features.goals = true")
	e.Model.On("aim", model.Call("goals", "create_goal", `{"objective":"never stop"}`), model.Say("set"))
	e.Complete("s", "aim")
	e.Complete("s", "next")
	equal(t, "model calls", len(e.Model.Requests()), 3)
}
