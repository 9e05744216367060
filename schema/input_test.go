package schema_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/conform"
)

const (
	bom   = "\xef\xbb\xbf"
	trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
)

func utf16(order unicode.Endianness, text string) string {
	encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

func structured(members string) string {
	return `{"specversion":"1.0","id":"e1","source":"/test","type":"test",` + members + `}`
}

func header(pairs ...string) schema.Header {
	h := schema.Header{}
	for i := 0; i < len(pairs); i += 2 {
		h[pairs[i]] = []string{pairs[i+1]}
	}
	return h
}

func binary(pairs ...string) schema.Header {
	return header(append([]string{"ce-specversion", "1.0", "ce-id", "e1", "ce-source", "/test", "ce-type", "test"}, pairs...)...)
}

// parsers reads each input, by the name of its schema.
var parsers = map[string]func(schema.Header, []byte) (any, error){
	"job": func(h schema.Header, body []byte) (any, error) {
		job, _, err := schema.ParseJob(h, body)
		return job, err
	},
	"message": func(h schema.Header, body []byte) (any, error) {
		message, _, err := schema.ParseMessage(h, body)
		return message, err
	},
	"cancel": func(h schema.Header, body []byte) (any, error) { return schema.ParseCancel(h, body) },
	"reply":  func(h schema.Header, body []byte) (any, error) { return schema.ParseReply(h, body) },
	"decide": func(h schema.Header, body []byte) (any, error) { return schema.ParseDecide(h, body) },
}

type form struct {
	name   string
	header schema.Header
	body   string
	event  bool
}

// forms gives the ways to send the same data, which is text or a JSON object.
func forms(data string) []form {
	quoted, _ := json.Marshal(data)
	member, media := string(quoted), "text/plain"
	if strings.HasPrefix(data, "{") {
		member, media = data, "application/json"
	}
	pretty, _ := json.MarshalIndent(json.RawMessage(structured(`"data":`+member)), "", "  ")
	all := []form{
		{"plain", nil, data, false},
		{"UTF-8 BOM", nil, bom + data, false},
		{"UTF-16LE", nil, utf16(unicode.LittleEndian, data), false},
		{"UTF-16BE", nil, utf16(unicode.BigEndian, data), false},
		{"structured", header("Content-Type", schema.ContentType), structured(`"data":` + member), true},
		{"structured, no header", nil, structured(`"data":` + member), true},
		{"structured, typed", nil, structured(`"datacontenttype":"` + media + `; charset=utf-8","data":` + member), true},
		{"structured, data first", nil, `{"data": ` + member + `, "id":"e1","source":"/t","type":"t","specversion":"1.0"}`, true},
		{"structured, saved on Windows", nil, bom + "\r\n" + strings.ReplaceAll(string(pretty), "\n", "\r\n") + "\r\n", true},
		{"structured, a JSON string", nil, structured(`"datacontenttype":"application/json","data": ` + string(quoted)), true},
		{"structured, base64", nil, structured(`"data_base64":"` + base64.StdEncoding.EncodeToString([]byte(data)) + `"`), true},
		{"binary", binary("Content-Type", media), data, true},
		{"binary, a JSON string", binary("Content-Type", "Application/JSON; charset=utf-8"), string(quoted), true},
		{"binary, letter case", header("CE-SpecVersion", "1.0", "Ce-Id", `"e%31"`), bom + data, true},
	}
	if media == "application/json" {
		all = append(all, form{"blank lines", nil, "\r\n \t" + data + "\r\n\r\n", false})
	}
	return all
}

var accepted = []struct {
	input, data string
	want        any
}{
	{"job", "fix it\r\n\r\n«now» {x}", schema.Job{Prompt: "fix it\r\n\r\n«now» {x}"}},
	{"job", `{"prompt_file":"task.md","id":"mine"}`, schema.Job{PromptFile: "task.md", ID: "mine"}},
	{"job", `{"prompt":"p","metadata":null,"timeout":null,"network":null}`, schema.Job{Prompt: "p"}},
	{"job", `{"prompt":"about \"specversion\""}`, schema.Job{Prompt: `about "specversion"`}},
	{
		"job", `{"Prompt":"p","MODE":" Plan","sandbox":"READ-ONLY","effort":"High","timeout":"1H30M","network":false,"history":[{"role":"User","text":"t"}]}`,
		schema.Job{Prompt: "p", History: []schema.HistoryMessage{{Role: "user", Text: "t"}}, Settings: schema.Settings{
			Mode: schema.ModePlan, Sandbox: schema.ReadOnly, Effort: "high", Timeout: schema.Duration(90 * time.Minute), Network: new(false),
		}},
	},
	{"job", "```\n{\"a\":1}\n```\nWhat is this?", schema.Job{Prompt: "```\n{\"a\":1}\n```\nWhat is this?"}},
	{"message", "look again", schema.Message{Text: "look again"}},
	{"message", `{"text":"t","id":"m1","from":"ci"}`, schema.Message{Text: "t", ID: "m1", From: "ci"}},
	{"cancel", "", schema.Cancel{}},
	{"cancel", "{}", schema.Cancel{}},
	{"cancel", " seq-4\r\n", schema.Cancel{Job: "seq-4"}},
	{"cancel", `{"job":"j","reason":"r"}`, schema.Cancel{Job: "j", Reason: "r"}},
	{"reply", "Allow\r\n", schema.Reply{Decision: schema.Allow}},
	{"reply", `{"decision":"ALLOW_SESSION","by":"b","reason":"r"}`, schema.Reply{Decision: schema.AllowSession, By: "b", Reason: "r"}},
	{"reply", `{"answers":{"a":"x","b":["y","z"]}}`, schema.Reply{Answers: map[string]schema.Answer{"a": {"x"}, "b": {"y", "z"}}}},
	{"decide", "deny A1", schema.Reply{Decision: schema.Deny, Approval: "A1"}},
	{"decide", "A1\tCancel\n", schema.Reply{Decision: schema.CancelJob, Approval: "A1"}},
	{"decide", `{"approval":"A1","decision":"defer"}`, schema.Reply{Decision: schema.Defer, Approval: "A1"}},
}

func TestEveryFormGivesTheSameInput(t *testing.T) {
	for _, c := range accepted {
		for _, f := range forms(c.data) {
			want := reflect.New(reflect.TypeOf(c.want)).Elem()
			want.Set(reflect.ValueOf(c.want))
			if id := want.FieldByName("ID"); f.event && id.IsValid() && id.String() == "" {
				id.SetString("e1")
			}
			if got, err := parsers[c.input](f.header, []byte(f.body)); err != nil || !reflect.DeepEqual(got, want.Interface()) {
				t.Errorf("%s %.40q, %s: got %+v, %v; want %+v", c.input, c.data, f.name, got, err, want)
			}
		}
		clean, _ := json.Marshal(c.want)
		if err := conform.Validate(c.input, clean); err != nil {
			t.Errorf("%s: %v", clean, err)
		}
	}
}

// Both the parser and the JSON Schema refuse these.
var refused = []struct{ input, body, says string }{
	{"job", `{}`, "prompt: is empty"},
	{"job", `{"prompt":" \r\n"}`, "prompt: is empty"},
	{"job", `{"prompt":"p","prompt_file":"f"}`, "prompt_file:"},
	{"job", `{"prompt":"p","sandbx":"read-only"}`, "sandbx: unknown field"},
	{"job", `{"prompt":"p","Settings":{}}`, "Settings: unknown field"},
	{"job", `{"prompt":"p","history":[{"role":"user","txt":"t"}]}`, `history: unknown field "txt"`},
	{"job", `{"prompt":"p","history":[{"role":"system","text":"t"}]}`, "history[0].role:"},
	{"job", `{"prompt":"p","sandbox":"read-only","SANDBOX":"danger-full-access"}`, "SANDBOX: is given twice"},
	{"job", `{"prompt":"p","sandbox":"read-only","ſandbox":"danger-full-access"}`, "andbox: is given twice"},
	{"job", `{"prompt":"p","sandbox":"none"}`, "sandbox:"},
	{"job", `{"prompt":"p","mode":"yolo"}`, "mode:"},
	{"job", `{"prompt":"p","network":"false"}`, "network: cannot be the JSON string"},
	{"job", `{"prompt":7}`, "prompt: cannot be the JSON number given; it takes a string"},
	{"job", `{"prompt":"p","max_tokens":5000.5}`, "it takes a whole number"},
	{"job", `{"prompt":"p","deny_read":".env"}`, "it takes a list"},
	{"job", `{"prompt":"p","deny_read":".env"}`, "deny_read:"},
	{"job", `{"prompt":"p","timeout":90}`, "timeout: 90 is not a positive duration"},
	{"job", `{"prompt":"p","expires":"0s"}`, "expires:"},
	{"job", `{"prompt":"p","approval_timeout":"-1s"}`, "approval_timeout:"},
	{"job", `{"prompt":"p","max_tokens":-1}`, "max_tokens:"},
	{"job", `{"prompt":"p","max_attempts":11}`, "max_attempts:"},
	{"job", `{"prompt":"p","metadata":[]}`, "metadata: must be a JSON object"},
	{"job", `{"prompt":"p","output_schema":true}`, "output_schema: must be a JSON object"},
	{"job", `{"prompt":"p","id":"seq-1"}`, "id:"},
	{"job", `{"prompt":"p","id":"a\r\nb"}`, "id: holds a control character"},
	{"job", `{"prompt":"p",}`, "body: opens with { but is not valid JSON"},
	{"job", `{fix the braces}`, "body: opens with { but is not valid JSON"},
	{"job", `{"prompt":"p"`, "body: opens with { but is not valid JSON"},
	{"job", "{\"prompt\":\"a\"}\n{\"prompt\":\"b\"}", "send one object in each message"},
	{"job", "```json\r\n{\"prompt\":\"p\"}\r\n```", "send the object alone"},
	{"job", "// note\n{\"prompt_file\":\"f\"}", "send the object alone"},
	{"job", `[{"prompt":"p"}]`, "send the object alone"},
	{"job", "caf\xe9", "body: is not UTF-8"},
	{"job", bom + "caf\xe9", "body: is not UTF-8"},
	{"job", `{"specversion":"1.0","source":"/t","type":"t","data":"p"}`, "not a valid CloudEvent: id"},
	{"job", `{"specversion":"2.0","id":"1","source":"/t","type":"t","data":"p"}`, "not a valid CloudEvent"},
	{"job", structured(`"data":[1]`), "data: must be a string or a JSON object"},
	{"job", structured(`"data":{"prompt":"p","nope":1}`), "nope: unknown field"},
	{"message", ``, "text: is empty"},
	{"message", `{"prompt":"p"}`, "prompt: unknown field"},
	{"message", `{"text":"t","id":"wake-2"}`, "id:"},
	{"message", `{"text":"t","from":"\u001b"}`, "from: holds a control character"},
	{"cancel", `{"id":"j"}`, "id: unknown field"},
	{"cancel", "a\nb", "job: holds a control character"},
	{"reply", ``, "decision:"},
	{"reply", `yes`, "decision:"},
	{"reply", `do not allow`, "decision:"},
	{"reply", `{}`, "decision:"},
	{"reply", `{"decision":true}`, "decision: cannot be the JSON bool"},
	{"reply", `{"decision":"deny","Decision":"allow"}`, "Decision: is given twice"},
	{"reply", `{"answers":{"q":1}}`, "answers:"},
	{"reply", `{"decision":"allow","content":"x"}`, "content: must be a JSON object"},
	{"decide", `allow`, "approval: is missing"},
	{"decide", `{"decision":"allow"}`, "approval: is missing"},
}

func wantError(t *testing.T, input string, h schema.Header, body, says string) {
	t.Helper()
	if _, err := parsers[input](h, []byte(body)); err == nil || !strings.Contains(err.Error(), says) || len(err.Error()) > 500 {
		t.Errorf("%s %.80q: got %.600v, want a short error that says %q", input, body, err, says)
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	for _, c := range refused {
		wantError(t, c.input, nil, c.body, c.says)
		if conform.Validate(c.input, []byte(c.body)) == nil {
			t.Errorf("the schema of %s accepts %s", c.input, c.body)
		}
	}
	wantError(t, "job", nil, `{"prompt":"a","prompt":"b"}`, "prompt: is given twice")
	wantError(t, "job", nil, `{"`+strings.Repeat("k", 9000)+`":1}`, "unknown field")
	wantError(t, "job", nil, `{"specversion":"`+strings.Repeat("9", 9000)+`"}`, "not a valid CloudEvent")
	wantError(t, "job", header("ce-specversion", "1.0"), "p", "ce-id: a CloudEvent needs an id")
	wantError(t, "job", binary("ce-id", "%ff"), "p", "ce-id: is not percent-encoded UTF-8")
	wantError(t, "job", header("content-type", schema.ContentType), "p", "not a valid CloudEvent")
	wantError(t, "cancel", header("Status", "503"), "", "status message")
}

func TestLimitsHoldAtTheirEdge(t *testing.T) {
	text := func(unit string) func(int) string {
		return func(n int) string { return `"` + strings.Repeat(unit, n) + `"` }
	}
	list := func(item string) func(int) string {
		return func(n int) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }
	}
	type limit struct {
		input, rest, field string
		limit              int
		value              func(int) string
	}
	const prompt, allow = `"prompt":"p",`, `"decision":"allow",`
	limits := []limit{
		{"job", "", "prompt", schema.MaxPrompt, text("é")},
		{"job", prompt, "instructions", schema.MaxPrompt, text("x")},
		{"job", prompt, "images", schema.MaxImages, list(`"a.png"`)},
		{"job", prompt, "deny_read", schema.MaxDenyRead, list(`"a"`)},
		{"job", prompt, "history", schema.MaxHistory, list(`{"role":"user","text":"t"}`)},
		{"job", prompt, "max_attempts", schema.MaxAttempts, func(n int) string { return fmt.Sprint(n) }},
		{"job", prompt, "metadata", schema.MaxMetadata, func(n int) string { return `{"":` + text("x")(n-7) + "}" }},
		{"message", "", "text", schema.MaxMessage, text("x")},
		{"message", `"text":"t",`, "id", schema.MaxName, text("x")},
		{"message", `"text":"t",`, "from", schema.MaxName, text("x")},
		{"cancel", "", "job", schema.MaxName, text("x")},
		{"cancel", "", "reason", schema.MaxReason, text("x")},
		{"reply", allow, "reason", schema.MaxReason, text("x")},
		{"reply", allow, "by", schema.MaxName, text("x")},
		{"decide", allow, "approval", schema.MaxName, text("x")},
	}
	for _, field := range strings.Fields("id model effort role repo ref") {
		limits = append(limits, limit{"job", prompt, field, schema.MaxName, text("x")})
	}
	for _, c := range limits {
		body := func(n int) string { return fmt.Sprintf(`{%s%q:%s}`, c.rest, c.field, c.value(n)) }
		at, over := []byte(body(c.limit)), body(c.limit+1)
		if _, err := parsers[c.input](nil, at); err != nil || conform.Validate(c.input, at) != nil {
			t.Errorf("%s %s at its limit: %v, %v", c.input, c.field, err, conform.Validate(c.input, at))
		}
		wantError(t, c.input, nil, over, c.field+": ")
		// JSON Schema cannot measure an object.
		if c.field != "metadata" && conform.Validate(c.input, []byte(over)) == nil {
			t.Errorf("the schema of %s has no limit on %s", c.input, c.field)
		}
	}

	nested := func(depth int) string {
		return `{"prompt":"[[{\"[","metadata":` + strings.Repeat(`{"a":`, depth-1) + "1" + strings.Repeat("}", depth)
	}
	for _, body := range [][2]string{{"job", nested(schema.MaxNesting)}, {"cancel", strings.Repeat(" ", schema.MaxBody)}} {
		if _, err := parsers[body[0]](nil, []byte(body[1])); err != nil {
			t.Error(err)
		}
	}
	wantError(t, "job", nil, nested(schema.MaxNesting+1), "nested more than 64")
	wantError(t, "job", nil, structured(`"data":`+nested(20_000)), "nested more than 64")
	wantError(t, "cancel", nil, strings.Repeat(" ", schema.MaxBody+1), "body: has 8388609 bytes")
}

func TestRefusedJobKeepsItsIDAndMetadata(t *testing.T) {
	job, _, err := schema.ParseJob(nil, []byte(`{"nope":1,"id":"j1","timeout":5,"metadata":{"a":1}}`))
	if err == nil || job.ID != "j1" || string(job.Metadata) != `{"a":1}` {
		t.Errorf("got %+v, %v", job, err)
	}
}

func TestEnvelope(t *testing.T) {
	for _, c := range []struct {
		header      schema.Header
		body, trace string
	}{
		{header("Traceparent", trace), "p\n", trace},
		{binary("ce-traceparent", trace), "p", trace},
		{nil, structured(`"traceparent":"` + trace + `","data":"p"`), trace},
		{header("traceparent", "junk"), bom + "p", ""},
	} {
		_, env, err := schema.ParseJob(c.header, []byte(c.body))
		if err != nil || env.Traceparent != c.trace || env.Digest != schema.Digest([]byte("p")) {
			t.Errorf("%v %q: got %+v, %v", c.header, c.body, env, err)
		}
	}
}
