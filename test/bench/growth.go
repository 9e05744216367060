package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

// level is how much longer an operation may take at ten times the size.
const level = 1.5

// operation is timed at both sizes.
type operation struct {
	name   string
	rounds int
	trial  trial
}

// grow fills one site to the usual size and another to ten times that, by the
// public subjects alone, and compares each operation on the two.
func (b *bench) grow(usual int, what string, fill func(s *site, n int) ([]operation, error)) error {
	n := max(1, int(float64(usual)*b.size.growth))
	var sides [2][]operation
	for i, size := range []int{n, 10 * n} {
		s, err := b.openSite(1)
		if err != nil {
			return err
		}
		if sides[i], err = fill(s, size); err != nil {
			return fmt.Errorf("%d %s: %w", size, what, err)
		}
	}
	for i, op := range sides[0] {
		m, err := compare(op.rounds, op.trial, sides[1][i].trial)
		if err != nil {
			return fmt.Errorf("%s: %w", op.name, err)
		}
		b.report(row{fmt.Sprintf("With %s %s: %s", count(10*n), what, op.name), seconds, m[1], "with " + count(n), m[0], ratioAtMost(level)})
	}
	return nil
}

// job is a trial of a one-token job in the session that next names.
func (s *site) job(next func() string) trial {
	return func() (float64, error) {
		a, err := s.run(s.b.ctx, next(), oneToken)
		return a.done.Seconds(), err
	}
}

func always(name string) func() string { return func() string { return name } }

func knownSessions(b *bench) error {
	return b.grow(10_000, "known sessions", func(s *site, n int) ([]operation, error) {
		first, err := s.startWorker()
		if err != nil {
			return nil, err
		}
		for part := range slices.Chunk(names("known", n), 1000) {
			if err := s.queue(b.ctx, part, 1, oneToken); err != nil {
				return nil, err
			}
		}
		// The next worker knows them through NATS alone.
		first.drain()
		_, err = s.startWorker()
		return []operation{
			{"a job in a new session", b.size.samples, s.job(fresh("new"))},
			{"a job in one of them", min(b.size.samples, n/2), s.job(fresh("known"))},
			{"the look-up of one", b.size.samples, s.lookUpSession(b.ctx, "known0")},
			{"the first page of their list", b.size.samples, timed(func() error { return take(min(n, page), s.client.Sessions(b.ctx)) })},
			{"the start of `serve`", b.size.rounds, s.serve(nil)},
		}, err
	})
}

func queuedJobs(b *bench) error {
	const sessions = 10
	// Each session's queue is a gate, a stretch of jobs, a gate, and so on.
	stretch := min(49, max(1, int(1000*b.size.growth)/2-1))
	return b.grow(10_000, "queued jobs", func(s *site, n int) ([]operation, error) {
		if _, err := s.startWorker(); err != nil {
			return nil, err
		}
		queues := names("queue", sessions)
		batch := batchOf(queues, max(n/sessions, 2*(stretch+1)), oneToken)
		for i := range batch {
			if place := i / sessions; place%(stretch+1) == 0 {
				batch[i].Job = schema.Job{ID: fmt.Sprint(gate, place/(stretch+1)), Prompt: script.Hang}
			}
		}
		refs, err := s.client.SubmitBatch(b.ctx, batch, nil)
		if err != nil {
			return nil, err
		}
		opened := 0
		drain := func() (float64, error) {
			session, id := queues[opened%sessions], fmt.Sprint(gate, opened/sessions)
			opened++
			took, err := timed(func() error {
				return s.collect(b.ctx, stretch, oneToken, func() error {
					_, err := s.client.Cancel(b.ctx, session, schema.Cancel{Job: id})
					return err
				})
			})()
			return took / float64(stretch), err
		}
		return []operation{
			{"a job in another session", b.size.samples, s.job(always("other"))},
			{"the look-up of the last", b.size.samples, s.lookUpJob(b.ctx, refs[len(refs)-1], schema.Queued)},
			{"the look-up of a session", b.size.samples, s.lookUpSession(b.ctx, queues[0])},
			{"the list of workers", b.size.samples, s.lookUpWorkers(b.ctx)},
			{"running one of them", b.size.rounds, drain},
			{"submitting one more", b.size.samples, s.submit(b.ctx, queues[sessions-1])},
		}, nil
	})
}

