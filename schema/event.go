package schema

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/types"
	json "github.com/goccy/go-json"
)

// ContentType is the Content-Type header of every event.
const ContentType = event.ApplicationCloudEventsJSON

// TypePrefix comes before the noun and verb in a CloudEvent's type.
const TypePrefix = "turnbridge."

// EpochSpan is the room for sequence numbers in each epoch: the nth event of an
// epoch, counted from 1, has the sequence epoch*EpochSpan + n.
const EpochSpan = 1_000_000_000

// Event is one of turnbridge's CloudEvents.
type Event struct {
	ID          string
	Source      string
	Type        Type
	Time        time.Time
	Session     string
	Job         string // empty where there is none
	Epoch       int32  // 0 under the session "_", whose events have no order
	Sequence    uint64
	Traceparent string
	Dataref     string // where the whole data is, if Data was cut
	Data        Data
}

// EncodeData returns an event's data as JSON.
func EncodeData(data Data) ([]byte, error) {
	return json.MarshalWithOption(data, json.DisableHTMLEscape())
}

// MarshalJSON returns the structured CloudEvent.
func (e Event) MarshalJSON() ([]byte, error) {
	data, err := EncodeData(e.Data)
	if err != nil {
		return nil, err
	}
	return e.Encode(data)
}

// Encode returns the structured CloudEvent with data, already JSON, as its data.
func (e Event) Encode(data []byte) ([]byte, error) {
	extensions := map[string]any{"session": e.Session, "epoch": e.Epoch, "sequence": fmt.Sprintf("%020d", e.Sequence)}
	for _, ext := range [][2]string{{"job", e.Job}, {"traceparent", e.Traceparent}, {"dataref", e.Dataref}} {
		if ext[1] != "" {
			extensions[ext[0]] = string([]rune(ext[1])) // the SDK would write bytes that are not UTF-8
		}
	}
	// The SDK's setters would parse and check the same attributes again for every token.
	ce := event.Event{DataEncoded: data, Context: &event.EventContextV1{
		ID: e.ID, Source: types.URIRef{URL: url.URL{Opaque: e.Source}}, Type: TypePrefix + string(e.Type),
		Time: &types.Timestamp{Time: e.Time}, DataContentType: new(event.ApplicationJSON), Extensions: extensions,
	}}
	out := bytes.NewBuffer(make([]byte, 0, len(data)+512))
	err := event.WriteJson(&ce, out)
	return out.Bytes(), err
}

// ErrNotEvent means that a message is not one of turnbridge's events.
var ErrNotEvent = errors.New("not a turnbridge event")

// UnmarshalJSON reads a structured CloudEvent. The SDK's reader is not used: it
// loses its place at a number beyond float64, which a job's metadata may hold.
func (e *Event) UnmarshalJSON(body []byte) error {
	var ce struct {
		SpecVersion, ID, Source, Type      string
		Session, Job, Traceparent, Dataref string
		Sequence                           string
		Time                               time.Time
		Epoch                              *int32
		Data                               json.RawMessage
	}
	if err := json.Unmarshal(body, &ce); err != nil {
		return fmt.Errorf("%w: %w", ErrNotEvent, err)
	}
	name, ours := strings.CutPrefix(ce.Type, TypePrefix)
	sequence, err := strconv.ParseUint(ce.Sequence, 10, 64)
	if !ours || err != nil || ce.Epoch == nil || ce.SpecVersion != event.CloudEventsVersionV1 {
		return ErrNotEvent
	}
	*e = Event{
		ID: ce.ID, Source: ce.Source, Type: Type(name), Time: ce.Time, Epoch: *ce.Epoch, Sequence: sequence,
		Session: ce.Session, Job: ce.Job, Traceparent: ce.Traceparent, Dataref: ce.Dataref,
	}
	return e.DecodeData(ce.Data)
}

// DecodeData sets Data from JSON, such as what the event's dataref holds.
func (e *Event) DecodeData(data []byte) error {
	e.Data = NewData(e.Type)
	if unknown, ok := e.Data.(*Unknown); ok {
		unknown.Raw = data
		return nil
	}
	return json.Unmarshal(data, e.Data)
}

// ParseEvent reads a structured CloudEvent.
func ParseEvent(body []byte) (Event, error) {
	var e Event
	err := e.UnmarshalJSON(body)
	return e, err
}
