package codex

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	fastjson "github.com/goccy/go-json"
)

// EventKind says what an [Event] is. Except for the last two, it is the name
// of Codex's notification.
type EventKind string

// The kinds of event, each with the fields that it sets beside ThreadID and,
// where Codex gives one, TurnID.
const (
	TurnStarted   EventKind = "turn/started"   // Turn
	TurnCompleted EventKind = "turn/completed" // Turn, whatever its status
	ItemStarted   EventKind = "item/started"   // ItemID, Item
	ItemCompleted EventKind = "item/completed" // ItemID, Item

	MessageDelta          EventKind = "item/agentMessage/delta"           // ItemID, Text
	ReasoningSummaryDelta EventKind = "item/reasoning/summaryTextDelta"   // ItemID, Text, Index
	ReasoningDelta        EventKind = "item/reasoning/textDelta"          // ItemID, Text, Index
	PlanDelta             EventKind = "item/plan/delta"                   // ItemID, Text
	CommandOutputDelta    EventKind = "item/commandExecution/outputDelta" // ItemID, Text
	FileOutputDelta       EventKind = "item/fileChange/outputDelta"       // ItemID, Text
	MCPProgress           EventKind = "item/mcpToolCall/progress"         // ItemID, Text; whole messages, never joined

	PlanUpdated     EventKind = "turn/plan/updated"                 // Plan, Text (the explanation)
	DiffUpdated     EventKind = "turn/diff/updated"                 // Text
	UsageUpdated    EventKind = "thread/tokenUsage/updated"         // Usage
	ErrorReported   EventKind = "error"                             // Error, WillRetry; only TurnCompleted ends a turn
	Warning         EventKind = "warning"                           // Text
	GuardianWarning EventKind = "guardianWarning"                   // Text
	ModelRerouted   EventKind = "model/rerouted"                    // Text
	ReviewStarted   EventKind = "item/autoApprovalReview/started"   // Review, ItemID
	ReviewCompleted EventKind = "item/autoApprovalReview/completed" // Review, ItemID
	RequestResolved EventKind = "serverRequest/resolved"            // RequestID; Request if this client had not answered it
	StatusChanged   EventKind = "thread/status/changed"             // Status
	SettingsUpdated EventKind = "thread/settings/updated"           // Settings
	ThreadClosed    EventKind = "thread/closed"

	// Requested carries a Request that waits for its answer, and its ItemID.
	Requested EventKind = "request"
	// Oversize stands for a line past [Options.MaxLine]. Method names it. The
	// fields are those of that method's event, with every long value left empty.
	// If it was a request, it has been refused, unless the server is shared.
	Oversize EventKind = "oversize"
)

// IsDelta reports whether events of this kind are pieces of one text, which the queue joins.
func (k EventKind) IsDelta() bool {
	switch k {
	case MessageDelta, ReasoningSummaryDelta, ReasoningDelta, PlanDelta, CommandOutputDelta, FileOutputDelta:
		return true
	}
	return false
}

// Event is one thing that happened in a thread. The pointers that its Kind names are never nil.
type Event struct {
	Kind     EventKind
	ThreadID string // Differs from the subscription's for a sub-agent.
	TurnID   string
	ItemID   string
	Text     string
	Index    int // The part of a reasoning item that Text belongs to.

	Turn      *Turn
	Item      *Item
	Plan      []PlanStep
	Usage     *Usage
	Error     *TurnError
	WillRetry bool
	Review    *Review
	Status    *ThreadStatus
	Settings  *Settings
	Request   *Request
	RequestID string
	Method    string
}

// PlanStep has the Status "pending", "inProgress" or "completed".
type PlanStep struct {
	Step   string `json:"step"`
	Status string `json:"status"`
}

// Review is the verdict of Codex's own reviewer on an action that needs approval.
type Review struct {
	ID        string          `json:"-"`
	Action    json.RawMessage `json:"-"`
	Status    string          `json:"status"` // Such as "inProgress", "approved" or "denied".
	RiskLevel string          `json:"riskLevel"`
	Rationale string          `json:"rationale"`
}

