package fleet

import (
	"os"
	"slices"
	"strings"
)

// Running is a live process, whoever started it.
type Running struct {
	PID     int
	Command string
	parent  int
	dir     string
}

// Inside lists the processes that work in a directory or below it. Unlike
// descent, that also finds orphans.
func Inside(dir string) []Running {
	return slices.DeleteFunc(running(), func(r Running) bool { return !strings.HasPrefix(r.dir+"/", dir+"/") })
}

// Descendants lists the processes below this one, parents first.
func (p *Process) Descendants() []Running {
	all, found := running(), []Running{{PID: p.PID()}}
	for i := 0; i < len(found); i++ {
		for _, r := range all {
			if r.parent == found[i].PID {
				found = append(found, r)
			}
		}
	}
	return found[1:]
}

// KillCodex is kill -9 of a worker's Codex, and reports whether it had one.
func (p *Process) KillCodex() bool {
	for _, r := range p.Descendants() {
		// The worker's own child is the watchdog.
		if r.parent != p.PID() && strings.Contains(r.Command, " app-server") {
			codex, err := os.FindProcess(r.PID)
			return err == nil && codex.Kill() == nil
		}
	}
	return false
}

// Surviving returns those of the processes that still run.
func Surviving(processes []Running) []Running {
	return slices.DeleteFunc(running(), func(now Running) bool {
		return !slices.ContainsFunc(processes, func(r Running) bool { return r.PID == now.PID })
	})
}
