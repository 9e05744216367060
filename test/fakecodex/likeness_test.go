package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

// TestLikeTheRealCodex has the same conversation with both, and compares the
// order of notifications and requests, and the order of fields in every message.
func TestLikeTheRealCodex(t *testing.T) {
	t.Parallel()
	m := rig.Model(t)
	// The pause lets Codex see the command running, as it does all but the quickest.
	m.On("approve", model.Escalate("sleep 0.2", "why"), model.Say("ok"))
	m.On("fail", model.Fail("server_is_overloaded", "busy"))
	genuine := converse(open(t, rig.Codex(t).Native, rig.Home(t, m)), "approve", "fail")
	copied := converse(fake(t, rig.Dir(t)), script.Approve("marks", "a", time.Millisecond), script.Fail("serverOverloaded", "busy"))

	for i := range min(len(genuine), len(copied)) {
		if genuine[i] != copied[i] {
			t.Fatalf("message %d differs, after %s\nreal: %s\nfake: %s", i, genuine[max(0, i-1)], genuine[i], copied[i])
		}
	}
	assert.Equal(t, len(copied), len(genuine), "messages")
}

func converse(s *session, approve, fail string) []string {
	s.Call("account/read", `{}`)
	s.thread = s.StartThread(`{"sandbox":"read-only"}`)
	s.run("plain")

	turn := s.start(approve)
	request := s.Await(script.CommandApproval)
	s.Answer(request, `{"decision":"accept"}`)
	s.AwaitTurn()
	s.steer(turn, "too late")

	turn = s.start(approve)
	request = s.Await(script.CommandApproval)
	s.steer(turn, "and this")
	s.Answer(request, `{"decision":"decline"}`)
	s.AwaitTurn()

	turn = s.start(approve)
	s.Await(script.CommandApproval)
	s.callAndAwait("turn/interrupt", s.with(`"turnId":"`+turn+`"`), "serverRequest/resolved")

	s.run(fail)
	s.Call("thread/turns/list", s.with(`"limit":2`))
	s.Call("thread/items/list", s.with(`"limit":2`))
	s.Call("thread/loaded/list", `{}`)
	s.callAndAwait("thread/unsubscribe", s.with(), "thread/closed")
	s.callAndAwait("thread/resume", s.with(`"excludeTurns":true`, `"sandbox":"workspace-write"`), "thread/tokenUsage/updated")

	// Responses race with notifications, so they are compared apart.
	var stream, responses []string
	for _, l := range s.Log {
		switch {
		case l.Method == "":
			responses = append(responses, l.ReplyTo+" "+l.Error.Message+shape(l.Raw))
		case !slices.Contains(incidental, l.Method):
			stream = append(stream, shape(l.Raw))
		}
	}
	return append(stream, responses...)
}

// callAndAwait takes the response and the notification in either order.
func (s *session) callAndAwait(method, params, notification string) {
	s.t.Helper()
	seen := len(s.Log)
	s.Call(method, params)
	if !slices.ContainsFunc(s.Log[seen:], func(l rig.Line) bool { return l.Method == notification }) {
		s.Await(notification)
	}
}

// incidental notifications depend on the machine and on the model's name.
var incidental = []string{"configWarning", "warning", "remoteControl/status/changed", "thread/goal/cleared"}

var jsonStrings = regexp.MustCompile(`"(?:method|type|status|itemsView|phase)":"[^"]*"|"(?:[^"\\]|\\.)*":?`)

// shape keeps a message's keys in order, and the values that say what it is.
func shape(raw []byte) string {
	return strings.Join(slices.DeleteFunc(jsonStrings.FindAllString(string(raw), -1), func(token string) bool {
		return !strings.Contains(token, `":`) || strings.Contains(token, `\`)
	}), " ")
}
