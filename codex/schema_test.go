package codex

import (
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/rig"
)

// node is as much of a JSON Schema as says which fields there are.
type node struct {
	Ref                 string `json:"$ref"`
	Type                json.RawMessage
	Enum                []any
	Properties          map[string]*node
	Items, Values       *node
	AnyOf, OneOf, AllOf []*node
}

func (n *node) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return nil // The schema "true".
	}
	type plain node
	return json.Unmarshal(data, &struct {
		*plain
		Values **node `json:"additionalProperties"`
	}{(*plain)(n), &n.Values})
}

type definitions map[string]*node

func loadDefinitions(t *testing.T) definitions {
	data, err := os.ReadFile(rig.Schema(t).Path)
	assert.OK(t, err)
	var v1 struct{ Definitions definitions }
	var v2 struct{ Definitions struct{ V2 definitions } }
	assert.OK(t, json.Unmarshal(data, &v1))
	assert.OK(t, json.Unmarshal(data, &v2))
	for name, n := range v2.Definitions.V2 {
		v1.Definitions["v2/"+name] = n
	}
	return v1.Definitions
}

// variants resolves references and unions.
func (d definitions) variants(nodes ...*node) (all []*node) {
	for _, n := range nodes {
		if n != nil {
			all = append(all, n)
			all = append(all, d.variants(d[strings.TrimPrefix(n.Ref, "#/definitions/")])...)
			all = append(all, d.variants(slices.Concat(n.AnyOf, n.OneOf, n.AllOf)...)...)
		}
	}
	return all
}

// params returns the params of some methods of a union such as "ClientRequest".
func (d definitions) params(t *testing.T, union string, methods ...string) (nodes []*node) {
	for _, method := range methods {
		i := slices.IndexFunc(d[union].OneOf, func(n *node) bool { return n.Properties["method"].Enum[0] == method })
		if i < 0 {
			t.Fatalf("%s has no method %s", union, method)
		}
		nodes = append(nodes, d[union].OneOf[i].Properties["params"])
	}
	return nodes
}

// compare requires that every field of a Go type is in the schema, with that JSON type.
func (d definitions) compare(t *testing.T, path string, typ reflect.Type, nodes []*node) {
	if nodes = d.variants(nodes...); len(nodes) == 0 {
		t.Errorf("%s is not in Codex's schema", path)
		return
	}
	if typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	if typ.Kind() == reflect.Interface || reflect.PointerTo(typ).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return
	}
	below := func(pick func(*node) *node) (picked []*node) {
		for _, n := range nodes {
			picked = append(picked, pick(n))
		}
		return picked
	}
	want := "object"
	switch typ.Kind() {
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(typ) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); !field.Anonymous && name != "-" {
				d.compare(t, path+"."+name, field.Type, below(func(n *node) *node { return n.Properties[name] }))
			}
		}
	case reflect.Map:
		d.compare(t, path+".*", typ.Elem(), below(func(n *node) *node { return n.Values }))
	case reflect.Slice:
		want = "array"
		d.compare(t, path+"[]", typ.Elem(), below(func(n *node) *node { return n.Items }))
	case reflect.String:
		want = "string"
	case reflect.Bool:
		want = "boolean"
	default:
		want = "integer"
	}
	if !slices.ContainsFunc(nodes, func(n *node) bool { return strings.Contains(string(n.Type), want) }) {
		t.Errorf("%s is no %s in Codex's schema", path, want)
	}
}

