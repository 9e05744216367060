package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/policy"
	"github.com/turnbridge/turnbridge/bridge/profile"
	"github.com/turnbridge/turnbridge/bridge/workspace"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/bus"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/local"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/settings"
)

// node is a worker with its connection, and its NATS server if that is embedded.
type node struct {
	config bridge.Config
	server *local.Server
	conn   bus.Conn
	worker *bridge.Worker
}

func newNode(s *settings.Settings, log *slog.Logger) (*node, error) {
	self, err := os.Executable()
	if err == nil {
		self, err = realPath(self)
	}
	if err != nil {
		return nil, err
	}
	root, err := realPath(cmp.Or(string(s.Workspace), "."))
	if err != nil {
		return nil, usagef("TURNBRIDGE_WORKSPACE: %w", err)
	}
	return &node{config: bridge.Config{
		Prefix: s.Prefix, WorkerID: s.WorkerID, Version: versionName(), StateDir: string(s.StateDir),

		Replicas: int(s.Replicas), Retention: s.Retention.Value(), SessionTTL: s.SessionTTL.Value(),
		QueueLimit: int64(s.QueueLimit), InboxBytes: int64(s.InboxBytes), EventBytes: int64(s.EventBytes),

		Concurrency: int(s.Concurrency), Lease: s.Lease.Value(), DrainTimeout: s.DrainTimeout.Value(),
		StallTimeout: s.StallTimeout.Value(), IdleTimeout: s.IdleTimeout.Value(), WorkspaceWait: s.WorkspaceWait.Value(),

		Limits: policy.Limits{
			MaxSandbox: s.MaxSandbox, AllowNetwork: bool(s.AllowNetwork), Reviewer: policy.Reviewer(s.Reviewer),
			TurnTimeout: s.TurnTimeout.Value(), ApprovalTimeout: s.ApprovalTimeout.Value(), MaxTimeout: s.MaxTimeout.Value(),
		},
		RolesDir:  string(s.RolesDir),
		Codex:     codexConfig(s),
		Workspace: workspace.Config{Root: root, Repos: s.Repos, SetupCommand: s.SetupCommand},
		Watchdog:  []string{self, watchdogArgument},

		Endpoint: s.CodexEndpoint, EndpointToken: s.CodexEndpointToken, MirrorTerminal: bool(s.MirrorTerminal),
		Log: log,
	}}, nil
}

func codexConfig(s *settings.Settings) profile.Config {
	return profile.Config{
		Bin: s.CodexBin, Home: string(s.CodexHome), StateDir: string(s.StateDir),
		ProviderURL: s.ProviderURL, ProviderKey: s.ProviderKey, TokenCommand: s.TokenCommand,
		ForwardEnv: s.ForwardEnv, Trusted: s.TrustedRepos,
		// A standalone session's worker has a state directory inside this one.
		Secrets: []string{string(s.StateDir)},
	}
}

// embed starts NATS in the node's state directory, and connects to it.
func (n *node) embed(ctx context.Context, s *settings.Settings, listen string) (err error) {
	if n.server, err = local.Dir(n.config.StateDir).Start(ctx, listen, n.config.Log); err != nil {
		return err
	}
	n.conn.Conn, err = nats.Connect("", slices.Concat(bus.WorkerOptions(s, n.config.Log), n.server.InProcess())...)
	return err
}

// start runs the worker. Clients find an embedded server only from then on, so
// its streams exist when they do.
func (n *node) start(ctx context.Context) (err error) {
	n.config.Codex.Secrets = append(n.config.Codex.Secrets, n.conn.SecretFiles...)
	if n.worker, err = bridge.Start(ctx, n.conn.Conn, n.config); err != nil {
		return fmt.Errorf("start the worker: %w", err)
	}
	if n.server != nil {
		n.server.Address.Attached = n.config.Endpoint != ""
		return n.server.Announce(ctx, n.config.Workspace.Root)
	}
	return nil
}

// stop ends whatever has been started, running jobs included.
func (n *node) stop() {
	if n.worker != nil {
		n.worker.Abort()
		<-n.worker.Done()
	}
	n.conn.Close()
	if n.server != nil {
		n.server.Stop()
	}
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}
