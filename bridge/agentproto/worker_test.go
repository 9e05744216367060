package agentproto_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	imagepng "image/png"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/bridge/agentproto"
	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/model"
)

func TestWithTheRealWorkerAndCodex(t *testing.T) {
	t.Parallel()
	env := bridgetest.Real(t)
	env.Model.On("ask first", model.All(model.Stream(model.Commentary, "Asking."), model.Escalate("echo ran-$((6*7))", "a test")), model.EchoTools)
	env.Start()
	startHost(t, env.Conn, agentproto.Config{CallerApprovals: true})
	ctx := env.Context()
	prompt := func(body string) (*call, string) {
		c := send(ctx, t, env.Conn, body)
		id, _ := c.job()
		return c, id
	}

	one, _ := prompt("one")
	two, _ := prompt("two")
	assert.Equal(t, two.rest(), "two")
	assert.Equal(t, one.rest(), "one")

	gone, id := prompt("kept")
	assert.OK(t, gone.sub.Unsubscribe())
	assert.Equal(t, assert.Must(assert.Must(client.New(env.Conn)).Wait(ctx, client.Ref{Session: "s", ID: id})).Text, "kept")

	for word, runs := range map[string]bool{"yes": true, "no": false} {
		c, _ := prompt("ask first")
		kind, data := c.next()
		for data == "ack" {
			kind, data = c.next()
		}
		assert.Equal(t, kind+" "+strings.Split(data, ":")[0], "status approval") // and no commentary before it
		mentions(t, c.answer(word), "echo ran-", "OUTSIDE", "a test")
		assert.Equal(t, strings.Contains(c.rest(), "ran-42"), runs)
	}

	var picture bytes.Buffer
	assert.OK(t, imagepng.Encode(&picture, image.NewGray(image.Rect(0, 0, 8, 8))))
	c, _ := prompt(fmt.Sprintf(`{"prompt":"look","attachments":[{"filename":"a.png","content":%q}]}`, base64.StdEncoding.EncodeToString(picture.Bytes())))
	c.rest()
	calls := env.Model.Requests()
	mentions(t, string(calls[len(calls)-1].Body), "data:image/png;base64,")
}
