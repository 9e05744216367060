package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/codex"
)

type threadRow struct {
	Thread string `json:"thread"`
	Status string `json:"status,omitempty"`
	Cwd    string `json:"cwd,omitempty"`
	Name   string `json:"name,omitempty"`
	Error  string `json:"error,omitempty"` // why the rest is missing
}

func (a *app) threadsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "threads",
		Short: "List the threads that a running Codex app-server has loaded",
		Long: `List the threads that the app-server at TURNBRIDGE_CODEX_ENDPOINT has loaded, by
default the one on Codex's control socket. To an attached worker, a thread's id
is the name of a session. With no server there, the exit code is 6.`,
		Example: `  turnbridge threads
  TURNBRIDGE_CODEX_ENDPOINT=ws://127.0.0.1:4500 turnbridge threads --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.threads(cmd.Context()) },
	}
}

func (a *app) dialCodex(ctx context.Context) (*codex.Client, error) {
	endpoint, err := codex.ParseEndpoint(cmp.Or(a.settings.CodexEndpoint, "unix://"), string(a.settings.CodexHome))
	if err != nil {
		return nil, usagef("TURNBRIDGE_CODEX_ENDPOINT: %w", err)
	}
	endpoint.Token = a.settings.CodexEndpointToken
	return codex.Dial(ctx, endpoint, codex.Options{Shared: true, ClientVersion: versionName()})
}

func (a *app) threads(ctx context.Context) error {
	server, err := a.dialCodex(ctx)
	if err != nil {
		return err
	}
	defer server.Close()
	ids, err := server.LoadedThreads(ctx)
	if err != nil {
		return err
	}
	rows := make([]threadRow, len(ids))
	for i, id := range ids {
		thread, err := server.ReadThread(ctx, id)
		rows[i] = threadRow{Thread: id, Status: thread.Status.Type, Cwd: thread.Cwd, Name: thread.Name}
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			rows[i].Error = err.Error()
		}
	}
	return printList(a, rows, "the app-server is running, and has no thread loaded", []string{"THREAD", "STATUS", "DIRECTORY", "NAME"}, func(r threadRow) []string {
		return []string{r.Thread, cmp.Or(r.Status, "unknown"), r.Cwd, cmp.Or(r.Error, r.Name)}
	})
}
