package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

// contrast reports an operation on a large input, with a small one as its reference.
func (b *bench) contrast(name string, large trial, against string, small trial) error {
	m, err := compare(b.size.rounds, large, small)
	if err == nil {
		b.report(row{name, seconds, m[0], against, m[1], target{}})
	}
	return err
}

// wholeJobs times an interface from submit to end, with a large prompt and a large answer.
func (b *bench) wholeJobs(name string, ask asker) error {
	const line = "A line of a long prompt, such as a pasted log.\n"
	longPrompt := task{strings.Repeat(line, b.size.prompt/len(line)) + oneToken.prompt, oneToken.want}
	m, err := compare(b.size.rounds,
		timed(ask.do(b.ctx, "small", oneToken)),
		timed(ask.do(b.ctx, "large", longPrompt)),
		timed(ask.do(b.ctx, "large", floodOf(b.size.deltas))))
	if err == nil {
		b.report(
			row{name + ", a prompt of " + megabytes(float64(b.size.prompt)), seconds, m[1], "a one-token job", m[0], target{}},
			row{name + ", an answer of " + count(b.size.deltas) + " deltas", seconds, m[2], "a one-token job", m[0], target{}},
		)
	}
	return err
}

func agentProtocol(b *bench) error {
	s, _, err := b.staffedSite(offer("small", "large")...)
	if err != nil {
		return err
	}
	return b.wholeJobs("Agent Protocol", s.askAgent)
}

func goClient(b *bench) error {
	s, worker, err := b.staffedSite()
	if err != nil {
		return err
	}
	if err := b.wholeJobs("Go client, `Run`", s.run); err != nil {
		return err
	}
	small, smallErr := s.run(b.ctx, "small", oneToken)
	large, largeErr := s.run(b.ctx, "large", floodOf(b.size.deltas))
	if err := errors.Join(smallErr, largeErr); err != nil {
		return err
	}
	err = b.contrast("Go client, `Follow` of a stored job of "+count(b.size.deltas)+" deltas", s.follow(b.ctx, large), "one token", s.follow(b.ctx, small))
	if err != nil {
		return err
	}
	worker.drain() // so that storing is timed alone
	return b.contrast("Go client, `SubmitBatch` of "+count(b.size.batch)+" jobs", timed(func() error {
		_, err := s.client.SubmitBatch(b.ctx, batchOf(names("batch", 100), b.size.batch/100, oneToken), nil)
		return err
	}), "one `Submit`", s.submit(b.ctx, "single"))
}

func (d *driver) submit(ctx context.Context, session string) trial {
	return timed(func() error {
		_, err := d.client.Submit(ctx, session, schema.Job{Prompt: oneToken.prompt})
		return err
	})
}

// follow is a trial of reading a finished job again.
func (d *driver) follow(ctx context.Context, a answer) trial {
	return timed(func() error {
		var text strings.Builder
		for event, err := range d.client.Follow(ctx, client.Ref{Session: a.ref.Session, ID: a.ref.ID}, client.Cursor{}) {
			if err != nil {
				return err
			}
			if token, ok := event.Data.(*schema.TokenMessage); ok {
				text.WriteString(token.Text)
			}
		}
		return task{want: a.text}.check(text.String())
	})
}

// turnbridge runs a client command, and returns its standard output.
func (s *site) turnbridge(ctx context.Context, input string, args ...string) (string, error) {
	cmd := command(ctx, s.workspace, variables("NATS_URL="+s.url), append([]string{s.b.turnbridge}, args...)...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("turnbridge %s: %w: %s", args[0], err, stderr.Bytes()[max(0, stderr.Len()-keptOutput):])
	}
	return string(out), err
}

// prints is a trial of a command, whose output must hold a text n times or more.
func (s *site) prints(text string, n int, input string, args ...string) trial {
	return timed(func() error {
		out, err := s.turnbridge(s.b.ctx, input, args...)
		if found := strings.Count(out, text); err == nil && found < n {
			err = fmt.Errorf("turnbridge %s printed %.40q %d times, not %d", args[0], text, found, n)
		}
		return err
	})
}

