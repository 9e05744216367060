package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// session is an app-server with one thread.
type session struct {
	*rig.AppServer
	t            testing.TB
	home, thread string
}

func open(t testing.TB, bin, home string) *session {
	t.Helper()
	return &session{AppServer: rig.StartAppServer(t, bin, home, "-c", "thread_unload_delay_secs=0"), t: t, home: home}
}

// fake starts the program, and checks all that it sent against Codex's schema
// when the test ends.
func fake(t *testing.T, home string) *session {
	t.Helper()
	s := open(t, rig.Build(t, script.Package), home)
	t.Cleanup(s.validate)
	return s
}

func setup(t *testing.T) *session {
	t.Helper()
	t.Parallel()
	s := fake(t, rig.Dir(t))
	s.thread = s.StartThread(`{}`)
	return s
}

var resultTypes = map[string]string{
	"initialize": "Initialize", "config/read": "ConfigRead", "model/list": "ModelList", "account/read": "GetAccount",
	"thread/start": "ThreadStart", "thread/resume": "ThreadResume", "thread/read": "ThreadRead",
	"thread/unsubscribe": "ThreadUnsubscribe", "thread/inject_items": "ThreadInjectItems",
	"thread/turns/list": "ThreadTurnsList", "thread/items/list": "ThreadItemsList", "thread/loaded/list": "ThreadLoadedList",
	"thread/backgroundTerminals/list":      "ThreadBackgroundTerminalsList",
	"thread/backgroundTerminals/clean":     "ThreadBackgroundTerminalsClean",
	"thread/backgroundTerminals/terminate": "ThreadBackgroundTerminalsTerminate",
	"turn/start":                           "TurnStart", "turn/steer": "TurnSteer", "turn/interrupt": "TurnInterrupt",
}

func (s *session) violations() (errs []error) {
	for _, l := range s.Log {
		definition, data := "ServerNotification", l.Raw
		switch {
		case l.Method != "" && l.ID != nil:
			definition = "ServerRequest"
		case l.Result != nil:
			definition, data = resultTypes[l.ReplyTo]+"Response", l.Result
		case l.ReplyTo != "":
			definition = "JSONRPCError"
		}
		if err := rig.Schema(s.t).Validate(definition, data); err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

func (s *session) validate() {
	for _, err := range s.violations() {
		s.t.Errorf("%.3000s", err)
	}
}

// with returns params that name the thread, and the other fields given.
func (s *session) with(fields ...string) string {
	return "{" + strings.Join(append(fields, fmt.Sprintf(`"threadId":%q`, s.thread)), ",") + "}"
}

func (s *session) start(lines ...string) string { return s.StartTurn(s.thread, script.Join(lines...)) }

func (s *session) run(lines ...string) rig.Turn {
	s.t.Helper()
	s.start(lines...)
	return s.AwaitTurn()
}

func (s *session) steer(turn, text string) rig.Line {
	s.t.Helper()
	return s.Try("turn/steer", s.with(`"expectedTurnId":"`+turn+`"`, `"clientUserMessageId":"steer"`, `"input":`+rig.Input(text)))
}

func (s *session) interrupt(turn string) rig.Line {
	s.t.Helper()
	return s.Try("turn/interrupt", s.with(`"turnId":"`+turn+`"`))
}

func (s *session) awaitText(method, text string) {
	s.t.Helper()
	s.Until(func(l rig.Line) bool { return l.Method == method && strings.Contains(string(l.Params), text) })
}

func (s *session) saw(method string) bool {
	return slices.ContainsFunc(s.Log, func(l rig.Line) bool { return l.Method == method })
}

func (s *session) deltas(method string) (deltas []string) {
	for _, l := range s.Log {
		if l.Method == method {
			deltas = append(deltas, rig.Decode[struct{ Delta string }](s.t, l.Params).Delta)
		}
	}
	return deltas
}

type listing struct {
	Data       []json.RawMessage
	NextCursor string
}

func (s *session) list(method string, fields ...string) listing {
	s.t.Helper()
	return rig.Decode[listing](s.t, s.Call(method, s.with(fields...)))
}
