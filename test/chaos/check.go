package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/conform"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

// history is all the evidence of a run. Only the events are the workers' own word.
type history struct {
	inputs   []*input            // accepted; a session's are in the order of their seqs
	events   []*store.Msg        // as stored
	marks    []script.Mark       // the file of effects
	allows   tally               // by tag, the requests that the approver allowed
	seen     map[string][]string // by session, the tags in its restored history
	stranded []string            // what the stopped fleet had left
}

type violation struct{ rule, detail string }

var rules = []struct {
	name, promise string
	check         func(*evidence)
}{
	{"result", "each accepted job has exactly one result, and it is true", (*evidence).oneResult},
	{"order", "order holds in each session", (*evidence).order},
	{"overlap", "no session's turns overlap", (*evidence).noOverlap},
	{"effect", "no effect is repeated beyond max_attempts", (*evidence).noRepeat},
	{"mail", "each mail and steer is in its session's history once", (*evidence).mailOnce},
	{"allow", "no command ran without an allow", (*evidence).onlyAllowed},
	{"history", "each completed job is in its session's history", (*evidence).wholeHistory},
	{"protocol", "the events follow the protocol, and account for each input", (*evidence).protocol},
	{"idle", "the fleet drains to idle, with nothing stranded and no process left", (*evidence).idle},
}

// evidence is a history, indexed.
type evidence struct {
	history
	byTag  map[string]*input // the first of each job and message
	jobs   []*input
	stored []schema.Event // all events
	read   []schema.Event // without those that readers drop
	broken []error        // the protocol's rules

	results        map[*input][]*schema.TurnFinished
	starts, ends   tally // of effects, by tag
	times          tally // in the history of the tag's own session, by tag
	bySessionAndID map[[2]string]*input

	rule  string
	found []violation
}

// check returns what is wrong in a history, and its figures.
func check(h history) ([]violation, map[string]tally) {
	e := index(h)
	for _, rule := range rules {
		e.rule = rule.name
		rule.check(e)
	}
	return e.found, e.figures()
}

func (in *input) id() string {
	if in.Named {
		return in.Tag
	}
	return schema.SeqID(in.Seq)
}

func (in *input) String() string {
	return fmt.Sprintf("%s %s (%s in %s)", in.Kind, in.Tag, schema.SeqID(in.Seq), in.Session)
}

func index(h history) *evidence {
	e := &evidence{
		history: h, byTag: map[string]*input{}, bySessionAndID: map[[2]string]*input{},
		results: map[*input][]*schema.TurnFinished{}, starts: tally{}, ends: tally{}, times: tally{},
	}
	for _, in := range h.inputs {
		if in.Resent || in.Kind == subjects.Cancel {
			continue
		}
		if e.byTag[in.Tag], e.bySessionAndID[[2]string{in.Session, in.id()}] = in, in; in.Kind == subjects.Turn {
			e.jobs = append(e.jobs, in)
		}
	}
	var checker conform.Checker
	for _, msg := range h.events {
		event, err := checker.Add(msg.Subject, msg.Header, msg.Data)
		if err != nil {
			e.broken = append(e.broken, err)
		}
		if event.Data != nil {
			e.read = append(e.read, event)
		} else if event, err = schema.ParseEvent(msg.Data); err != nil {
			continue
		}
		e.stored = append(e.stored, event)
		if result, ok := event.Data.(*schema.TurnFinished); ok {
			e.results[e.job(event)] = append(e.results[e.job(event)], result)
		}
	}
	for _, mark := range h.marks {
		switch mark.Event {
		case script.Started:
			e.starts[mark.Tag]++
		case script.Ended:
			e.ends[mark.Tag]++
		}
	}
	for session, tags := range h.seen {
		for _, tag := range tags {
			if in := e.byTag[tag]; in != nil && in.Session == session {
				e.times[tag]++
			}
		}
	}
	return e
}

// job returns the job that an event belongs to, or nil if it is a wake's or nobody's.
func (e *evidence) job(event schema.Event) *input {
	return e.bySessionAndID[[2]string{event.Session, event.Job}]
}

