//go:build unix

package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
)

func withoutJetStream(o *server.Options) { o.JetStream = false }

func (w world) get(url string) (int, string) {
	w.t.Helper()
	response, err := http.Get(url)
	w.must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	w.must(err)
	return response.StatusCode, string(body)
}

func TestServeOnABareMachine(t *testing.T) {
	w := newWorld(t)
	spans := newOutput()
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(spans, r.Body) }))
	defer collector.Close()
	worker := w.with("TURNBRIDGE_HTTP_ADDR=127.0.0.1:0", "TURNBRIDGE_LOG_LEVEL=Debug", "TURNBRIDGE_AGENT_SESSIONS=helper",
		"TURNBRIDGE_AGENT_OWNER=me", "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL).serve()
	web := "http://" + worker.await(worker.err, `"http":"([^"]+)"`)
	address := worker.await(worker.err, `"embedded_nats":"([^"]+)"`)

	if nc, err := nats.Connect(address); err == nil {
		nc.Close()
		t.Error("the embedded server takes a client with no token")
	}
	w.run(exitFailed, "serve").says("already embeds NATS", address)
	w.mkdir("roles")
	w.write("roles/bad.toml", "colour = 1")
	w.with("TURNBRIDGE_STATE_DIR="+w.path("state2"), "TURNBRIDGE_LISTEN=127.0.0.1:0", "TURNBRIDGE_ROLES_DIR="+w.path("roles")).run(exitUsage, "serve").says("bad.toml", "colour")
	w.with("TURNBRIDGE_STATE_DIR="+w.path("state2"), "TURNBRIDGE_LISTEN="+address).run(exitFailed, "serve").says("already in use", "TURNBRIDGE_LISTEN")
	nc := natstest.Connect(t, w.spawn("/bin/sh", "-c", `eval "$("$0" env)"; printf %s "$NATS_URL"`, w.bin).exits(0).out.String())
	_, err := nc.Request("agents.status.codex.me.helper", nil, patience)
	w.must(err)
	assert.Eventually(t, "ready", func() bool { code, _ := w.get(web + "/readyz"); return code == http.StatusOK })

	release := make(chan struct{})
	w.model.On("a private prompt", model.Exec("true"), model.All(model.Until(release), model.Say("drained")))
	const trace = "00-41414141414141414141414141414141-4242424242424242-01"
	job := w.with("TRACEPARENT="+trace).start("run", "-s", "confidential", "a private prompt")
	job.await(job.err, `\$ `)
	w.run(0, "run", "quick")
	_, metrics := w.get(web + "/metrics")
	for _, want := range []string{`turnbridge_turns_total{code="",status="completed"} 1`, "turnbridge_first_token_seconds_count 1", "turnbridge_ready 1"} {
		if !strings.Contains(metrics, want+"\n") || strings.Contains(metrics, "confidential") {
			t.Errorf("no %q, or a session's name, in:\n%s", want, metrics)
		}
	}

	worker.signal(syscall.SIGTERM).await(worker.err, "draining")
	if code, body := w.get(web + "/readyz"); code != http.StatusServiceUnavailable || body != "draining\n" {
		t.Errorf("while draining, /readyz gives %d %q", code, body)
	}
	if code, _ := w.get(web + "/healthz"); code != http.StatusOK {
		t.Errorf("while draining, /healthz gives %d", code)
	}
	close(release)
	job.exits(0).prints("drained\n")
	token, err := os.ReadFile(w.path("state/nats.token"))
	w.must(err)
	worker.exits(0).says("!a private prompt", "!"+strings.TrimSpace(string(token)))
	if got := spans.String(); !strings.Contains(got, strings.Repeat("A", 16)) || !strings.Contains(got, "tool command") || strings.Contains(got, "private") {
		t.Errorf("the spans lack the trace or the tool, or hold the prompt: %q", got)
	}
}

func TestServeOnAnotherServer(t *testing.T) {
	w := newWorld(t)
	bus := natstest.New(t, natstest.Tweak(func(o *server.Options) { o.Username, o.Password = "ops", "hunter2" }))
	host := bus.URL()[strings.LastIndexAny(bus.URL(), "/@")+1:]
	w.with("TURNBRIDGE_NATS_URL=nats://ops:wrong-hunter2@"+host).run(exitUnavailable, "serve").says("uthorization", "!hunter2")
	w.with("TURNBRIDGE_NATS_URL=nats://ops:hunter2%zz@"+host).run(exitUnavailable, "sessions").says("percent-encode", "!hunter2", "!%zz")

	w.mkdir("config/nats/context")
	w.write("config/nats/context/team.json", fmt.Sprintf(`{"url":%q,"user":"ops","password":"hunter2"}`, host))
	user := w.with("XDG_CONFIG_HOME="+w.path("config"), "TURNBRIDGE_NATS_INBOX_PREFIX=_INBOX_ops")
	user.run(exitUnavailable, "--context", "tema", "sessions").says(`unknown context "tema"`)
	user = user.with("TURNBRIDGE_NATS_CONTEXT=team")
	user.run(exitUnavailable, "submit", "-s", "s", "x").says("no worker has ever started")

	operator := w.with("TURNBRIDGE_NATS_URL=nats://ops:hunter2@" + host)
	operator.serve().signal(os.Interrupt).exits(0).says("!hunter2")
	abandoned := user.start("run", "-s", "s", "never mind")
	job := user.start("run", "-s", "t", "sent with no worker up")
	abandoned.await(abandoned.err, "no worker is running")
	abandoned.signal(os.Interrupt).exits(exitInterrupted).says("the cancel is stored")
	operator.serve()
	job.exits(0).prints("sent with no worker up\n")
	user.run(exitCancelled, "result", "-s", "s", "--wait")
}

func TestEnvIsSafeForAShell(t *testing.T) {
	const url = `nats://u:it's$(touch owned)"@127.0.0.1:1`
	w := newWorld(t).with("TURNBRIDGE_NATS_URL=" + url)
	w.spawn("/bin/sh", "-c", `eval "$("$0" env)"; printf %s "$NATS_URL"`, w.bin).exits(0).prints(url)
}