// notification is the union of the params of every notification that is read.
type notification struct {
	ThreadID     string          `json:"threadId"`
	TurnID       string          `json:"turnId"`
	ItemID       string          `json:"itemId"`
	Delta        string          `json:"delta"`
	SummaryIndex int             `json:"summaryIndex"`
	ContentIndex int             `json:"contentIndex"`
	Message      string          `json:"message"`
	Diff         string          `json:"diff"`
	Explanation  string          `json:"explanation"`
	Plan         []PlanStep      `json:"plan"`
	Turn         *Turn           `json:"turn"`
	Item         *Item           `json:"item"`
	Usage        *Usage          `json:"tokenUsage"`
	Error        *TurnError      `json:"error"`
	WillRetry    bool            `json:"willRetry"`
	FromModel    string          `json:"fromModel"`
	ToModel      string          `json:"toModel"`
	Reason       string          `json:"reason"`
	Review       *Review         `json:"review"`
	ReviewID     string          `json:"reviewId"`
	TargetItemID string          `json:"targetItemId"`
	Action       json.RawMessage `json:"action"`
	RequestID    json.RawMessage `json:"requestId"`
	Status       *ThreadStatus   `json:"status"`
	Settings     *Settings       `json:"threadSettings"`
}

// event reports false for a notification that is unknown, or lacks what its kind promises.
func (n *notification) event(method string) (Event, bool) {
	if n.ThreadID == "" {
		return Event{}, false
	}
	ev := Event{Kind: EventKind(method), ThreadID: n.ThreadID, TurnID: n.TurnID, ItemID: n.ItemID}
	if ev.Kind.IsDelta() {
		ev.Text, ev.Index = n.Delta, cmp.Or(n.SummaryIndex, n.ContentIndex)
		return ev, true
	}
	ok := true
	switch ev.Kind {
	case TurnStarted, TurnCompleted:
		if ok = n.Turn != nil; ok {
			ev.Turn, ev.TurnID = n.Turn, n.Turn.ID
		}
	case ItemStarted, ItemCompleted:
		if ok = n.Item != nil; ok {
			ev.Item, ev.ItemID = n.Item, n.Item.ID
		}
	case ReviewStarted, ReviewCompleted:
		if ok = n.Review != nil; ok {
			n.Review.ID, n.Review.Action = n.ReviewID, n.Action
			ev.Review, ev.ItemID = n.Review, n.TargetItemID
		}
	case MCPProgress, Warning, GuardianWarning:
		ev.Text = n.Message
	case ModelRerouted:
		ev.Text = fmt.Sprintf("model rerouted from %s to %s (%s)", n.FromModel, n.ToModel, n.Reason)
	case PlanUpdated:
		ev.Plan, ev.Text = n.Plan, n.Explanation
	case DiffUpdated:
		ev.Text = n.Diff
	case UsageUpdated:
		ev.Usage, ok = n.Usage, n.Usage != nil
	case ErrorReported:
		ev.Error, ev.WillRetry, ok = n.Error, n.WillRetry, n.Error != nil
	case StatusChanged:
		ev.Status, ok = n.Status, n.Status != nil
	case SettingsUpdated:
		ev.Settings, ok = n.Settings, n.Settings != nil
	case RequestResolved:
		ev.RequestID = string(n.RequestID)
	case ThreadClosed:
	default:
		ok = false
	}
	return ev, ok
}

// decode is json.Unmarshal, except that a field whose type has changed in a
// newer Codex is left empty. Only the slower standard decoder can go on past one.
func decode(data []byte, v any) error {
	if fastjson.Unmarshal(data, v) == nil {
		return nil
	}
	err := json.Unmarshal(data, v)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return nil
	}
	return err
}

// unusedNotifications are the frequent or bulky ones that no event is made of.
var unusedNotifications = []string{
	"thread/started", "thread/readState/changed", "thread/name/updated", "thread/goal/updated",
	"thread/goal/cleared", "thread/prediction/updated", "thread/queue/changed", "thread/compacted",
	"hook/started", "hook/completed", "item/commandExecution/terminalInteraction",
	"item/fileChange/patchUpdated", "item/reasoning/summaryPartAdded", "mcpServer/startupStatus/updated",
	"account/rateLimits/updated", "app/list/updated", "remoteControl/status/changed", "skills/changed",
	"turn/moderationMetadata", "model/safetyBuffering/updated",
}
