package agentproto_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/turnbridge/turnbridge/bridge/agentproto"
	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	promptSubject = "agents.prompt.codex.me.s"
	maxPayload    = 64 << 10
	png           = "\x89PNG\r\n\x1a\n"
)

// bench is a host behind a proxy, on a fleet whose worker the test plays.
type bench struct {
	*clienttest.Fleet
	t     *testing.T
	proxy *natstest.Proxy
	nc    *nats.Conn // the host's
	host  *agentproto.Host
}

func setup(t *testing.T, config agentproto.Config) *bench {
	t.Helper()
	t.Parallel()
	server := natstest.New(t, natstest.MaxPayload(maxPayload))
	b := &bench{t: t, Fleet: clienttest.New(t, server.URL()), proxy: natstest.NewProxy(t, server.Addr())}
	b.nc = natstest.Connect(t, b.proxy.URL())
	b.host = startHost(t, b.nc, config)
	return b
}

func startHost(t *testing.T, nc *nats.Conn, config agentproto.Config) *agentproto.Host {
	t.Helper()
	config.Owner, config.Sessions = "me", []string{"s", "s"}
	host, err := agentproto.Start(t.Context(), nc, assert.Must(client.New(nc)), config)
	assert.OK(t, err)
	t.Cleanup(host.Stop)
	return host
}

func mentions(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q does not mention %q", text, part)
		}
	}
}

// call is one prompt, as a caller sees it.
type call struct {
	t   *testing.T
	ctx context.Context
	nc  *nats.Conn
	sub *nats.Subscription
}

type query struct {
	Subject string `json:"reply_subject"`
	Prompt  string `json:"prompt"`
}

func send(ctx context.Context, t *testing.T, nc *nats.Conn, body string) *call {
	c := &call{t, ctx, nc, assert.Must(nc.SubscribeSync(nc.NewInbox()))}
	assert.OK(t, nc.PublishRequest(promptSubject, c.sub.Subject, []byte(body)))
	return c
}

func (b *bench) prompt(body string) *call { return send(b.Ctx, b.t, b.Conn, body) }

// next returns a chunk's type and data, or "error" and its code and body, or "end".
func (c *call) next() (kind, data string) {
	c.t.Helper()
	msg, err := c.sub.NextMsgWithContext(c.ctx)
	assert.OK(c.t, err)
	if code := msg.Header.Get(micro.ErrorCodeHeader); code != "" {
		return "error", code + " " + msg.Header.Get(micro.ErrorHeader) + " " + string(msg.Data)
	}
	if len(msg.Data) == 0 && len(msg.Header) == 0 {
		return "end", ""
	}
	var chunk struct {
		Type string
		Data json.RawMessage
	}
	assert.OK(c.t, json.Unmarshal(msg.Data, &chunk))
	if json.Unmarshal(chunk.Data, &data) != nil {
		data = string(chunk.Data)
	}
	return chunk.Type, data
}

// job reads the two chunks that open every stream.
func (c *call) job() (id string, seq uint64) {
	c.t.Helper()
	kind, data := c.next()
	assert.Equal(c.t, kind+" "+data, "status ack")
	for data == "ack" {
		_, data = c.next()
	}
	id = strings.TrimPrefix(data, "job:")
	seq, valid := schema.ParseSeqID(id)
	assert.Equal(c.t, valid, true)
	return id, seq
}

// rest returns the responses as they are, and all else in brackets.
func (c *call) rest() string {
	c.t.Helper()
	var all strings.Builder
	for {
		switch kind, data := c.next(); {
		case kind == "end":
			return all.String()
		case kind == "response":
			all.WriteString(data)
		case data != "ack":
			all.WriteString("[" + data + "]")
		}
	}
}

// answer replies to the next query, and returns its prompt.
func (c *call) answer(text string) string {
	c.t.Helper()
	kind, data := c.next()
	for kind == "status" {
		kind, data = c.next()
	}
	assert.Equal(c.t, kind, "query")
	var q query
	assert.OK(c.t, json.Unmarshal([]byte(data), &q))
	assert.Equal(c.t, strings.HasPrefix(q.Subject, "_INBOX.agents."), true)
	assert.OK(c.t, c.nc.Publish(q.Subject, []byte(text)))
	return q.Prompt
}

func (b *bench) stored() uint64 { return assert.Must(b.Inbox.Info(b.Ctx)).State.Msgs }

