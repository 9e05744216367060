package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

// Codex would follow the link, and make its target writable for the first job.
func TestNoJobRedirectsAnothersWrites(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]schema.Settings{"its cwd": {Cwd: "sub"}, "above what it hides": {DenyRead: []string{"sub/key"}}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := bridgetest.Real(t)
			e.Config.Concurrency = 1 // so the jobs are on different workers
			e.Start()
			e.Start(e.OwnMachine)
			sub, outside := filepath.Join(e.Config.Workspace.Root, "sub"), rig.Dir(t)
			if err := os.Mkdir(sub, 0o700); err != nil {
				t.Fatal(err)
			}
			release := make(chan struct{})
			e.Model.On("write", model.All(model.Until(release), model.Exec(fmt.Sprintf("touch %s/escaped %s/mine", outside, sub))), model.Say("done"))
			e.Model.On("swap", model.Exec("mv sub old && ln -s "+outside+" sub"), model.Say("done"))

			writer := e.Submit("writer", schema.Job{Prompt: "write", Settings: settings})
			bridgetest.First[*schema.TurnStarted](e.Recorder, "writer", writer)
			swapper := e.Submit("swapper", "swap")
			e.Await("the second job to wait, or end", func(event schema.Event) bool {
				warning, _ := event.Data.(*schema.TurnWarning)
				return event.Job == swapper && (event.Type == schema.TypeTurnFinished || warning != nil && strings.HasPrefix(warning.Message, "waiting"))
			})
			close(release)
			if a, b := e.Result("writer", writer), e.Result("swapper", swapper); a.Error != nil || b.Error != nil {
				t.Fatal(a.Error, b.Error)
			}
			if entries, _ := os.ReadDir(outside); len(entries) > 0 {
				t.Errorf("the job wrote %v outside the workspace", entries)
			}
			if _, err := os.Stat(filepath.Join(e.Config.Workspace.Root, "old", "mine")); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestAJobThatWaitsForADirectoryCanBeCancelled(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	e.Start(func(c *bridge.Config) { _ = os.Mkdir(filepath.Join(c.Workspace.Root, "sub"), 0o700) })
	e.Model.On("hang", model.Hang)
	e.Model.On("look", model.Say("seen"))
	bridgetest.First[*schema.TurnStarted](e.Recorder, "outer", e.Submit("outer", "hang"))
	inner := e.Submit("inner", schema.Job{Prompt: "look", Settings: schema.Settings{Cwd: "sub"}})
	bridgetest.First[*schema.TurnWarning](e.Recorder, "inner", inner)
	e.Complete("reader", schema.Job{Prompt: "look", Settings: schema.Settings{Cwd: "sub", Sandbox: schema.ReadOnly}})
	e.Send(subjects.Cancel, "inner", "")
	if result := e.Result("inner", inner); result.Status != schema.Cancelled {
		t.Errorf("the job ended %s: %v", result.Status, result.Error)
	}
	e.Complete("beside", "look")
}
