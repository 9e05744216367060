package schema_test

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/conform"
)

var (
	moment   = time.Date(2027, 1, 2, 3, 4, 5, 6000, time.UTC)
	keywords = []any{
		schema.ModeAsk, schema.ReadOnly, schema.Failed, schema.Deny, moment, json.RawMessage(`{"a":["<\u00e9>",1e400]}`),
		map[string]schema.Answer{"q": {"a"}},
	}
	hostile = []string{
		"plain", `"},"type":"x","y":{"`, "\\", "a\r\nb\x00\x1b[2J\x7f", "</script>&\u2028\u2029\u202e\ufeff", "😀\U0010ffff",
		"\xff", "a\xc3", "\xed\xa0\x80", "12345678\xf0\x9f\x98", "\xc0\x80\xf4\x90\x80\x80",
	}
)

// fill sets every field, each string to the text.
func fill(v reflect.Value, text string) {
	for _, keyword := range keywords {
		if reflect.TypeOf(keyword) == v.Type() {
			v.Set(reflect.ValueOf(keyword))
			return
		}
	}
	switch v.Kind() {
	case reflect.String:
		v.SetString(text)
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), text)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), text)
	case reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), text)
		}
	default:
		v.Set(reflect.ValueOf(1<<53 + 1).Convert(v.Type()))
	}
}

func fullEvent(name schema.Type, text string) schema.Event {
	data := schema.NewData(name)
	fill(reflect.ValueOf(data).Elem(), text)
	return schema.Event{
		ID: "1-2", Source: "/turnbridge/codex/s", Type: name, Time: moment, Session: "s", Job: text, Epoch: 1,
		Sequence: schema.EpochSpan + 2, Traceparent: trace, Dataref: "nats-object://CODEX_DATA/x", Data: data,
	}
}

// roundTrip expects the text back, with U+FFFD for each byte that is not UTF-8.
func roundTrip(t rapid.TB, name schema.Type, text string) {
	body, err := fullEvent(name, text).MarshalJSON()
	if err != nil || !json.Valid(body) || !utf8.Valid(body) {
		t.Fatalf("%s with %q: %v: %q", name, text, err, body)
	}
	if err := conform.Validate(string(name), body); err != nil {
		t.Errorf("%s with %q: %v", name, text, err)
	}
	got, err := schema.ParseEvent(body)
	if want := fullEvent(name, string([]rune(text))); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%s with %q: %v\n got %+v %+v\nwant %+v %+v", name, text, err, got, got.Data, want, want.Data)
	}
	if schema.TypeOf(got.Data) != name {
		t.Errorf("%s is read as %T", name, got.Data)
	}
}

func TestEveryEventSurvivesHostileText(t *testing.T) {
	for name := range schema.Types {
		for _, text := range hostile {
			roundTrip(t, name, text)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		piece := rapid.OneOf(rapid.SampledFrom(hostile), rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
		roundTrip(t, schema.TypeTokenOutput, strings.Join(rapid.SliceOf(piece).Draw(t, "text"), ""))
	})
}

func TestNewerEventsAreRead(t *testing.T) {
	body, _ := fullEvent(schema.TypeTurnWarning, "m").MarshalJSON()
	newer := strings.Replace(string(body), `"message":`, `"novel":[1],"message":`, 1)
	if e, err := schema.ParseEvent([]byte(newer)); err != nil || e.Data.(*schema.TurnWarning).Message != "m" {
		t.Errorf("with a new field: %+v, %v", e.Data, err)
	}
	e, err := schema.ParseEvent([]byte(strings.Replace(newer, "turn.warning", "turn.novel", 1)))
	if again, _ := e.MarshalJSON(); err != nil || e.Type != "turn.novel" || !strings.Contains(string(again), `"novel":[1]`) {
		t.Errorf("with a new type: %s, %v", again, err)
	}
}

func TestOtherMessagesAreNotEvents(t *testing.T) {
	body, _ := fullEvent(schema.TypeTurnWarning, "m").MarshalJSON()
	for _, other := range []string{
		"", "text", "null", "[]", "{}", structured(`"data":{}`), string(body[:len(body)/2]),
		strings.Replace(string(body), `"turnbridge.`, `"other.`, 1),
	} {
		if _, err := schema.ParseEvent([]byte(other)); !errors.Is(err, schema.ErrNotEvent) {
			t.Errorf("%q: got %v", other, err)
		}
	}
}
