package main

import (
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/test/fleet"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestMain(m *testing.M) {
	fleet.BeNode()
	rig.Main(m)
}

func TestAShortRunWithEachKindOfFault(t *testing.T) {
	o := options{seed: 1, jobs: 200, faults: len(faultKinds), workers: 3, lease: 3 * time.Second, gap: time.Second}
	result, err := run(t.Context(), o, rig.Dir(t), t.Logf)
	if err != nil {
		t.Fatal(err)
	}
	if t.Log(result); len(result.violations) > 0 {
		t.Fail()
	}
	if result.figures["results"]["completed"] == 0 || result.figures["seen"]["moves"] == 0 {
		t.Error("no job completed or no session moved, so the run shows nothing")
	}
}
