package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/rig"
)

// draft is a history of the session "s" whose events are not yet encoded.
type draft struct {
	history
	steps []schema.Event
}

func started(job string, seq uint64, attempt int) schema.Event {
	return schema.Event{Job: job, Data: &schema.TurnStarted{
		Seq: seq, Attempt: attempt, Permissions: schema.Permissions{Mode: schema.ModeAsk, Sandbox: schema.WorkspaceWrite},
	}}
}

func finished(job string, seq uint64) schema.Event {
	return schema.Event{Job: job, Data: &schema.TurnFinished{Seq: seq, Status: schema.Completed, Text: answerOf(job)}}
}

func effect(tag string, pid int) []script.Mark {
	return []script.Mark{{Event: script.Started, Tag: tag, PID: pid}, {Event: script.Ended, Tag: tag, PID: pid}}
}

// sound has a plain job that is resent, a mail, and an approved job with a second attempt.
func sound() *draft {
	return &draft{
		history: history{
			inputs: []*input{
				{Kind: subjects.Turn, Session: "s", Tag: "a", Named: true, Seq: 1, Attempts: 1},
				{Kind: subjects.Mail, Session: "s", Tag: "m", Named: true, Seq: 2},
				{Kind: subjects.Turn, Session: "s", Tag: "b", Named: true, Seq: 3, Attempts: 2, Answer: allow},
				{Kind: subjects.Turn, Session: "s", Tag: "a", Named: true, Seq: 4, Attempts: 1, Resent: true},
				{Kind: subjects.Steer, Session: "s", Tag: "n", Seq: 5},
			},
			marks:  slices.Concat(effect("a", 1), effect("b", 2)),
			allows: tally{"b": 1},
			seen:   map[string][]string{"s": {"a", "m", "b", "b", "n"}},
		},
		steps: []schema.Event{
			0: started("a", 1, 1),
			1: {Job: "a", Data: &schema.MailDelivered{Message: "m", Via: schema.ViaSteer}},
			2: finished("a", 1),
			3: started("b", 3, 1),
			4: started("b", 3, 2),
			5: {Job: "b", Data: &schema.ApprovalRequested{Approval: "X", Kind: schema.KindCommand}},
			6: {Job: "b", Data: &schema.ApprovalResolved{Approval: "X", Decision: schema.Allow, Cause: schema.CauseAnswered}},
			7: {Job: "b", Data: &schema.MailDelivered{Message: "seq-5", Via: schema.ViaSteer}},
			8: finished("b", 3),
			9: {Data: &schema.InputRejected{Code: schema.CodeDuplicate, Seq: 4}},
		},
	}
}

func (d *draft) drop(at int) { d.steps = slices.Delete(d.steps, at, at+1) }

func (d *draft) add(events ...schema.Event) { d.steps = append(d.steps, events...) }

func (d *draft) fail(status schema.Status, code schema.Code) {
	d.steps[2].Data = &schema.TurnFinished{Seq: 1, Status: status, Error: schema.Errorf(code, "no")}
}

func (d *draft) cancel(tag string) {
	d.inputs = append(d.inputs, &input{Kind: subjects.Cancel, Session: "s", Tag: tag, Seq: 6})
	d.fail(schema.Cancelled, schema.CodeCancelled)
}

// encode puts the events in epoch 2, but for those that name their own.
func (d *draft) encode(t *testing.T) history {
	counts := map[int32]uint64{}
	for i, e := range d.steps {
		if e.Epoch == 0 {
			e.Epoch = 2
		}
		counts[e.Epoch]++
		e.ID, e.Session, e.Source, e.Time = fmt.Sprint(i), "s", subjects.Default.Source("s"), time.Now()
		e.Type, e.Sequence = schema.TypeOf(e.Data), uint64(e.Epoch)*schema.EpochSpan+counts[e.Epoch]
		body, err := json.Marshal(e)
		if err != nil {
			t.Fatal(err)
		}
		d.events = append(d.events, &store.Msg{
			Subject: subjects.Default.Event("s", string(e.Type)), Header: nats.Header{"Content-Type": {schema.ContentType}}, Data: body,
		})
	}
	return d.history
}

func late(e schema.Event) schema.Event {
	e.Epoch = 1
	return e
}

