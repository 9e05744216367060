package e2e

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/bridge/dispatch"
	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/assert"
)

// On a busy cluster a replica now and then rings for an entry that the leader
// has yet to apply. Here the test rings, and stores the entry once the worker has looked.
func TestABellThatIsAheadOfTheLeaderLosesNothing(t *testing.T) {
	t.Parallel()
	for _, kind := range []subjects.Kind{subjects.Turn, subjects.Steer} {
		e := bridgetest.Fake(t)
		e.Start()
		e.Complete("s", "first")
		var fleet schema.Fleet
		e.Lookup("workers", nil, &fleet)
		js, _ := jetstream.New(e.Conn)
		stream, err := js.Stream(e.Context(), e.Config.Prefix.InboxStream())
		assert.OK(t, err)
		looks := make(chan *nats.Msg, 1024)
		for _, api := range []string{"MSG.GET.", "INFO."} {
			_, err = e.Conn.ChanSubscribe("$JS.API.STREAM."+api+e.Config.Prefix.InboxStream(), looks)
			assert.OK(t, err)
		}

		bell := &inbox.Bell{Seq: stream.CachedInfo().State.LastSeq + 1}
		ring := dispatch.Ring{Session: "s", Control: bell}
		if kind == subjects.Turn {
			ring = dispatch.Ring{Session: "s", Work: bell}
		}
		_, err = e.Conn.Request(e.Config.Prefix.Worker(fleet.Items[0].Instance), e.Encode(ring), bridgetest.Patience)
		assert.OK(t, err)
		<-looks

		if id := e.Send(kind, "s", "early"); kind == subjects.Turn {
			equal(t, "status", e.Result("s", id).Status, schema.Completed)
		} else {
			equal(t, "why", queued(e, "s", id), schema.ReasonIdle)
		}
	}
}
