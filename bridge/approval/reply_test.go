package approval

import (
	"encoding/json"
	"testing"

	"github.com/turnbridge/turnbridge/schema"
)

func TestWhatAReplyMustHold(t *testing.T) {
	command := &schema.ApprovalRequested{Approval: "A", Kind: schema.KindCommand}
	question := func(labels ...string) *schema.ApprovalRequested {
		q := schema.Question{ID: "q"}
		for _, label := range labels {
			q.Options = append(q.Options, schema.Option{Label: label})
		}
		return &schema.ApprovalRequested{Kind: schema.KindQuestion, Questions: []schema.Question{q}}
	}
	for _, c := range []struct {
		request *schema.ApprovalRequested
		reply   string
		allows  bool
	}{
		{command, `allow a`, true},
		{command, `allow B`, false},
		{command, `{"answers":{"q":"yes"}}`, false},
		{question("Allow", "Deny"), `allow`, true},
		{question("Yes", "Yes, and more"), `allow`, false},
		{question("Yes", "No", "Later"), `allow`, false},
		{question("Yesterday", "Now"), `allow`, false},
		{question(), `{"answers":{"q":"blue"}}`, true},
		{question(), `{"answers":{"q":"blue","r":"red"}}`, false},
		{question(), `{"decision":"deny","answers":{"q":"blue"}}`, false},
	} {
		reply, err := schema.ParseReply(nil, []byte(c.reply))
		if err == nil {
			reply, err = fit(c.request, reply)
		}
		if got := err == nil && reply.Decision.Allows(); got != c.allows {
			t.Errorf("%s to %v: allows is %t (%v)", c.reply, c.request.Questions, got, err)
		}
	}
}

func TestSecretAnswersAreNotPublished(t *testing.T) {
	request := &schema.ApprovalRequested{Questions: []schema.Question{{ID: "user"}, {ID: "password", Secret: true}}}
	answers := map[string]schema.Answer{"user": {"ada"}, "password": {"hunter2"}}
	if got := shareable(request, answers); len(got) != 1 || got["user"] == nil || len(answers) != 2 {
		t.Errorf("got %v, and Codex gets %v", got, answers)
	}
}

func TestOnlyTheSameActionIsCovered(t *testing.T) {
	seen := map[string]string{}
	for body, covered := range map[string]bool{
		`{"kind":"command","command":"make","cwd":"/a"}`:                                true,
		`{"kind":"command","command":"make","cwd":"/b"}`:                                true,
		`{"kind":"command","command":"make","cwd":"/a","permissions":{"network":true}}`: true,
		`{"kind":"file_change","changes":[{"path":"/a","kind":"update"}]}`:              true,
		`{"kind":"file_change","changes":[{"path":"/a","kind":"delete"}]}`:              true,
		`{"kind":"mcp","mcp":{"server":"s","tool":"t","arguments":{"n":1}}}`:            true,
		`{"kind":"mcp","mcp":{"server":"s","tool":"t","arguments":{"n":2}}}`:            true,
		`{"kind":"mcp","mcp":{"server":"s","message":"Sure?"}}`:                         false,
		`{"kind":"command","command":"ma","truncated":true}`:                            false,
		`{"kind":"permissions","permissions":{}}`:                                       false,
	} {
		var request schema.ApprovalRequested
		if err := json.Unmarshal([]byte(body), &request); err != nil {
			t.Fatal(err)
		}
		action := Action(&request)
		if (action != "") != covered || (covered && seen[action] != "") {
			t.Errorf("%s is the action %q, as is %s", body, action, seen[action])
		}
		seen[action] = body
	}
}
