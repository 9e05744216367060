package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// family returns the process and its descendants, less those that run the
// program named and all below them.
func (p *process) family(without string) []int {
	excluded, _ := os.Stat(without)
	children := map[int][]int{}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		parent, _ := strconv.Atoi(field(dir+"/status", "PPid"))
		children[parent] = append(children[parent], pid)
	}
	pids := []int{p.cmd.Process.Pid}
	for i := 0; i < len(pids); i++ {
		for _, pid := range children[pids[i]] {
			if program, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid)); err == nil && !os.SameFile(program, excluded) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// cpuTime is in seconds. A process's clock counts nanoseconds, and threads that have ended.
func cpuTime(pids []int) (total float64) {
	for _, pid := range pids {
		var used unix.Timespec
		if unix.ClockGettime(int32(^pid<<3|2), &used) != nil { // as clock_getcpuclockid makes the id
			return unmeasured
		}
		total += time.Duration(used.Nano()).Seconds()
	}
	return total
}

// proportionalMemory is the PSS of the process and all of its descendants.
func (p *process) proportionalMemory() (total float64) {
	for _, pid := range p.family("") {
		total += size(fmt.Sprintf("/proc/%d/smaps_rollup", pid), "Pss")
	}
	return total
}

// peakMemory is the most that the process itself has had resident.
func (p *process) peakMemory() float64 {
	return size(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid), "VmHWM")
}

func hardware() string {
	load, _ := os.ReadFile("/proc/loadavg")
	lastMinute, _, _ := strings.Cut(string(load), " ")
	return fmt.Sprintf(" (%s, %.0f GB, load %s at the start)", field("/proc/cpuinfo", "model name"), size("/proc/meminfo", "MemTotal")/1e9, lastMinute)
}

func size(path, key string) float64 {
	kib, err := strconv.ParseFloat(strings.TrimSuffix(field(path, key), " kB"), 64)
	if err != nil {
		return unmeasured
	}
	return kib * 1024
}

func field(path, key string) string {
	data, _ := os.ReadFile(path)
	for line := range strings.Lines(string(data)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
