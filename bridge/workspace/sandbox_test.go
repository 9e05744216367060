package workspace

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/bridge/policy"
	"github.com/turnbridge/turnbridge/bridge/profile"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestACheckoutInTheRealSandbox(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	f, m := newFleet(t), rig.Model(t)
	w := f.worker(Config{StateDir: rig.Dir(t)})
	p, err := profile.New(profile.Config{Bin: rig.Codex(t).Native, Home: rig.Home(t, m), StateDir: w.stateDir})
	must(t, err)
	place, state := w.turn(State{}, inApp(""), "")
	spec, refusal := p.Thread(ctx, profile.Request{
		Session: "s", Root: place.Root, Cwd: place.Cwd, Repo: state.Repo, Borrowed: place.Borrowed,
		Effective: policy.Effective{Permissions: schema.Permissions{Mode: schema.ModeAuto, Sandbox: schema.WorkspaceWrite}, Reviewer: policy.Approvers},
	})
	if refusal != nil {
		t.Fatal(refusal)
	}
	if text, err := place.Prompt("a", spec.Hidden...); text != "a\n" {
		t.Errorf("the checkout's own file gave %q, %v", text, err)
	}

	m.On("work", model.Exec("echo agent >>a; git status --short; git diff; git log --format=log:%s; "+
		"touch "+place.Borrowed+"/x || echo mirror:$?; cat "+w.stateDir+"/tracking/*/HEAD || echo tracking:$?"))
	client, err := codex.Spawn(ctx, p.Command(), codex.Options{})
	must(t, err)
	defer client.Close()
	thread, err := client.StartThread(ctx, spec.Options)
	must(t, err)
	_, err = client.StartTurn(ctx, thread.ID, codex.TurnOptions{Input: []codex.Input{codex.Text("work")}})
	must(t, err)
	request, err := m.Wait(ctx, func(r *model.Request) bool { return len(r.ToolOutputs()) > 0 })
	must(t, err)
	for _, want := range []string{" M a\n", "\n+agent\n", "log:first", "mirror:1", "tracking:1"} {
		if output := request.ToolOutputs()[0]; !strings.Contains(output, want) {
			t.Errorf("the output lacks %q:\n%s", want, output)
		}
	}
	_, state = w.turn(state, schema.Job{}, "")
	if got := sh(t, f.applied(state), "git status --porcelain"); got != "M a" {
		t.Errorf("the patch changes %q", got)
	}
}
