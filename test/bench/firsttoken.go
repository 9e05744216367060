package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/turnbridge/turnbridge/bridge/policy"
	"github.com/turnbridge/turnbridge/bridge/profile"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/model"
)

// settle lets one side's Codex finish what follows a turn before the next side begins.
const settle = 30 * time.Millisecond

func firstToken(b *bench) error {
	s, err := b.realSite()
	if err != nil {
		return err
	}
	s.model.Handle(model.Say("Hello", ", ", "world."))
	greeting := task{"Say hello.", "Hello, world."}
	if _, err := s.startWorker(); err != nil {
		return err
	}
	twin, err := s.startTwin()
	if err != nil {
		return err
	}
	plain, err := s.startPlain()
	if err != nil {
		return err
	}
	for _, kind := range []struct {
		name    string
		session func() func() string
		bound   float64
	}{
		{"warm session", func() func() string { return func() string { return "warm" } }, 1.10},
		{"new session", func() func() string { return fresh("new") }, 1.25},
	} {
		// Every side has one turn in each round, so their histories are equally long.
		side := func(ask asker) trial {
			session := kind.session()
			return func() (float64, error) {
				time.Sleep(settle)
				a, err := ask(b.ctx, session(), greeting)
				return a.first.Seconds(), err
			}
		}
		m, err := compare(b.size.samples, side(s.run), side(twin.ask), side(plain.ask))
		if err != nil {
			return err
		}
		name := "First token, " + kind.name
		b.report(
			row{name, seconds, m[0], "Codex driven directly, same settings", m[1], ratioAtMost(kind.bound)},
			row{name, seconds, m[0], "Codex driven directly, plain settings", m[2], ratioAtMost(kind.bound)},
		)
	}
	return nil
}

// direct drives a Codex with no bridge.
type direct struct {
	client  *codex.Client
	options func(session string) (codex.ThreadOptions, error)
	threads map[string]*codex.Subscription
}

func (s *site) spawn(cmd codex.Command) (*direct, error) {
	client, err := codex.Spawn(s.b.ctx, cmd, codex.Options{})
	if err != nil {
		return nil, err
	}
	s.b.onClose(func() { _ = client.Close() })
	return &direct{client: client, threads: map[string]*codex.Subscription{}}, nil
}

// startPlain starts a Codex with nothing but the scripted model's config.toml.
func (s *site) startPlain() (*direct, error) {
	bin, home, err := s.appServer()
	if err != nil {
		return nil, err
	}
	d, err := s.spawn(codex.Command{Path: bin, Home: home, Dir: home})
	if err == nil {
		d.options = func(string) (codex.ThreadOptions, error) { return codex.ThreadOptions{Cwd: s.workspace}, nil }
	}
	return d, err
}

// startTwin starts a Codex whose process and threads are set up as a worker's are.
func (s *site) startTwin() (*direct, error) {
	var state string
	bin, home, err := s.appServer()
	if err = errors.Join(err, s.b.dirs(&state)); err != nil {
		return nil, err
	}
	p, err := profile.New(profile.Config{Bin: bin, Home: home, StateDir: state, Secrets: []string{state}})
	if err != nil {
		return nil, err
	}
	permissions, refusal := policy.Resolve(schema.Settings{}, nil, policy.Limits{})
	if refusal != nil {
		return nil, refusal
	}
	d, err := s.spawn(p.Command())
	if err != nil {
		return nil, err
	}
	d.options = func(session string) (codex.ThreadOptions, error) {
		spec, refusal := p.Thread(s.b.ctx, profile.Request{
			Session: session, Workspace: s.workspace, Root: s.workspace, Cwd: s.workspace, DefaultModel: model.Name, Effective: permissions,
		})
		if refusal != nil {
			return spec.Options, refusal
		}
		return spec.Options, nil
	}
	return d, nil
}

// ask is an asker. Working out the options is the bridge's cost, so it is not timed.
func (d *direct) ask(ctx context.Context, session string, t task) (a answer, _ error) {
	options, err := d.options(session)
	if err != nil {
		return a, err
	}
	begin := time.Now()
	thread := d.threads[session]
	if thread == nil {
		loaded, err := d.client.StartThread(ctx, options)
		if err != nil {
			return a, err
		}
		if thread, err = d.client.Subscribe(loaded.ID); err != nil {
			return a, err
		}
		d.threads[session] = thread
	}
	if _, err := d.client.StartTurn(ctx, thread.ThreadID(), codex.TurnOptions{Input: []codex.Input{codex.Text(t.prompt)}}); err != nil {
		return a, err
	}
	var text strings.Builder
	for {
		select {
		case <-thread.Ready():
		case <-ctx.Done():
			return a, ctx.Err()
		}
		events, err := thread.Take(nil)
		if err != nil {
			return a, err
		}
		for _, event := range events {
			switch {
			case event.Kind == codex.MessageDelta:
				a.token(begin)
				text.WriteString(event.Text)
			case event.Kind != codex.TurnCompleted:
			case event.Turn.Status != codex.StatusCompleted:
				return a, fmt.Errorf("a direct turn ended %s: %s", event.Turn.Status, fmt.Sprint(event.Turn.Error))
			default:
				return a, t.check(text.String())
			}
		}
	}
}
