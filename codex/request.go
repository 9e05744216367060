package codex

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"mvdan.cc/sh/v3/syntax"
)

// RequestKind says what a [Request] asks for.
type RequestKind string

// The kinds of request.
const (
	RequestCommand     RequestKind = "command"
	RequestFileChange  RequestKind = "file_change"
	RequestPermissions RequestKind = "permissions"
	RequestUserInput   RequestKind = "question"
	RequestElicitation RequestKind = "mcp"
)

const (
	methodCommand     = "item/commandExecution/requestApproval"
	methodFileChange  = "item/fileChange/requestApproval"
	methodPermissions = "item/permissions/requestApproval"
	methodUserInput   = "item/tool/requestUserInput"
	methodElicitation = "mcpServer/elicitation/request"
	methodOldCommand  = "execCommandApproval"
	methodOldPatch    = "applyPatchApproval"
)

var requestKinds = map[string]RequestKind{
	methodCommand: RequestCommand, methodOldCommand: RequestCommand,
	methodFileChange: RequestFileChange, methodOldPatch: RequestFileChange,
	methodPermissions: RequestPermissions, methodUserInput: RequestUserInput, methodElicitation: RequestElicitation,
}

// Request is a question from Codex, which waits for the answer. Of Allow, Deny
// and Cancel only the first call counts, and none does once Codex has resolved
// the request in another way. They report whether they counted, and never block.
type Request struct {
	ID       string // Unique on the connection; a RequestResolved event repeats it.
	Method   string
	Kind     RequestKind
	ThreadID string
	TurnID   string // Empty in the older methods and in some elicitations.
	ItemID   string // Empty in an elicitation.
	RequestDetails

	c        *Client
	answered atomic.Bool
}

// RequestDetails is what a decision needs. The request's Kind says which fields are set.
type RequestDetails struct {
	Reason string `json:"reason"`
	Cwd    string `json:"cwd"`

	// A command. Once allowed it runs outside the sandbox, unless
	// AdditionalPermissions or Network say what it gets instead. CommandKind is
	// "writeStdin" when it is input for a running command.
	Command               string          `json:"command"`
	CommandKind           string          `json:"kind"`
	AdditionalPermissions json.RawMessage `json:"additionalPermissions"`
	Network               *NetworkAccess  `json:"networkApprovalContext"`

	// A file change. Only the older method has Changes; otherwise they are in the started item with this ItemID.
	Changes   []FileChange `json:"-"`
	GrantRoot string       `json:"grantRoot"`

	// Permissions is the set asked for, which is what Allow grants.
	Permissions json.RawMessage `json:"permissions"`

	// Questions for the user.
	Questions []Question `json:"questions"`

	// An MCP server's elicitation, or the approval of a call of one of its tools.
	Server          string          `json:"serverName"`
	Mode            string          `json:"mode"`
	Message         string          `json:"message"`
	URL             string          `json:"url"`
	RequestedSchema json.RawMessage `json:"requestedSchema"`
	Meta            json.RawMessage `json:"_meta"`
	ToolCall        bool            `json:"-"` // It is the approval, and Meta describes the call.
}

// NetworkAccess is the host that a command wants to reach.
type NetworkAccess struct {
	Host     string `json:"host"`
	Protocol string `json:"protocol"`
}

// Question is one thing that the agent asks the user.
type Question struct {
	ID       string   `json:"id"`
	Header   string   `json:"header"`
	Question string   `json:"question"`
	Options  []Option `json:"options"`
	IsOther  bool     `json:"isOther"` // An answer beside the options is welcome.
	IsSecret bool     `json:"isSecret"`
}

// Option is a suggested answer to a [Question].
type Option struct {
	Label       string `json:"label"`
	Description string `json:"description"`
}

// Answer is what goes with an allow. Approvals need none of it.
type Answer struct {
	Answers map[string][]string // To questions, by their ID.
	Content json.RawMessage     // To an elicitation, following its RequestedSchema.
}

type requestIDs struct {
	ThreadID       string `json:"threadId"`
	TurnID         string `json:"turnId"`
	ItemID         string `json:"itemId"`
	ConversationID string `json:"conversationId"`
	CallID         string `json:"callId"`
}

// oldApproval is the union of the params of the two older methods.
type oldApproval struct {
	Command     []string `json:"command"`
	Cwd         string   `json:"cwd"`
	Reason      string   `json:"reason"`
	GrantRoot   string   `json:"grantRoot"`
	FileChanges map[string]struct {
		Type     string `json:"type"`
		Content  string `json:"content"`
		Diff     string `json:"unified_diff"`
		MovePath string `json:"move_path"`
	} `json:"fileChanges"`
}

// decodeRequest is strict, unlike decode: what cannot be shown whole must not be allowed.
func decodeRequest(c *Client, m *incoming, line []byte) (*Request, *RPCError) {
	kind, ok := requestKinds[m.Method]
	if !ok {
		return nil, &RPCError{Code: codeMethodNotFound, Message: "this client does not handle the method"}
	}
	r := &Request{ID: string(m.ID), Method: m.Method, Kind: kind, c: c}
	ids, err := requestEvent(line)
	if cmp.Or(err, r.decodeDetails(line)) != nil {
		return nil, &RPCError{Code: codeInvalidParams, Message: "this client cannot read the params"}
	}
	r.ThreadID, r.TurnID, r.ItemID = ids.ThreadID, ids.TurnID, ids.ItemID
	return r, nil
}

