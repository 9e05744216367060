package events_test

import (
	"reflect"
	"testing"

	"github.com/turnbridge/turnbridge/bridge/events"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/natstest"
)

func TestLeftOpenSeesWhatReadersSee(t *testing.T) {
	s := openStore(t, natstest.Connect(t, natstest.New(t).URL()))
	publisher, err := events.NewPublisher(s, "", nil)
	if err != nil {
		t.Fatal(err)
	}
	owners := map[int32]*events.Outbox{}
	for _, e := range []struct {
		epoch int32
		data  schema.Data
	}{
		{2, &schema.TurnStarted{Seq: 7}},
		{1, &schema.TurnStarted{Seq: 7}}, // late
		{1, &schema.ToolStarted{Item: "of the first attempt"}},
		{2, &schema.ToolStarted{Item: "open"}},
		{2, &schema.ToolStarted{Item: "closed by the next owner"}},
		{3, &schema.TurnWarning{}},
		{2, &schema.ToolCompleted{Item: "open"}}, // late
		{2, &schema.ToolStarted{Item: "late"}},
		{3, &schema.ToolCompleted{Item: "closed by the next owner"}},
		{4, &schema.TurnWarning{}},
	} {
		if owners[e.epoch] == nil {
			owners[e.epoch] = publisher.Open(t.Context(), "s", e.epoch)
			defer owners[e.epoch].Close()
		}
		if err := owners[e.epoch].Send(events.Job{ID: "j"}, e.data); err != nil {
			t.Fatal(err)
		}
	}
	open, err := events.LeftOpen(t.Context(), s, "s", "j", 7, 2)
	want := []schema.Data{&schema.ToolCompleted{Item: "open", Status: schema.Aborted}}
	if err != nil || !reflect.DeepEqual(open.Closers, want) {
		t.Errorf("got %+v and %v, want only the tool \"open\" closed", open.Closers, err)
	}
}