func TestDiscoveryStatusHeartbeatsAndKeepAlives(t *testing.T) {
	b := setup(t, agentproto.Config{Version: "dev", Interval: 20 * time.Millisecond})
	var info micro.Info
	assert.OK(t, json.Unmarshal(assert.Must(b.Conn.RequestWithContext(b.Ctx, "$SRV.INFO.agents", nil)).Data, &info))
	assert.Equal(t, string(assert.Must(json.Marshal(info.Metadata))), `{"agent":"codex","owner":"me","protocol_version":"0.3","session":"s"}`)
	assert.Equal(t, string(assert.Must(json.Marshal(info.Endpoints[0]))),
		`{"name":"prompt","subject":"agents.prompt.codex.me.s","queue_group":"agents","metadata":{"attachments_ok":"true","max_payload":"62KB"}}`)

	beats := assert.Must(b.Conn.SubscribeSync("agents.hb.codex.me.s"))
	for _, msg := range []*nats.Msg{assert.Must(beats.NextMsgWithContext(b.Ctx)), assert.Must(b.Conn.RequestWithContext(b.Ctx, info.Endpoints[1].Subject, nil))} {
		mentions(t, string(msg.Data), `"agent":"codex"`, `"owner":"me"`, `"instance_id":"`+info.ID, `"interval_s":0.02`, `Z"`)
	}

	c := b.prompt("hi")
	id, seq := c.job()
	kind, data := c.next()
	assert.Equal(t, kind+" "+data, "status ack")
	b.Turn("s", id, seq, "done")
	assert.Equal(t, c.rest(), "done")
	// Two more beats, and with them the keep-alives of any stream still open.
	beats = assert.Must(b.Conn.SubscribeSync("agents.hb.codex.me.s"))
	assert.Must(beats.NextMsgWithContext(b.Ctx))
	assert.Must(beats.NextMsgWithContext(b.Ctx))
	after, _, _ := c.sub.Pending()
	assert.Equal(t, after, 0)
}

func TestBadSettingsAreNamed(t *testing.T) {
	b := setup(t, agentproto.Config{})
	for _, config := range []agentproto.Config{{Owner: ""}, {Owner: "a.b"}, {Owner: "$a"}, {Owner: "a b"}, {Owner: "me", Sessions: []string{"*"}}} {
		_, err := agentproto.Start(b.Ctx, b.nc, assert.Must(client.New(b.nc)), config)
		if err == nil || !strings.Contains(err.Error(), "AGENT_") {
			t.Errorf("%+v gave %v", config, err)
		}
	}
}

func TestCallersGetTheirOwnAnswersInOrder(t *testing.T) {
	b := setup(t, agentproto.Config{})
	var calls []*call
	for i := range 50 {
		calls = append(calls, b.prompt(strconv.Itoa(i)))
	}
	for i, c := range calls {
		id, seq := c.job()
		assert.Equal(t, string(b.Input(subjects.Turn, "s", uint64(i)).Data), `{"prompt":"`+strconv.Itoa(i)+`"}`)
		b.Turn("s", id, seq, "to ", strconv.Itoa(i))
	}
	for i, c := range calls {
		assert.Equal(t, c.rest(), "to "+strconv.Itoa(i))
	}
}

func TestOneOfSeveralHostsTakesEachPrompt(t *testing.T) {
	b := setup(t, agentproto.Config{})
	startHost(t, b.Conn, agentproto.Config{})
	for range 10 {
		c := b.prompt("hi")
		id, seq := c.job()
		b.Turn("s", id, seq, "once")
		assert.Equal(t, c.rest(), "once")
	}
	assert.Equal(t, b.stored(), 10)
}

func TestRequestsBecomeJobs(t *testing.T) {
	b := setup(t, agentproto.Config{})
	image := base64.StdEncoding.EncodeToString([]byte(png))
	for body, want := range map[string]string{
		"plain [text]":                       `{"prompt":"plain [text]"}`,
		"\ufeff\r\n {\"prompt\":\"{x\"}\r\n": `{"prompt":"{x"}`,
		`{"prompt":"x","sandbox":"danger-full-access","session":"other"}`:           `{"prompt":"x"}`,
		`{"prompt":"x","attachments":[{"filename":"a","content":"` + image + `"}]}`: `{"prompt":"x","images":["data:image/png;base64,` + image + `"]}`,
	} {
		c := b.prompt(body)
		id, seq := c.job()
		assert.Equal(t, string(b.Input(subjects.Turn, "s", seq-1).Data), want)
		b.Turn("s", id, seq)
		assert.Equal(t, c.rest(), "")
	}
}

