package main

import (
	"context"
	"iter"
	"path"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/settings"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
	"github.com/turnbridge/turnbridge/schema"
)

func (a *app) watchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch [JOB]",
		Short: "Show events as conversations",
		Long: `Show what every session, or one, does from now on, until Ctrl-C.
With a job, show that job from its start and exit with its status.
Watching never answers an approval and never cancels.`,
		Example: `  turnbridge watch
  turnbridge watch --session docs seq-42
  turnbridge watch --since 1h --no-follow --type turn.finished --json`,
		Args: cobra.MaximumNArgs(1),
	}
	var options client.WatchOptions
	var since settings.Duration
	session := a.sessionFlag(cmd, sessionFilter)
	cmd.Flags().BoolVar(&options.Replay, "replay", false, "start at the oldest event kept")
	cmd.Flags().Var(&since, "since", "start this long ago")
	cmd.Flags().BoolVar(&options.StopAtEnd, "no-follow", false, "show what is stored, and exit")
	cmd.Flags().StringVar((*string)(&options.Type), "type", "", "only events of this type, such as turn.finished or 'tool.*'")
	watch := a.linked(session, func(ctx context.Context, l *link, args []string) error {
		if len(args) > 0 {
			result, err := a.showEvents(ctx, l, l.Follow(ctx, client.Ref{Session: session.name, ID: args[0]}, client.Cursor{}), false)
			if err != nil {
				return err
			}
			return outcome(result)
		}
		options.Session = session.name
		// Not an error: a newer worker may have types that this program lacks.
		if options.Type != "" && !knownType(options.Type) {
			a.note("no known type of event matches %q; docs/protocol.md lists them", options.Type)
		}
		if since > 0 {
			options.Since = time.Now().Add(-since.Value())
		}
		options.Replay = options.Replay || options.StopAtEnd
		_, err := a.showEvents(ctx, l, l.Watch(ctx, options), session.name == "")
		if ctx.Err() != nil || l.standalone && l.conn.IsClosed() {
			return nil // Ctrl-C, or the end of the run that had the session
		}
		return err
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			if session.use = sessionRequired; options.Type != "" || since > 0 || options.StopAtEnd {
				return usagef("a job is shown whole: --type, --since and --no-follow do not apply to it")
			}
		}
		return watch(cmd, args)
	}
	return cmd
}

func knownType(pattern schema.Type) bool {
	for t := range schema.Types {
		if ok, _ := path.Match(string(pattern), string(t)); ok {
			return true
		}
	}
	return false
}

// showEvents returns the last result among the events.
func (a *app) showEvents(ctx context.Context, l *link, events iter.Seq2[client.Event, error], several bool) (result *schema.TurnFinished, _ error) {
	transcript := view.NewTranscript(view.NewScreen(a.stdout))
	transcript.Several = several
	defer transcript.EndLine()
	for event, err := range events {
		if err != nil {
			return nil, err
		}
		if event, err = l.whole(ctx, event); err != nil {
			a.note("%v", err)
		}
		if finished, ok := event.Data.(*schema.TurnFinished); ok {
			result = finished
		}
		if a.json {
			err = view.JSON(a.stdout, event.Event)
		} else {
			transcript.Show(event.Event)
			err = transcript.Err()
		}
		if err != nil {
			return nil, err
		}
	}
	return result, ctx.Err()
}
