package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/settings"
	"github.com/turnbridge/turnbridge/schema"
)

func (a *app) steerCommand() *cobra.Command {
	return a.messageCommand((*client.Client).Steer, &cobra.Command{
		Use:     "steer [TEXT...]",
		Short:   "Send text to a session's running turn",
		Long:    "Send text to a session's running turn. If no turn takes it, it waits in the mailbox for the next.",
		Example: `  turnbridge steer --session docs "leave the README alone"`,
	})
}

func (a *app) mailCommand() *cobra.Command {
	return a.messageCommand((*client.Client).Mail, &cobra.Command{
		Use:     "mail [TEXT...]",
		Short:   "Send text to a session, waking it if it is idle",
		Long:    "Send text to a session's running turn, or start a turn with it if the session is idle.",
		Example: `  turnbridge mail --session docs --from ci "the build is green again"`,
	})
}

type sendMessage func(*client.Client, context.Context, string, schema.Message) (client.Receipt, error)

func (a *app) messageCommand(send sendMessage, cmd *cobra.Command) *cobra.Command {
	var message schema.Message
	session := a.sessionFlag(cmd, sessionRequired)
	file := cmd.Flags().StringP("file", "f", "", "read the text from this `file`")
	wait := cmd.Flags().BoolP("wait", "w", false, "wait until it is delivered, queued or rejected, and say which")
	cmd.Flags().StringVar(&message.ID, "id", "", "the message's `id`; one that the session has seen is not delivered again")
	cmd.Flags().StringVar(&message.From, "from", "", "the sender's `name`, shown to the model (default: your user name)")
	cmd.RunE = a.linked(session, func(ctx context.Context, l *link, args []string) (err error) {
		if message.Text, err = a.text(ctx, "text", args, *file); err != nil {
			return err
		}
		message.From = cmp.Or(message.From, settings.UserName())
		if !*wait {
			receipt, err := send(l.Client, ctx, session.name, message)
			if err != nil {
				return err
			}
			return a.report(receipt, "message %s is stored", receipt.ID)
		}
		events := l.Watch(ctx, client.WatchOptions{Session: session.name})
		receipt, err := send(l.Client, ctx, session.name, message)
		if err != nil {
			return err
		}
		for event, err := range events {
			if err != nil {
				return fmt.Errorf("message %s is stored, but what became of it cannot be seen: %w", receipt.ID, err)
			}
			if done, fate := a.reportFate(event, receipt); done {
				return fate
			}
		}
		return ctx.Err()
	})
	return cmd
}

// reportFate says what became of a message, if the event tells.
func (a *app) reportFate(event client.Event, receipt client.Receipt) (bool, error) {
	switch d := event.Data.(type) {
	case *schema.MailDelivered:
		if d.Message == receipt.ID {
			return true, a.report(event.Event, "message %s is delivered (%s)", d.Message, d.Via)
		}
	case *schema.MailQueued:
		if d.Message == receipt.ID {
			return true, a.report(event.Event, "message %s waits in the mailbox (%s)", d.Message, d.Reason)
		}
	case *schema.InputRejected:
		if d.Seq == receipt.Seq && d.Code == schema.CodeDuplicate {
			return true, a.report(event.Event, "message %s was sent before", receipt.ID)
		} else if d.Seq == receipt.Seq {
			return true, rejected(d)
		}
	}
	return false, nil
}
