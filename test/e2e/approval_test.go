package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/bridge/policy"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

// answers are the ways in which an approver may treat a request, each tried in
// the session of its name.
var answers = map[string]struct {
	reply any
	cause schema.Cause
}{
	"allow": {" Allow\r\n", schema.CauseAnswered}, "deny": {`{"decision":"deny","by":"ada","reason":"no"}`, schema.CauseAnswered},
	"garbage": {"allow me to think", schema.CauseInvalidReply}, "silence": {nil, schema.CauseTimeout}, "nobody": {nil, schema.CauseTimeout},
}

// eachAnswer runs a prompt once for each answer, side by side.
func eachAnswer(e *bridgetest.Env, name string, job func(session string) schema.Job, check func(session, job string, allowed bool)) {
	t := e.T.(*testing.T)
	jobs := map[string]string{}
	for answer, a := range answers {
		session, j := name+"-"+answer, job(name+"-"+answer)
		if a.reply == nil {
			j.ApprovalTimeout = schema.Duration(100 * time.Millisecond)
		}
		if answer != "nobody" {
			e.ApproveIn(session, func(request *schema.ApprovalRequested) any {
				if answer == "allow" && request.Kind == schema.KindQuestion {
					return schema.Reply{Answers: map[string]schema.Answer{request.Questions[0].ID: {"Blue"}}}
				}
				return a.reply
			})
		}
		jobs[answer] = e.Submit(session, j)
	}
	for answer, job := range jobs {
		session := name + "-" + answer
		equal(t, session, e.Result(session, job).Status, schema.Completed)
		for _, resolved := range all[*schema.ApprovalResolved](e, session, job) {
			equal(t, session+" cause", resolved.Cause, answers[answer].cause)
			equal(t, session+" decision", resolved.Decision.Allows(), answer == "allow")
			equal(t, session+" by", resolved.By+resolved.Reason == "adano", answer == "deny")
		}
		check(session, job, answer == "allow")
	}
}

func TestEveryRequestGetsOneReplyInItsOwnShape(t *testing.T) {
	e := onFake(t)
	grants := map[string]string{
		script.CommandApproval: `"accept"`, script.FileChangeApproval: `"accept"`, script.Elicitation: `"accept"`, script.UserInput: `Blue`,
		script.PermissionsApproval: `"permissions":{"`, script.LegacyExecApproval: `"approved"`, script.LegacyPatchApproval: `"approved"`,
		script.ToolCall: "", script.TokenRefresh: "", script.Attestation: "", script.UnknownRequest: "",
	}
	for method, grant := range grants {
		eachAnswer(e, strings.ReplaceAll(method, "/", "_"), func(string) schema.Job { return schema.Job{Prompt: script.Ask(method)} }, func(session, job string, allowed bool) {
			replies, err := script.ParseReplies(e.Result(session, job).Text)
			if err != nil || len(replies) != 1 {
				t.Fatalf("%s: the replies are %v (%v)", session, replies, err)
			}
			equal(t, session+" was asked", len(all[*schema.ApprovalRequested](e, session, job)) == 1, grant != "")
			result := replies[0].Result
			if grant == "" && result == nil {
				return // a JSON-RPC error
			}
			equal(t, session+" shape", rig.Schema(t).Validate(script.ResponseTypes()[method], result), nil)
			equal(t, session+" grants: "+string(result), grant != "" && strings.Contains(string(result), grant), allowed && grant != "")
		})
	}
}

// mcpServer has one tool that acts, and one that asks the user first.
const mcpServer = `
const send = m => console.log(JSON.stringify({jsonrpc: "2.0", ...m})), text = text => ({content: [{type: "text", text}]});
let asking;
require("readline").createInterface({input: process.stdin}).on("line", line => {
  const m = JSON.parse(line), tool = (name, readOnlyHint) => ({name, inputSchema: {type: "object"}, annotations: {readOnlyHint}});
  if (m.method == "initialize") send({id: m.id, result: {protocolVersion: m.params.protocolVersion, capabilities: {tools: {}}, serverInfo: {name: "t", version: "1"}}});
  else if (m.method == "tools/list") send({id: m.id, result: {tools: [tool("act", false), tool("ask", true)]}});
  else if (m.method == "tools/call" && m.params.name == "act") send({id: m.id, result: text("GRANTED")});
  else if (m.method == "tools/call") { asking = m.id; send({id: "q", method: "elicitation/create", params: {message: "Sure?", requestedSchema: {type: "object", properties: {}}}}); }
  else if (m.id == "q") send({id: asking, result: text(m.result?.action == "accept" ? "GRANTED" : "refused")});
  else if (m.id !== undefined) send({id: m.id, result: {}});
});`

