package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/test/rig"
)

func TestDemoShowsAJobAndLeavesNothing(t *testing.T) {
	cache := rig.Dir(t)
	t.Setenv("XDG_CACHE_HOME", cache)
	t.Setenv("HOME", os.Getenv("HOME")) // the demo changes it
	t.Setenv("TURNBRIDGE_PREFIX", "of-the-users-own-fleet")
	var out strings.Builder
	if err := run(t.Context(), &out, 5*time.Millisecond); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	rest := out.String()
	for _, want := range []string{
		"The model is scripted", prompt, "cat NOTES.md", "Jobs survive a restart.", "Codex asks to run a command",
		"allow (answered by the demo)", steer, answer, "✓ completed", "Checked:",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", want, &out)
		}
	}
	bases, _ := os.ReadDir(cache)
	for _, base := range bases {
		if left, _ := os.ReadDir(cache + "/" + base.Name()); len(left) > 0 {
			t.Errorf("the demo left %v in %s", left, base.Name())
		}
	}
}
