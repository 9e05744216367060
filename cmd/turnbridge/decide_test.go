//go:build unix

package main

import (
	"syscall"
	"testing"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

func TestDecideSaysWhetherAnAnswerCounted(t *testing.T) {
	w, fleet := newWorld(t).workerless()
	var seq uint64
	answer := func() *process {
		p := w.start("decide", "-s", "s", "a1", "--by", "me", "--answer", "db=postgres")
		seq = fleet.Input(subjects.Decide, "s", seq).Sequence
		return p
	}
	for _, c := range []struct {
		decision schema.Decision
		by       string
		code     int
	}{{schema.Allow, "me", exitOK}, {schema.Deny, "me", exitFailed}, {schema.Allow, "other", exitFailed}} {
		p := answer()
		fleet.Emit("s", "j", &schema.ApprovalResolved{Approval: "a1", Decision: c.decision, Cause: schema.CauseAnswered, By: c.by})
		p.exits(c.code)
	}
	answer().signal(syscall.SIGINT).exits(exitInterrupted)
}
