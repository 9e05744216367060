package codex

import (
	"encoding/json"
	"strings"
)

// Values of [Item.Type]. A newer Codex may send others.
const (
	ItemUserMessage       = "userMessage"
	ItemAgentMessage      = "agentMessage"
	ItemReasoning         = "reasoning"
	ItemPlan              = "plan"
	ItemCommand           = "commandExecution"
	ItemFileChange        = "fileChange"
	ItemMCPToolCall       = "mcpToolCall"
	ItemDynamicToolCall   = "dynamicToolCall"
	ItemAgentToolCall     = "collabAgentToolCall"
	ItemSubAgentActivity  = "subAgentActivity"
	ItemWebSearch         = "webSearch"
	ItemImageView         = "imageView"
	ItemImageGeneration   = "imageGeneration"
	ItemSleep             = "sleep"
	ItemContextCompaction = "contextCompaction"
)

// Values of [Turn.Status] and [Item.Status].
const (
	StatusInProgress  = "inProgress"
	StatusCompleted   = "completed"
	StatusFailed      = "failed"
	StatusInterrupted = "interrupted"
	StatusDeclined    = "declined"
)

// Values of [Item.Phase]. Some models give none.
const (
	PhaseCommentary  = "commentary"
	PhaseFinalAnswer = "final_answer"
)

// Item is one step of a turn. Type says which other fields are set. A started
// item may never complete, and may complete after its turn has.
type Item struct {
	ID         string `json:"id"`
	Type       string `json:"type"`
	Status     string `json:"status"`
	DurationMs int64  `json:"durationMs"`

	// A user's message. ClientID is the id given to StartTurn or Steer.
	ClientID string          `json:"clientId"`
	Content  json.RawMessage `json:"content"`

	// An agent's message, a plan or reasoning. Delivery is "async" for a note
	// in mid-turn, which is not the answer whatever its Phase.
	Text     string   `json:"text"`
	Phase    string   `json:"phase"`
	Delivery string   `json:"delivery"`
	Summary  []string `json:"summary"`

	// A command.
	Command   string `json:"command"`
	Cwd       string `json:"cwd"`
	Output    string `json:"aggregatedOutput"`
	ExitCode  *int   `json:"exitCode"`
	ProcessID string `json:"processId"`

	// A file change.
	Changes []FileChange `json:"changes"`

	// A call of an MCP, dynamic or agent tool.
	Server       string          `json:"server"`
	Namespace    string          `json:"namespace"`
	Tool         string          `json:"tool"`
	Arguments    json.RawMessage `json:"arguments"`
	Result       json.RawMessage `json:"result"`
	Error        *ToolError      `json:"error"`
	ContentItems json.RawMessage `json:"contentItems"`
	Success      *bool           `json:"success"`

	// Sub-agents.
	Prompt            string          `json:"prompt"`
	Model             string          `json:"model"`
	ReceiverThreadIDs []string        `json:"receiverThreadIds"`
	AgentsStates      json.RawMessage `json:"agentsStates"`
	AgentThreadID     string          `json:"agentThreadId"`
	AgentPath         string          `json:"agentPath"`
	Kind              string          `json:"kind"`

	// A web search, and images.
	Query         string          `json:"query"`
	Action        json.RawMessage `json:"action"`
	Path          string          `json:"path"`
	RevisedPrompt string          `json:"revisedPrompt"`
	SavedPath     string          `json:"savedPath"`
}

// UserText returns the text parts of a user's message, joined by newlines.
func (it *Item) UserText() string {
	var parts []Input
	if it.Type != ItemUserMessage || decode(it.Content, &parts) != nil {
		return ""
	}
	var texts []string
	for _, part := range parts {
		if part.Type == "text" {
			texts = append(texts, part.Text)
		}
	}
	return strings.Join(texts, "\n")
}

// ToolError is why an MCP tool failed.
type ToolError struct {
	Message string `json:"message"`
}

// FileChange is one file of a patch.
type FileChange struct {
	Path string     `json:"path"`
	Kind ChangeKind `json:"kind"`
	Diff string     `json:"diff"`
}

// ChangeKind has the Type "add", "delete" or "update".
type ChangeKind struct {
	Type     string `json:"type"`
	MovePath string `json:"move_path"`
}

// Turn is one exchange in a thread. In events, Items is only a summary.
type Turn struct {
	ID         string     `json:"id"`
	RootTurnID string     `json:"rootTurnId"` // For a sub-agent, the turn that caused this one.
	Status     string     `json:"status"`
	Error      *TurnError `json:"error"`
	Items      []Item     `json:"items"`
	DurationMs int64      `json:"durationMs"`
}

// TurnError is why a turn failed or is being retried.
type TurnError struct {
	Message string    `json:"message"`
	Details string    `json:"additionalDetails"`
	Info    ErrorInfo `json:"codexErrorInfo"`
}

func (e *TurnError) Error() string { return e.Message }

// ErrorInfo classifies a [TurnError]. A refused login is usually
// "httpConnectionFailed" with the status 401, not "unauthorized".
type ErrorInfo struct {
	Kind       string // Such as "contextWindowExceeded" or "usageLimitExceeded"; may be empty.
	HTTPStatus int    // The model provider's, or 0.
}

// UnmarshalJSON reads both of Codex's forms, "kind" and {"kind":{"httpStatusCode":N}}.
func (e *ErrorInfo) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &e.Kind) == nil {
		return nil
	}
	var kinds map[string]struct {
		Status int `json:"httpStatusCode"`
	}
	_ = json.Unmarshal(data, &kinds) // A third form must not cost the turn its end.
	for kind, detail := range kinds {
		e.Kind, e.HTTPStatus = kind, detail.Status
	}
	return nil
}

// Usage holds a thread's token counts. Codex repeats old figures after a
// resume or an interrupt, so a turn's own use is a difference of Total.
type Usage struct {
	Last          Tokens `json:"last"`
	Total         Tokens `json:"total"`
	ContextWindow int64  `json:"modelContextWindow"`
}

// Tokens counts tokens by kind.
type Tokens struct {
	Input       int64 `json:"inputTokens"`
	CachedInput int64 `json:"cachedInputTokens"`
	Output      int64 `json:"outputTokens"`
	Reasoning   int64 `json:"reasoningOutputTokens"`
	Total       int64 `json:"totalTokens"`
}
