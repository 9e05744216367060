package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/bridge/policy"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/doctor"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/local"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
)

const doctorPatience = time.Minute

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check that a worker can run here, and say how to mend what is wrong",
		Long: `Check the settings, NATS, JetStream, Codex's version and login, and that Codex's
sandbox starts and confines a command. No model is called. The exit code is 1 if
a check fails.`,
		Example: "  turnbridge doctor",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			ctx, cancel := context.WithTimeout(cmd.Context(), doctorPatience)
			defer cancel()
			checks := append([]doctor.Check{a.checkSettings()}, a.checkNATS(ctx)...)
			if a.settings.CodexEndpoint != "" {
				server, err := a.dialCodex(ctx)
				checks = append(checks, doctor.Attached(ctx, server, err)...)
			} else {
				checks = append(checks, doctor.Codex(ctx, codexConfig(a.settings))...)
			}
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			return a.printChecks(checks)
		},
	}
}

func (a *app) checkSettings() doctor.Check {
	n, err := newNode(a.settings, nil)
	if err == nil {
		err = errors.Join(a.state().Prepare(), n.config.Limits.Check())
	}
	if err == nil {
		_, err = policy.LoadRoles(n.config.RolesDir, n.config.Limits)
	}
	if err != nil {
		return doctor.Fail("settings", err, "Correct the setting or the file that is named.")
	}
	return doctor.Pass("settings", "workspace %s, state in %s", n.config.Workspace.Root, a.state())
}

func (a *app) checkNATS(ctx context.Context) []doctor.Check {
	l, err := a.connect(ctx, "")
	if errors.Is(err, local.ErrNoServer) {
		return doctor.Embedded(ctx, a.state(), a.settings.Listen)
	} else if err != nil {
		return []doctor.Check{doctor.Fail("nats", err,
			"Start the server, or correct TURNBRIDGE_NATS_URL and its credentials. With it unset, turnbridge embeds NATS.")}
	}
	defer l.Close()
	return doctor.NATS(ctx, l.conn.Conn, l.Client)
}

func (a *app) printChecks(checks []doctor.Check) (verdict error) {
	screen := view.NewScreen(a.stdout)
	for _, check := range checks {
		check.Detail = a.settings.Redact(check.Detail)
		if check.Status == doctor.Failed {
			verdict = exitError{code: exitFailed}
		}
		if a.json {
			if err := view.JSON(a.stdout, check); err != nil {
				return err
			}
			continue
		}
		style := map[doctor.Status]view.Style{doctor.OK: view.Green, doctor.Warning: view.Notice, doctor.Failed: view.Red}[check.Status]
		screen.Say(style, "%-4s  %-9s  %s", check.Status, check.Name, check.Detail)
		if check.Mend != "" {
			screen.Say(view.Plain, "%17s%s", "", check.Mend)
		}
	}
	return verdict
}
