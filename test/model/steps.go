package model

import "strings"

// Handler answers one model call. Codex calls the model again in the same turn
// only after a tool call, a steer or a retry.
type Handler func(*Request, *Reply)

// Echo answers with the last user text, unchanged.
func Echo(req *Request, r *Reply) { r.Say(req.LastUserText()) }

// EchoTools answers with what the tools have returned since the last user text.
func EchoTools(req *Request, r *Reply) { r.Say(strings.Join(req.ToolOutputs(), "\n")) }

// Hang begins the response and stays silent until Codex hangs up.
func Hang(req *Request, r *Reply) { Until(nil)(req, r) }

// Until begins the response and stays silent until release is closed or Codex
// hangs up. Use it inside All.
func Until(release <-chan struct{}) Handler {
	return func(req *Request, r *Reply) {
		r.Begin()
		select {
		case <-release:
		case <-req.Context().Done():
		}
	}
}

// All runs several handlers in one model call.
func All(handlers ...Handler) Handler {
	return func(req *Request, r *Reply) {
		for _, h := range handlers {
			h(req, r)
		}
	}
}

// Say is Reply.Say as a step.
func Say(deltas ...string) Handler { return Stream(FinalAnswer, deltas...) }

// Stream is Reply.Stream as a step.
func Stream(phase Phase, deltas ...string) Handler {
	return func(_ *Request, r *Reply) { r.Stream(phase, deltas...) }
}

// Partial streams a message that never completes. Follow it with Hang or Drop.
func Partial(deltas ...string) Handler {
	return func(_ *Request, r *Reply) { r.Message(FinalAnswer).Delta(deltas...) }
}

// Reason is Reply.Reason as a step.
func Reason(deltas ...string) Handler { return func(_ *Request, r *Reply) { r.Reason(deltas...) } }

// Call is Reply.Call as a step.
func Call(namespace, name string, args any) Handler {
	return func(_ *Request, r *Reply) { r.Call(namespace, name, args) }
}

// Exec is Reply.Exec as a step.
func Exec(command string) Handler { return func(_ *Request, r *Reply) { r.Exec(command) } }

// Escalate is Reply.Escalate as a step.
func Escalate(command, reason string) Handler {
	return func(_ *Request, r *Reply) { r.Escalate(command, reason) }
}

// Patch is Reply.Patch as a step.
func Patch(hunks ...string) Handler { return func(_ *Request, r *Reply) { r.Patch(hunks...) } }

// Spawn starts a sub-agent, whose prompt is the task.
func Spawn(task string) Handler {
	return Call("multi_agent_v1", "spawn_agent", map[string]string{"message": task})
}

// Use is Reply.Usage as a step. Use it inside All.
func Use(u Usage) Handler { return func(_ *Request, r *Reply) { r.Usage(u) } }

// Fail is Reply.Fail as a step.
func Fail(code, message string) Handler { return func(_ *Request, r *Reply) { r.Fail(code, message) } }

// Status is Reply.Status as a step.
func Status(code int, body string) Handler {
	return func(_ *Request, r *Reply) { r.Status(code, body) }
}

// Drop is Reply.Drop as a step.
func Drop(_ *Request, r *Reply) { r.Drop() }