// Validation alone would pass a misspelt field, since Codex's schema allows unknown ones.
func TestEveryFieldIsInCodexsSchema(t *testing.T) {
	t.Parallel()
	d := loadDefinitions(t)
	named := func(name string) []*node { return []*node{d[name], d["v2/"+name]} }
	call := func(methods ...string) []*node { return d.params(t, "ClientRequest", methods...) }
	asked := func(methods ...string) []*node { return d.params(t, "ServerRequest", methods...) }
	var read []string
	for _, kind := range []EventKind{
		TurnStarted, TurnCompleted, ItemStarted, ItemCompleted, MessageDelta, ReasoningSummaryDelta, ReasoningDelta, PlanDelta,
		CommandOutputDelta, FileOutputDelta, MCPProgress, PlanUpdated, DiffUpdated, UsageUpdated, ErrorReported, Warning,
		GuardianWarning, ModelRerouted, ReviewStarted, ReviewCompleted, RequestResolved, StatusChanged, SettingsUpdated, ThreadClosed,
	} {
		if read = append(read, string(kind)); slices.Contains(unusedNotifications, string(kind)) {
			t.Errorf("%s is opted out of", kind)
		}
	}
	d.params(t, "ServerNotification", unusedNotifications...)
	current := asked(methodCommand, methodFileChange, methodPermissions, methodUserInput, methodElicitation)
	old := asked(methodOldCommand, methodOldPatch)
	for _, test := range []struct {
		value any
		nodes []*node
	}{
		{initializeParams{}, call("initialize")},
		{initializeResult{}, named("InitializeResponse")},
		{trace{}, named("W3cTraceContext")},
		{ThreadOptions{}, call("thread/start")},
		{resumeParams{}, call("thread/resume")},
		{loadResult{}, named("ThreadStartResponse")},
		{loadResult{}, named("ThreadResumeResponse")},
		{threadParams{}, call("thread/read")},
		{readResult{}, named("ThreadReadResponse")},
		{unsubscribeResult{}, named("ThreadUnsubscribeResponse")},
		{injectedItem{}, named("ResponseItem")},
		{startTurnParams{}, call("turn/start")},
		{startTurnResult{}, named("TurnStartResponse")},
		{steerParams{}, call("turn/steer")},
		{interruptParams{}, call("turn/interrupt")},
		{terminalParams{}, call("thread/backgroundTerminals/terminate")},
		{listParams{}, call("thread/turns/list", "thread/items/list")},
		{page[string]{}, named("ThreadLoadedListResponse")},
		{page[Turn]{}, named("ThreadTurnsListResponse")},
		{page[itemEntry]{}, named("ThreadItemsListResponse")},
		{page[Terminal]{}, named("ThreadBackgroundTerminalsListResponse")},
		{page[catalogModel]{}, named("ModelListResponse")},
		{configResult{}, named("ConfigReadResponse")},
		{rateLimitsResult{}, named("GetAccountRateLimitsResponse")},
		{notification{}, d.params(t, "ServerNotification", read...)},
		{requestIDs{}, slices.Concat(current, old)},
		{RequestDetails{}, current},
		{oldApproval{}, old},
		{permissionsReply{}, named("PermissionsRequestApprovalResponse")},
		{userInputReply{}, named("ToolRequestUserInputResponse")},
		{elicitationReply{}, named("McpServerElicitationRequestResponse")},
	} {
		typ := reflect.TypeOf(test.value)
		d.compare(t, typ.Name(), typ, test.nodes)
	}
}

// The peer validates each line that it reads.
func TestEveryCallIsValid(t *testing.T) {
	overBoth(t, Options{}, func(t *testing.T, c *Client, p *peer) {
		ctx := testContext(t)
		thread := ThreadOptions{"m", "p", "/w", SandboxWorkspaceWrite, ApprovalOnRequest, "user", "be brief", map[string]int{"a": 1}}
		input := []Input{Text(""), Image("data:image/png;base64,"), LocalImage("/a.png")}
		done := background(func() error {
			return errors.Join(
				errorOf(c.StartThread(ctx, thread)), errorOf(c.ResumeThread(ctx, "t", thread)),
				errorOf(c.StartTurn(ctx, "t", TurnOptions{input, "c", "m", "low", json.RawMessage("{}")})), errorOf(c.StartTurn(ctx, "t", TurnOptions{})),
				c.Steer(ctx, "t", "u", "c", input...), c.Halt(ctx, "t"), c.InjectItems(ctx, "t", []Message{{"user", "x"}}),
				errorOf(c.ListTurns(ctx, "t", 1, ItemsNone)), errorOf(c.ListTurns(ctx, "t", 0, ItemsFull)), errorOf(c.ListItems(ctx, "t", "u")),
				errorOf(c.Defaults(ctx)), errorOf(c.RateLimits(ctx)), c.EndTerminal(ctx, "t", "1"), c.Unsubscribe(ctx, "t"), c.Unload(ctx, "t"),
			)
		})
		for range 19 {
			p.reply(receive(t, p.got), `{"thread":{"id":"t"},"turn":{"id":"u"},"status":"notLoaded"}`)
		}
		assert.OK(t, receive(t, done))
	})
}

func errorOf[T any](_ T, err error) error { return err }
