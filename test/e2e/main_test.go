// Package e2e tests the worker as users meet it: through the public subjects.
package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// onCodex starts a worker on the real Codex.
func onCodex(t *testing.T, overrides ...string) *bridgetest.Env {
	t.Parallel()
	e := bridgetest.Real(t, overrides...)
	e.Start()
	return e
}

// onFake starts a worker on the scripted app-server.
func onFake(t *testing.T) *bridgetest.Env {
	t.Parallel()
	e := bridgetest.Fake(t)
	e.Start()
	return e
}

func first[D schema.Data](e *bridgetest.Env, session, job string, conditions ...func(D) bool) D {
	e.T.Helper()
	return bridgetest.First(e.Recorder, session, job, conditions...)
}

func all[D schema.Data](e *bridgetest.Env, session, job string) []D {
	return bridgetest.All[D](e.Recorder, session, job)
}

// streamed joins a job's message tokens, the sub-agents' aside.
func streamed(e *bridgetest.Env, session, job string) string {
	var text strings.Builder
	for _, token := range all[*schema.TokenMessage](e, session, job) {
		if token.Agent == "" {
			text.WriteString(token.Text)
		}
	}
	return text.String()
}

var must = assert.OK

// equal, unlike assert.Equal, lets the test go on: one run of Codex shows every fault.
func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300s, want %.300s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t *testing.T, what, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("%s: %.500q lacks %q", what, got, want)
		}
	}
}

// failed checks a result's code, and what its message says.
func failed(t *testing.T, result *schema.TurnFinished, code schema.Code, says ...string) {
	t.Helper()
	if result.Error == nil || result.Error.Code != code {
		t.Fatalf("the job ended %s with %v, want %s", result.Status, result.Error, code)
	}
	contains(t, "the error", result.Error.Message, says...)
}

func exists(t *testing.T, path string) bool {
	t.Helper()
	_, err := os.Stat(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	return err == nil
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func goClient(e *bridgetest.Env) *client.Client {
	c, err := client.New(e.Conn)
	if err != nil {
		e.T.Fatal(err)
	}
	return c
}

// whole fetches the data of an event that was cut.
func whole[D schema.Data](e *bridgetest.Env, dataref string) (data D) {
	e.T.Helper()
	body, err := goClient(e).Fetch(e.Context(), dataref)
	if err == nil {
		err = json.Unmarshal(body, &data)
	}
	if err != nil {
		e.T.Fatalf("fetching %q: %v", dataref, err)
	}
	return data
}

// rejected waits for the refusal of the input that has this receipt.
func rejected(e *bridgetest.Env, session, receipt string, code schema.Code, says ...string) {
	t := e.T.(*testing.T)
	t.Helper()
	got := first(e, session, "", func(r *schema.InputRejected) bool { return schema.SeqID(r.Seq) == receipt })
	equal(t, "the code of "+got.Message, got.Code, code)
	contains(t, "the refusal", got.Message, says...)
}

func eventually(e *bridgetest.Env, what string, reached func() bool) {
	e.T.Helper()
	assert.Eventually(e.T, what, reached)
}
