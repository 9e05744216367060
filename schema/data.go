package schema

import (
	"encoding/json"
	"time"
)

// Common is in the data of every event.
type Common struct {
	Agent     string `json:"agent,omitempty" jsonschema:"The sub-agent's thread, in a sub-agent's events."`
	Truncated bool   `json:"truncated,omitempty" jsonschema:"Something was cut. If the event has a dataref, the whole data is there."`
}

// Permissions are what a turn may do.
type Permissions struct {
	Mode    Mode    `json:"mode"`
	Sandbox Sandbox `json:"sandbox"`
	Network bool    `json:"network"`
}

// TurnStarted comes before every token, tool and approval event of its attempt.
type TurnStarted struct {
	Common
	Worker       string          `json:"worker"`
	Thread       string          `json:"thread"`
	Attempt      int             `json:"attempt"`
	Prompt       string          `json:"prompt"`
	Model        string          `json:"model"`
	Cwd          string          `json:"cwd"`
	Commit       string          `json:"commit,omitempty" jsonschema:"What the session's checkout started from."`
	CodexVersion string          `json:"codex_version"`
	Metadata     json.RawMessage `json:"metadata,omitempty"`
	Seq          uint64          `json:"seq" jsonschema:"The seq of the job's receipt."`
	Permissions
}

// Token is a piece of an item's text.
type Token struct {
	Common
	Item  string `json:"item"`
	Text  string `json:"text"`
	Phase string `json:"phase,omitempty" jsonschema:"In token.message: commentary or final_answer, where the model says."`
}

// TokenMessage is a piece of a message to the user.
type TokenMessage Token

// TokenReasoning is a piece of the model's reasoning.
type TokenReasoning Token

// TokenOutput is a piece of a tool's output or progress.
type TokenOutput Token

// MessageCompleted is a whole message.
type MessageCompleted struct {
	Common
	Item  string `json:"item"`
	Text  string `json:"text"`
	Phase string `json:"phase,omitempty" jsonschema:"commentary or final_answer, where the model says."`
}

// MessageDiscarded withdraws a message cut by a steer, retry or cancel.
type MessageDiscarded struct {
	Common
	Item string `json:"item"`
}

// The kinds of tool. Command, file change and MCP are kinds of approval too.
const (
	KindCommand     = "command"
	KindFileChange  = "file_change"
	KindMCP         = "mcp"
	KindWebSearch   = "web_search"
	KindDynamic     = "dynamic"
	KindAgent       = "agent"
	KindImage       = "image"
	KindPermissions = "permissions"
	KindQuestion    = "question"
)

// ToolStarted says that the agent is using a tool.
type ToolStarted struct {
	Common
	Item  string    `json:"item"`
	Kind  string    `json:"kind" jsonschema:"command, file_change, mcp, web_search, dynamic, agent, image, or a newer kind."`
	Name  string    `json:"name"`
	Input ToolInput `json:"input"`
}

// ToolInput holds the fields that the tool's kind has.
type ToolInput struct {
	Command   string          `json:"command,omitempty"`
	Cwd       string          `json:"cwd,omitempty"`
	Changes   []Change        `json:"changes,omitempty"`
	Arguments json.RawMessage `json:"arguments,omitempty"`
	Query     string          `json:"query,omitempty"`
	Prompt    string          `json:"prompt,omitempty"`
	Path      string          `json:"path,omitempty"`
}

// Change is a change to one file.
type Change struct {
	Path   string `json:"path"`
	Kind   string `json:"kind" jsonschema:"add, delete or update."`
	MoveTo string `json:"move_to,omitempty"`
	Diff   string `json:"diff" jsonschema:"A unified diff; for add and delete, the file's content."`
}

// MaxToolOutput is where a tool's output is cut in tool.completed, in characters.
const MaxToolOutput = 20_000

// ToolCompleted closes a ToolStarted.
type ToolCompleted struct {
	Common
	Item       string `json:"item"`
	Status     Status `json:"status"`
	ExitCode   *int   `json:"exit_code,omitempty"`
	Output     string `json:"output"`
	DurationMS int64  `json:"duration_ms"`
}

// PlanUpdated is the agent's plan as it now stands.
type PlanUpdated struct {
	Common
	Explanation string     `json:"explanation,omitempty"`
	Steps       []PlanStep `json:"steps"`
}

// PlanStep is one step of a plan.
type PlanStep struct {
	Step   string `json:"step"`
	Status string `json:"status" jsonschema:"pending, in_progress or completed."`
}

// DiffUpdated is the turn's patches so far, as one unified diff.
type DiffUpdated struct {
	Common
	Diff string `json:"diff"`
}

// UsageUpdated is what the job has used so far.
type UsageUpdated struct {
	Common
	Usage
}

// TurnRetrying says that a step failed and is tried again.
type TurnRetrying struct {
	Common
	Message string `json:"message"`
}

// TurnWarning is something worth knowing that does not end the turn.
type TurnWarning struct {
	Common
	Message string `json:"message"`
}

