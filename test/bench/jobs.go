package main

import "fmt"

func jobs(b *bench) error {
	if err := b.scope(func() error { return jobsIn(b, 1, ratioAtLeast(1)) }); err != nil {
		return err
	}
	return jobsIn(b, b.size.jobSessions, ratioAtLeast(2))
}

// jobsIn holds the rate in n sessions against the peer's in one.
func jobsIn(b *bench, n int, goal target) error {
	sessions, agents := names("jobs", n), names("agent", n)
	s, _, err := b.staffedSite(append(offer(agents...), slots(n))...)
	if err != nil {
		return err
	}
	peer, err := s.startPeers(n)
	if err != nil {
		return err
	}
	total := b.size.jobs
	loop := func(ask asker, sessions []string) trial {
		if len(sessions) == 0 {
			return nil
		}
		return rate(total, func() error { return closedLoop(b.ctx, ask, sessions, total/len(sessions)) })
	}
	trials := []trial{
		loop(s.run, sessions),
		loop(s.askAgent, agents),
		rate(total, func() error { return s.queue(b.ctx, sessions, total/n, oneToken) }),
		loop(s.askPeer, peer.sessions[:min(1, len(peer.sessions))]),
		nil,
	}
	name := "One-token jobs, one session, "
	if n > 1 {
		name, trials[4] = fmt.Sprintf("One-token jobs, %d sessions, ", n), loop(s.askPeer, peer.sessions)
	}
	m, err := compare(b.size.rounds, trials...)
	if err != nil {
		return err
	}
	for i, way := range []string{"closed loop, subjects", "closed loop, Agent Protocol", "queued ahead"} {
		b.report(row{name + way, perSecond, m[i], "peer, one session", m[3], goal})
	}
	if n > 1 {
		b.report(row{name + "closed loop, subjects", perSecond, m[0], fmt.Sprintf("peer, %d processes", n), m[4], target{}})
	}
	return nil
}
