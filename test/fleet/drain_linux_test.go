package fleet_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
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
	equal(t, "the idle session's worker", w.ranOn("idle", moved), "b")
	equal(t, "the worker has ended under its running job", a.Exited(), false)

	w.Send(subjects.Decide, "s", schema.Reply{Approval: first[*schema.ApprovalRequested](w, "s", running).Approval, Decision: schema.Allow})
	w.ends("s", running, "")
	w.ends("s", queued, "")
	equal(t, "the queued job's worker", w.ranOn("s", queued), "b")
	equal(t, "its history", *first[*schema.SessionRestored](w, "s", queued), schema.SessionRestored{History: "complete", Workspace: "local", From: "a"})
	w.must(a.Wait(w.Context()))
	equal(t, "starts of the command", w.starts(), 1)
}

func TestASecondSignalAborts(t *testing.T) {
	w := onFake(t)
	a, running, queued := w.draining(script.Effect(effects, "running", time.Hour))
	started := a.Descendants()

	a.Signal(syscall.SIGTERM)
	w.ends("s", running, schema.CodeWorkerShutdown)
	w.must(a.Wait(w.Context()))
	equal(t, "processes left", len(fleet.Surviving(started)), 0)
	w.ends("s", queued, "")
	equal(t, "the queued job's worker", w.ranOn("s", queued), "b")
}