// ApprovalRequested asks whether something may happen.
type ApprovalRequested struct {
	Common
	Approval    string          `json:"approval" jsonschema:"Its id."`
	Kind        string          `json:"kind" jsonschema:"command, file_change, permissions, question or mcp."`
	Item        string          `json:"item,omitempty" jsonschema:"The tool that waits for it."`
	Reason      string          `json:"reason,omitempty" jsonschema:"The model's own words."`
	Deadline    time.Time       `json:"deadline"`
	Metadata    json.RawMessage `json:"metadata,omitempty"`
	Command     string          `json:"command,omitempty"`
	Cwd         string          `json:"cwd,omitempty"`
	Unsandboxed bool            `json:"unsandboxed,omitempty" jsonschema:"If allowed, the command runs outside the sandbox."`
	Changes     []Change        `json:"changes,omitempty"`
	Permissions json.RawMessage `json:"permissions,omitempty" jsonschema:"The permissions asked for, in Codex's form."`
	Questions   []Question      `json:"questions,omitempty"`
	MCP         *MCPRequest     `json:"mcp,omitempty"`
}

// Question is something that the model asks.
type Question struct {
	ID       string   `json:"id"`
	Header   string   `json:"header,omitempty"`
	Question string   `json:"question"`
	Options  []Option `json:"options,omitempty"`
	Secret   bool     `json:"secret,omitempty" jsonschema:"The answer is left out of approval.resolved."`
}

// Option is a suggested answer.
type Option struct {
	Label       string `json:"label"`
	Description string `json:"description,omitempty"`
}

// MCPRequest is a call of an MCP tool, or an MCP server's own question.
type MCPRequest struct {
	Server    string          `json:"server"`
	Message   string          `json:"message"`
	Tool      string          `json:"tool,omitempty" jsonschema:"Set when the request is to call this tool."`
	Arguments json.RawMessage `json:"arguments,omitempty"`
	Schema    json.RawMessage `json:"schema,omitempty" jsonschema:"The form that the reply's content fills in."`
	URL       string          `json:"url,omitempty"`
}

// ApprovalQueued says that nobody has answered live, and the request waits.
type ApprovalQueued struct {
	Common
	Approval string `json:"approval"`
}

// Cause is why an approval ended as it did.
type Cause string

// The causes.
const (
	CauseAnswered     Cause = "answered"
	CauseTimeout      Cause = "timeout"
	CauseInvalidReply Cause = "invalid_reply"
	CausePolicy       Cause = "policy"
	CauseTurnEnded    Cause = "turn_ended"
	CauseElsewhere    Cause = "answered_elsewhere"
)

// ApprovalResolved closes an ApprovalRequested.
type ApprovalResolved struct {
	Common
	Approval string            `json:"approval"`
	Decision Decision          `json:"decision,omitempty" jsonschema:"Absent only when another client of a shared Codex answered first."`
	Cause    Cause             `json:"cause"`
	By       string            `json:"by,omitempty"`
	Reason   string            `json:"reason,omitempty"`
	Answers  map[string]Answer `json:"answers,omitempty"`
}

// The ways in which a message reaches the model.
const (
	ViaSteer    = "steer"
	ViaNextTurn = "next_turn"
	ViaWake     = "wake"
)

// MailDelivered says that Codex has shown the message in the thread's history.
type MailDelivered struct {
	Common
	Message string `json:"message" jsonschema:"Its id."`
	Via     string `json:"via" jsonschema:"steer, next_turn or wake."`
	From    string `json:"from,omitempty"`
	Text    string `json:"text"`
}

// The reasons for which a message waits.
const (
	ReasonIdle            = "idle"
	ReasonNoSession       = "no_session"
	ReasonSteerRejected   = "steer_rejected"
	ReasonTurnEnded       = "turn_ended"
	ReasonNoDaemon        = "no_daemon"
	ReasonThreadNotLoaded = "thread_not_loaded"
)

// MailQueued says that the message waits in the mailbox.
type MailQueued struct {
	Common
	Message string `json:"message" jsonschema:"Its id."`
	Reason  string `json:"reason" jsonschema:"idle, no_session, steer_rejected, turn_ended, no_daemon, thread_not_loaded, or a newer reason."`
}

// SessionRestored says that a session goes on from its archive, or from the
// job's history.
type SessionRestored struct {
	Common
	History   string `json:"history" jsonschema:"complete, or rebuilt from the job's."`
	Workspace string `json:"workspace" jsonschema:"restored from the archive, or local."`
	From      string `json:"from,omitempty" jsonschema:"The worker that ran the session last."`
}

// InputRejected says that an input was not acted on.
type InputRejected struct {
	Common
	Subject string `json:"subject"`
	Code    Code   `json:"code"`
	Message string `json:"message"`
	ID      string `json:"id,omitempty" jsonschema:"The id that the input gave or named."`
	Seq     uint64 `json:"seq" jsonschema:"The seq of the input's receipt."`
}

// WorkerChange is a change in a worker's state.
type WorkerChange struct {
	Common
	Worker  string `json:"worker"`
	Version string `json:"version,omitempty"`
	Code    Code   `json:"code,omitempty" jsonschema:"Why intake is paused."`
	Message string `json:"message,omitempty"`
}

// WorkerStarted says that a worker takes jobs.
type WorkerStarted WorkerChange

// WorkerPaused says that a worker takes no jobs for now.
type WorkerPaused WorkerChange

// WorkerResumed says that a paused worker takes jobs again.
type WorkerResumed WorkerChange

// WorkerStopped says that a worker has drained.
type WorkerStopped WorkerChange

// CutText returns the first n characters of text, and whether it had more.
func CutText(text string, n int) (string, bool) {
	if len(text) > n {
		for at := range text {
			if n--; n < 0 {
				return text[:at], true
			}
		}
	}
	return text, false
}