func longSession(b *bench) error {
	turn := task{script.Join(script.Output(4000), script.Flood(200)), script.FloodText(200)}
	return b.grow(100, "turns in a session", func(s *site, n int) ([]operation, error) {
		owner, err := s.startWorker()
		if err != nil {
			return nil, err
		}
		next := func(part func(answer) float64) trial {
			return func() (float64, error) {
				a, err := s.run(b.ctx, "long", oneToken)
				return part(a), err
			}
		}
		move := func() (_ float64, err error) {
			owner.drain()
			if owner, err = s.startWorker(); err != nil {
				return 0, err
			}
			// The app-server's start is no part of the move.
			if _, err := s.run(b.ctx, "other", oneToken); err != nil {
				return 0, err
			}
			a, err := s.run(b.ctx, "long", oneToken)
			if err == nil && !a.restored {
				err = errors.New("the session moved without session.restored")
			}
			return a.first.Seconds(), err
		}
		// Few rounds, since each lengthens the session.
		rounds := min(b.size.samples, 15)
		return []operation{
			{"its next turn", rounds, next(func(a answer) float64 { return a.done.Seconds() })},
			{"its archive and result, from the last token", rounds, next(func(a answer) float64 { return (a.done - a.last).Seconds() })},
			{"its move to another machine, to the first token", b.size.rounds, move},
		}, s.queue(b.ctx, []string{"long"}, n, turn)
	})
}

func replay(b *bench) error {
	const remarks = 100
	chatty := task{strings.Repeat(script.Comment("remark")+"\n", remarks) + oneToken.prompt, strings.Repeat("remark", remarks) + oneToken.want}
	return b.grow(100_000, "stored events", func(s *site, n int) ([]operation, error) {
		if _, err := s.startWorker(); err != nil {
			return nil, err
		}
		js, err := jetstream.New(s.conn)
		if err != nil {
			return nil, err
		}
		var last answer
		for stored := 0; stored < n; {
			for _, session := range names("chatty", min(16, 1+n/10_000)) {
				if last, err = s.run(b.ctx, session, chatty); err != nil {
					return nil, err
				}
			}
			stream, err := js.Stream(b.ctx, subjects.Default.EventsStream())
			if err != nil {
				return nil, err
			}
			stored = int(stream.CachedInfo().State.Msgs)
		}
		all := timed(func() error {
			return take(n, s.client.Watch(b.ctx, client.WatchOptions{Replay: true, StopAtEnd: true}))
		})
		return []operation{
			{"replaying all, for each event", min(b.size.rounds, 3), func() (float64, error) {
				took, err := all()
				return took / float64(n), err
			}},
			{"replaying the last job", b.size.samples, s.follow(b.ctx, last)},
			{"a job in a new session", b.size.samples, s.job(fresh("new"))},
		}, nil
	})
}

func pendingApprovals(b *bench) error {
	rounds := min(b.size.samples, 15) // few, since each decision leaves one less
	return b.grow(100, "pending approvals", func(s *site, n int) ([]operation, error) {
		// Both workers have the slots that the larger needs.
		if _, err := s.startWorker(slots(1 + int(100*b.size.growth))); err != nil {
			return nil, err
		}
		each := min(n, 10)
		pending, err := s.leavePending(b.ctx, names("asking", (n+each-1)/each), each)
		if err != nil {
			return nil, err
		}
		resolved, err := s.listen(schema.TypeApprovalResolved)
		if err != nil {
			return nil, err
		}
		spare := fresh("spare")
		decide := func() (float64, error) {
			if len(pending) == 0 {
				if pending, err = s.leavePending(b.ctx, []string{spare()}, 1); err != nil {
					return 0, err
				}
			}
			next := pending[0]
			pending = pending[1:]
			id := next.Data.(*schema.ApprovalQueued).Approval
			return timed(func() error {
				if _, err := s.client.Decide(b.ctx, next.Session, schema.Reply{Approval: id, Decision: schema.Allow}); err != nil {
					return err
				}
				event, err := nextEvent(b.ctx, resolved)
				if got, _ := event.Data.(*schema.ApprovalResolved); err == nil && (got.Approval != id || got.Decision != schema.Allow) {
					err = fmt.Errorf("allowing %s gave %+v", id, got)
				}
				return err
			})()
		}
		return []operation{
			{"a job in another session", b.size.samples, s.job(always("other"))},
			{"the first page of their list", b.size.samples, timed(func() error { return take(min(n, page), s.client.Approvals(b.ctx, "")) })},
			{"one session's list", b.size.samples, timed(func() error { return take(each, s.client.Approvals(b.ctx, "asking0")) })},
			{"a decision, until it is announced", rounds, decide},
		}, nil
	})
}
