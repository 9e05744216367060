// Bench measures turnbridge against references taken in the same run, and
// prints a Markdown table. `go run ./test/bench -list` names the measures.
//
// The worker is the real `turnbridge serve` with its default settings, but for
// its paths, the sessions offered through the Agent Protocol, and CONCURRENCY
// where a row has more than 16 sessions. NATS is another process, with file
// storage. The sides of a comparison take turns after a warm-up, and a figure is
// the median of its rounds. Every answer is checked as it arrives, and again in
// the stored events. CPU and memory are measured on Linux only.
//
// A missed target is a result. The exit status is 1 only if a measure could not
// be taken, or its text was not whole.
//
// # The peer
//
// -peer is the shell command of any Agent Protocol host. It is run once for each
// session, found through $SRV.INFO.agents, and stopped by SIGINT. It is told:
//
//	BENCH_NATS_URL     the server to join
//	BENCH_CODEX_BIN    the app-server to start: Codex, or the scripted one
//	BENCH_CODEX_HOME   that app-server's home, which is also in CODEX_HOME
//	BENCH_SESSION      a name for its session
//
// Through `make bench ARGS=...`, write each $ as $$ and put the command in single quotes.
// The scripted app-server calls the peer's deltas agent/message/delta, unless
// -peer-deltas=false. A peer may send the whole text again after its deltas.
//
// # Profiles
//
// The Go benchmarks run the same loads on a worker and NATS inside the process:
//
//	go test ./test/bench -run '^$' -bench Flood -cpuprofile cpu.out
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/rig"
)

// measure is what -only selects, by its name or its group's.
type measure struct {
	group, name, about string
	take               func(*bench) error
}

var measures = []measure{
	{"speed", "first-token", "submit to first token on the real Codex", firstToken},
	{"speed", "flood", "deltas a second in one turn, and the CPU for each", flood},
	{"speed", "paced", "a delta's delay with many sessions streaming", paced},
	{"speed", "jobs", "one-token jobs a second, in one session and in many", jobs},
	{"speed", "approval", "from Codex's request to its answer", approval},
	{"speed", "memory", "worker and real Codex with many sessions in mid-turn", memory},
	{"speed", "peak", "the worker's peak memory in a flood, and with much tool output", peak},
	{"interfaces", "client", "the Go client", goClient},
	{"interfaces", "agent", "the Agent Protocol", agentProtocol},
	{"interfaces", "commands", "run, watch and a batch submit", commands},
	{"interfaces", "look-ups", "job, session, sessions, approvals and workers", lookUps},
	{"interfaces", "start-up", "of serve, and of a client command", startUp},
	{"growth", "known-sessions", "10,000 and 100,000 of them", knownSessions},
	{"growth", "queued-jobs", "10,000 and 100,000 of them", queuedJobs},
	{"growth", "long-session", "100 and 1,000 turns: the next turn, the archive, a move", longSession},
	{"growth", "replay", "100,000 and 1,000,000 events", replay},
	{"growth", "pending", "100 and 1,000 approvals", pendingApprovals},
	{"growth", "fleet", "jobs a second by replicas and workers", fleet},
}

// bench is one run.
type bench struct {
	ctx  context.Context
	out  io.Writer
	size sizes

	peer       string
	peerDeltas bool

	turnbridge, fake string // binaries
	cleanup          []func()
	sites            []*site
}

func main() {
	serveNATSIfAsked()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	removeHome, err := rig.OwnHome()
	if err == nil {
		err = run(ctx, os.Args[1:], os.Stdout)
		removeHome()
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	b := &bench{out: out, size: fullSizes}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	only := flags.String("only", "speed,interfaces", "measures or groups, with commas between them, or all")
	list := flags.Bool("list", false, "name the measures")
	quick := flags.Bool("quick", false, "use small sizes, which try the harness and prove nothing about speed")
	scale := flags.Float64("scale", 1, "multiply the sizes of the growth measures")
	rounds := flags.Int("rounds", 0, "rounds of each long trial, in place of the usual seven")
	limit := flags.Duration("timeout", 30*time.Minute, "the limit for each measure")
	flags.StringVar(&b.peer, "peer", "", "the shell `command` of an Agent Protocol host to compare with; see go doc ./test/bench")
	flags.BoolVar(&b.peerDeltas, "peer-deltas", true, "call the peer's deltas agent/message/delta")
	if err := flags.Parse(args); err != nil {
		return err
	}
	chosen, err := choose(*only)
	switch {
	case err != nil:
		return err
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: name measures with -only", flags.Arg(0))
	case !(*scale > 0):
		return errors.New("-scale must be above 0")
	case *list:
		for _, m := range measures {
			fmt.Fprintf(out, "%-11s %-15s %s\n", m.group, m.name, m.about)
		}
		return nil
	case *quick:
		b.size = quickSizes
	}
	b.size.growth *= *scale
	if *rounds > 0 {
		b.size.rounds = *rounds
	}
	if b.turnbridge, err = rig.Compile("./cmd/turnbridge"); err != nil {
		return err
	}
	if b.fake, err = rig.Compile(script.Package); err != nil {
		return err
	}

	b.printHead(*quick)
	var failures []error
	for _, m := range chosen {
		if err := b.take(ctx, m, *limit); err != nil {
			b.printLine(m.name, "", "", "", "", "FAILED")
			failures = append(failures, fmt.Errorf("%s: %w", m.name, err))
		}
		if ctx.Err() != nil {
			return errors.Join(append(failures, errors.New("interrupted"))...)
		}
	}
	return errors.Join(failures...)
}

func choose(only string) (chosen []measure, _ error) {
	names := strings.Fields(strings.ToLower(strings.ReplaceAll(only, ",", " ")))
	if len(names) == 0 {
		return nil, errors.New("-only names no measure; -list shows them")
	}
	for _, name := range names {
		if !slices.ContainsFunc(measures, func(m measure) bool { return m.is(name) }) {
			return nil, fmt.Errorf("-only: no measure is called %q; -list shows them", name)
		}
	}
	for _, m := range measures {
		if slices.ContainsFunc(names, m.is) {
			chosen = append(chosen, m)
		}
	}
	return chosen, nil
}

func (m measure) is(name string) bool { return name == m.name || name == m.group || name == "all" }

func (b *bench) take(ctx context.Context, m measure, limit time.Duration) error {
	var cancel context.CancelFunc
	b.ctx, cancel = context.WithTimeout(ctx, limit)
	defer cancel()
	return b.scope(func() error { return m.take(b) })
}

// scope calls f, audits the sites that it opened, and ends all that it started.
func (b *bench) scope(f func() error) error {
	cleanup, sites := b.cleanup, b.sites
	b.cleanup, b.sites = nil, nil
	err := f()
	for _, s := range b.sites {
		if err == nil {
			err = s.audit(b.ctx)
		}
		if err != nil {
			err = errors.Join(err, s.complaints())
		}
	}
	for _, undo := range slices.Backward(b.cleanup) {
		undo()
	}
	b.cleanup, b.sites = cleanup, sites
	return err
}

func (b *bench) onClose(undo func()) { b.cleanup = append(b.cleanup, undo) }

// dirs makes scratch directories that last as long as the scope.
func (b *bench) dirs(paths ...*string) error {
	for _, path := range paths {
		dir, err := rig.MakeDir()
		if err != nil {
			return err
		}
		b.onClose(func() { _ = os.RemoveAll(dir) })
		*path = dir
	}
	return nil
}
