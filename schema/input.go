package schema

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/cloudevents/sdk-go/v2/event"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Header is a NATS message's headers.
type Header map[string][]string

func (h Header) get(name string) string {
	for key, values := range h {
		if strings.EqualFold(key, name) && len(values) > 0 {
			return values[0]
		}
	}
	return ""
}

// Envelope is what came with an input's data.
type Envelope struct {
	ID          string // the CloudEvent's id, if it was one
	Traceparent string // a valid W3C traceparent, or empty
	Digest      string // see Digest
}

// Digest identifies an input's data, to tell a duplicate from a conflict.
func Digest(data []byte) string {
	sum := sha256.Sum256(bytes.TrimSpace(data))
	return hex.EncodeToString(sum[:16])
}

// Text decodes text as editors save it: UTF-8, or whatever a BOM announces.
func Text(raw []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil || !utf8.Valid(text) {
		return nil, errors.New("is not UTF-8 text")
	}
	return text, nil
}

var traceparentPattern = regexp.MustCompile(`^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$`)

// parse reads a body in any accepted form into the struct, or hands its plain
// text to fromText.
func parse(header Header, body []byte, into any, fromText func(string) error) (Envelope, error) {
	env := Envelope{Traceparent: header.get("traceparent")}
	data, isText, err := unwrap(header, body, &env)
	if !traceparentPattern.MatchString(env.Traceparent) {
		env.Traceparent = ""
	}
	env.Digest = Digest(data)
	switch {
	case err != nil:
		return env, err
	case isText:
		return env, fromText(string(data))
	}
	return env, DecodeStrict(data, into)
}

// serverHeaders mark what the NATS server itself sent. A reader can name an input
// subject as its reply subject: a status would then read as "cancel everything",
// and a piece of an object as a prompt or a decision.
var serverHeaders = []string{"Status", "Nats-Stream", "Nats-Msg-Size", "Nats-Pending-Messages", "Nats-Last-Consumer"}

// unwrap takes off the CloudEvent, if there is one.
func unwrap(header Header, body []byte, env *Envelope) (data []byte, isText bool, err error) {
	for _, name := range serverHeaders {
		if header.get(name) != "" {
			return body, false, fmt.Errorf("body: is a NATS status message or redirected stored data: it has the header %s", name)
		}
	}
	if data, isText, err = classify(body); err != nil {
		return body, false, err
	}
	structured := strings.HasPrefix(strings.ToLower(header.get("Content-Type")), "application/cloudevents")
	if !structured && header.get("ce-specversion") != "" {
		env.ID, err = attribute(header, "ce-id")
		env.Traceparent = cmp.Or(header.get("ce-traceparent"), env.Traceparent)
		if err == nil && env.ID == "" {
			err = errors.New("ce-id: a CloudEvent needs an id")
		}
		if err == nil && isJSON(header.get("Content-Type")) && isText {
			// A CloudEvents SDK quotes text that it sends as JSON.
			if text, quoted := unquote(data); quoted {
				return classify(text)
			}
		}
		return data, isText, err
	}
	if !structured && (isText || !hasSpecVersion(data)) {
		return data, isText, nil
	}
	var ce event.Event
	if err = checkNesting(data); err == nil {
		err = ce.UnmarshalJSON(data)
	}
	if err == nil {
		env.ID, err = ce.ID(), ce.Validate()
	}
	if err != nil {
		return data, false, fmt.Errorf("body: is not a valid CloudEvent: %.200s", strings.Join(strings.Fields(err.Error()), " "))
	}
	if parent, ok := ce.Extensions()["traceparent"].(string); ok {
		env.Traceparent = parent
	}
	data = ce.Data()
	// The SDK keeps the white space that came before the value.
	value := bytes.TrimSpace(data)
	if media := ce.DataContentType(); !ce.DataBase64 && len(value) > 0 && (media == "" || isJSON(media)) && value[0] != '{' {
		var quoted bool
		if data, quoted = unquote(value); !quoted {
			return value, false, errors.New("data: must be a string or a JSON object")
		}
	}
	return classify(data)
}

