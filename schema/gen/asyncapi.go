package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

type document struct {
	AsyncAPI           string               `json:"asyncapi"`
	Info               info                 `json:"info"`
	DefaultContentType string               `json:"defaultContentType"`
	Servers            map[string]server    `json:"servers"`
	Channels           map[string]channel   `json:"channels"`
	Operations         map[string]operation `json:"operations"`
	Components         struct {
		Messages   map[string]message   `json:"messages"`
		Parameters map[string]parameter `json:"parameters"`
	} `json:"components"`
}

type info struct {
	Title       string `json:"title"`
	Version     string `json:"version"`
	Description string `json:"description"`
}

type server struct {
	Host        string `json:"host"`
	Protocol    string `json:"protocol"`
	Description string `json:"description"`
}

type channel struct {
	Address     *string        `json:"address"` // null for a reply subject
	Description string         `json:"description"`
	Parameters  map[string]ref `json:"parameters,omitempty"`
	Messages    map[string]ref `json:"messages"`
}

type operation struct {
	Action  string `json:"action"`
	Channel ref    `json:"channel"`
	Reply   *reply `json:"reply,omitempty"`
}

type reply struct {
	Channel ref `json:"channel"`
}

type message struct {
	Summary     string `json:"summary"`
	ContentType string `json:"contentType,omitempty"`
	Payload     any    `json:"payload"`
}

type parameter struct {
	Description string `json:"description"`
	Default     string `json:"default,omitempty"`
}

type ref struct {
	Ref string `json:"$ref"`
}

const overview = `The subjects of a turnbridge fleet. Actions are the worker's: it receives jobs and sends events.

An input may also come as the data of a CloudEvent, in structured or binary mode. A body that opens with { is JSON.
Inputs are stored whether or not a worker is up: publish one, or request it to get the receipt.
A body has at most %d bytes, if the NATS server allows as much, and %d levels of JSON.`

// These stand for the parameters in an address.
const (
	prefix  subjects.Prefix = "{prefix}"
	session string          = "{session}"
)

func asyncAPI(schemas map[string]*node) *document {
	d := &document{
		AsyncAPI: "3.0.0", DefaultContentType: "application/json",
		Info:     info{"turnbridge", "1.0.0", fmt.Sprintf(overview, schema.MaxBody, schema.MaxNesting)},
		Servers:  map[string]server{"embedded": {"127.0.0.1:4222", "nats", "The server that `turnbridge serve` embeds. `turnbridge env` prints its URL and token."}},
		Channels: map[string]channel{}, Operations: map[string]operation{},
	}
	d.Components.Parameters = map[string]parameter{
		"prefix":  {"The fleet's prefix.", string(subjects.Default)},
		"session": {Description: "Matches " + sessionPattern + ". _ alone is for events that belong to no session."},
	}
	d.Components.Messages = map[string]message{}
	for name, s := range schemas {
		if name != "event" {
			d.Components.Messages[name] = message{Summary: s.Description, Payload: ref{"json/" + name + ".json"}}
		}
	}
	for name, summary := range map[string]string{
		"job-text":     "The prompt.",
		"message-text": "What to tell the model.",
		"cancel-text":  "The id of the job to stop, or nothing for every unfinished job.",
		"reply-text":   "A decision, as a bare word.",
		"decide-text":  "A decision and the approval's id, in either order.",
	} {
		d.Components.Messages[name] = message{summary, "text/plain", &node{Type: "string"}}
	}

	receipt := d.replies("receipt", "The sender's inbox.", "receipt")
	for _, input := range []struct {
		kind          subjects.Kind
		body, purpose string
	}{
		{subjects.Turn, "job", "Run a job. A session's jobs run one at a time, in order."},
		{subjects.Steer, "message", "Text for the running turn. If no turn takes it, it waits for the next."},
		{subjects.Mail, "message", "Like a steer, but it wakes an idle session."},
		{subjects.Cancel, "cancel", "Stop the job named, or every unfinished job sent before."},
		{subjects.Decide, "decide", "Answer a pending approval by its id."},
	} {
		on := d.channel(string(input.kind), prefix.Input(input.kind, session), input.purpose, input.body, input.body+"-text")
		d.Operations[string(input.kind)] = operation{"receive", on, receipt}
	}

	d.Operations["approval"] = operation{
		"send",
		d.channel("approval", prefix.Approval(session), "May this happen? The first decision wins. Anything else, or nothing by the deadline, denies.",
			string(schema.TypeApprovalRequested)),
		d.replies("approval-reply", "The request's reply subject, which is used once.", "reply", "reply-text"),
	}

	for _, lookup := range []struct{ name, query, answer, purpose string }{
		{subjects.LookupJob, "job-query", "job-status", "Look up a job and its result."},
		{subjects.LookupSession, "session-query", "session-status", "Look up a session, with its jobs and mailbox."},
		{subjects.LookupSessions, "list-query", "sessions", "List the sessions."},
		{subjects.LookupApprovals, "list-query", "approvals", "List the pending approvals."},
		{subjects.LookupWorkers, "workers-query", "workers", "List the live workers."},
	} {
		id := "api." + lookup.name
		d.Operations[id] = operation{
			"receive", d.channel(id, prefix.API(lookup.name), lookup.purpose, lookup.query),
			d.replies(id+"-reply", "The asker's inbox. An error comes with the header Nats-Service-Error-Code: 400, 404 or 503.", lookup.answer, "error"),
		}
	}

	for _, t := range slices.Sorted(maps.Keys(schema.Types)) {
		name := string(t)
		event := d.Components.Messages[name]
		event.ContentType = schema.ContentType
		d.Components.Messages[name] = event
		d.Operations["events."+name] = operation{Action: "send", Channel: d.channel("events."+name, prefix.Event(session, name), event.Summary, name)}
	}
	return d
}

func (d *document) channel(id, address, description string, messages ...string) ref {
	c := channel{Description: description, Parameters: map[string]ref{}, Messages: map[string]ref{}}
	if address != "" {
		c.Address = &address
	}
	for name := range d.Components.Parameters {
		if strings.Contains(address, "{"+name+"}") {
			c.Parameters[name] = ref{"#/components/parameters/" + name}
		}
	}
	for _, name := range messages {
		c.Messages[name] = ref{"#/components/messages/" + name}
	}
	d.Channels[id] = c
	return ref{"#/channels/" + id}
}

func (d *document) replies(id, description string, messages ...string) *reply {
	return &reply{d.channel(id, "", description, messages...)}
}
