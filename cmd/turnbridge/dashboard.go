package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/cmd/turnbridge/dashboard"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/settings"
)

func (a *app) dashboardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Watch, steer and approve in a browser",
		Long: `Serves a page with the workers, the sessions, their transcripts and the pending approvals, and prints
its link. Whoever has the link can do all that this NATS user may, until the command ends.`,
		Example: `  turnbridge dashboard
  turnbridge dashboard --listen 127.0.0.1:8080`,
		Args: cobra.NoArgs,
	}
	listen := cmd.Flags().String("listen", "127.0.0.1:0", "a loopback `address`; port 0 takes a free one")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := dashboard.LoopbackAddr(*listen); err != nil {
			return usagef("--listen: %w", err)
		}
		l, err := a.connect(cmd.Context(), "")
		if err != nil {
			return err
		}
		defer l.Close()
		server, err := dashboard.Listen(dashboard.Config{Client: l.Client, Addr: *listen, User: settings.UserName(), Connected: l.conn.IsConnected})
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
		link := struct {
			URL string `json:"url"`
		}{server.Link()}
		if err := a.report(link, "%s", link.URL); err != nil {
			return err
		}
		a.note("open this link in a browser, and keep it to yourself; Ctrl-C stops the dashboard")
		return server.Serve(cmd.Context())
	}
	return cmd
}
