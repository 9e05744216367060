// Package fleet runs workers and NATS nodes as real processes on loopback, so
// that they can be killed and frozen. It builds anywhere, and works on Linux.
package fleet

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

// Process is a program that this one started.
type Process struct {
	cmd    *exec.Cmd
	log    string
	offset int64 // where its output begins in the log
	done   chan struct{}
	err    error // set before done is closed
}

// start runs a command, which appends its output to the file log.
func start(cmd *exec.Cmd, log string) (*Process, error) {
	file, err := os.OpenFile(log, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = file, file, attributes()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, log: log, offset: info.Size(), done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.err = cmd.Wait()
	}()
	return p, nil
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill is kill -9, and returns when the process is gone.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.done
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait returns nil if the process ends with status 0 before ctx does.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return fmt.Errorf("the process has not ended: %w", context.Cause(ctx))
	}
}

// Output is what the process has printed.
func (p *Process) Output() string {
	text, _ := os.ReadFile(p.log)
	return string(text[min(p.offset, int64(len(text))):])
}

// Tail is the end of Output.
func (p *Process) Tail() string {
	text := p.Output()
	return text[max(0, len(text)-2<<10):]
}

// Await waits until the process has printed text.
func (p *Process) Await(ctx context.Context, text string) error {
	printed := func() bool { return strings.Contains(p.Output(), text) }
	_ = Until(ctx, func() bool { return p.Exited() || printed() })
	if !printed() {
		return fmt.Errorf("the process has not printed %q:\n%s", text, p.Tail())
	}
	return nil
}

// Until polls for what nothing announces, such as a file or a process.
func Until(ctx context.Context, done func() bool) error {
	for pause := 5 * time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