// requestEvent returns an event with only the ids that a request's line gives.
func requestEvent(line []byte) (Event, error) {
	var ids requestIDs
	err := decodeParams(line, &ids)
	return Event{ThreadID: cmp.Or(ids.ThreadID, ids.ConversationID), TurnID: ids.TurnID, ItemID: cmp.Or(ids.ItemID, ids.CallID)}, err
}

func decodeParams[T any](line []byte, params *T) error {
	return json.Unmarshal(line, &struct {
		Params *T `json:"params"`
	}{params})
}

func (r *Request) decodeDetails(line []byte) error {
	if r.Method != methodOldCommand && r.Method != methodOldPatch {
		err := decodeParams(line, &r.RequestDetails)
		for _, raw := range []*json.RawMessage{&r.AdditionalPermissions, &r.Permissions, &r.RequestedSchema, &r.Meta} {
			if string(*raw) == "null" {
				*raw = nil
			}
		}
		var meta struct {
			Kind string `json:"codex_approval_kind"`
		}
		r.ToolCall = json.Unmarshal(r.Meta, &meta) == nil && meta.Kind == "mcp_tool_call"
		return err
	}
	var old oldApproval
	if err := decodeParams(line, &old); err != nil {
		return err
	}
	for i, word := range old.Command {
		var err error
		if old.Command[i], err = syntax.Quote(word, syntax.LangBash); err != nil {
			return err
		}
	}
	r.Command, r.Cwd, r.Reason, r.GrantRoot = strings.Join(old.Command, " "), old.Cwd, old.Reason, old.GrantRoot
	for _, path := range slices.Sorted(maps.Keys(old.FileChanges)) {
		change := old.FileChanges[path]
		r.Changes = append(r.Changes, FileChange{path, ChangeKind{change.Type, change.MovePath}, cmp.Or(change.Diff, change.Content)})
	}
	return nil
}

type verdict int

const (
	allow verdict = iota
	deny
	cancel
)

// Allow grants the request this once; permissions last for the turn. It never
// leaves a rule behind in Codex. Content that is not JSON denies instead, and reports false.
func (r *Request) Allow(a Answer) bool {
	if len(a.Content) > 0 && !json.Valid(a.Content) {
		r.Deny()
		return false
	}
	return r.answer(allow, a)
}

// Deny refuses the request, and the turn goes on.
func (r *Request) Deny() bool { return r.answer(deny, Answer{}) }

// Cancel refuses the request. Codex then interrupts the turn only for a command
// or a file change, so follow it with [Client.Halt] to stop the turn for certain.
func (r *Request) Cancel() bool { return r.answer(cancel, Answer{}) }

func (r *Request) answer(v verdict, a Answer) bool {
	if !r.claim() {
		return false
	}
	r.reply(v, a)
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	if s := r.c.byThread[r.ThreadID]; s != nil {
		delete(s.requests, r.ID)
	}
	return true
}

func (r *Request) claim() bool { return r.answered.CompareAndSwap(false, true) }

// abandon settles a request that nobody here will answer.
func (r *Request) abandon() {
	if r.claim() && !r.c.opts.Shared {
		r.reply(deny, Answer{})
	}
}

func (r *Request) reply(v verdict, a Answer) {
	_ = r.c.send(outgoing{ID: json.RawMessage(r.ID), Result: r.result(v, a)}) // Every part is known to be JSON.
}

type decisionReply struct {
	Decision json.RawMessage `json:"decision"`
}

type permissionsReply struct {
	Permissions json.RawMessage `json:"permissions"`
	Scope       string          `json:"scope"`
}

type userInputReply struct {
	Answers map[string]answerList `json:"answers"`
}

type answerList struct {
	Answers []string `json:"answers"`
}

type elicitationReply struct {
	Action  string          `json:"action"`
	Content json.RawMessage `json:"content,omitempty"`
}

// result is the reply in the shape of the request's own method.
func (r *Request) result(v verdict, a Answer) any {
	word := [...]string{allow: "accept", deny: "decline", cancel: "cancel"}[v]
	ifAllowed := func(object json.RawMessage) json.RawMessage {
		if v == allow && len(object) > 0 {
			return object
		}
		return json.RawMessage("{}")
	}
	switch r.Method {
	case methodOldCommand, methodOldPatch:
		decision := [...]string{allow: `"approved"`, deny: `{"denied":{"rejection":"denied by the client"}}`, cancel: `"abort"`}[v]
		return decisionReply{json.RawMessage(decision)}
	case methodPermissions:
		return permissionsReply{ifAllowed(r.Permissions), "turn"}
	case methodUserInput:
		reply := userInputReply{map[string]answerList{}}
		for id, answers := range a.Answers {
			reply.Answers[id] = answerList{append([]string{}, answers...)}
		}
		return reply
	case methodElicitation:
		if v != allow {
			return elicitationReply{Action: word}
		}
		return elicitationReply{word, ifAllowed(a.Content)}
	default:
		return decisionReply{json.RawMessage(`"` + word + `"`)}
	}
}
