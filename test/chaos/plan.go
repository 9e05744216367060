package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/turnbridge/turnbridge/subjects"
)

// answer is what the approver does when a job's command asks.
type answer string

const (
	unasked    answer = ""
	allow      answer = "allow"
	allowLater answer = "allow through the inbox"
	deny       answer = "deny"
	silence    answer = "silence"
)

// input is one message to a session.
type input struct {
	Kind    subjects.Kind
	Session string
	Tag     string // unique to a job or message, and part of its text; a cancel's target, if it has one
	Named   bool   // the tag is also its id
	Resent  bool   // it repeats an earlier input, id and all

	Attempts int           // max_attempts
	Lasts    time.Duration // how long the job's command runs
	Answer   answer

	Seq uint64 // of its receipt, once it is accepted
	at  time.Duration
}

// plan is all that the seed decides. Both lists are in the order of time.
type plan struct {
	sessions []string
	inputs   []*input
	faults   []fault
}

const jobsPerSession = 40

func newPlan(o options) plan {
	var p plan
	for i := range max(8, o.jobs/jobsPerSession) {
		p.sessions = append(p.sessions, fmt.Sprint("s", i))
	}
	p.planFaults(o, rand.New(rand.NewPCG(o.seed, 1)))
	p.planLoad(o, rand.New(rand.NewPCG(o.seed, 2)))
	return p
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func upTo(r *rand.Rand, d time.Duration) time.Duration { return time.Duration(r.Int64N(int64(d))) }

// planFaults deals the kinds from a shuffled deck, so that a short run has each.
func (p *plan) planFaults(o options, r *rand.Rand) {
	var deck []faultKind
	healed := make([]time.Duration, o.workers) // when each worker is expected to be well again
	for i := range o.faults {
		if len(deck) == 0 {
			deck = slices.Clone(faultKinds)
			r.Shuffle(len(deck), func(a, b int) { deck[a], deck[b] = deck[b], deck[a] })
		}
		f := fault{faultKind: deck[0], at: time.Duration(i+1) * o.gap, target: r.IntN(3)}
		f.lasts = time.Duration((f.least + r.Float64()*(f.most-f.least)) * float64(o.lease))
		if deck = deck[1:]; f.onWorker != nil {
			f.target = slices.MinFunc(r.Perm(o.workers), func(a, b int) int { return cmp.Compare(max(healed[a], f.at), max(healed[b], f.at)) })
			healed[f.target] = max(healed[f.target], f.at) + f.lasts + o.gap
		}
		p.faults = append(p.faults, f)
	}
}

// planLoad sends jobs in bursts, so that sessions have queues, and sends the
// other input about the time when those jobs run.
func (p *plan) planLoad(o options, r *rand.Rand) {
	span := time.Duration(o.faults+1) * o.gap
	add := func(in input) {
		if p.inputs = append(p.inputs, &in); in.Named && in.Kind != subjects.Cancel && r.IntN(6) == 0 {
			again := in
			again.Resent, again.at = true, in.at+upTo(r, pick(r, time.Second, o.lease))
			p.inputs = append(p.inputs, &again)
		}
	}
	for n := 0; n < o.jobs; {
		session, at := pick(r, p.sessions...), span*time.Duration(n)/time.Duration(o.jobs)
		for burst := 1 + r.IntN(5); burst > 0 && n < o.jobs; burst, n = burst-1, n+1 {
			job := input{
				Kind: subjects.Turn, Session: session, Tag: fmt.Sprint("j", n), Named: r.IntN(2) == 0, at: at,
				Attempts: pick(r, 1, 1, 1, 2, 3), Lasts: upTo(r, pick(r, 10*time.Millisecond, 100*time.Millisecond, 600*time.Millisecond)),
			}
			if r.IntN(4) == 0 {
				job.Answer = pick(r, allow, allow, allowLater, deny, silence)
			}
			if r.IntN(400) == 0 {
				job.Lasts = 2 * o.lease // a Codex that outlived its lease would be seen to end this
			}
			add(job)
			soon := at + upTo(r, time.Second)
			switch chance := r.IntN(100); {
			case chance < 30:
				add(input{Kind: pick(r, subjects.Mail, subjects.Steer), Session: session, Tag: fmt.Sprint("m", n), Named: r.IntN(2) == 0, at: soon})
			case chance < 34 && job.Named:
				add(input{Kind: subjects.Cancel, Session: session, Tag: job.Tag, at: soon})
			case chance == 99:
				add(input{Kind: subjects.Cancel, Session: session, at: soon})
			}
		}
	}
	slices.SortStableFunc(p.inputs, func(a, b *input) int { return cmp.Compare(a.at, b.at) })
}
