package store

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/natstest"
)

func TestABatchStoresNothingAfterAMessageThatIsMissing(t *testing.T) {
	conn := natstest.Connect(t, natstest.New(t).URL())
	js, err := jetstream.New(conn)
	assert.OK(t, err)
	created, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, AllowBatchPublish: true, MaxMsgSize: 8})
	assert.OK(t, err)
	stream := Stream{Stream: created, conn: conn}
	b, err := NewBatcher(conn)
	assert.OK(t, err)
	defer b.Close()

	var read uint64
	for _, c := range [][2]string{
		{"a", "a"}, {"a b", "a b"}, {"a b c d", "a b c d"},
		{"lost", ""}, {"lost b c", ""}, {"a lost c", "a"}, {"a b lost d e", "a b"}, {"a b lost", "a b"},
		{"far-too-long b", ""}, {"a far-too-long c", "a"},
	} {
		var msgs []*nats.Msg
		for word := range strings.FieldsSeq(c[0]) {
			msgs = append(msgs, &nats.Msg{Subject: "s." + word, Data: []byte(word)})
			if word == "lost" {
				msgs[len(msgs)-1].Subject = "nowhere" // as while the stream has no leader
			}
		}
		confirmed := b.Try(t.Context(), msgs, func() {}) == nil
		// Once this is stored, the server has dealt with all before it.
		end, err := stream.Put(t.Context(), "s.end", nil)
		assert.OK(t, err)
		var stored []string
		for msg, err := range stream.Scan(t.Context(), "s.*", read) {
			assert.OK(t, err)
			stored = append(stored, string(msg.Data))
		}
		if got := strings.TrimSpace(strings.Join(stored, " ")); got != c[1] || confirmed != (c[0] == c[1]) {
			t.Errorf("of %q, %q was stored; confirmed: %v", c[0], got, confirmed)
		}
		read = end
	}
}
