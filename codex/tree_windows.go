package codex

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// RunWatchdog ends the process with an error: on Windows a job object holds the tree.
func RunWatchdog([]string) {
	fmt.Fprintln(os.Stderr, "the watchdog is not used on Windows")
	os.Exit(2)
}

// jobTree holds a process in a job object, whose members die when its handle is closed, by us or by our death.
type jobTree struct {
	cmd  *exec.Cmd
	job  windows.Handle
	once sync.Once
	fuse fuse
}

func startTree(cmd *exec.Cmd, _ []string, deadline time.Time) (tree, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	t := &jobTree{cmd: cmd, job: job}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
		err = cmd.Start()
	}
	if err != nil {
		t.kill()
		return nil, err
	}
	lost := cmd.Process.WithHandle(func(handle uintptr) { err = windows.AssignProcessToJobObject(job, windows.Handle(handle)) })
	if err != nil || lost != nil {
		_ = cmd.Process.Kill()
		t.wait()
		return nil, fmt.Errorf("put it in a job object: %w", errors.Join(err, lost))
	}
	t.expireAt(deadline)
	return t, nil
}

func (t *jobTree) note() {}

func (t *jobTree) killMarked(string) bool { return false }

func (t *jobTree) term() { t.kill() }

func (t *jobTree) kill() {
	t.once.Do(func() {
		_ = windows.TerminateJobObject(t.job, 1)
		_ = windows.CloseHandle(t.job)
	})
}

func (t *jobTree) expireAt(deadline time.Time) { t.fuse.set(deadline, t.kill) }

func (t *jobTree) wait() ExitError {
	exit := waitFor(t.cmd)
	exit.Expired = t.fuse.end()
	t.kill()
	return exit
}

func growPipe(*os.File) {}