func mcpConfig(t *testing.T) string {
	path := filepath.Join(rig.Dir(t), "server.js")
	write(t, path, mcpServer)
	return mcpAt(path)
}

// mcpAt keeps the server's time to start well below a test's patience: now and
// then Codex waits all of it out, though the server has answered, and goes on.
func mcpAt(path string) string {
	return fmt.Sprintf("mcp_servers.t = { command = \"node\", args = [%q], required = true, startup_timeout_sec = 20 }", path)
}

func TestOnlyAllowGrantsOnTheRealCodex(t *testing.T) {
	outside := rig.Dir(t)
	made := func(session string) string { return filepath.Join(outside, session) }
	for kind, steps := range map[string]func(session string) []model.Handler{
		"command": func(s string) []model.Handler { return []model.Handler{model.Escalate("touch "+made(s), "why")} },
		"file_change": func(s string) []model.Handler {
			return []model.Handler{model.Patch(model.AddFile(made(s), "x"))}
		},
		"permissions": func(s string) []model.Handler {
			return []model.Handler{
				model.Call("", "request_permissions", fmt.Sprintf(`{"reason":"r","permissions":{"file_system":{"write":[%q]}}}`, outside)),
				model.Exec("touch " + made(s)),
			}
		},
		"question": func(string) []model.Handler {
			return []model.Handler{model.Call("message_user", "request_user_input",
				`{"questions":[{"id":"q","header":"H","question":"Which?","options":[{"label":"Red","description":"r"},{"label":"Blue","description":"b"}]}]}`)}
		},
		"mcp":        func(string) []model.Handler { return []model.Handler{model.Call("mcp__t", "act", `{"n":1}`)} },
		"mcp-elicit": func(string) []model.Handler { return []model.Handler{model.Call("mcp__t", "ask", `{}`)} },
	} {
		t.Run(kind, func(t *testing.T) {
			config := []string{"features.request_permissions_tool = true", "features.default_mode_request_user_input = true"}
			if strings.HasPrefix(kind, "mcp") {
				config = append(config, mcpConfig(t))
			}
			e := onCodex(t, config...)
			eachAnswer(e, kind, func(session string) schema.Job {
				e.Model.On(session, append(steps(session), model.EchoTools)...)
				return schema.Job{Prompt: session}
			}, func(session, job string, allowed bool) {
				text, request := e.Result(session, job).Text, first[*schema.ApprovalRequested](e, session, job)
				equal(t, "kind", request.Kind, strings.TrimSuffix(kind, "-elicit"))
				equal(t, session+" happened", exists(t, made(session)) || strings.Contains(text, "GRANTED") || strings.Contains(text, "Blue"), allowed)
				if kind == "mcp" {
					equal(t, "the call", request.MCP.Server+" "+request.MCP.Tool+" "+string(request.MCP.Arguments), `t act {"n":1}`)
				}
			})
		})
	}
}

func TestAPatchIsShownWithItsDiffs(t *testing.T) {
	e := onCodex(t)
	e.Approve(bridgetest.Always("deny"))
	readOnly := schema.Settings{Sandbox: schema.ReadOnly}
	e.Model.On("two files", model.Patch(model.AddFile("a.txt", "alpha"), model.AddFile("b.txt", "beta")), model.Say("ok"))
	job := e.Submit("s", schema.Job{Prompt: "two files", Settings: readOnly})
	request := first[*schema.ApprovalRequested](e, "s", job)
	root := e.Config.Workspace.Root
	equal(t, "changes", fmt.Sprint(request.Changes, request.Truncated), fmt.Sprintf("[{%s/a.txt add  alpha\n} {%s/b.txt add  beta\n}] false", root, root))

	big := strings.Repeat("0123456789", 500_000)
	e.Model.On("a big one", model.Patch(model.AddFile("big.txt", big), model.AddFile("small.txt", "small")), model.Say("ok"))
	job = e.Submit("big", schema.Job{Prompt: "a big one", Settings: readOnly})
	event := e.Await("the request", func(event schema.Event) bool { return event.Job == job && event.Type == schema.TypeApprovalRequested })
	request = event.Data.(*schema.ApprovalRequested)
	equal(t, "the cut request", fmt.Sprint(request.Truncated, len(request.Changes), " ", request.Changes[1].Diff), "true 2 small\n")
	equal(t, "the whole", whole[*schema.ApprovalRequested](e, event.Dataref).Changes[0].Diff, big+"\n")
	equal(t, "the tool", first[*schema.ToolCompleted](e, "big", job).Status, schema.Declined)
}

