package conform_test

import (
	"strings"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/conform"
)

func TestEventsAreHeldToTheirSchemas(t *testing.T) {
	body, err := schema.Event{
		ID: "1", Source: "/turnbridge/codex/s", Type: schema.TypeTurnFinished, Time: time.Now(), Session: "s", Job: "j",
		Epoch: 1, Sequence: schema.EpochSpan + 1,
		Data: &schema.TurnFinished{Status: schema.Completed, Metadata: []byte(`{"any":{"field":1}}`)},
	}.MarshalJSON()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ old, new, says string }{
		{"", "", ""},
		{`"text":""`, `"text":"","extra":1`, "extra"},
		{`"input_tokens":0`, `"input_tokens":0,"extra":1`, "extra"},
		{`"job":"j"`, `"job":"j","extra":"x"`, "extra"},
		{`"text":"",`, ``, "text"},
		{`"completed"`, `"declined"`, "/data/status"},
		{`"00000000001000000001"`, `"1000000001"`, "/sequence"},
	} {
		var checker conform.Checker
		changed := strings.Replace(string(body), c.old, c.new, 1)
		_, err := checker.Add("codex.events.s.turn.finished", map[string][]string{"Content-Type": {schema.ContentType}}, []byte(changed))
		if (err == nil) != (c.says == "") || (err != nil && !strings.Contains(err.Error(), c.says)) {
			t.Errorf("with %s for %s: got %v, want an error that says %q", c.new, c.old, err, c.says)
		}
	}
}
