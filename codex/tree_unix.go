//go:build linux || darwin

package codex

import (
	"bytes"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"
)

func startTree(cmd *exec.Cmd, watchdog []string, deadline time.Time) (tree, error) {
	// In a session of its own, neither Ctrl-C nor a stop of our process group reaches it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if len(watchdog) > 0 {
		return startWatched(cmd, watchdog, deadline)
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	t := &plainTree{cmd: cmd}
	t.expireAt(deadline)
	return t, nil
}

// plainTree holds a child's process group and the descendants that it has when it is stopped.
type plainTree struct {
	cmd  *exec.Cmd
	fuse fuse

	mu    sync.Mutex
	noted []*os.Process // Handles, so that a reused id is not signalled where the system can tell.
	ended bool
}

func (t *plainTree) note() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return
	}
	for _, pid := range parents().below(t.cmd.Process.Pid) {
		if p, err := os.FindProcess(pid); err == nil {
			t.noted = append(t.noted, p)
		}
	}
}

func (t *plainTree) term() { _ = t.cmd.Process.Signal(syscall.SIGTERM) }

func (t *plainTree) kill() {
	_ = t.cmd.Process.Signal(syscall.SIGSTOP) // So that it starts nothing after the note.
	t.note()
	t.killNoted()
	_ = t.cmd.Process.Kill()
}

func (t *plainTree) killNoted() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.noted {
		_ = p.Kill()
	}
}

func (t *plainTree) expireAt(deadline time.Time) { t.fuse.set(deadline, t.kill) }

func (t *plainTree) wait() ExitError {
	exit := waitFor(t.cmd)
	exit.Expired = t.fuse.end()
	_ = syscall.Kill(-t.cmd.Process.Pid, syscall.SIGKILL)
	t.mu.Lock()
	noted := t.noted
	t.noted, t.ended = nil, true
	t.mu.Unlock()
	for _, p := range noted {
		_ = p.Kill()
	}
	giveUp := time.Now().Add(killTimeout)
	for _, p := range noted {
		for p.Signal(syscall.Signal(0)) == nil && parents()[p.Pid] != 0 && time.Now().Before(giveUp) {
			time.Sleep(5 * time.Millisecond) // Only its parent could wait for it.
		}
		_ = p.Release()
	}
	return exit
}

// killMarked must look at every process, since orphans leave this tree.
func (t *plainTree) killMarked(variable string) bool {
	table := parents()
	return killMarked(table, slices.Collect(maps.Keys(table)), variable)
}

func killMarked(table processTable, among []int, variable string) (found bool) {
	mark := []byte("\x00" + variable + "\x00")
	for _, pid := range among {
		if pid != os.Getpid() && bytes.Contains(environment(pid), mark) {
			for _, victim := range append(table.below(pid), pid) {
				found = syscall.Kill(victim, syscall.SIGKILL) == nil || found
			}
		}
	}
	return found
}

// processTable maps each living process to its parent.
type processTable map[int]int

// below lists the descendants of root, parents first.
func (table processTable) below(root int) []int {
	children := map[int][]int{}
	for pid, parent := range table {
		children[parent] = append(children[parent], pid)
	}
	found := []int{root}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
		delete(children, found[i]) // The table is no snapshot, so it could hold a cycle.
	}
	return found[1:]
}
