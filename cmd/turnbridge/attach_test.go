//go:build unix

package main

import (
	"syscall"
	"testing"

	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/rig"
)

// appServer starts the user's own Codex, and returns their terminal's connection to it.
func (w world) appServer(address, home string) (terminal *codex.Client, server *process) {
	w.t.Helper()
	server = w.with("CODEX_HOME="+home).spawn(rig.Codex(w.t).Native, "app-server", "--listen", address)
	endpoint, err := codex.ParseEndpoint(address, "")
	w.must(err)
	assert.Eventually(w.t, "the app-server listens", func() bool {
		terminal, err = codex.Dial(w.t.Context(), endpoint, codex.Options{})
		return err == nil
	})
	w.t.Cleanup(func() { terminal.Close() })
	return terminal, server
}

func TestThreads(t *testing.T) {
	w := newWorld(t)
	address := "unix://" + w.path("codex.sock")
	w = w.with("TURNBRIDGE_CODEX_ENDPOINT=" + address)
	w.run(exitUnavailable, "threads")
	w.with("TURNBRIDGE_CODEX_ENDPOINT=desktop://").run(exitUsage, "threads").says("private protocol")

	terminal, _ := w.appServer(address, rig.Home(t, w.model))
	w.run(0, "threads").says("no thread loaded").prints("")
	thread, err := terminal.StartThread(t.Context(), codex.ThreadOptions{Cwd: w.dir})
	w.must(err)
	if rows := lines[threadRow](w.run(0, "threads", "--json")); len(rows) != 1 || rows[0].Thread != thread.ID || rows[0].Cwd != w.dir {
		t.Errorf("got %+v", rows)
	}
}

func TestRunOnAnAttachedThreadLeavesItsDirectoryAlone(t *testing.T) {
	w := newWorld(t)
	address, home := "unix://"+w.path("codex.sock"), rig.Home(t, w.model)
	w = w.with("TURNBRIDGE_CODEX_ENDPOINT=" + address)
	w.model.Handle(recall)
	terminal, server := w.appServer(address, home)
	thread, err := terminal.StartThread(t.Context(), codex.ThreadOptions{Cwd: w.dir, Sandbox: codex.SandboxReadOnly, ApprovalPolicy: codex.ApprovalOnRequest})
	w.must(err)
	w.run(0, "run", "-s", thread.ID, "one").prints("one\n")

	// Now the thread is only stored, so a new worker knows nothing of it.
	terminal.Close()
	<-server.signal(syscall.SIGTERM).done
	w.appServer(address, home)
	w = w.with("TURNBRIDGE_STATE_DIR=" + w.path("other-state"))
	w.serve()
	w.run(0, "run", "-s", thread.ID, "two").prints("one|two\n")
	w.in("elsewhere").run(0, "run", "-s", thread.ID, "three").prints("one|two|three\n")
}