func (e *evidence) violate(format string, args ...any) {
	e.found = append(e.found, violation{e.rule, fmt.Sprintf(format, args...)})
}

func (e *evidence) completed(job *input) bool {
	return len(e.results[job]) > 0 && e.results[job][0].Status == schema.Completed
}

func (e *evidence) oneResult() {
	for _, job := range e.jobs {
		if n := len(e.results[job]); n != 1 {
			e.violate("%v has %d results", job, n)
			continue
		}
		switch result := e.results[job][0]; {
		case result.Seq != job.Seq:
			e.violate("%v has the result of seq %d", job, result.Seq)
		case result.Error == nil && result.Text != answerOf(job.Tag):
			e.violate("%v has the answer %q", job, result.Text)
		case result.Error == nil && job.Answer == unasked && e.ends[job.Tag] == 0:
			e.violate("%v completed, and its command never did", job)
		case result.Error != nil && !e.explained(job, result.Error.Code):
			e.violate("%v ended with %v, for which there was no cause", job, result.Error)
		}
	}
	for _, event := range e.stored {
		if _, numbered := schema.ParseSeqID(event.Job); numbered && event.Type == schema.TypeTurnFinished && e.job(event) == nil {
			e.violate("%s in %s has a result, and was never accepted", event.Job, event.Session)
		}
	}
}

// explained reports whether a fault or a cancel accounts for a job's failure.
func (e *evidence) explained(job *input, code schema.Code) bool {
	if code != schema.CodeCancelled {
		return code == schema.CodeWorkerLost || code == schema.CodeCodexExited
	}
	return slices.ContainsFunc(e.inputs, func(in *input) bool {
		return in.Kind == subjects.Cancel && in.Session == job.Session && in.Seq > job.Seq && cmp.Or(in.Tag, job.Tag) == job.Tag
	})
}

// rising returns a function that is to be given each session's inputs in order.
func (e *evidence) rising(where string) func(*input) {
	last := map[string]*input{}
	return func(in *input) {
		if before := last[in.Session]; before != nil && before.Seq > in.Seq {
			e.violate("%v comes after %v in %s", in, before, where)
		}
		last[in.Session] = in
	}
}

func (e *evidence) order() {
	turns := e.rising("the events")
	for _, event := range e.read {
		result, finished := event.Data.(*schema.TurnFinished)
		// A cancel ends a queued job out of turn.
		if job := e.job(event); job != nil && (event.Type == schema.TypeTurnStarted || finished && result.Status != schema.Cancelled) {
			turns(job)
		}
	}
	effects := e.rising("the effects")
	for _, mark := range e.marks {
		if job := e.byTag[mark.Tag]; job != nil && mark.Event == script.Started {
			effects(job)
		}
	}
	prompts, messages := e.rising("the history"), e.rising("the history")
	for session, tags := range e.seen {
		for _, tag := range tags {
			switch in := e.byTag[tag]; {
			case in == nil || in.Session != session: // another rule's matter
			case in.Kind == subjects.Turn:
				prompts(in)
			default:
				messages(in)
			}
		}
	}
}

// noOverlap goes by the commands themselves, since a deposed worker's events are dropped.
func (e *evidence) noOverlap() {
	newest := map[string]script.Mark{}
	for _, mark := range e.marks {
		job := e.byTag[mark.Tag]
		if job == nil {
			continue
		}
		if started := newest[job.Session]; mark.Event == script.Started {
			newest[job.Session] = mark
		} else if started.Tag != mark.Tag || started.PID != mark.PID {
			e.violate("the command of %v in process %d still ran after that of %s had started in %d", job, mark.PID, started.Tag, started.PID)
		}
	}
}

func (e *evidence) noRepeat() {
	turns := map[*input]int{}
	for _, event := range e.stored {
		if event.Type == schema.TypeTurnStarted {
			turns[e.job(event)]++
		}
	}
	for _, job := range e.jobs {
		if max(e.starts[job.Tag], turns[job]) > job.Attempts {
			e.violate("%v had %d effects in %d turns, with max_attempts %d", job, e.starts[job.Tag], turns[job], job.Attempts)
		}
	}
}

