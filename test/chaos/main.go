// Chaos runs real worker processes and a real three-node NATS cluster under
// seeded faults, and then checks what they stored and did. It needs Linux.
//
// The seed fixes the load and the faults. How they interleave with the workers
// is up to the machine, so a failed run keeps its logs, stores and events.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/turnbridge/turnbridge/test/fleet"
	"github.com/turnbridge/turnbridge/test/rig"
)

type options struct {
	seed                  uint64
	jobs, faults, workers int
	lease, gap            time.Duration
	real, keep            bool
	mutation              string
}

func main() {
	fleet.BeNode()
	var o options
	flag.Uint64Var(&o.seed, "seed", 1, "fixes the load and the faults")
	flag.IntVar(&o.jobs, "jobs", 10_000, "jobs to submit")
	flag.IntVar(&o.faults, "faults", 200, "faults to cause")
	flag.IntVar(&o.workers, "workers", 4, "worker processes")
	flag.DurationVar(&o.lease, "lease", 5*time.Second, "the workers' lease")
	flag.DurationVar(&o.gap, "gap", 1500*time.Millisecond, "time between faults; the jobs are spread over all the gaps")
	flag.BoolVar(&o.real, "real", false, "run the real Codex with a scripted model, not the scripted app-server")
	flag.BoolVar(&o.keep, "keep", false, "keep the run's directory even if nothing is wrong")
	flag.StringVar(&o.mutation, "break", "", "build the worker with a bug, which the checker should find: "+mutationNames())
	flag.Parse()
	log.SetFlags(log.Ltime | log.Lmicroseconds)
	if err := command(o); err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func command(o options) error {
	switch {
	case fleet.Supported() != nil:
		return fleet.Supported()
	case flag.NArg() > 0:
		return fmt.Errorf("%q is not a flag; see -help", flag.Arg(0))
	case o.jobs < 1 || o.workers < 1 || o.faults < 0 || o.gap <= 0 || o.lease < time.Second:
		return errors.New("-jobs, -workers and -gap must be positive, -faults not negative, and -lease a second or more")
	}
	removeHome, err := rig.OwnHome()
	if err != nil {
		return err
	}
	defer removeHome()
	dir, err := rig.MakeDir()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	result, err := run(ctx, o, dir, log.Printf)
	if err == nil {
		fmt.Print(result)
		if n := len(result.violations); n > 0 {
			err = fmt.Errorf("%d violations", n)
		}
	}
	if kept, _ := os.ReadDir(dir); len(kept) > 0 && (err != nil || o.keep) {
		fmt.Println("logs, stores and events are in", dir)
		return err
	}
	return errors.Join(err, os.RemoveAll(dir))
}

// report is what a run measured and found.
type report struct {
	options
	took       time.Duration
	figures    map[string]tally
	violations []violation
}

// tally counts by name.
type tally map[string]int

func (t tally) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprintf("%s %d", name, t[name]))
	}
	return strings.Join(parts, ", ")
}

// shown is how many violations of each rule are printed.
const shown = 5

func (r report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "seed %d: %d jobs, %d faults, %d workers, lease %s, %s\n", r.seed, r.jobs, r.faults, r.workers, r.lease, r.took.Round(time.Second))
	for _, name := range slices.Sorted(maps.Keys(r.figures)) {
		fmt.Fprintf(&b, "  %-10s %s\n", name, r.figures[name])
	}
	for _, rule := range rules {
		found := slices.DeleteFunc(slices.Clone(r.violations), func(v violation) bool { return v.rule != rule.name })
		fmt.Fprintf(&b, "%5d violations: %s\n", len(found), rule.promise)
		for _, v := range found[:min(len(found), shown)] {
			fmt.Fprintf(&b, "        %s\n", v.detail)
		}
	}
	return b.String()
}
