package client_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/natstest"
)

func TestAnObjectThatAReplicaLacksIsNotGone(t *testing.T) {
	t.Parallel()
	s := natstest.New(t)
	f := clienttest.New(t, s.URL())
	event := f.Cut("s", "j", &schema.MessageCompleted{}, &schema.MessageCompleted{Text: "whole"})
	// The test answers the first read, as a replica that is behind would.
	account, reads := s.Running().GlobalAccount(), "$JS.API.DIRECT.GET.OBJ_CODEX_DATA.>"
	assert.OK(t, account.AddMapping(reads, "behind.>"))
	behind := assert.Must(f.Conn.Subscribe("behind.>", func(msg *nats.Msg) {
		account.RemoveMapping(reads)
		_ = msg.RespondMsg(&nats.Msg{Header: nats.Header{"Status": {"404"}}})
	}))
	assert.OK(t, f.Conn.Flush())
	c := assert.Must(client.New(natstest.Connect(t, s.URL())))
	whole, err := c.Expand(f.Ctx, client.Event{Event: event})
	assert.OK(t, err)
	assert.Equal(t, whole.Data.(*schema.MessageCompleted).Text, "whole")
	assert.Equal(t, assert.Must(behind.Delivered()), 1)
}

func TestOnlyTheLeaderTellsWhereAReplayEnds(t *testing.T) {
	t.Parallel()
	cluster := natstest.NewCluster(t)
	f := clienttest.New(t, cluster.URL())
	f.Turn("s", "j", 1, "a")
	nc := natstest.Connect(t, cluster.URL(), nats.CustomInboxPrefix("reader"))
	c, replies := assert.Must(client.New(nc)), assert.Must(nc.SubscribeSync("reader.>"))
	for range 6 {
		events := 0
		for _, err := range c.Watch(f.Ctx, client.WatchOptions{Replay: true, StopAtEnd: true}) {
			assert.OK(t, err)
			events++
		}
		assert.Equal(t, events, 3)
		// Of each kind of reply, the last says which server it speaks for.
		servers := map[string]string{}
		for n, _, _ := replies.Pending(); n > 0; n-- {
			var reply struct {
				Type    string
				Cluster jetstream.ClusterInfo
			}
			_ = json.Unmarshal(assert.Must(replies.NextMsg(time.Second)).Data, &reply)
			servers[reply.Type] = reply.Cluster.Leader
		}
		assert.Equal(t, servers["io.nats.jetstream.api.v1.consumer_create_response"], cluster.StreamLeader(f.Prefix.EventsStream()).Running().Name())
	}
}
