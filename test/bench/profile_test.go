package main

import (
	"fmt"
	"testing"

	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/natstest"
)

// inProcess starts a worker and NATS in this process, where a profile sees them.
// The audit is left out, since it would fill the profile.
func inProcess(t testing.TB, sessions int) *driver {
	env := bridgetest.Fake(t)
	env.Config.Concurrency = max(sessions, defaultConcurrency)
	env.Start()
	d, err := newDriver(env.Conn)
	check(t, err)
	return d
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// repeat runs f, which does n of something, once to warm up and then as the benchmark.
func repeat(b *testing.B, n int, what string, f func() error) {
	check(b, f())
	b.ReportAllocs()
	for b.Loop() {
		check(b, f())
	}
	b.ReportMetric(float64(n*b.N)/b.Elapsed().Seconds(), what+"/s")
}

func BenchmarkFlood(b *testing.B) {
	var ask asker = inProcess(b, 1).run
	repeat(b, fullSizes.deltas, "deltas", ask.do(b.Context(), "flood", floodOf(fullSizes.deltas)))
}

func BenchmarkJobs(b *testing.B) {
	total := fullSizes.jobs
	for _, n := range []int{1, fullSizes.jobSessions} {
		sessions := names("jobs", n)
		b.Run(fmt.Sprintf("closed-%d", n), func(b *testing.B) {
			d := inProcess(b, n)
			repeat(b, total, "jobs", func() error { return closedLoop(b.Context(), d.run, sessions, total/n) })
		})
		b.Run(fmt.Sprintf("queued-%d", n), func(b *testing.B) {
			d := inProcess(b, n)
			repeat(b, total, "jobs", func() error { return d.queue(b.Context(), sessions, total/n, oneToken) })
		})
	}
}

func BenchmarkPaced(b *testing.B) {
	const deltas = 4 * paceRate
	sessions := names("paced", fullSizes.pacedSessions)
	d := inProcess(b, len(sessions))
	check(b, d.queue(b.Context(), sessions, 1, oneToken))
	var delays series
	for b.Loop() {
		s, err := d.pace(b.Context(), sessions, deltas)
		check(b, err)
		delays = append(delays, s.delays...)
	}
	b.ReportMetric(delays.median()*1e6, "p50-µs")
	b.ReportMetric(delays.quantile(0.99)*1e6, "p99-µs")
}

func BenchmarkApproval(b *testing.B) {
	d := inProcess(b, 1)
	check(b, allowAll(natstest.Connect(b, d.conn.ConnectedUrl()), subjects.Default.Approval(subjects.Any)))
	var waits series
	repeat(b, fullSizes.approvals, "approvals", func() error {
		wait, err := d.approve(b.Context(), fullSizes.approvals)
		waits = append(waits, wait)
		return err
	})
	b.ReportMetric(waits.median()*1e6, "p50-µs")
}