func TestABadRequestGets400AndNoAck(t *testing.T) {
	b := setup(t, agentproto.Config{})
	attach := func(name, content string) string {
		return string(assert.Must(json.Marshal(map[string]any{"prompt": "x", "attachments": []map[string]string{{"filename": name, "content": content}}})))
	}
	image := base64.StdEncoding.EncodeToString([]byte(png))
	for body, cause := range map[string]string{
		"": "empty", " \n": "empty", "{}": "empty", "{broken": "not valid JSON", `{"prompt":1}`: "prompt: cannot", "\xff": "UTF-8",
		attach("../a", image): "filename", attach("", image): "filename", attach(`a\b`, image): "filename",
		attach("a", image[:len(image)-1]): "base64", attach("a", image[:4]+"\n"+image[4:]): "base64", attach("a.png", "dGV4dA=="): "not a PNG",
	} {
		c := b.prompt(body)
		kind, data := c.next()
		assert.Equal(t, kind+" "+data[:3], "error 400")
		mentions(t, data, cause)
		assert.Equal(t, c.rest(), "")
	}
	// It fits a message, but not once it is written as JSON.
	mentions(t, b.prompt(strings.Repeat(`"`, maxPayload/2)).rest(), "[400 ", "too large")
	assert.Equal(t, b.stored(), 0)
}

func TestRepliesGoOnlyToInboxes(t *testing.T) {
	b := setup(t, agentproto.Config{})
	for _, subject := range []string{promptSubject, "agents.status.codex.me.s"} {
		for _, reply := range []string{"", "codex.cancel.other"} {
			assert.OK(t, b.Conn.PublishMsg(&nats.Msg{Subject: subject, Reply: reply, Data: []byte("hi")}))
		}
	}
	assert.Must(b.Conn.RequestWithContext(b.Ctx, "agents.status.codex.me.s", nil))
	c := b.prompt("hi")
	id, seq := c.job()
	assert.Equal(t, b.stored(), 1)
	b.Turn("s", id, seq)
}

func TestMessagesAreKeptApartAndLabelled(t *testing.T) {
	b := setup(t, agentproto.Config{})
	c := b.prompt("hi")
	id, seq := c.job()
	b.Emit("s", id, &schema.TurnStarted{Attempt: 1, Seq: seq},
		&schema.TokenReasoning{Item: "r", Text: "thinking"},
		&schema.TokenMessage{Item: "0", Text: "Left out.", Phase: "commentary"}, &schema.MessageCompleted{Item: "0", Phase: "commentary"},
		&schema.TokenMessage{Item: "1", Text: "Looking."}, &schema.MessageCompleted{Item: "1", Phase: "commentary"},
		&schema.TokenMessage{Common: schema.Common{Agent: "child"}, Item: "c", Text: "a sub-agent"},
		&schema.TokenMessage{Item: "2", Text: "It i"}, &schema.MessageDiscarded{Item: "2"},
		&schema.TokenMessage{Item: "3", Text: "It is "}, &schema.TokenMessage{Item: "3", Text: "so."},
		&schema.MessageCompleted{Item: "3", Phase: "final_answer"},
		&schema.TurnFinished{Status: schema.Completed, Text: "It is so.", Seq: seq})
	assert.Equal(t, c.rest(), "Looking.[commentary]\n\nIt i[discarded]\n\nIt is so.")
}

func TestLongTextArrivesWhole(t *testing.T) {
	b := setup(t, agentproto.Config{})
	text := strings.Repeat("a\x01é世😀", 40_000)
	for _, streamed := range []bool{true, false} {
		c := b.prompt("hi")
		id, seq := c.job()
		b.Emit("s", id, &schema.TurnStarted{Attempt: 1, Seq: seq})
		if streamed {
			b.Publish(b.Cut("s", id, &schema.TokenMessage{Item: "m"}, &schema.TokenMessage{Item: "m", Text: text}))
		}
		b.Publish(b.Cut("s", id, &schema.TurnFinished{Status: schema.Completed, Seq: seq}, &schema.TurnFinished{Status: schema.Completed, Text: text}))
		assert.Equal(t, c.rest(), text)
	}
}

func TestAJobThatDoesNotCompleteEndsInAnError(t *testing.T) {
	b := setup(t, agentproto.Config{})
	for code, status := range map[schema.Code]string{
		schema.CodeInvalidJob: "400", schema.CodeForbidden: "403", schema.CodeCancelled: "409", schema.CodeUsageLimit: "429", schema.CodeModelError: "500",
	} {
		c := b.prompt("hi")
		id, seq := c.job()
		b.Emit("s", id, &schema.TurnStarted{Attempt: 1, Seq: seq}, &schema.TokenMessage{Item: "m", Text: "so far"},
			&schema.TurnFinished{Status: schema.Failed, Error: schema.Errorf(code, "one\r\ntwo"), Seq: seq})
		mentions(t, c.rest(), "so far["+status+" "+string(code)+": one  two {", `"message":"one\r\ntwo"`, `"job":"`+id+`"`)
	}
}

