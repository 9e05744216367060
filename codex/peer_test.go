package codex

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"

	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/rig"
)

// sent is a message from the client.
type sent struct {
	ID, Params, Result, Trace json.RawMessage
	Method                    string
	Error                     *RPCError
}

// peer is the server's end of a connection, driven line by line. Every request
// and notification that it reads is checked against Codex's schema.
type peer struct {
	t    *testing.T
	wire Transport
	got  chan sent
}

type connector func(t *testing.T, opts Options, serve func(Transport)) (*Client, error)

func overPipes(t *testing.T, opts Options, serve func(Transport)) (*Client, error) {
	theirIn, in, err := os.Pipe()
	assert.OK(t, err)
	out, theirOut, err := os.Pipe()
	assert.OK(t, err)
	serve(pipes{theirIn, theirOut})
	return Connect(testContext(t), pipes{out, in}, opts)
}

func overSocket(t *testing.T, opts Options, serve func(Transport)) (*Client, error) {
	return Dial(testContext(t), listen(t, serve), opts)
}

func listen(t *testing.T, serve func(Transport)) Endpoint {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			conn.SetReadLimit(-1)
			serve(&socket{conn: conn})
		}
	}))
	t.Cleanup(server.Close)
	e, err := ParseEndpoint("ws://"+server.Listener.Addr().String(), "")
	assert.OK(t, err)
	return e
}

// overBoth runs a test over each transport.
func overBoth(t *testing.T, opts Options, test func(*testing.T, *Client, *peer)) {
	t.Parallel()
	for name, via := range map[string]connector{"pipes": overPipes, "websocket": overSocket} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, p, err := connectPeer(t, via, opts, rig.CodexVersion)
			assert.OK(t, err)
			test(t, c, p)
		})
	}
}

func greeting(version string) string {
	return `{"id":1,"result":{"userAgent":"a name/` + version + ` (Debian 12.0.0; x86_64)","codexHome":"/home"}}` + "\n"
}

func connectPeer(t *testing.T, via connector, opts Options, version string) (*Client, *peer, error) {
	schema := rig.Schema(t)
	p := &peer{t: t, got: make(chan sent, 1000)}
	var reading sync.WaitGroup
	served := make(chan struct{})
	c, err := via(t, opts, func(wire Transport) {
		p.wire = wire
		reading.Go(func() { p.read(schema, version) })
		close(served)
	})
	<-served
	t.Cleanup(func() {
		if c != nil {
			_ = c.Close()
		}
		_ = p.wire.Close()
		reading.Wait()
	})
	return c, p, err
}

func (p *peer) read(schema *rig.Protocol, version string) {
	for lines := bufio.NewReader(p.wire); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		var m sent
		err = json.Unmarshal(line, &m)
		switch {
		case err != nil:
		case m.Error != nil:
			err = schema.Validate("JSONRPCError", line)
		case m.Method == "":
			err = schema.Validate("JSONRPCResponse", line)
		case m.ID == nil:
			err = schema.Validate("ClientNotification", line)
		default:
			err = schema.Validate("ClientRequest", line)
		}
		if err != nil {
			p.t.Errorf("the client sent %s: %v", line, err)
		}
		if m.Method == "initialize" {
			_, _ = io.WriteString(p.wire, greeting(version))
		} else if m.Method != "initialized" {
			p.got <- m
		}
	}
}

func (p *peer) send(format string, args ...any) {
	_, _ = p.wire.Write(fmt.Appendf(nil, format+"\n", args...))
}

func (p *peer) expect(method string) sent {
	p.t.Helper()
	m := receive(p.t, p.got)
	if m.Method != method {
		p.t.Fatalf("the client sent %q %s%s, want %q", m.Method, m.Params, m.Result, method)
	}
	return m
}

func (p *peer) reply(m sent, result string) { p.send(`{"id":%s,"result":%s}`, m.ID, result) }

func (p *peer) refuse(m sent, code int, message string) {
	p.send(`{"error":{"code":%d,"message":%q},"id":%s}`, code, message, m.ID)
}

// notify sends a notification whose params begin with the thread's id.
func (p *peer) notify(kind EventKind, thread string, fields ...string) {
	p.send(`{"method":%q,"params":{%s},"emittedAtMs":1}`, kind, strings.Join(append([]string{`"threadId":"` + thread + `"`}, fields...), ","))
}

func (p *peer) delta(thread, item, text string) {
	p.notify(MessageDelta, thread, `"turnId":"u","itemId":"`+item+`","delta":"`+text+`"`)
}

func (p *peer) askCommand(id int, thread string) {
	p.send(`{"method":%q,"id":%d,"params":{"threadId":%q,"turnId":"u","itemId":"i","command":"ls"}}`, methodCommand, id, thread)
}

// settle returns once each side has read all that the other sent, and fails if the client had sent anything.
func (p *peer) settle(c *Client) {
	p.t.Helper()
	for range 2 { // The second call follows whatever the reader sent before the first one's reply.
		done := background(func() error { return c.Call(testContext(p.t), "config/read", struct{}{}, nil) })
		p.reply(p.expect("config/read"), "{}")
		assert.OK(p.t, receive(p.t, done))
	}
}

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}