// askCommand is the asker of `turnbridge run`.
func (s *site) askCommand(ctx context.Context, session string, t task) (answer, error) {
	out, err := s.turnbridge(ctx, t.prompt, "run", "--session", session, "-")
	if err != nil {
		return answer{}, err
	}
	s.ledger.expect(session, t.want)
	return answer{}, t.check(strings.TrimSuffix(out, "\n"))
}

func commands(b *bench) error {
	s, worker, err := b.staffedSite()
	if err != nil {
		return err
	}
	if err := b.wholeJobs("`run`", s.askCommand); err != nil {
		return err
	}
	n := b.size.batch
	if err := errors.Join(s.queue(b.ctx, []string{"short"}, 1, oneToken), s.queue(b.ctx, []string{"long"}, n/5, oneToken)); err != nil {
		return err
	}
	watch := func(session string, jobs int) trial {
		return s.prints(oneToken.want, jobs, "", "watch", "--no-follow", "--session", session)
	}
	if err := b.contrast("`watch`, replaying "+count(n/5)+" jobs", watch("long", n/5), "one job", watch("short", 1)); err != nil {
		return err
	}
	// Each batch has sessions of its own, or its jobs would be duplicates.
	stem := fresh("batch")
	submit := func(jobs int, mark string, flags ...string) trial {
		return func() (float64, error) {
			var lines strings.Builder
			for _, job := range batchOf(names(stem()+"-", min(jobs, 10)), max(jobs/10, 1), task{prompt: script.Say("answered")}) {
				fmt.Fprintf(&lines, `{"session":%q,"prompt":%q}`+"\n", job.Session, job.Job.Prompt)
			}
			return s.prints(mark, jobs, lines.String(), append([]string{"submit", "--batch", "-"}, flags...)...)()
		}
	}
	err = b.contrast("`submit --batch --wait` of "+count(n/10)+" jobs", submit(n/10, "answered", "--wait"), "one job", submit(1, "answered", "--wait"))
	if err != nil {
		return err
	}
	worker.drain() // so that storing is timed alone
	return b.contrast("`submit --batch` of "+count(n)+" jobs", submit(n, "\n"), "one job", submit(1, "\n"))
}

// serve is a trial of a worker's start, and then of another trial unless that is
// nil. The worker is stopped afterwards.
func (s *site) serve(then trial, settings ...string) trial {
	return func() (float64, error) {
		begin := time.Now()
		worker, err := s.startWorker(settings...)
		if err != nil {
			return 0, err
		}
		defer worker.drain()
		ready, more := time.Since(begin).Seconds(), 0.0
		if then != nil {
			more, err = then()
		}
		return ready + more, err
	}
}

func startUp(b *bench) error {
	s, err := b.realSite()
	if err != nil {
		return err
	}
	session := fresh("first")
	greet := func() (float64, error) {
		a, err := s.run(b.ctx, session(), task{"Hello.", "Hello."})
		return a.first.Seconds(), err
	}
	m, err := compare(b.size.rounds, s.serve(nil), s.serve(nil, "NATS_URL=", "LISTEN=127.0.0.1:0"), s.serve(greet))
	if err != nil {
		return err
	}
	b.report(
		row{"Start of `serve`, with a new embedded NATS", seconds, m[1], "joining a server", m[0], target{}},
		row{"Start of `serve` to its first token, real Codex in a new home", seconds, m[2], "to ready", m[0], target{}},
	)
	if _, err := s.startWorker(); err != nil {
		return err
	}
	// Codex's own start is over once it has answered.
	if _, err := greet(); err != nil {
		return err
	}
	return b.contrast("A client command, `sessions`", s.prints("first0", 1, "", "sessions"), "`version`", s.prints("\n", 1, "", "version"))
}
