package codex

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const adoptsOrphans = false

func parents() processTable {
	const zombie = 5
	table := processTable{}
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for i := range all {
		if p := &all[i]; p.Proc.P_stat != zombie {
			table[int(p.Proc.P_pid)] = int(p.Eproc.Ppid)
		}
	}
	return table
}

// environment returns the arguments and variables that a process began with, each between two zero bytes.
func environment(pid int) []byte {
	all, _ := unix.SysctlRaw("kern.procargs2", pid)
	return all
}

// adoptOrphans cannot be done here: a descendant whose parent has ended is found only by its process group.
func adoptOrphans() error { return nil }

func watchedAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func growPipe(*os.File) {}
