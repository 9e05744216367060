package codex

import (
	"bytes"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const adoptsOrphans = true

func parents() processTable {
	table := processTable{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// The state, the parent and, 18th, the number of threads: a zombie with several is still running.
		fields := statFields("/proc/" + entry.Name())
		if len(fields) > 17 && (fields[0][0] != 'Z' || string(fields[17]) != "1") {
			table[pid], _ = strconv.Atoi(string(fields[1]))
		}
	}
	return table
}

// environment returns the variables that a process began with, each between two zero bytes.
func environment(pid int) []byte {
	dir := "/proc/" + strconv.Itoa(pid)
	for range 20 {
		variables, err := os.ReadFile(dir + "/environ")
		if err != nil || len(variables) > 0 || !inExec(dir) {
			return append([]byte{0}, variables...)
		}
		time.Sleep(5 * time.Millisecond)
	}
	return nil
}

// inExec reports whether a process's environment may be unreadable only because it is changing its program.
func inExec(dir string) bool {
	if _, err := os.Readlink(dir + "/exe"); err != nil {
		return false // It is the kernel's, or is ending.
	}
	fields := statFields(dir)
	variables, _ := os.ReadFile(dir + "/environ")
	return len(variables) > 0 || len(fields) > 0 && (fields[0][0] == 'R' || fields[0][0] == 'D')
}

// statFields returns those after the process's name, which may hold anything.
func statFields(dir string) [][]byte {
	stat, _ := os.ReadFile(dir + "/stat")
	return bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
}

// adoptOrphans makes this process the parent of every descendant that loses its own.
func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// watchedAttributes let the command die with a watchdog that is itself killed.
func watchedAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// growPipe lets the server write on while the reader is busy. It is only faster, so failure is fine.
func growPipe(f *os.File) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, 1<<20) })
	}
}
