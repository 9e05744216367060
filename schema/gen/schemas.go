package main

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// dialect is the one that AsyncAPI 3 builds on.
const dialect = "http://json-schema.org/draft-07/schema#"

type node = jsonschema.Schema

// receipt is JetStream's acknowledgement. It has a seq if the input is stored, else an error.
type receipt struct {
	Stream string `json:"stream,omitempty"`
	Seq    uint64 `json:"seq,omitempty" jsonschema:"An input that names no id has the id seq-N."`
	Error  *struct {
		Code        int    `json:"code"`
		Description string `json:"description"`
	} `json:"error,omitempty" jsonschema:"Why the input was not stored."`
}

// envelope is the CloudEvent that schema.Event.Encode writes.
type envelope struct {
	SpecVersion     string          `json:"specversion"`
	ID              string          `json:"id" jsonschema:"Unique within the source, and the same when the event is sent again."`
	Source          string          `json:"source" jsonschema:"Names the prefix and the session."`
	Type            string          `json:"type"`
	Time            time.Time       `json:"time"`
	DataContentType string          `json:"datacontenttype"`
	Session         string          `json:"session" jsonschema:"_ for events that belong to no session."`
	Job             string          `json:"job,omitempty"`
	Epoch           uint64          `json:"epoch" jsonschema:"Rises with each new owner of the session. Readers drop an older epoch's late events."`
	Sequence        string          `json:"sequence" jsonschema:"Rises as text within a session, with no gap inside an epoch."`
	Traceparent     string          `json:"traceparent,omitempty" jsonschema:"The job's W3C trace context."`
	Dataref         string          `json:"dataref,omitempty" jsonschema:"Where the whole data is, if it was cut."`
	Data            json.RawMessage `json:"data"`
}

// Inputs are closed to unknown fields. Outputs are open to new ones.
var (
	inputs = map[string]reflect.Type{
		"job":           reflect.TypeFor[schema.Job](),
		"message":       reflect.TypeFor[schema.Message](),
		"cancel":        reflect.TypeFor[schema.Cancel](),
		"reply":         reflect.TypeFor[schema.Reply](),
		"decide":        reflect.TypeFor[schema.Reply](),
		"job-query":     reflect.TypeFor[schema.JobQuery](),
		"session-query": reflect.TypeFor[schema.SessionQuery](),
		"list-query":    reflect.TypeFor[schema.ListQuery](),
		"workers-query": reflect.TypeFor[struct{}](),
	}
	outputs = map[string]reflect.Type{
		"receipt":        reflect.TypeFor[receipt](),
		"event":          reflect.TypeFor[envelope](),
		"job-status":     reflect.TypeFor[schema.JobStatus](),
		"session-status": reflect.TypeFor[schema.SessionStatus](),
		"sessions":       reflect.TypeFor[schema.Page[schema.SessionSummary]](),
		"approvals":      reflect.TypeFor[schema.Page[schema.PendingApproval]](),
		"workers":        reflect.TypeFor[schema.Fleet](),
		"error":          reflect.TypeFor[schema.Error](),
	}
)

var sessionPattern = fmt.Sprintf("^[A-Za-z0-9_-]{1,%d}$", subjects.MaxSession)

// schemas returns every schema by name. An event's is named for its type.
func (src source) schemas() (map[string]*node, error) {
	options := src.options()
	var failure error
	infer := func(t reflect.Type, open bool) *node {
		s, err := jsonschema.ForType(t, options)
		if err != nil {
			failure = err
			return &node{}
		}
		s.Description = src.docs[t.Name()]
		tidy(s, open)
		return s
	}
	all := map[string]*node{}
	for name, t := range inputs {
		all[name] = infer(t, false)
	}
	for name, t := range outputs {
		all[name] = infer(t, true)
	}
	data := map[schema.Type]*node{}
	for name, t := range schema.Types {
		data[name] = infer(t, true)
	}
	if failure != nil {
		return nil, failure
	}
	limitInputs(all)
	describeOutputs(all)
	for _, finished := range []*node{data[schema.TypeTurnFinished], all["job-status"].Properties["result"]} {
		finished.Properties["status"].Enum = []any{schema.Completed, schema.Failed, schema.Cancelled}
	}
	data[schema.TypeToolCompleted].Properties["status"].Enum = []any{schema.Completed, schema.Failed, schema.Declined, schema.Aborted}
	for name, s := range data {
		event := all["event"].CloneSchemas()
		event.Description, s.Description = s.Description, ""
		event.Properties["type"] = constant(schema.TypePrefix + string(name))
		event.Properties["data"] = s
		all[string(name)] = event
	}
	return all, nil
}

