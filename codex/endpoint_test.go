package codex

import (
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/test/assert"
)

func TestParseEndpoint(t *testing.T) {
	for text, want := range map[string]string{
		"unix://":              "unix:///h/app-server-control/app-server-control.sock",
		" UNIX:///a b/s\r\n":   "unix:///a b/s",
		"ws://127.0.0.1:4500/": "ws://127.0.0.1:4500",
		"ws://[::1]:4500":      "ws://[::1]:4500",
		"WS://LocalHost:4500":  "ws://LocalHost:4500",
	} {
		e, err := ParseEndpoint(text, "/h")
		assert.OK(t, err)
		wantEqual(t, e.String(), want)
	}
	for text, want := range map[string]string{
		"desktop://":                   "private protocol",
		"ws://192.0.2.1:4500":          "not loopback",
		"ws://0.0.0.0:4500":            "not loopback",
		"ws://:4500":                   "not loopback",
		"ws://127.0.0.1.example:4500":  "not loopback",
		"ws://127.0.0.1:1@example:450": "no credentials",
		"ws://127.0.0.1":               "with a port",
		"unix://relative":              "not absolute",
		"wss://127.0.0.1:4500":         "an endpoint is",
		"unix":                         "an endpoint is",
		"":                             "an endpoint is",
	} {
		if _, err := ParseEndpoint(text, "/h"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAbsentDaemon(t *testing.T) {
	e, err := ParseEndpoint("unix://"+filepath.Join(t.TempDir(), "none"), "")
	assert.OK(t, err)
	wantErr(t, errorOf(Dial(testContext(t), e, Options{})), ErrNoDaemon)
}

func TestWedgedDaemonIsNoticedAndRedialled(t *testing.T) {
	t.Parallel()
	e := listen(t, func(wire Transport) {
		t.Cleanup(func() { _ = wire.Close() })
		_, _ = wire.Read(make([]byte, 4096))
		_, _ = io.WriteString(wire, greeting(MinVersion)) // It reads no more, so it answers no ping.
	})
	s := NewEndpointSupervisor(e, Options{PingInterval: time.Second})
	defer s.Close()
	first, err := s.Client(testContext(t))
	assert.OK(t, err)
	receive(t, first.Done())
	wantErr(t, first.Err(), ErrNoDaemon)
	wantErr(t, first.Err(), ErrClosed)
	second, err := s.Client(testContext(t))
	assert.OK(t, err)
	wantEqual(t, second != first, true)
}
