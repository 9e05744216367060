package codex

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// parents maps each living process to its parent.
func parents() map[int]int {
	const zombie = 5
	table := map[int]int{}
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for i := range all {
		if p := &all[i]; p.Proc.P_stat != zombie {
			table[int(p.Proc.P_pid)] = int(p.Eproc.Ppid)
		}
	}
	return table
}

// adoptOrphans cannot be done here: a descendant whose parent has ended is found only by its process group.
func adoptOrphans() error { return nil }

func watchedAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func growPipe(*os.File) {}
