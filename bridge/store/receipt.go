package store

import (
	json "github.com/goccy/go-json"
	"github.com/nats-io/nats.go/jetstream"
)

// receipt is JetStream's reply to a message or a batch.
type receipt struct {
	Stream string              `json:"stream"`
	Seq    uint64              `json:"seq"`
	Error  *jetstream.APIError `json:"error"`
	Type   string              `json:"type"`  // set in a batch's replies, but for the last
	Count  int                 `json:"count"` // of a batch's messages that were stored
}

func parseReceipt(body []byte) (r receipt) {
	if json.Unmarshal(body, &r) != nil {
		return receipt{}
	}
	return r
}

func (r receipt) err() error {
	switch {
	case r.Error != nil:
		return r.Error
	case r.Stream == "":
		return jetstream.ErrInvalidJSAck
	}
	return nil
}
