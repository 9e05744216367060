package schema

import (
	"encoding/json"
	"reflect"
)

// Data is an event's data: a pointer to one of this package's event structs.
type Data interface {
	// Shared gives access to the fields that all events have.
	Shared() *Common
}

// Shared implements Data.
func (c *Common) Shared() *Common { return c }

// Unknown is the data of an event from a newer turnbridge.
type Unknown struct {
	Common
	Raw json.RawMessage
}

// MarshalJSON implements json.Marshaler.
func (u *Unknown) MarshalJSON() ([]byte, error) { return u.Raw.MarshalJSON() }

// Type is an event's noun and verb, such as "turn.started".
type Type string

// The types of event.
const (
	TypeTurnStarted       Type = "turn.started"
	TypeTokenMessage      Type = "token.message"
	TypeTokenReasoning    Type = "token.reasoning"
	TypeTokenOutput       Type = "token.output"
	TypeMessageCompleted  Type = "message.completed"
	TypeMessageDiscarded  Type = "message.discarded"
	TypeToolStarted       Type = "tool.started"
	TypeToolCompleted     Type = "tool.completed"
	TypePlanUpdated       Type = "plan.updated"
	TypeDiffUpdated       Type = "diff.updated"
	TypeUsageUpdated      Type = "usage.updated"
	TypeTurnRetrying      Type = "turn.retrying"
	TypeTurnWarning       Type = "turn.warning"
	TypeApprovalRequested Type = "approval.requested"
	TypeApprovalQueued    Type = "approval.queued"
	TypeApprovalResolved  Type = "approval.resolved"
	TypeMailDelivered     Type = "mail.delivered"
	TypeMailQueued        Type = "mail.queued"
	TypeSessionRestored   Type = "session.restored"
	TypeTurnFinished      Type = "turn.finished"
	TypeInputRejected     Type = "input.rejected"
	TypeWorkerStarted     Type = "worker.started"
	TypeWorkerPaused      Type = "worker.paused"
	TypeWorkerResumed     Type = "worker.resumed"
	TypeWorkerStopped     Type = "worker.stopped"
)

// Types gives the struct of each type's data.
var Types = map[Type]reflect.Type{
	TypeTurnStarted:       reflect.TypeFor[TurnStarted](),
	TypeTokenMessage:      reflect.TypeFor[TokenMessage](),
	TypeTokenReasoning:    reflect.TypeFor[TokenReasoning](),
	TypeTokenOutput:       reflect.TypeFor[TokenOutput](),
	TypeMessageCompleted:  reflect.TypeFor[MessageCompleted](),
	TypeMessageDiscarded:  reflect.TypeFor[MessageDiscarded](),
	TypeToolStarted:       reflect.TypeFor[ToolStarted](),
	TypeToolCompleted:     reflect.TypeFor[ToolCompleted](),
	TypePlanUpdated:       reflect.TypeFor[PlanUpdated](),
	TypeDiffUpdated:       reflect.TypeFor[DiffUpdated](),
	TypeUsageUpdated:      reflect.TypeFor[UsageUpdated](),
	TypeTurnRetrying:      reflect.TypeFor[TurnRetrying](),
	TypeTurnWarning:       reflect.TypeFor[TurnWarning](),
	TypeApprovalRequested: reflect.TypeFor[ApprovalRequested](),
	TypeApprovalQueued:    reflect.TypeFor[ApprovalQueued](),
	TypeApprovalResolved:  reflect.TypeFor[ApprovalResolved](),
	TypeMailDelivered:     reflect.TypeFor[MailDelivered](),
	TypeMailQueued:        reflect.TypeFor[MailQueued](),
	TypeSessionRestored:   reflect.TypeFor[SessionRestored](),
	TypeTurnFinished:      reflect.TypeFor[TurnFinished](),
	TypeInputRejected:     reflect.TypeFor[InputRejected](),
	TypeWorkerStarted:     reflect.TypeFor[WorkerStarted](),
	TypeWorkerPaused:      reflect.TypeFor[WorkerPaused](),
	TypeWorkerResumed:     reflect.TypeFor[WorkerResumed](),
	TypeWorkerStopped:     reflect.TypeFor[WorkerStopped](),
}

var typeOf = func() map[reflect.Type]Type {
	m := map[reflect.Type]Type{}
	for name, t := range Types {
		m[reflect.PointerTo(t)] = name
	}
	return m
}()

// TypeOf returns the type of the event that carries data.
func TypeOf(data Data) Type { return typeOf[reflect.TypeOf(data)] }

// NewData returns empty data for a type of event.
func NewData(t Type) Data {
	if known, ok := Types[t]; ok {
		return reflect.New(known).Interface().(Data)
	}
	return &Unknown{}
}
