package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/bus"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/local"
	"github.com/turnbridge/turnbridge/subjects"
)

// glance limits a look-up that a command can do without.
const glance = 2 * time.Second

// link is a client and its connection. Close it.
type link struct {
	*client.Client
	conn bus.Conn
	// address is the embedded server's, and zero if the settings name a server.
	address local.Address
	// standalone says that the server holds only the session asked for.
	standalone bool
	own        *node // the worker that this command started
}

func (l *link) Close() {
	if l.own != nil {
		l.own.stop()
	} else {
		l.conn.Close()
	}
}

func (a *app) state() local.Dir { return local.Dir(a.settings.StateDir) }

// connect reaches the NATS that the settings name, else the local worker's. A
// session that a `run` is running by itself is found there; session may be empty.
func (a *app) connect(ctx context.Context, session string) (*link, error) {
	if a.settings.External() {
		conn, err := bus.Dial(a.settings, bus.ClientOptions()...)
		if err != nil {
			return nil, err
		}
		return a.newLink(&link{conn: conn})
	}
	dir, address, err := a.findLocal(ctx, session)
	if err != nil {
		return nil, err
	}
	var options []nats.Option
	if dir != a.state() {
		options = append(options, nats.NoReconnect()) // that server ends with its run
	}
	conn, err := bus.DialLocal(dir, address, options...)
	if err != nil {
		return nil, err
	}
	return a.newLink(&link{conn: conn, address: address, standalone: dir != a.state()})
}

func (a *app) findLocal(ctx context.Context, session string) (local.Dir, local.Address, error) {
	if subjects.CheckSession(session) == nil {
		own, _ := a.state().Standalone(a.settings.Prefix, session)
		if address, err := own.Find(ctx); !errors.Is(err, local.ErrNoServer) {
			return own, address, err
		}
	}
	address, err := a.state().Find(ctx)
	return a.state(), address, err
}

func (a *app) newLink(l *link) (_ *link, err error) {
	if l.Client, err = client.New(l.conn.Conn, client.WithPrefix(a.settings.Prefix)); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// linked makes a command's RunE from a function that needs a client. The
// session is what its flag holds when the command runs.
func (a *app) linked(session *sessionFlag, run func(ctx context.Context, l *link, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := session.resolve(); err != nil {
			return err
		}
		l, err := a.connect(cmd.Context(), session.name)
		if err != nil {
			return err
		}
		defer l.Close()
		return run(cmd.Context(), l, args)
	}
}

// sessionFlag is --session.
type sessionFlag struct {
	app  *app
	name string
	use  sessionUse
}

type sessionUse int

const (
	sessionRequired sessionUse = iota // from the flag or from TURNBRIDGE_SESSION
	sessionOptional                   // from either, or none
	sessionFilter                     // from the flag alone; none means all
)

func (a *app) sessionFlag(cmd *cobra.Command, use sessionUse) *sessionFlag {
	s := &sessionFlag{app: a, use: use}
	help := "the session (default: TURNBRIDGE_SESSION)"
	if use == sessionFilter {
		help = "only this session (default: all)"
	}
	cmd.Flags().StringVarP(&s.name, "session", "s", "", help)
	_ = cmd.RegisterFlagCompletionFunc("session", a.completeSessions)
	return s
}

func (s *sessionFlag) resolve() error {
	if s.use != sessionFilter {
		s.name = cmp.Or(s.name, s.app.settings.Session)
	}
	switch err := subjects.CheckSession(s.name); {
	case s.name == "" && s.use == sessionRequired:
		return usagef("no session is named: give --session, or set TURNBRIDGE_SESSION")
	case s.name != "" && err != nil:
		return usagef("--session: %w", err)
	}
	return nil
}

// complete offers what list finds at the workers, if they answer at once.
func (a *app) complete(cmd *cobra.Command, list func(context.Context, *link) []string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), glance)
	defer cancel()
	var found []string
	if a.prepare(cmd, nil) == nil {
		if l, err := a.connect(ctx, ""); err == nil {
			defer l.Close()
			found = list(ctx, l)
		}
	}
	return found, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeSessions(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return a.complete(cmd, func(ctx context.Context, l *link) (names []string) {
		for session, err := range l.Sessions(ctx) {
			if err == nil && subjects.CheckSession(session.Session) == nil {
				names = append(names, session.Session)
			}
		}
		return names
	})
}
