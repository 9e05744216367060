package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/cmd/turnbridge/settings"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
)

// app is what every command has. A command's own context ends at the first
// Ctrl-C or SIGTERM.
type app struct {
	stdin, stdout, stderr *os.File
	// urgent ends at the second signal.
	urgent context.Context

	settings *settings.Settings // loaded before a command runs
	json     bool
	context  string
	// started tells a command's own failure from a mistake on the command line.
	started bool
}

// root lists the commands. To add one, write its file and name it here.
func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "turnbridge",
		Short: "Run Codex jobs over NATS",
		Long: `Turnbridge puts Codex on a NATS bus. "serve" is the worker; the other commands are its clients.
Settings come from TURNBRIDGE_ variables.

` + exitCodesHelp,
		Example: `  turnbridge run "fix the failing test"
  turnbridge serve
  turnbridge submit --session docs "update the changelog"`,
		Version:       versionName(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON, one object a line")
	root.PersistentFlags().StringVar(&a.context, "context", "", "connect with this context of the nats command")
	add := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			if command.PreRunE == nil {
				command.PreRunE = a.prepare
			}
			if command.ValidArgsFunction == nil && command.ValidArgs == nil {
				command.ValidArgsFunction = cobra.NoFileCompletions
			}
			root.AddCommand(command)
		}
	}
	add("Send work",
		a.runCommand(),
		a.submitCommand(),
		a.steerCommand(),
		a.mailCommand(),
		a.cancelCommand(),
	)
	add("Follow it",
		a.watchCommand(),
		a.resultCommand(),
		a.sessionsCommand(),
		a.dashboardCommand(),
	)
	add("Approve",
		a.approvalsCommand(),
		a.decideCommand(),
		a.approverCommand(),
	)
	add("Operate",
		a.serveCommand(),
		a.doctorCommand(),
		a.threadsCommand(),
		a.envCommand(),
		a.versionCommand(),
	)
	return root
}

func (a *app) prepare(cmd *cobra.Command, _ []string) (err error) {
	if err := cmd.ValidateFlagGroups(); err != nil {
		return err
	}
	if err := cmd.ValidateRequiredFlags(); err != nil {
		return err
	}
	a.started = true
	if a.settings, err = settings.Load(); err != nil {
		return exitError{exitUsage, err}
	}
	if a.context != "" {
		a.settings.NatsContext, a.settings.NatsURL = a.context, ""
	}
	return nil
}

// requireShell makes a missing or unknown shell an error. Cobra would print its
// help and succeed, and the user's shell would take that for the script.
func requireShell(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Args = cobra.ArbitraryArgs
		completion.RunE = func(*cobra.Command, []string) error {
			return errors.New("name a shell: bash, zsh, fish or powershell")
		}
	}
}

// execute runs a command line, reports its error, and returns the exit code.
func (a *app) execute(ctx context.Context, args []string) int {
	root := a.root()
	root.SetArgs(args)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	requireShell(root)
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !a.started {
		err = usagef("%s\nSee `%s --help`.", strings.TrimSpace(err.Error()), cmd.CommandPath())
	}
	code, message := explain(ctx, err)
	if message != "" {
		message = view.Exact(a.settings.Redact(message))
		fmt.Fprintln(a.stderr, "turnbridge:", strings.ReplaceAll(message, "\n", "\n  "))
	}
	return code
}
