package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/turnbridge/turnbridge/codex"
)

const (
	// patience bounds a wait in which nothing happens.
	patience   = time.Minute
	keptOutput = 2000
)

// process is a child that runs until it is stopped.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output []byte // its end
	marker []byte // what it prints when it is ready, until it has
	ready  chan struct{}
}

// command inherits no setting that could point a child at another server.
func command(ctx context.Context, dir string, env []string, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = dir, append(codex.Environ(), env...), time.Second
	return cmd
}

// start runs a command until the scope ends, and waits for its marker if it has one.
func (b *bench) start(marker, dir string, env []string, argv ...string) (*process, error) {
	p := &process{
		cmd:    command(context.WithoutCancel(b.ctx), dir, env, argv...),
		exited: make(chan struct{}), marker: []byte(marker), ready: make(chan struct{}),
	}
	p.cmd.Stdout, p.cmd.Stderr = p, p
	// Input stays open until the child ends, or this process does.
	if _, err := p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	b.onClose(p.abort)
	if marker == "" {
		return p, nil
	}
	select {
	case <-p.ready:
		return p, nil
	case <-p.exited:
	case <-b.ctx.Done():
	case <-time.After(2 * patience):
	}
	return nil, fmt.Errorf("%s did not start: %s", argv[0], p.said())
}

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.output = append(p.output, data...)
	if len(p.marker) > 0 && bytes.Contains(p.output, p.marker) {
		p.marker = nil
		close(p.ready)
	}
	p.output = p.output[max(0, len(p.output)-keptOutput):]
	return len(data), nil
}

func (p *process) said() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return string(p.output)
}

// drain lets a worker finish its jobs and release its sessions.
func (p *process) drain() { p.stop(patience, os.Interrupt) }

// abort sends two different signals, because two of a kind may arrive as one.
func (p *process) abort() { p.stop(5*time.Second, os.Interrupt, syscall.SIGTERM) }

func (p *process) stop(grace time.Duration, signals ...os.Signal) {
	for _, signal := range signals {
		if p.cmd.Process.Signal(signal) != nil {
			grace = 0
		}
	}
	select {
	case <-p.exited:
	case <-time.After(grace):
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}
