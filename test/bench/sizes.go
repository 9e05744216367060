package main

import "time"

// sizes are how much each measure does.
type sizes struct {
	rounds  int // of a trial that takes about a second
	samples int // of one that takes milliseconds

	deltas        int // in a flood
	pacedSessions int
	pacedFor      time.Duration
	jobs          int // in one round
	jobSessions   int
	approvals     int // in one round
	heldSessions  int // in mid-turn
	peerSessions  int // likewise, from which the peer's memory is extrapolated
	toolOutput    int // bytes, at 1×
	batch         int // jobs in a large batch
	prompt        int // bytes in a large prompt

	growth float64 // multiplies the sizes of the growth measures
}

var fullSizes = sizes{
	rounds: 7, samples: 61,
	deltas: 200_000, pacedSessions: 200, pacedFor: 4 * time.Second, jobs: 1280, jobSessions: 64, approvals: 300,
	heldSessions: 100, peerSessions: 10, toolOutput: 10e6, batch: 10_000, prompt: 500e3,
	growth: 1,
}

var quickSizes = sizes{
	rounds: 1, samples: 3,
	deltas: 5000, pacedSessions: 5, pacedFor: 300 * time.Millisecond, jobs: 20, jobSessions: 4, approvals: 10,
	heldSessions: 3, peerSessions: 2, toolOutput: 100e3, batch: 100, prompt: 10e3,
	growth: 0.005,
}
