package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

// question is a request to the client.
type question struct {
	t      *turn
	id     int
	method string
	thread string
	item   *script.Item // what it asks approval for, if that is an item
	sent   time.Time
	reply  *script.Reply
}

// asking is the !ask directive.
type asking struct {
	method                     string
	atOnce, rounds             int
	foreignThread, foreignTurn bool
}

func (k asking) run(t *turn) {
	var replies []*script.Reply
	for range k.rounds {
		questions := make([]*question, k.atOnce)
		for i := range questions {
			questions[i] = t.ask(k, "echo asked")
		}
		t.awaitReplies(questions...)
		for _, q := range questions {
			q.settle()
			replies = append(replies, q.reply)
		}
		if !t.live() {
			return
		}
	}
	t.say(finalAnswer, strings.TrimSpace(string(encode(replies))))
}

func (t *turn) approve(e effect) {
	q := t.ask(asking{method: script.CommandApproval}, "effect "+e.tag)
	t.awaitReplies(q)
	if t.live() && q.accepted() {
		t.execute(q.item, e)
		return
	}
	q.settle()
	if t.live() {
		t.endCall()
	}
}

func (t *turn) ask(k asking, command string) *question {
	q := &question{t: t, id: t.s.nextID, method: k.method, thread: t.th.id}
	t.s.nextID++
	t.s.asked[q.id] = q
	t.questions = append(t.questions, q)

	turnID := t.id
	it := &script.Item{ID: t.itemID("call"), Command: command, Cwd: t.th.cwd, StartedAtMs: nowMs()}
	switch {
	case k.foreignThread:
		q.thread, turnID = newID(), newID()
	case k.foreignTurn:
		turnID = newID()
	case k.method == script.CommandApproval:
		it = t.startCommand(command, true)
		q.item = it
	case k.method == script.FileChangeApproval:
		it.Type, it.Status = script.FileChange, inProgress
		q.item = t.start(it)
	}
	if waiting := waitingStatus(k.method); !k.foreignThread && t.th.status != waiting {
		t.th.setStatus(waiting)
	}
	t.s.send(`{"method":%s,"id":%d,"params":%s}`, quote(k.method), q.id, requestJSON(k.method, q.thread, turnID, it))
	q.sent = time.Now()
	t.s.flush()
	return q
}

func waitingStatus(method string) string {
	switch method {
	case script.CommandApproval, script.FileChangeApproval, script.PermissionsApproval, script.Elicitation:
		return `{"type":"active","activeFlags":["waitingOnApproval"]}`
	case script.UserInput:
		return `{"type":"active","activeFlags":["waitingOnUserInput"]}`
	default:
		return active
	}
}

func (t *turn) awaitReplies(questions ...*question) {
	open := func(q *question) bool { return q.reply == nil }
	if t.wait(func() bool { return !slices.ContainsFunc(questions, open) }) {
		t.questions = nil
		if t.th.status != active {
			t.th.setStatus(active)
		}
	}
}

// answered takes the client's reply. A late or repeated one is ignored.
func (s *server) answered(m *message) {
	id, err := strconv.Atoi(string(m.ID))
	q := s.asked[id]
	if err != nil || q == nil {
		return
	}
	q.reply = &script.Reply{Result: m.Result, Error: m.Error, Took: m.received.Sub(q.sent)}
	q.resolve()
	if q.item != nil && q.decision() == "cancel" {
		q.t.end(aborted)
	}
	q.t.signal()
}

func (q *question) resolve() {
	if q.t.s.asked[q.id] == nil {
		return
	}
	delete(q.t.s.asked, q.id)
	if !slices.Contains([]string{script.ToolCall, script.TokenRefresh, script.Attestation}, q.method) {
		q.t.th.notify("serverRequest/resolved", `{"threadId":"%s","requestId":%d}`, q.thread, q.id)
	}
}

