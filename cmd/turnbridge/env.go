package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
)

func (a *app) envCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Print the variables with which other tools reach the same NATS",
		Long: `Print NATS_URL, and any other variable that the nats command needs, as lines for
a POSIX shell. For the local worker the URL holds its token.`,
		Example: `  eval "$(turnbridge env)"
  nats pub codex.turn.demo "fix the tests"`,
		Args: cobra.NoArgs,
	}
	session := a.sessionFlag(cmd, sessionFilter)
	cmd.Flag("session").Usage = "the NATS of the standalone run that has this session"
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s := a.settings
		vars := map[string]string{
			"NATS_URL": s.NatsURL, "NATS_CONTEXT": s.NatsContext, "NATS_CREDS": string(s.NatsCreds),
			"NATS_CA": string(s.NatsCA), "NATS_CERT": string(s.NatsCert), "NATS_KEY": string(s.NatsKey),
		}
		if !s.External() {
			_, address, err := a.findLocal(cmd.Context(), session.name)
			if err = cmp.Or(session.resolve(), err); err != nil {
				return err
			}
			vars = map[string]string{"NATS_URL": address.URL()}
		}
		maps.DeleteFunc(vars, func(_, value string) bool { return value == "" })
		if a.json {
			return view.JSON(a.stdout, vars)
		}
		for _, name := range slices.Sorted(maps.Keys(vars)) {
			if _, err := fmt.Fprintf(a.stdout, "export %s='%s'\n", name, strings.ReplaceAll(vars[name], "'", `'\''`)); err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}