func (e *evidence) mailOnce() {
	for _, in := range e.byTag {
		if in.Kind != subjects.Turn && e.times[in.Tag] != 1 {
			e.violate("%v is in the history %d times", in, e.times[in.Tag])
		}
	}
}

func (e *evidence) onlyAllowed() {
	recorded := map[*input]int{}
	for _, event := range e.stored {
		if resolved, ok := event.Data.(*schema.ApprovalResolved); ok && resolved.Decision.Allows() {
			recorded[e.job(event)]++
		}
	}
	for _, job := range e.jobs {
		if ran := e.starts[job.Tag]; job.Answer != unasked && ran > min(e.allows[job.Tag], recorded[job]) {
			e.violate("%v ran its command %d times; the approver gave %d allows, and the events show %d", job, ran, e.allows[job.Tag], recorded[job])
		}
	}
}

func (e *evidence) wholeHistory() {
	for _, job := range e.jobs {
		if n := e.times[job.Tag]; n > job.Attempts || n == 0 && e.completed(job) {
			e.violate("%v is in the history %d times, with max_attempts %d", job, n, job.Attempts)
		}
	}
	for session, tags := range e.seen {
		for _, tag := range tags {
			if in := e.byTag[tag]; in == nil || in.Session != session {
				e.violate("the history of %s holds %s, which was not sent to it", session, tag)
			}
		}
	}
}

func (e *evidence) protocol() {
	for _, err := range e.broken {
		e.violate("%v", err)
	}
	duplicates, delivered := map[uint64]bool{}, map[*input]bool{}
	for _, event := range e.read {
		switch data := event.Data.(type) {
		case *schema.InputRejected:
			duplicates[data.Seq] = data.Code == schema.CodeDuplicate
		case *schema.MailDelivered:
			delivered[e.bySessionAndID[[2]string{event.Session, data.Message}]] = true
		}
	}
	for _, in := range e.inputs {
		switch {
		case in.Resent != duplicates[in.Seq]:
			e.violate("%v: sent before is %t, but rejected as a duplicate is %t", in, in.Resent, duplicates[in.Seq])
		case !in.Resent && (in.Kind == subjects.Mail || in.Kind == subjects.Steer) && !delivered[in]:
			e.violate("%v has no mail.delivered", in)
		}
	}
}

func (e *evidence) idle() {
	for _, what := range e.stranded {
		e.violate("%s", what)
	}
}

// figures show that the faults hit something.
func (e *evidence) figures() map[string]tally {
	sent, results, approvals := tally{}, tally{}, tally{}
	seen := tally{"events": len(e.stored), "late events of deposed owners": len(e.stored) - len(e.read), "sessions": len(e.seen)}
	for _, in := range e.inputs {
		if in.Resent {
			sent["resent"]++
		} else {
			sent[string(in.Kind)]++
		}
		if in.Kind == subjects.Turn && !in.Resent {
			seen["effects"] += e.starts[in.Tag]
		}
	}
	began := map[*input]bool{}
	for _, event := range e.read {
		switch data := event.Data.(type) {
		case *schema.TurnFinished:
			if e.job(event) == nil {
				seen["wakes"]++
			} else if data.Error != nil {
				if data.Status == schema.Failed && !began[e.job(event)] {
					seen["failed with no turn.started"]++
				}
				results[string(data.Error.Code)]++
			} else {
				results[string(data.Status)]++
			}
		case *schema.TurnStarted:
			if began[e.job(event)] = true; data.Attempt > 1 {
				seen["further attempts"]++
			}
		case *schema.SessionRestored:
			seen["moves"]++
		case *schema.ApprovalResolved:
			approvals[fmt.Sprintf("%s (%s)", data.Decision, data.Cause)]++
		}
	}
	return map[string]tally{"sent": sent, "results": results, "approvals": approvals, "seen": seen}
}
