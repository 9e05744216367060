package main

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/turnbridge/turnbridge/test/rig"
)

// unmeasured stands for a figure that needs a peer, or Linux.
var unmeasured = math.NaN()

// A unit prints a figure. Times are in seconds and sizes in bytes.
type unit func(float64) string

func seconds(v float64) string {
	switch {
	case v < 1e-3:
		return digits(v*1e6) + " µs"
	case v < 1:
		return digits(v*1e3) + " ms"
	}
	return digits(v) + " s"
}

func perSecond(v float64) string { return digits(v) + "/s" }
func megabytes(v float64) string { return digits(v/1e6) + " MB" }
func times(v float64) string     { return digits(v) + "×" }
func count(n int) string         { return humanize.Comma(int64(n)) }

// digits keeps three that are significant.
func digits(v float64) string {
	if v < 99.95 {
		return fmt.Sprintf("%#.3g", v)
	}
	step := math.Pow(10, math.Floor(math.Log10(v+0.5))-2)
	return count(int(math.Round(v/step) * step))
}

// target bounds a row's ratio, or its figure. The zero value is no target.
type target struct {
	bound             float64
	floor, onTheRatio bool
}

func ratioAtMost(bound float64) target  { return target{bound: bound, onTheRatio: true} }
func ratioAtLeast(bound float64) target { return target{bound: bound, onTheRatio: true, floor: true} }
func atMost(bound float64) target       { return target{bound: bound} }

// row is a figure beside its reference.
type row struct {
	name      string
	unit      unit
	figure    float64
	against   string // what the reference is; empty if there is none
	reference float64
	target    target
}

func (r row) cells() []string {
	show := func(u unit, v float64) string {
		if math.IsNaN(v) {
			return "not measured"
		}
		return u(v)
	}
	var reference, ratio, goal, verdict string
	if r.against != "" {
		reference = r.against + ": " + show(r.unit, r.reference)
		if v := r.figure / r.reference; !math.IsNaN(v) {
			ratio = times(v)
		}
	}
	if t := r.target; t.bound != 0 {
		judged, u := r.figure, r.unit
		if t.onTheRatio {
			judged, u = r.figure/r.reference, times
		}
		sign, met := "≤ ", judged <= t.bound
		if t.floor {
			sign, met = "≥ ", judged >= t.bound
		}
		switch goal = sign + u(t.bound); {
		case math.IsNaN(judged):
			verdict = "not judged"
		case met:
			verdict = "met"
		default:
			verdict = "MISSED"
		}
	}
	return []string{r.name, reference, show(r.unit, r.figure), ratio, goal, verdict}
}

func (b *bench) report(rows ...row) {
	for _, r := range rows {
		b.printLine(r.cells()...)
	}
}

func (b *bench) printLine(cells ...string) {
	fmt.Fprintf(b.out, "| %s |\n", strings.Join(cells, " | "))
}

func (b *bench) printHead(quick bool) {
	fmt.Fprintf(b.out, "%s; %d cores of %s/%s%s; %s, NATS %s, Codex %s.\n", time.Now().Format(time.DateOnly),
		runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, hardware(), runtime.Version(), server.VERSION, rig.CodexVersion)
	if quick {
		fmt.Fprintln(b.out, "A quick run: its sizes are too small for the figures to count.")
	}
	fmt.Fprint(b.out, "\n| Measure | Reference | Figure | Ratio | Target | Result |\n|---|---|---|---|---|---|\n")
}
