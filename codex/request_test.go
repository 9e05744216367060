package codex

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/rig"
)

const someIDs = `"threadId":"t","turnId":"u","itemId":"i","startedAtMs":1,`

var someRequests = []struct {
	method, params, replyType string
	details                   RequestDetails
	replies                   [3]string
}{
	{
		methodCommand, someIDs + `"command":"ls","cwd":"/w","reason":"r","additionalPermissions":null,"proposedExecpolicyAmendment":["ls"]`,
		"CommandExecutionRequestApprovalResponse", RequestDetails{Command: "ls", Cwd: "/w", Reason: "r"},
		[3]string{`{"decision":"accept"}`, `{"decision":"decline"}`, `{"decision":"cancel"}`},
	},
	{
		methodFileChange, someIDs + `"grantRoot":"/g"`, "FileChangeRequestApprovalResponse", RequestDetails{GrantRoot: "/g"},
		[3]string{`{"decision":"accept"}`, `{"decision":"decline"}`, `{"decision":"cancel"}`},
	},
	{
		methodPermissions, someIDs + `"cwd":"/w","permissions":{"fileSystem":{"write":["/d"]}}`,
		"PermissionsRequestApprovalResponse", RequestDetails{Cwd: "/w", Permissions: json.RawMessage(`{"fileSystem":{"write":["/d"]}}`)},
		[3]string{`{"permissions":{"fileSystem":{"write":["/d"]}},"scope":"turn"}`, `{"permissions":{},"scope":"turn"}`, `{"permissions":{},"scope":"turn"}`},
	},
	{
		methodUserInput, someIDs + `"isBlocking":true,"questions":[{"id":"q","header":"h","question":"?"}]`,
		"ToolRequestUserInputResponse", RequestDetails{Questions: []Question{{ID: "q", Header: "h", Question: "?"}}},
		[3]string{`{"answers":{"q":{"answers":["A"]}}}`, `{"answers":{}}`, `{"answers":{}}`},
	},
	{
		methodElicitation, `"threadId":"t","serverName":"s","mode":"form","message":"m","requestedSchema":{"type":"object","properties":{}},"_meta":{"codex_approval_kind":"mcp_tool_call"}`,
		"McpServerElicitationRequestResponse", RequestDetails{
			Server: "s", Mode: "form", Message: "m", ToolCall: true,
			RequestedSchema: json.RawMessage(`{"type":"object","properties":{}}`), Meta: json.RawMessage(`{"codex_approval_kind":"mcp_tool_call"}`),
		},
		[3]string{`{"action":"accept","content":{"a":1}}`, `{"action":"decline"}`, `{"action":"cancel"}`},
	},
	{
		methodOldCommand, `"conversationId":"t","callId":"i","command":["rm","a b"],"cwd":"/w","parsedCmd":[]`,
		"ExecCommandApprovalResponse", RequestDetails{Command: "rm 'a b'", Cwd: "/w"},
		[3]string{`{"decision":"approved"}`, `{"decision":{"denied":{"rejection":"denied by the client"}}}`, `{"decision":"abort"}`},
	},
	{
		methodOldPatch, `"conversationId":"t","callId":"i","fileChanges":{"b":{"type":"add","content":"x"},"a":{"type":"update","unified_diff":"d","move_path":"c"}}`,
		"ApplyPatchApprovalResponse", RequestDetails{Changes: []FileChange{{"a", ChangeKind{"update", "c"}, "d"}, {"b", ChangeKind{Type: "add"}, "x"}}},
		[3]string{`{"decision":"approved"}`, `{"decision":{"denied":{"rejection":"denied by the client"}}}`, `{"decision":"abort"}`},
	},
}

func TestEachRequestGetsOneReplyInItsOwnShape(t *testing.T) {
	overBoth(t, Options{}, func(t *testing.T, c *Client, p *peer) {
		schema := rig.Schema(t)
		answer := Answer{Answers: map[string][]string{"q": {"A"}}, Content: json.RawMessage(`{"a":1}`)}
		for i, test := range someRequests {
			line := fmt.Sprintf(`{"id":%d,"method":%q,"params":{%s}}`, i, test.method, test.params)
			assert.OK(t, schema.Validate("ServerRequest", []byte(line)))
			wantReply := func(v verdict) {
				m := p.expect("")
				wantEqual(t, string(m.ID)+" "+string(m.Result), fmt.Sprint(i)+" "+test.replies[v])
				assert.OK(t, schema.Validate(test.replyType, m.Result))
			}
			p.send("%s", line) // Nobody is subscribed.
			wantReply(deny)

			f := subscribe(t, c, "t")
			for v := range verdict(3) {
				p.send("%s", line)
				req := f.until(Requested).Request
				wantEqual(t, req.RequestDetails, test.details)
				ways := []func() bool{allow: func() bool { return req.Allow(answer) }, deny: req.Deny, cancel: req.Cancel}
				wantEqual(t, []bool{ways[v](), ways[allow](), ways[deny]()}, []bool{true, false, false})
				wantReply(v)
			}
			p.send("%s", line)
			req := f.until(Requested).Request
			f.Close()
			wantReply(deny)
			wantEqual(t, req.Allow(answer), false)
		}
		p.settle(c)
	})
}

var unanswerable = []string{
	`{"id":"a","method":"item/tool/call","params":{"threadId":"t"}}`,
	`{"id":"a","method":"from/theFuture"}`,
	`{"id":"a","method":"` + methodCommand + `","params":{"threadId":"t","command":["not","a","string"]}}`,
	`{"id":"a","method":"` + methodCommand + `","params":[]}`,
}

func TestOtherRequestsAreRefusedAtOnce(t *testing.T) {
	overBoth(t, Options{}, func(t *testing.T, c *Client, p *peer) {
		subscribe(t, c, "t")
		for _, line := range unanswerable {
			p.send("%s", line)
			if m := p.expect(""); string(m.ID) != `"a"` || m.Error == nil {
				t.Fatalf("%s got %+v", line, m)
			}
		}
	})
}

func TestSharedServersRequestsAreLeftAlone(t *testing.T) {
	overBoth(t, Options{Shared: true}, func(t *testing.T, c *Client, p *peer) {
		f := subscribe(t, c, "t")
		for _, line := range unanswerable {
			p.send("%s", line)
		}
		p.askCommand(0, "somebody else's")
		p.askCommand(1, "t")
		p.askCommand(1, "t") // As after a resume.
		p.notify(RequestResolved, "t", `"requestId":1`)
		req := f.until(Requested).Request
		resolved := f.until(Requested, RequestResolved)
		if resolved.Kind != RequestResolved || resolved.Request != req || req.Allow(Answer{}) {
			t.Fatalf("a request that another client answered is still open: %+v", resolved)
		}
		p.askCommand(2, "t")
		f.until(Requested)
		f.Close()
		p.settle(c)
	})
}

func TestContentThatIsNotJSONDenies(t *testing.T) {
	overBoth(t, Options{}, func(t *testing.T, c *Client, p *peer) {
		f := subscribe(t, c, "t")
		p.send(`{"id":0,"method":%q,"params":{"threadId":"t"}}`, methodElicitation)
		wantEqual(t, f.until(Requested).Request.Allow(Answer{Content: []byte("{")}), false)
		wantEqual(t, string(p.expect("").Result), `{"action":"decline"}`)
	})
}
