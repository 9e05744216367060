package main

import (
	"io"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestMain(m *testing.M) {
	serveNATSIfAsked()
	rig.Main(m)
}

func TestQuickRun(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), []string{"-quick", "-only", "flood,paced,jobs,approval,pending"}, &out); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	for _, want := range []string{"the pipe alone", "peer: not measured", "p99", "4 sessions, queued ahead", "request-reply", "a decision"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the table lacks %q:\n%s", want, &out)
		}
	}
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{"-only flod": `"flod"`, "-only ,": "no measure", "flood": "-only", "-scale 0": "-scale"} {
		if err := run(t.Context(), strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %s", args, err, want)
		}
	}
}

func TestRowsAreJudged(t *testing.T) {
	for want, r := range map[string]row{
		"a|b: 40.0 ms|42.0 ms|1.05×|≤ 1.10×|met":          {"a", seconds, 0.042, "b", 0.040, ratioAtMost(1.1)},
		"a|b: 130,000/s|1,230,000/s|9.50×|≥ 10.0×|MISSED": {"a", perSecond, 1_234_567, "b", 130_000, ratioAtLeast(10)},
		"a|b: not measured|900/s||≥ 1.00×|not judged":     {"a", perSecond, 900, "b", unmeasured, ratioAtLeast(1)},
		"a|b: not measured|81.0 MB||≤ 80.0 MB|MISSED":     {"a", megabytes, 81e6, "b", unmeasured, atMost(80e6)},
		"a||0.500 µs|||": {"a", seconds, 0.5e-6, "", 0, target{}},
	} {
		if got := strings.Join(r.cells(), "|"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestSidesTakeTurnsAfterAWarmUp(t *testing.T) {
	var order string
	side := func(name string, figures ...float64) trial {
		return func() (figure float64, _ error) {
			order += name
			figure, figures = figures[0], figures[1:]
			return figure, nil
		}
	}
	m, err := compare(3, side("a", 100, 1, 9, 2), side("b", 100, 5, 4, 6))
	if err != nil || m[0] != 2 || m[1] != 5 || order != "ab"+"ab"+"ba"+"ab" {
		t.Errorf("got the medians %v in the order %s: %v", m, order, err)
	}
}

func TestWrongAndUnstoredTextIsNoticed(t *testing.T) {
	d := inProcess(t, 1)
	if _, err := d.run(t.Context(), "s", oneToken); err != nil {
		t.Fatal(err)
	}
	if err := d.audit(t.Context()); err != nil {
		t.Fatal(err)
	}
	if _, err := d.run(t.Context(), "s", task{oneToken.prompt, "token token"}); err == nil || !strings.Contains(err.Error(), "not whole") {
		t.Errorf("half of an answer gave %v", err)
	}

	// With an event taken out of the stream, the audit must fail.
	js, _ := jetstream.New(d.conn)
	stream, err := js.Stream(t.Context(), subjects.Default.EventsStream())
	if err == nil {
		err = stream.Purge(t.Context(), jetstream.WithPurgeSubject(eventSubject(schema.TypeTokenMessage)))
	}
	if err != nil {
		t.Fatal(err)
	}
	if err := d.audit(t.Context()); err == nil || !strings.Contains(err.Error(), "the stored events of s go from") {
		t.Errorf("a stream without its tokens gave %v", err)
	}
}
