package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

var churn = flag.Int("churn", 8, "sessions that come and go; make soak uses 2000")

// level is what a process holds.
type level struct{ descriptors, residentMiB int }

func levelOf(t *testing.T, pid string) (l level) {
	descriptors, err := os.ReadDir("/proc/" + pid + "/fd")
	must(t, err)
	status, err := os.ReadFile("/proc/" + pid + "/status")
	must(t, err)
	_, resident, _ := strings.Cut(string(status), "RssAnon:")
	_, err = fmt.Sscan(resident, &l.residentMiB)
	must(t, err)
	return level{len(descriptors), l.residentMiB >> 10}
}

func TestSessionsComeAndGoWithTheirMCPServers(t *testing.T) {
	t.Parallel()
	pids, server := rig.Dir(t), filepath.Join(rig.Dir(t), "server.js")
	write(t, server, fmt.Sprintf("require('fs').writeFileSync(%q + process.pid, '' + process.ppid);", pids+"/")+mcpServer)
	e := bridgetest.Real(t, mcpAt(server))
	w := e.Start(func(c *bridge.Config) { c.IdleTimeout, c.Concurrency = 1, 4 })
	e.Approve(bridgetest.Always("allow"))
	e.Model.StopRecording()
	e.Model.On("use it", model.Call("mcp__t", "act", `{}`), model.EchoTools)

	// pass returns Codex's level once the sessions and their servers are gone.
	pass := func(from, to int) level {
		jobs := map[int]string{}
		for i := from; i < to; i++ {
			jobs[i] = e.Submit(fmt.Sprint("s", i), "use it")
		}
		for i := from; i < to; i++ {
			contains(t, "the answer", e.Result(fmt.Sprint("s", i), jobs[i]).Text, "GRANTED")
		}
		started, err := os.ReadDir(pids)
		if err != nil || len(started) == 0 {
			t.Fatalf("no server started (%v)", err)
		}
		eventually(e, "every session and server to go", func() bool {
			for _, entry := range started {
				if command, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline"); strings.Contains(string(command), server) {
					return false
				}
			}
			return w.Stats().Sessions == 0
		})
		codex, err := os.ReadFile(filepath.Join(pids, started[0].Name()))
		must(t, err)
		return levelOf(t, string(codex))
	}
	half, all := pass(0, *churn/2), pass(*churn/2, *churn)
	t.Logf("Codex after %d sessions: %+v; after %d: %+v", *churn/2, half, *churn, all)
	// Codex's pools of connections fill at their own pace.
	if all.descriptors > half.descriptors+40 || all.residentMiB > half.residentMiB*5/4+32 {
		t.Error("Codex grows with the sessions that have gone")
	}
}