// options gives the types whose JSON is not what their Go kind suggests.
func (src source) options() *jsonschema.ForOptions {
	types := map[reflect.Type]*node{
		reflect.TypeFor[json.RawMessage](): {},
		reflect.TypeFor[time.Time]():       {Type: "string", Format: "date-time"},
		reflect.TypeFor[schema.Answer]():   {AnyOf: []*node{{Type: "string"}, {Type: "array", Items: &node{Type: "string"}}}},
		reflect.TypeFor[schema.Duration](): {
			Type: "string", Pattern: `^(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+$`, Examples: []any{"90s", "1h30m"},
			AllOf: []*node{{Pattern: "[1-9]"}},
		},
	}
	for _, value := range []any{schema.ModeAsk, schema.ReadOnly, schema.Allow, schema.Completed, schema.Idle} {
		t := reflect.TypeOf(value)
		types[t] = &node{Type: "string", Enum: src.constants[t.Name()]}
	}
	// These lists grow, and a reader must not refuse a newer value.
	for _, value := range []any{schema.CodeTimeout, schema.CauseTimeout} {
		t := reflect.TypeOf(value)
		types[t] = &node{Type: "string", Examples: src.constants[t.Name()]}
	}
	return &jsonschema.ForOptions{TypeSchemas: types}
}

// tidy takes out null, since an absent value is left out, and opens objects if asked to.
func tidy(s *node, open bool) {
	if s == nil {
		return
	}
	if len(s.Types) == 2 && s.Types[0] == "null" {
		s.Type, s.Types = s.Types[1], nil
	}
	if open && s.Properties != nil {
		s.AdditionalProperties = nil
	}
	tidy(s.Items, open)
	for _, property := range s.Properties {
		tidy(property, open)
	}
}

func constant(value any) *node { return &node{Type: "string", Const: &value} }

func requires(field string) *node { return &node{Required: []string{field}} }

// limitInputs adds what the parsers check. They count bytes where JSON Schema
// counts characters, so the schemas are the laxer for text that is not ASCII.
func limitInputs(all map[string]*node) {
	for name := range inputs {
		for field, s := range all[name].Properties {
			switch field {
			case "id", "job", "from", "by", "approval", "model", "effort", "role", "repo", "ref":
				s.MaxLength, s.Pattern = new(schema.MaxName), `^[^\x00-\x1f\x7f-\x9f]*$`
				if field == "id" {
					s.Not = &node{Pattern: "^(seq|wake)-[0-9]+$"}
				}
			case "reason":
				s.MaxLength = new(schema.MaxReason)
			case "session":
				s.Pattern, s.Not = sessionPattern, constant(subjects.NoSession)
			case "metadata", "output_schema", "content":
				s.Type = "object"
			}
		}
	}
	all["job"].OneOf = []*node{requires("prompt"), requires("prompt_file")}
	job := all["job"].Properties
	job["prompt"].Pattern, job["prompt"].MaxLength = `\S`, new(schema.MaxPrompt)
	job["prompt_file"].MinLength = new(1)
	job["instructions"].MaxLength = new(schema.MaxPrompt)
	job["metadata"].Description += fmt.Sprintf(" At most %d bytes.", schema.MaxMetadata)
	job["images"].MaxItems = new(schema.MaxImages)
	job["deny_read"].MaxItems = new(schema.MaxDenyRead)
	job["history"].MaxItems = new(schema.MaxHistory)
	job["history"].Items.Properties["role"].Enum = []any{"user", "assistant"}
	job["max_tokens"].Minimum = new(1.0)
	job["max_attempts"].Minimum, job["max_attempts"].Maximum = new(1.0), new(float64(schema.MaxAttempts))

	text := all["message"].Properties["text"]
	text.Pattern, text.MaxLength = `\S`, new(schema.MaxMessage)
	for _, reply := range []*node{all["reply"], all["decide"]} {
		reply.AnyOf = []*node{requires("decision"), requires("answers")}
		reply.Properties["answers"].MinProperties = new(1)
	}
	all["decide"].Required = []string{"approval"}
	all["decide"].Properties["approval"].MinLength = new(1)
	limit := all["list-query"].Properties["limit"]
	limit.Minimum, limit.Maximum = new(1.0), new(1000.0)
}

func describeOutputs(all map[string]*node) {
	for name, text := range map[string]string{
		"receipt":       "JetStream's acknowledgement: the input is stored, unless there is an error.",
		"event":         "The CloudEvent that every event is. Each type's own schema describes its data too.",
		"workers-query": "An empty object, or no body at all.",
		"sessions":      "A page of sessions, the longest unchanged first.",
		"approvals":     "A page of the approvals that wait for an answer.",
	} {
		all[name].Description = text
	}
	state := all["job-status"].Properties["state"]
	state.Enum = slices.DeleteFunc(slices.Clone(state.Enum), func(value any) bool { return value == string(schema.Idle) })

	event := all["event"].Properties
	event["specversion"], event["datacontenttype"] = constant("1.0"), constant("application/json")
	event["id"].MinLength = new(1)
	event["source"].Format, event["dataref"].Format = "uri-reference", "uri-reference"
	event["type"].Pattern = `^turnbridge\.[a-z_]+\.[a-z_]+$`
	event["session"].Pattern = sessionPattern
	event["sequence"].Pattern = "^[0-9]{20}$"
	event["data"].Type = "object"
}
