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

// fleet has every server and worker on this machine, so it shows what each adds
// in cost, not what more machines would add in capacity.
func fleet(b *bench) error {
	sessions := names("fleet", b.size.jobSessions)
	var labels []string
	var trials []trial
	for _, replicas := range []int{1, 3} {
		for _, workers := range []int{1, 2, 4} {
			s, err := b.openSite(replicas)
			for i := 0; i < workers && err == nil; i++ {
				_, err = s.startWorker()
			}
			if err != nil {
				return err
			}
			labels = append(labels, fmt.Sprintf("replicas %d, workers %d", replicas, workers))
			trials = append(trials, rate(b.size.jobs, func() error { return s.queue(b.ctx, sessions, b.size.jobs/len(sessions), oneToken) }))
		}
	}
	m, err := compare(min(b.size.rounds, 5), trials...)
	if err != nil {
		return err
	}
	for i, label := range labels {
		b.report(row{fmt.Sprintf("One-token jobs queued in %d sessions: %s", len(sessions), label), perSecond, m[i], labels[0], m[0], target{}})
	}
	return nil
}
