package batch

import (
	"slices"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/schema"
)

func ids(t *testing.T, lines ...string) (all []string) {
	t.Helper()
	jobs, err := Parse(strings.Join(lines, "\n"), Job{Session: "s"})
	if err != nil {
		t.Fatal(err)
	}
	for _, job := range jobs.Jobs {
		all = append(all, job.Job.ID)
	}
	return all
}

func TestIDsFollowContentAndOccurrence(t *testing.T) {
	a, b := `{"prompt":"a","mode":"auto","metadata":{"x":1,"y":"é"}}`, `{"prompt":"b"}`
	first := ids(t, a, b, a)
	if len(slices.Compact(slices.Sorted(slices.Values(first)))) != 3 {
		t.Errorf("ids repeat: %q", first)
	}
	respelt := "\ufeff" + ` {"metadata": {"y": "\u00e9", "x": 1}, "Mode": "AUTO", "session": "s", "prompt": "a"}`
	second := ids(t, `{"prompt":"new"}`, b, "", respelt, `{"prompt":"a","session":"t"}`, a)
	if !slices.Equal([]string{second[2], second[1], second[4]}, first) {
		t.Errorf("an edited batch has the ids %q, the first had %q", second, first)
	}
}

func TestFlagsAreDefaults(t *testing.T) {
	no := false
	defaults := schema.Settings{Model: "m", Network: &no, DenyRead: []string{"secret"}}
	jobs, err := Parse(`{"prompt":"a","model":"n","network":true,"deny_read":["more"]}`+"\n"+`{"prompt":"b"}`, Job{Session: "s", Job: schema.Job{Settings: defaults}})
	if err != nil {
		t.Fatal(err)
	}
	if a := jobs.Jobs[0].Job; a.Model != "n" || !*a.Network || !slices.Equal(a.DenyRead, []string{"secret", "more"}) {
		t.Errorf("the first job is %+v", a)
	}
	if b := jobs.Jobs[1].Job; b.Model != "m" || *b.Network || !slices.Equal(b.DenyRead, []string{"secret"}) {
		t.Errorf("the second job is %+v", b)
	}
}

func TestBadLinesAreNamed(t *testing.T) {
	const good = `{"prompt":"a","session":"s","id":"x"}` + "\n"
	for text, want := range map[string]string{
		"\n\n":                                     "no jobs",
		`[{"prompt":"a"}]`:                         "not JSON Lines",
		"{\n  \"prompt\": \"a\"\n}":                "not JSON Lines",
		good + "\nfix the tests":                   "line 3: is not a JSON object",
		good + `{"prompt":"a"}`:                    `line 2: has no "session"`,
		good + `{"prompt":"a","session":"a b"}`:    "line 2: the session name",
		good + `{"prompt":"a","prompt":"b"}`:       "line 2: prompt: is given twice",
		good + `{"prompt":"a","line":3}`:           "line 2: line: unknown field",
		good + good:                                "also that of line 1",
		good + `{"prompt":"a"` + "\n" + `{"id":1}`: "line 3: id",
		strings.Repeat("x\n", 50):                  "later lines were not checked",
	} {
		if _, err := Parse(text, Job{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func TestATooLongBatchIsRefused(t *testing.T) {
	_, err := Parse(strings.Repeat(`{"prompt":"a"}`+"\n", MaxJobs+1), Job{Session: "s"})
	if err == nil || !strings.HasPrefix(err.Error(), "line 100001: a batch may have") {
		t.Errorf("got %v", err)
	}
}
