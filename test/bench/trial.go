package main

import (
	"context"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
)

// series is the figures of one side's rounds.
type series []float64

// quantile is unmeasured if the series is empty.
func (s series) quantile(q float64) float64 {
	if len(s) == 0 {
		return unmeasured
	}
	return slices.Sorted(slices.Values(s))[min(len(s)-1, int(q*float64(len(s))))]
}

func (s series) median() float64 { return s.quantile(0.5) }

// A trial takes one round's figure. A nil one, such as an absent peer's, is unmeasured.
type trial func() (float64, error)

// compare returns the median of each trial. They take turns, each round begun by
// the next of them, after a tenth as many rounds (at least one) that do not count.
func compare(rounds int, trials ...trial) ([]float64, error) {
	figures := make([]series, len(trials))
	for round := -warmUps(rounds); round < rounds; round++ {
		for turn := range trials {
			i := (turn + max(round, 0)) % len(trials)
			if trials[i] == nil {
				continue
			}
			figure, err := trials[i]()
			if err != nil {
				return nil, err
			}
			if round >= 0 {
				figures[i] = append(figures[i], figure)
			}
		}
	}
	medians := make([]float64, len(trials))
	for i, s := range figures {
		medians[i] = s.median()
	}
	return medians, nil
}

func warmUps(rounds int) int { return max(1, rounds/10) }

// timed is a trial of how long f takes.
func timed(f func() error) trial {
	return func() (float64, error) {
		begin := time.Now()
		err := f()
		return time.Since(begin).Seconds(), err
	}
}

// rate is a trial of how many a second f does, if it does n.
func rate(n int, f func() error) trial {
	return func() (float64, error) {
		took, err := timed(f)()
		return float64(n) / took, err
	}
}

// together calls f for each session at once, and stops at the first error.
func together(ctx context.Context, sessions []string, f func(ctx context.Context, session string) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, session := range sessions {
		group.Go(func() error { return f(ctx, session) })
	}
	return group.Wait()
}

func names(stem string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = stem + strconv.Itoa(i)
	}
	return all
}

// fresh gives a new name at each call.
func fresh(stem string) func() string {
	n := -1
	return func() string {
		n++
		return stem + strconv.Itoa(n)
	}
}