func TestAnAnswerThatMayHaveAHoleIsNotPassedOffAsWhole(t *testing.T) {
	b := setup(t, agentproto.Config{})
	c := b.prompt("hi")
	id, seq := c.job()
	b.Emit("s", id, &schema.TurnStarted{Attempt: 1, Seq: seq}, &schema.TokenMessage{Item: "m", Text: "a"})
	c.next()
	back := b.nc.StatusChanged(nats.CONNECTED)
	b.proxy.Cut()
	<-back
	b.Emit("s", id, &schema.TurnFinished{Status: schema.Completed, Text: "a", Seq: seq})
	mentions(t, c.rest(), "[500 stream_interrupted", "fetch the result of "+id)
}

func TestStoppingEndsOpenStreamsAndLeavesTheirJobs(t *testing.T) {
	b := setup(t, agentproto.Config{})
	c := b.prompt("hi")
	id, _ := c.job()
	b.host.Stop()
	mentions(t, c.rest(), "[500 stream_interrupted", "stopping", id)
	assert.Equal(t, b.stored(), 1)
	_, err := b.Conn.RequestWithContext(b.Ctx, promptSubject, []byte("hi"))
	assert.Equal(t, err, nats.ErrNoResponders)
}

func TestACallerIsNotAskedUnlessTheOperatorAllows(t *testing.T) {
	b := setup(t, agentproto.Config{})
	c := b.prompt("hi")
	id, seq := c.job()
	b.Emit("s", id, &schema.TurnStarted{Attempt: 1, Seq: seq}, &schema.ApprovalRequested{Approval: "a", Kind: schema.KindCommand})
	_, data := c.next()
	assert.Equal(t, data, "approval:a")
	b.Emit("s", id, &schema.ApprovalResolved{Approval: "a"}, &schema.TurnFinished{Status: schema.Completed, Seq: seq})
	assert.Equal(t, c.rest(), "[resolved:a]")
}

func TestACallerAnswersApprovalsAndQuestions(t *testing.T) {
	b := setup(t, agentproto.Config{CallerApprovals: true})
	c := b.prompt("hi")
	id, seq := c.job()
	last := seq
	decided := func(want string) {
		t.Helper()
		msg := b.Input(subjects.Decide, "s", last)
		last = msg.Sequence
		assert.Equal(t, string(msg.Data), want)
	}
	b.Emit("s", id, &schema.TurnStarted{Attempt: 1, Seq: seq}, &schema.ApprovalRequested{
		Approval: "a", Kind: schema.KindCommand, Unsandboxed: true, Command: "rm x\x1b[2K\r\u202e\nCommand: ls",
	})
	mentions(t, c.answer("allow nothing"), "OUTSIDE", `Command: rm x\x1b[2K\r\u202e`+"\n  | Command: ls")
	mentions(t, c.answer("defer"), "not understood", "OUTSIDE")
	c.answer(`{"prompt":" Yes\r\n"}`)
	decided(`{"approval":"a","decision":"allow","by":"agent-protocol caller"}`)

	b.Emit("s", id, &schema.ApprovalRequested{Approval: "b", Kind: schema.KindFileChange, Changes: []schema.Change{{Path: "p", Kind: "add", Diff: "new\n"}}})
	mentions(t, c.answer("no"), "File (add): p\nDiff: new\n")
	decided(`{"approval":"b","decision":"deny","by":"agent-protocol caller"}`)

	b.Emit("s", id, &schema.ApprovalRequested{Approval: "c", Kind: schema.KindQuestion, Questions: []schema.Question{
		{ID: "q1", Question: "Colour?", Options: []schema.Option{{Label: "red"}}}, {ID: "q2", Question: "Size?"},
	}})
	assert.Equal(t, c.answer("red"), "Codex asks: Colour?\n- red")
	c.answer("large")
	decided(`{"approval":"c","by":"agent-protocol caller","answers":{"q1":["red"],"q2":["large"]}}`)

	// One that cannot be shown whole, and one that the caller ignores.
	b.Emit("s", id, &schema.ApprovalRequested{Common: schema.Common{Truncated: true}, Approval: "d", Command: "cut"},
		&schema.ApprovalRequested{Approval: "e", Command: "whole"})
	mentions(t, c.answer(""), "whole")
	b.Emit("s", id, &schema.TurnFinished{Status: schema.Completed, Seq: seq})
	c.rest()
	assert.Equal(t, b.stored(), last)
}