func TestCancelDoesNotWaitForPendingApprovals(t *testing.T) {
	e := onCodex(t)
	outside := rig.Dir(t)
	e.Model.On("two at once", model.Spawn("the child asks"), model.Escalate("touch "+outside+"/parent", "why"))
	e.Model.On("the child asks", model.Escalate("touch "+outside+"/child", "why"))
	job := e.Submit("s", "two at once")
	requests := []*schema.ApprovalRequested{
		first(e, "s", job, func(r *schema.ApprovalRequested) bool { return r.Agent == "" }),
		first(e, "s", job, func(r *schema.ApprovalRequested) bool { return r.Agent != "" }),
	}
	e.Send(subjects.Cancel, "s", nil)
	equal(t, "status", e.Result("s", job).Status, schema.Cancelled)
	for _, request := range requests {
		resolved := first(e, "s", job, func(r *schema.ApprovalResolved) bool { return r.Approval == request.Approval })
		equal(t, "outcome", fmt.Sprint(resolved.Decision, " ", resolved.Cause), "deny turn_ended")
		rejected(e, "s", e.Send(subjects.Decide, "s", "allow "+request.Approval), schema.CodeNotFound)
	}
	e.Complete("s", "next")
	entries, _ := os.ReadDir(outside)
	equal(t, "files made", len(entries), 0)
}

func TestTokensFlowWhileAnApprovalIsPending(t *testing.T) {
	e := onCodex(t)
	asked := make(chan struct{})
	e.Model.On("talk", model.Spawn("the child asks"), model.All(model.Until(asked), model.Partial("still talking"), model.Hang))
	e.Model.On("the child asks", model.Escalate("true", "why"))
	job := e.Submit("s", "talk")
	first[*schema.ApprovalRequested](e, "s", job)
	close(asked)
	first[*schema.TokenMessage](e, "s", job)
	equal(t, "approvals resolved by then", len(all[*schema.ApprovalResolved](e, "s", job)), 0)
	e.Send(subjects.Cancel, "s", nil)
	equal(t, "status", e.Result("s", job).Status, schema.Cancelled)
}

func TestALateApproverStillAnswers(t *testing.T) {
	e := onFake(t)
	job := e.Submit("s", script.Ask(script.CommandApproval, script.AtOnce(3)))
	first[*schema.ApprovalQueued](e, "s", job)
	var heard atomic.Int32
	e.Approve(func(*schema.ApprovalRequested) any {
		if heard.Add(1) == 1 {
			return "defer"
		}
		return "allow"
	})
	// Until the other two are resolved, the one that is listed may be either of them.
	allowed := first[*schema.ApprovalResolved](e, "s", job)
	first(e, "s", job, func(r *schema.ApprovalResolved) bool { return r.Approval != allowed.Approval })
	var pending schema.Page[schema.PendingApproval]
	eventually(e, "one deferred approval", func() bool {
		e.Lookup("approvals", schema.ListQuery{Session: "s"}, &pending)
		return len(pending.Items) == 1
	})
	id := pending.Items[0].Approval
	rejected(e, "s", e.Send(subjects.Decide, "s", "allow"), schema.CodeInvalidInput, "approval")
	rejected(e, "other", e.Send(subjects.Decide, "other", "allow "+id), schema.CodeNotFound)
	e.Send(subjects.Decide, "s", schema.Reply{Approval: id, Decision: schema.Deny, By: "ada"})
	rejected(e, "s", e.Send(subjects.Decide, "s", "allow "+id), schema.CodeNotFound)
	contains(t, "replies", e.Result("s", job).Text, "accept", "decline")
	equal(t, "requests", len(all[*schema.ApprovalRequested](e, "s", job)), 3)
	equal(t, "by", first(e, "s", job, func(r *schema.ApprovalResolved) bool { return r.Approval == id }).By, "ada")
	equal(t, "requests heard", heard.Load(), 3)
}

