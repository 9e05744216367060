package schema

import (
	"encoding/json"
	"fmt"
)

// Status is how a job or a tool ended.
type Status string

// A job is Completed, Failed or Cancelled; a tool is Completed, Failed,
// Declined or Aborted.
const (
	Completed Status = "completed"
	Failed    Status = "failed"
	Cancelled Status = "cancelled"
	Declined  Status = "declined"
	Aborted   Status = "aborted"
)

// Code names the cause of a failure.
type Code string

// The codes in a job's result.
const (
	CodeInvalidJob           Code = "invalid_job"
	CodeForbidden            Code = "forbidden"
	CodeExpired              Code = "expired"
	CodeCancelled            Code = "cancelled"
	CodeInvalidOutput        Code = "invalid_output"
	CodeWorkerShutdown       Code = "worker_shutdown"
	CodeTimeout              Code = "timeout"
	CodeStalled              Code = "stalled"
	CodeBudgetExceeded       Code = "budget_exceeded"
	CodeModelError           Code = "model_error"
	CodeAuthFailed           Code = "auth_failed"
	CodeUsageLimit           Code = "usage_limit"
	CodeContextExceeded      Code = "context_exceeded"
	CodeCodexExited          Code = "codex_exited"
	CodeCodexError           Code = "codex_error"
	CodeWorkerLost           Code = "worker_lost"
	CodeHistoryLost          Code = "history_lost"
	CodeArchiveFailed        Code = "archive_failed"
	CodeWorkspaceUnavailable Code = "workspace_unavailable"
	CodeSetupFailed          Code = "setup_failed"
)

// The codes in input.rejected and in a look-up's error.
const (
	CodeDuplicate      Code = "duplicate"
	CodeIDConflict     Code = "id_conflict"
	CodeInvalidInput   Code = "invalid_input"
	CodeInvalidSession Code = "invalid_session"
	CodeMailboxFull    Code = "mailbox_full"
	CodeNotFound       Code = "not_found"
	CodeUnavailable    Code = "unavailable"
)

// Error is a failure as users see it.
type Error struct {
	Code      Code   `json:"code"`
	Message   string `json:"message"`
	Retryable bool   `json:"retryable" jsonschema:"Whether the same job may succeed if it is sent again."`
}

// Errorf makes an Error whose Retryable follows from its code.
func Errorf(code Code, format string, args ...any) *Error {
	e := &Error{Code: code, Message: fmt.Sprintf(format, args...)}
	switch code {
	case CodeWorkerShutdown, CodeWorkerLost, CodeCodexExited, CodeStalled, CodeUsageLimit,
		CodeAuthFailed, CodeExpired, CodeInvalidOutput, CodeUnavailable:
		e.Retryable = true
	}
	return e
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }

// Usage counts tokens.
type Usage struct {
	InputTokens       int64 `json:"input_tokens"`
	CachedInputTokens int64 `json:"cached_input_tokens"`
	OutputTokens      int64 `json:"output_tokens"`
	ReasoningTokens   int64 `json:"reasoning_tokens"`
	TotalTokens       int64 `json:"total_tokens"`
}

// Plus returns u with other added factor times.
func (u Usage) Plus(factor int64, other Usage) Usage {
	return Usage{
		InputTokens:       u.InputTokens + factor*other.InputTokens,
		CachedInputTokens: u.CachedInputTokens + factor*other.CachedInputTokens,
		OutputTokens:      u.OutputTokens + factor*other.OutputTokens,
		ReasoningTokens:   u.ReasoningTokens + factor*other.ReasoningTokens,
		TotalTokens:       u.TotalTokens + factor*other.TotalTokens,
	}
}

// TurnFinished is a job's result and its last event. Each job has exactly one.
type TurnFinished struct {
	Common
	Status     Status          `json:"status"`
	Text       string          `json:"text" jsonschema:"The final answer."`
	Output     json.RawMessage `json:"output,omitempty" jsonschema:"The answer parsed, if the job had an output_schema."`
	Usage      Usage           `json:"usage" jsonschema:"This job's own, sub-agents included."`
	Error      *Error          `json:"error,omitempty" jsonschema:"Why the job failed or was cancelled."`
	DurationMS int64           `json:"duration_ms"`
	Metadata   json.RawMessage `json:"metadata,omitempty"`
	Seq        uint64          `json:"seq" jsonschema:"The seq of the job's receipt."`
}