func TestEachRuleFindsItsFaultAndNoOther(t *testing.T) {
	untested := map[string]bool{}
	for _, rule := range rules {
		untested[rule.name] = true
	}
	for name, c := range map[string]struct {
		doctor func(*draft)
		broken []string
	}{
		"a sound history":          {func(*draft) {}, nil},
		"a lost job":               {func(d *draft) { d.fail(schema.Failed, schema.CodeWorkerLost) }, nil},
		"a cancelled job":          {func(d *draft) { d.cancel("a") }, nil},
		"a deposed owner's event":  {func(d *draft) { d.add(late(schema.Event{Job: "a", Data: &schema.TokenOutput{}})) }, nil},
		"no result":                {func(d *draft) { d.drop(8) }, []string{"result"}},
		"a deposed owner's result": {func(d *draft) { d.add(late(finished("b", 3))) }, []string{"protocol", "result"}},
		"a result for no job":      {func(d *draft) { d.add(finished("seq-9", 9)) }, []string{"result"}},
		"another's receipt":        {func(d *draft) { d.steps[8] = finished("b", 4) }, []string{"result"}},
		"another's answer":         {func(d *draft) { d.steps[2].Data.(*schema.TurnFinished).Text = answerOf("b") }, []string{"result"}},
		"success without the work": {func(d *draft) { d.marks = effect("b", 2) }, []string{"result"}},
		"a failure without cause":  {func(d *draft) { d.fail(schema.Failed, schema.CodeHistoryLost) }, []string{"result"}},
		"another job's cancel":     {func(d *draft) { d.cancel("b") }, []string{"result"}},
		"turns out of order":       {func(d *draft) { d.steps = slices.Concat(d.steps[3:], d.steps[:3]) }, []string{"order"}},
		"effects out of order":     {func(d *draft) { d.marks = slices.Concat(effect("b", 2), effect("a", 1)) }, []string{"order"}},
		"prompts out of order":     {func(d *draft) { d.seen["s"] = []string{"b", "a", "m", "n"} }, []string{"order"}},
		"mail out of order":        {func(d *draft) { d.seen["s"] = []string{"a", "b", "n", "m"} }, []string{"order"}},
		"commands overlap":         {func(d *draft) { d.marks[1], d.marks[2] = d.marks[2], d.marks[1] }, []string{"overlap"}},
		"attempts overlap":         {func(d *draft) { d.marks[3].PID = 1 }, []string{"overlap"}},
		"events overlap":           {func(d *draft) { d.steps[2], d.steps[3] = d.steps[3], d.steps[2] }, []string{"order", "protocol"}},
		"a repeated effect":        {func(d *draft) { d.marks = slices.Concat(effect("a", 3), d.marks) }, []string{"effect"}},
		"an attempt too many":      {func(d *draft) { d.add(late(started("b", 3, 3))) }, []string{"effect"}},
		"lost mail":                {func(d *draft) { d.seen["s"] = []string{"a", "b", "n"} }, []string{"mail"}},
		"a steer twice":            {func(d *draft) { d.seen["s"] = append(d.seen["s"], "n") }, []string{"mail"}},
		"mail in another session":  {func(d *draft) { d.seen["t"] = []string{"m"} }, []string{"history"}},
		"nobody allowed":           {func(d *draft) { d.allows = nil }, []string{"allow"}},
		"an unrecorded allow":      {func(d *draft) { d.steps[6].Data.(*schema.ApprovalResolved).Decision = schema.Deny }, []string{"allow"}},
		"one allow used twice":     {func(d *draft) { d.marks = append(d.marks, effect("b", 3)...) }, []string{"allow"}},
		"a forgotten turn":         {func(d *draft) { d.seen["s"] = d.seen["s"][1:] }, []string{"history"}},
		"a prompt twice":           {func(d *draft) { d.seen["s"] = append([]string{"a"}, d.seen["s"]...) }, []string{"history"}},
		"an approval left open":    {func(d *draft) { d.steps[6] = late(d.steps[6]) }, []string{"protocol"}},
		"a silent duplicate":       {func(d *draft) { d.drop(9) }, []string{"protocol"}},
		"a silent delivery":        {func(d *draft) { d.drop(1) }, []string{"protocol"}},
		"something stranded":       {func(d *draft) { d.stranded = []string{"a process"} }, []string{"idle"}},
	} {
		t.Run(name, func(t *testing.T) {
			d := sound()
			c.doctor(d)
			violations, _ := check(d.encode(t))
			broken := map[string]bool{}
			for _, v := range violations {
				broken[v.rule] = true
				delete(untested, v.rule)
			}
			if !slices.Equal(slices.Sorted(maps.Keys(broken)), c.broken) {
				t.Errorf("want %v broken, got %v", c.broken, violations)
			}
		})
	}
	if len(untested) > 0 {
		t.Errorf("no doctored history breaks %v", untested)
	}
}

func TestTheSeedFixesThePlan(t *testing.T) {
	o := options{seed: 7, jobs: 500, faults: 20, workers: 3, lease: time.Second, gap: time.Second}
	a, b := newPlan(o), newPlan(o)
	if !reflect.DeepEqual(a.inputs, b.inputs) || fmt.Sprint(a.faults) != fmt.Sprint(b.faults) {
		t.Error("one seed gave two plans")
	}
	if o.seed++; reflect.DeepEqual(a.inputs, newPlan(o).inputs) {
		t.Error("two seeds gave one plan")
	}
}

func TestEachMutationStillFitsTheWorker(t *testing.T) {
	for name, m := range mutations {
		if _, err := m.apply(rig.Root(t)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
