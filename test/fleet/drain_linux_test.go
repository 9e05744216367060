package fleet_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/fleet"
)

// draining has the worker "a" drain in mid-job, with another job queued and "b" free.
func (w *world) draining(prompt string) (a *fleet.Process, running, queued string) {
	a = w.serve("a")
	w.Complete("idle", "warm")
	running, queued = w.Submit("s", prompt), w.Submit("s", "queued")
	first[*schema.ToolStarted](w, "s", running)
	w.serve("b")
	a.Signal(syscall.SIGTERM)
	w.must(a.Await(w.Context(), "draining"))
	return a, running, queued
}

func TestASignalDrainsAndHandsSessionsOver(t *testing.T) {
	w := onFake(t)
	a, running, queued := w.draining(script.Approve(effects, "running", 0))

	moved := w.Submit("idle", "moved")
	w.ends("idle", moved, "")
	assert.Equal(t, w.ranOn("idle", moved), "b", "the idle session's worker")
	assert.Equal(t, a.Exited(), false, "the worker has ended under its running job")

	w.Send(subjects.Decide, "s", schema.Reply{Approval: first[*schema.ApprovalRequested](w, "s", running).Approval, Decision: schema.Allow})
	w.ends("s", running, "")
	w.ends("s", queued, "")
	assert.Equal(t, w.ranOn("s", queued), "b", "the queued job's worker")
	assert.Equal(t, *first[*schema.SessionRestored](w, "s", queued), schema.SessionRestored{History: "complete", Workspace: "local", From: "a"}, "its history")
	w.must(a.Wait(w.Context()))
	assert.Equal(t, w.starts(), 1, "starts of the command")
}

func TestASecondSignalAborts(t *testing.T) {
	w := onFake(t)
	a, running, queued := w.draining(script.Effect(effects, "running", time.Hour))
	started := a.Descendants()

	a.Signal(syscall.SIGTERM)
	w.ends("s", running, schema.CodeWorkerShutdown)
	w.must(a.Wait(w.Context()))
	assert.Equal(t, len(fleet.Surviving(started)), 0, "processes left")
	w.ends("s", queued, "")
	assert.Equal(t, w.ranOn("s", queued), "b", "the queued job's worker")
}
