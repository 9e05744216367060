package fleet

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

// Package is the worker's program, for rig.Build and rig.Compile.
const Package = "./cmd/turnbridge"

// Site is what the workers of one fleet have in common.
type Site struct {
	Dir   string // holds the machines, and the workspace that they share
	Bin   string
	Codex string
	Model *model.Server // nil with the scripted app-server
	Lease time.Duration
}

// Workspace is where jobs run.
func (s Site) Workspace() string { return filepath.Join(s.Dir, "workspace") }

// StateDir is a machine's state directory.
func (s Site) StateDir(machine string) string { return filepath.Join(s.Dir, machine, "state") }

// Home is a machine's Codex home.
func (s Site) Home(machine string) string { return filepath.Join(s.Dir, machine, "codex") }

// Serve runs `turnbridge serve` on a machine, which is made when it is first
// named, and returns once it takes jobs. With no URL it embeds NATS. Settings
// are NAME=VALUE, without their prefix.
func (s Site) Serve(ctx context.Context, machine, url string, settings ...string) (*Process, error) {
	for _, dir := range []string{s.Workspace(), s.Home(machine)} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	if s.Model != nil {
		if err := rig.WriteHome(s.Home(machine), s.Model); err != nil {
			return nil, err
		}
	}
	cmd := exec.Command(s.Bin, "serve")
	cmd.Dir = s.Workspace()
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "TURNBRIDGE_") })
	for _, setting := range append([]string{
		"NATS_URL=" + url, "LISTEN=127.0.0.1:0", "WORKER_ID=" + machine, "LEASE=" + s.Lease.String(),
		"STATE_DIR=" + s.StateDir(machine), "CODEX_HOME=" + s.Home(machine), "CODEX_BIN=" + s.Codex,
	}, settings...) {
		cmd.Env = append(cmd.Env, "TURNBRIDGE_"+setting)
	}
	p, err := start(cmd, filepath.Join(s.Dir, machine, "log"))
	if err != nil {
		return nil, err
	}
	if err := p.Await(ctx, "worker started"); err != nil {
		p.Kill()
		return nil, err
	}
	return p, nil
}
