package e2e

import (
	"context"
	"net"
	"path/filepath"
	"testing"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/test/rig"
)

// daemon is the operator's own app-server, with a client in the terminal's place.
type daemon struct {
	*bridgetest.Env
	home     string
	address  string
	token    string
	args     []string
	runner   *codex.Supervisor
	ended    chan struct{}
	terminal *codex.Client
}

func unixDaemon(e *bridgetest.Env) *daemon {
	d := &daemon{Env: e, home: rig.Home(e.T, e.Model)}
	d.address = "unix://" + filepath.Join(d.home, "s")
	return d.open()
}

func wsDaemon(e *bridgetest.Env) *daemon {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(e.T, err)
	must(e.T, free.Close())
	d := &daemon{Env: e, home: rig.Home(e.T, e.Model), address: "ws://" + free.Addr().String(), token: "sesame"}
	file := filepath.Join(d.home, "token")
	write(e.T.(*testing.T), file, d.token)
	d.args = []string{"--ws-auth", "capability-token", "--ws-token-file", file}
	return d.open()
}

func (d *daemon) open() *daemon {
	d.runner = codex.NewSupervisor(codex.Command{Watchdog: d.Config.Watchdog}, codex.Options{})
	d.start()
	d.T.Cleanup(func() {
		d.kill()
		_ = d.runner.Close()
	})
	return d
}

func (d *daemon) start() {
	argv := append([]string{rig.Codex(d.T).Native, "app-server", "-c", "thread_unload_delay_secs=0", "--listen", d.address}, d.args...)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = d.runner.Run(context.Background(), codex.Program{Argv: argv, Env: append(codex.Environ(), "CODEX_HOME="+d.home)})
	}()
	endpoint, err := codex.ParseEndpoint(d.address, d.home)
	must(d.T, err)
	d.ended, endpoint.Token = ended, d.token
	eventually(d.Env, "the app-server", func() bool {
		d.terminal, err = codex.Dial(d.Context(), endpoint, codex.Options{Shared: true})
		return err == nil
	})
}

func (d *daemon) kill() {
	d.runner.Kill()
	<-d.ended
	_ = d.terminal.Close()
}

func (d *daemon) attach(c *bridge.Config) { c.Endpoint, c.EndpointToken = d.address, d.token }

// person is a thread open in the terminal.
type person struct {
	*daemon
	id     string
	events *codex.Subscription
	queue  []codex.Event
}

func (d *daemon) thread(options codex.ThreadOptions) *person {
	if options.Cwd == "" {
		options.Cwd = d.Config.Workspace.Root
	}
	thread, err := d.terminal.StartThread(d.Context(), options)
	must(d.T, err)
	events, err := d.terminal.Subscribe(thread.ID)
	must(d.T, err)
	return &person{daemon: d, id: thread.ID, events: events}
}

func (p *person) types(text string) {
	_, err := p.terminal.StartTurn(p.Context(), p.id, codex.TurnOptions{Input: []codex.Input{codex.Text(text)}})
	must(p.T, err)
}

func (p *person) sees(kind codex.EventKind) codex.Event {
	p.T.Helper()
	for ctx := p.Context(); ; {
		for len(p.queue) > 0 {
			ev := p.queue[0]
			if p.queue = p.queue[1:]; ev.Kind == kind {
				return ev
			}
		}
		select {
		case <-p.events.Ready():
		case <-ctx.Done():
			p.T.Fatalf("the terminal waited in vain for %s", kind)
		}
		var err error
		p.queue, err = p.events.Take(nil)
		must(p.T, err)
	}
}

func (p *person) says(text string) {
	p.types(text)
	p.sees(codex.TurnCompleted)
}