// decision is the reply's word, or the name of the variant that it holds.
func (q *question) decision() string {
	var result struct{ Decision any }
	if q.reply == nil || json.Unmarshal(q.reply.Result, &result) != nil {
		return ""
	}
	variants, _ := result.Decision.(map[string]any)
	for name := range variants {
		return name
	}
	word, _ := result.Decision.(string)
	return word
}

func (q *question) accepted() bool {
	return slices.Contains([]string{"accept", "acceptForSession", "acceptWithExecpolicyAmendment"}, q.decision())
}

// settle completes the question's item without any effect.
func (q *question) settle() {
	it, t := q.item, q.t
	switch {
	case it == nil:
	case !t.live() && it.Type == script.FileChange: // Codex never completes it
	case !t.live() || !q.accepted():
		it.Status = declined
		t.complete(it)
	case it.Type == script.FileChange:
		it.Status = completed
		t.complete(it)
	default:
		t.s.assignProcess(it)
		t.completeCommand(it, 0)
	}
}

func requestJSON(method, thread, turn string, it *script.Item) string {
	scope := fmt.Sprintf(`"threadId":"%s","turnId":"%s"`, thread, turn)
	item := fmt.Sprintf(`%s,"itemId":"%s"`, scope, it.ID)
	legacy := fmt.Sprintf(`"conversationId":"%s","callId":"%s"`, thread, it.ID)
	cwd := quote(it.Cwd)
	switch method {
	case script.CommandApproval:
		command, actions := commandJSON(it)
		return fmt.Sprintf(`{"kind":"command",%s,"startedAtMs":%d,"environmentId":"local","reason":"scripted","command":%s,"cwd":%s,`+
			`"commandActions":%s,"proposedExecpolicyAmendment":%s,"availableDecisions":["accept",`+
			`{"acceptWithExecpolicyAmendment":{"execpolicy_amendment":%[6]s}},"cancel"]}`,
			item, it.StartedAtMs, command, cwd, actions, list(strings.Fields(it.Command), quote))
	case script.FileChangeApproval:
		return fmt.Sprintf(`{%s,"startedAtMs":%d,"reason":null,"grantRoot":null}`, item, it.StartedAtMs)
	case script.PermissionsApproval:
		return fmt.Sprintf(`{%s,"environmentId":"local","startedAtMs":%d,"cwd":%s,"reason":"scripted",`+
			`"permissions":{"network":null,"fileSystem":{"read":null,"write":[%[3]s]}}}`, item, it.StartedAtMs, cwd)
	case script.UserInput:
		return `{` + item + `,"questions":[{"id":"q","header":"Choice","question":"Which one?","isOther":true,"isSecret":false,` +
			`"options":[{"label":"A","description":"The first"},{"label":"B","description":"The second"}]}],"isBlocking":true,"autoResolutionMs":null}`
	case script.Elicitation:
		return `{` + scope + `,"serverName":"scripted","mode":"form","_meta":{"codex_approval_kind":"mcp_tool_call"},` +
			`"message":"Allow the tool?","requestedSchema":{"type":"object","properties":{}}}`
	case script.ToolCall:
		return fmt.Sprintf(`{%s,"callId":"%s","namespace":null,"tool":"lookup","arguments":{}}`, scope, it.ID)
	case script.TokenRefresh:
		return `{"reason":"unauthorized","previousAccountId":null}`
	case script.Attestation:
		return `{}`
	case script.LegacyPatchApproval:
		return fmt.Sprintf(`{%s,"fileChanges":{%s:{"type":"add","content":"hi\n"}},"reason":"scripted","grantRoot":null}`,
			legacy, quote(filepath.Join(it.Cwd, "asked.txt")))
	case script.LegacyExecApproval:
		return fmt.Sprintf(`{%s,"approvalId":null,"command":%s,"cwd":%s,"reason":"scripted","parsedCmd":[{"type":"unknown","cmd":%s}]}`,
			legacy, list(strings.Fields(it.Command), quote), cwd, quote(it.Command))
	default:
		return `{` + item + `}`
	}
}
