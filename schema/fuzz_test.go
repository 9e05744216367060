package schema_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/turnbridge/turnbridge/schema"
)

// fuzzInput checks that what a parser accepts, it accepts again once written out.
func fuzzInput(f *testing.F, input string) {
	for _, c := range accepted {
		for _, form := range forms(c.data) {
			if c.input == input {
				f.Add([]byte(form.body), len(form.header) > 1)
			}
		}
	}
	for _, c := range refused {
		f.Add([]byte(c.body), false)
	}
	f.Fuzz(func(t *testing.T, body []byte, inBinaryMode bool) {
		var h schema.Header
		if inBinaryMode {
			h = binary("Content-Type", "application/json")
		}
		first, err := parsers[input](h, body)
		if err != nil {
			return
		}
		if r, ok := first.(schema.Reply); ok && !slices.Contains(schema.Decisions, r.Decision) && (r.Decision != "" || len(r.Answers) == 0) {
			t.Fatalf("accepted %+v", r)
		}
		written, err := json.Marshal(first)
		if err != nil || !utf8.Valid(written) {
			t.Fatalf("%q: %v", written, err)
		}
		second, err := parsers[input](nil, written)
		if again, _ := json.Marshal(second); err != nil || !bytes.Equal(written, again) {
			t.Fatalf("%s became %s, %v", written, again, err)
		}
	})
}

func FuzzParseJob(f *testing.F)     { fuzzInput(f, "job") }
func FuzzParseMessage(f *testing.F) { fuzzInput(f, "message") }
func FuzzParseCancel(f *testing.F)  { fuzzInput(f, "cancel") }
func FuzzParseReply(f *testing.F)   { fuzzInput(f, "reply") }

func FuzzParseEvent(f *testing.F) {
	for name := range schema.Types {
		body, _ := fullEvent(name, hostile[1]).MarshalJSON()
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if e, err := schema.ParseEvent(body); err == nil && reflect.TypeOf(e.Data) != reflect.TypeOf(schema.NewData(e.Type)) {
			t.Fatalf("%s has the data %T", e.Type, e.Data)
		}
	})
}
