package codex

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	stopStep    = 2 * time.Second  // After closing its input, and again after TERM.
	killTimeout = 10 * time.Second // For a killed tree to be gone; a process stuck in the kernel never is.
	stderrTail  = 4 << 10
)

// Program is a command to run under a [Supervisor]'s custody.
type Program struct {
	Argv   []string
	Dir    string
	Env    []string  // The whole environment; nil means that of [Environ].
	Output io.Writer // Gets what it writes to both streams, if not nil.
}

// tree is a started process with its descendants, as far as the system lets them be held.
type tree interface {
	// note records the descendants, where they could not be found after the process has ended.
	note()
	term()
	kill()
	expireAt(time.Time)
	// killMarked kills the processes that have this NAME=value in their
	// environment, with their descendants, and reports whether there were any.
	killMarked(variable string) bool
	// wait returns when the process has ended, and what it left behind has been killed.
	wait() ExitError
}

// stdio is a child's ends of its pipes, and the end whose closing asks it to stop.
type stdio struct{ in, out, ours *os.File }

type process struct {
	tree
	cmd   *exec.Cmd
	stdin *os.File
	done  chan struct{}
	exit  *ExitError // Set before done is closed.
}

// stop asks ever less politely, and returns when the tree is gone.
func (p *process) stop() {
	if closedWithin(p.done, 0) {
		return
	}
	p.note()
	closeAll(p.stdin)
	if !closedWithin(p.done, stopStep) {
		p.term()
		if !closedWithin(p.done, stopStep) {
			p.kill()
		}
	}
	<-p.done
}

// custody is a set of running processes that share a deadline.
type custody struct {
	mu       sync.Mutex
	deadline time.Time
	running  map[*process]struct{}
}

// start runs a program, on the pipes given or else with its output going to program.Output.
func (k *custody) start(program Program, watchdog []string, pipes *stdio) (*process, error) {
	if len(program.Argv) == 0 {
		return nil, errors.New("codex: no command to run")
	}
	name := filepath.Base(program.Argv[0])
	cmd := exec.Command(program.Argv[0], program.Argv[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = program.Dir, program.Env, time.Second
	if cmd.Env == nil {
		cmd.Env = Environ()
	}
	p := &process{cmd: cmd, done: make(chan struct{})}
	stderr := new(tail)
	cmd.Stderr = stderr
	if program.Output != nil {
		cmd.Stderr = io.MultiWriter(stderr, program.Output)
	}
	cmd.Stdout = cmd.Stderr
	if pipes != nil {
		cmd.Stdin, cmd.Stdout, p.stdin = pipes.in, pipes.out, pipes.ours
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.deadline.IsZero() && time.Until(k.deadline) <= 0 {
		return nil, &ExitError{Program: name, Code: -1, Expired: true}
	}
	var err error
	if p.tree, err = startTree(cmd, watchdog, k.deadline); err != nil {
		return nil, fmt.Errorf("codex: start %s: %w", name, err)
	}
	if k.running == nil {
		k.running = map[*process]struct{}{}
	}
	k.running[p] = struct{}{}
	go func() {
		exit := p.wait()
		exit.Program, exit.Stderr = name, stderr.String()
		p.exit = &exit
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.running, p)
		close(p.done)
	}()
	return p, nil
}

func (k *custody) run(ctx context.Context, program Program, watchdog []string) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	p, err := k.start(program, watchdog, nil)
	if err != nil {
		return err
	}
	select {
	case <-p.done:
	case <-ctx.Done():
		p.kill()
		<-p.done
		return context.Cause(ctx)
	}
	if p.exit.Code != 0 {
		return p.exit
	}
	return nil
}

func (k *custody) feed(deadline time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.deadline = deadline
	for p := range k.running {
		p.expireAt(deadline)
	}
}

func (k *custody) killAll() {
	var dying []*process
	k.mu.Lock()
	for p := range k.running {
		p.kill()
		dying = append(dying, p)
	}
	k.mu.Unlock()
	for _, p := range dying {
		<-p.done
	}
}

// fuse keeps a deadline for a tree that has no watchdog to do it.
type fuse struct {
	mu           sync.Mutex
	timer        *time.Timer
	blown, ended bool
}

func (f *fuse) set(deadline time.Time, kill func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer != nil {
		f.timer.Stop()
	}
	if deadline.IsZero() || f.ended {
		return
	}
	f.timer = time.AfterFunc(time.Until(deadline), func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if !f.ended {
			f.blown = true
			kill()
		}
	})
}

// end disarms the fuse and reports whether it had blown.
func (f *fuse) end() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer != nil {
		f.timer.Stop()
	}
	f.ended = true
	return f.blown
}

func exitOf(status syscall.WaitStatus) ExitError {
	if status.Signaled() {
		return ExitError{Code: -1, Signal: status.Signal().String()}
	}
	return ExitError{Code: status.ExitStatus()}
}

func waitFor(cmd *exec.Cmd) ExitError {
	_ = cmd.Wait() // The state says more.
	if cmd.ProcessState == nil {
		return ExitError{Code: -1}
	}
	status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus)
	return exitOf(status)
}

// tail keeps the end of what is written to it.
type tail struct{ kept []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p[max(0, len(p)-stderrTail):]...)
	t.kept = t.kept[max(0, len(t.kept)-stderrTail):]
	return len(p), nil
}

var terminalCodes = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x{9f}]`)

func (t *tail) String() string {
	return strings.TrimSpace(terminalCodes.ReplaceAllString(strings.ToValidUTF8(string(t.kept), ""), ""))
}