func isJSON(contentType string) bool {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.HasSuffix(keyword(media), "json")
}

// unquote reads a JSON string; null is an empty one.
func unquote(value []byte) ([]byte, bool) {
	var text string
	err := json.Unmarshal(value, &text)
	return []byte(text), err == nil
}

func classify(raw []byte) (data []byte, isText bool, err error) {
	if err := atMost("body", len(raw), MaxBody, "bytes"); err != nil {
		return raw, false, err
	}
	if data, err = Text(raw); err != nil {
		return raw, false, fmt.Errorf("body: %w", err)
	}
	return data, !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")), nil
}

func hasSpecVersion(data []byte) bool {
	var probe struct {
		SpecVersion json.RawMessage `json:"specversion"`
	}
	return bytes.Contains(data, []byte(`"specversion"`)) && json.Unmarshal(data, &probe) == nil && probe.SpecVersion != nil
}

// attribute decodes a binary-mode header as the NATS binding prescribes.
func attribute(header Header, name string) (string, error) {
	value := header.get(name)
	if unquoted, err := strconv.Unquote(value); err == nil && value[0] == '"' {
		value = unquoted
	}
	value, err := url.PathUnescape(value)
	if err != nil || !utf8.ValidString(value) {
		return "", fmt.Errorf("%s: is not percent-encoded UTF-8", name)
	}
	return value, nil
}

// DecodeStrict decodes one JSON object into a struct. Every field is decoded
// that can be; the error names the first that is unknown, repeated or wrong.
func DecodeStrict(data []byte, into any) error {
	if err := checkNesting(data); err != nil {
		return err
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	if open, err := dec.Token(); err != nil || open != json.Delim('{') {
		return errors.New("body: is not a JSON object")
	}
	var first error
	seen := map[string]bool{}
	for dec.More() {
		var value json.RawMessage
		key, err := dec.Token()
		if err == nil {
			err = dec.Decode(&value)
		}
		if err != nil {
			return fmt.Errorf("body: opens with { but is not valid JSON: %w", err)
		}
		name, _ := key.(string)
		// Folded as encoding/json folds, so that no spelling sets a field twice.
		folded := strings.ToLower(strings.ToUpper(name))
		if seen[folded] {
			first = firstError(first, fmt.Errorf("%.64s: is given twice", name))
		}
		seen[folded] = true
		first = firstError(first, decodeField(name, value, into))
		if len(seen) > MaxName {
			return first
		}
	}
	if _, err := dec.Token(); err != nil {
		return fmt.Errorf("body: opens with { but is not valid JSON: %w", err)
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return errors.New("body: has more after its JSON object; send one object in each message")
	}
	return first
}

// decodeField decodes one member on its own, so that every error can name it.
func decodeField(name string, value json.RawMessage, into any) error {
	key, _ := json.Marshal(name)
	dec := json.NewDecoder(bytes.NewReader(fmt.Appendf(nil, "{%s:%s}", key, []byte(value))))
	dec.DisallowUnknownFields()
	err := dec.Decode(into)
	var wrong *json.UnmarshalTypeError
	switch {
	case err == nil:
		return nil
	case errors.As(err, &wrong):
		return fmt.Errorf("%.64s: cannot be the JSON %.40s given; it takes %s", name, wrong.Value, wanted(wrong.Type))
	}
	return fmt.Errorf("%.64s: %.200s", name, strings.TrimPrefix(err.Error(), "json: "))
}

func wanted(t reflect.Type) string {
	switch kind := t.Kind(); {
	case kind == reflect.Bool:
		return "true or false"
	case kind <= reflect.Uint64:
		return "a whole number"
	case kind == reflect.Slice:
		return "a list"
	case kind == reflect.Struct || kind == reflect.Map:
		return "an object"
	}
	return "a string"
}

func checkNesting(data []byte) error {
	depth, inString := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case inString && c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			if depth++; depth > MaxNesting {
				return fmt.Errorf("body: JSON is nested more than %d levels deep", MaxNesting)
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return nil
}
