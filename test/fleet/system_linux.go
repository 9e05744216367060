package fleet

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// Supported says why this system cannot run a fleet, or nil.
func Supported() error { return nil }

// attributes leave nothing behind when this process is itself killed.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// Freeze is SIGSTOP.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw is SIGCONT.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// PeakMemory is the most bytes that the process has had resident.
func (p *Process) PeakMemory() (int64, error) {
	_, rest, _ := strings.Cut(string(procFile(p.PID(), "status")), "VmHWM:")
	var kib int64
	_, err := fmt.Sscan(rest, &kib)
	return kib << 10, err
}

func procFile(pid int, name string) []byte {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return data
}

func running() []Running {
	var all []Running
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat := procFile(pid, "stat")
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) < 2 || fields[0] == "Z" {
			continue
		}
		r := Running{PID: pid, Command: strings.ReplaceAll(string(procFile(pid, "cmdline")), "\x00", " ")}
		r.parent, _ = strconv.Atoi(fields[1])
		r.dir, _ = os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid))
		all = append(all, r)
	}
	return all
}