func TestTheDecisionCancelStopsTheJob(t *testing.T) {
	e := onCodex(t)
	e.Approve(bridgetest.Always(`{"decision":"cancel","reason":"wrong way"}`))
	e.Model.On("ask", model.Escalate("true", "why"))
	failed(t, e.Run("s", "ask"), schema.CodeCancelled, "wrong way")
}

func TestAllowSessionStaysInItsSession(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	w := e.Start()
	var asked atomic.Int32
	e.Approve(func(*schema.ApprovalRequested) any { asked.Add(1); return "allow_session" })
	e.Model.On("same", model.Escalate("echo same", "why"), model.EchoTools)
	e.Model.On("different", model.Escalate("echo different", "why"), model.EchoTools)
	run := func(session string, job schema.Job, wantAsked int32) {
		t.Helper()
		contains(t, "output", e.Complete(session, job).Text, job.Prompt)
		equal(t, "times asked", asked.Swap(0), wantAsked)
	}
	run("s", schema.Job{Prompt: "same"}, 1)
	e.Stop(w)
	e.Start()
	run("s", schema.Job{Prompt: "same"}, 0)
	equal(t, "the repeat's cause", all[*schema.ApprovalResolved](e, "s", "")[1].Cause, schema.CausePolicy)
	run("s", schema.Job{Prompt: "different"}, 1)
	run("other", schema.Job{Prompt: "same"}, 1)
	run("s", schema.Job{Prompt: "same", Settings: schema.Settings{Sandbox: schema.ReadOnly}}, 1)
	rules, _ := filepath.Glob(filepath.Join(e.Config.Codex.Home, "rules", "*"))
	equal(t, "Codex's shared rules", len(rules), 0)
}

func TestSurprisesAreDenied(t *testing.T) {
	e := onFake(t)
	e.Approve(bridgetest.Always("allow"))
	for session, job := range map[string]schema.Job{
		"auto":   {Prompt: script.Ask(script.CommandApproval), Settings: schema.Settings{Mode: schema.ModeAuto}},
		"plan":   {Prompt: script.Ask(script.FileChangeApproval), Settings: schema.Settings{Mode: schema.ModePlan}},
		"thread": {Prompt: script.Ask(script.CommandApproval, script.ForeignThread)},
		"turn":   {Prompt: script.Ask(script.CommandApproval, script.ForeignTurn)},
	} {
		contains(t, session, e.Complete(session, job).Text, "decline")
	}
	equal(t, "cause", first[*schema.ApprovalResolved](e, "auto", "").Cause, schema.CausePolicy)
}

func TestAYesOrNoQuestionTakesADecision(t *testing.T) {
	e := onCodex(t, "features.default_mode_request_user_input = true")
	e.Approve(bridgetest.Always("allow"))
	for session, labels := range map[string][2]string{"yes-no": {"No", "Yes (Recommended)"}, "colours": {"Red", "Blue"}} {
		options, _ := json.Marshal([]schema.Option{{Label: labels[0], Description: "a"}, {Label: labels[1], Description: "b"}})
		e.Model.On(session, model.Call("message_user", "request_user_input", `{"questions":[{"id":"q","header":"H","question":"?","options":`+string(options)+`}]}`), model.EchoTools)
		equal(t, session+" answered", strings.Contains(e.Complete(session, session).Text, labels[1]), session == "yes-no")
	}
	contains(t, "why not", first[*schema.ApprovalResolved](e, "colours", "").Reason, "answers")
}

func TestCodexsOwnReviewerIsOnRecord(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	e.Start(func(c *bridge.Config) { c.Limits.Reviewer = policy.AutoReview })
	e.Model.Handle(model.Say(`{"outcome":"allow"}`))
	e.Model.On("ask", model.Escalate("echo reviewed", "why"), model.EchoTools)
	contains(t, "output", e.Complete("s", "ask").Text, "reviewed")
	contains(t, "request", first[*schema.ApprovalRequested](e, "s", "").Command, "echo reviewed")
	resolved := first[*schema.ApprovalResolved](e, "s", "")
	equal(t, "outcome", string(resolved.Decision)+" "+resolved.By, "allow auto_review")
}
