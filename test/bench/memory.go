package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/model"
)

func memory(b *bench) error {
	// Each figure is taken with no other Codex running, which would share its pages.
	peerWith := func(n int) (float64, error) {
		if b.peer == "" {
			return unmeasured, nil
		}
		return b.midTurn(func(s *site) (asker, []string, []*process, error) {
			peer, err := s.startPeers(n)
			return s.askPeer, peer.sessions, peer.processes, err
		})
	}
	n, few := b.size.heldSessions, b.size.peerSessions
	one, err := peerWith(1)
	if err != nil {
		return err
	}
	several, err := peerWith(few)
	if err != nil {
		return err
	}
	ours, err := b.midTurn(func(s *site) (asker, []string, []*process, error) {
		worker, err := s.startWorker(slots(n))
		return s.run, names("held", n), []*process{worker}, err
	})
	if err != nil {
		return err
	}
	against, each := "peer", (several-one)/float64(few-1)
	if b.peer != "" {
		against = fmt.Sprintf("peer, extrapolated from %s for one and %s for each more up to %d", megabytes(one), megabytes(each), few)
	}
	name := fmt.Sprintf("Proportional memory of worker, watchdog and Codex, %d sessions in mid-turn", n)
	b.report(row{name, megabytes, ours, against, one + each*float64(n-1), atMost(350e6)})
	return nil
}

// midTurn starts hosts on the real Codex, and returns their memory while the
// model holds every session in the middle of its answer.
func (b *bench) midTurn(start func(*site) (ask asker, sessions []string, hosts []*process, err error)) (used float64, _ error) {
	err := b.scope(func() error {
		s, err := b.realSite()
		if err != nil {
			return err
		}
		ask, sessions, hosts, err := start(s)
		if err != nil {
			return err
		}
		var held atomic.Int64
		measured := make(chan float64, 1)
		release := make(chan struct{})
		starting := make(chan struct{}, 4) // Codex starts threads slowly, and a burst is not what is measured
		s.model.Handle(func(request *model.Request, reply *model.Reply) {
			message := reply.Message(model.FinalAnswer)
			message.Delta("Half ")
			select {
			case <-starting:
			default:
			}
			if held.Add(1) == int64(len(sessions)) {
				time.Sleep(time.Second) // for the last to reach its host
				var total float64
				for _, host := range hosts {
					total += host.proportionalMemory()
				}
				measured <- total
				close(release)
			}
			select {
			case <-release:
			case <-request.Context().Done():
			}
			message.Delta("way.")
			message.Done()
		})
		err = together(b.ctx, sessions, func(ctx context.Context, session string) error {
			select {
			case starting <- struct{}{}:
				return ask.do(ctx, session, task{"Begin.", "Half way."})()
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		if err == nil {
			used = <-measured
		}
		return err
	})
	return used, err
}

func peak(b *bench) error {
	// A peak never falls, so each round has a process of its own.
	worker := func(t task, toolOutput int) trial {
		return func() (used float64, _ error) {
			err := b.scope(func() error {
				s, worker, err := b.staffedSite()
				if err != nil {
					return err
				}
				a, err := s.run(b.ctx, "peak", t)
				if used = worker.peakMemory(); err == nil && a.toolOutput != toolOutput {
					err = fmt.Errorf("%d bytes of tool output arrived, of %d", a.toolOutput, toolOutput)
				}
				return err
			})
			return used, err
		}
	}
	tool := func(bytes int) trial { return worker(task{script.Output(bytes), script.DefaultAnswer}, bytes) }
	long, output := floodOf(b.size.deltas), b.size.toolOutput
	trials := []trial{worker(long, 0), nil, tool(output), tool(10 * output)}
	if b.peer != "" {
		trials[1] = func() (used float64, _ error) {
			err := b.scope(func() error {
				s, err := b.openSite(1)
				if err != nil {
					return err
				}
				peer, err := s.startPeers(1)
				if err != nil {
					return err
				}
				_, err = s.askPeer(b.ctx, peer.sessions[0], long)
				used = peer.processes[0].peakMemory()
				return err
			})
			return used, err
		}
	}
	m, err := compare(min(b.size.rounds, 3), trials...)
	if err != nil {
		return err
	}
	const name = "The worker's peak resident memory, "
	much := name + megabytes(float64(10*output)) + " of tool output"
	b.report(
		row{name + count(b.size.deltas) + " deltas", megabytes, m[0], "peer", m[1], atMost(80e6)},
		row{much, megabytes, m[3], "", 0, atMost(80e6)},
		// The collector's timing moves a peak by about a tenth.
		row{much, megabytes, m[3], megabytes(float64(output)) + " of it", m[2], ratioAtMost(1.1)},
	)
	return nil
}
