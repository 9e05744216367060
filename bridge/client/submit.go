package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// Ref names a job. Session and ID are enough to follow it. Submitting fills in
// the rest, by which a duplicate is told from a conflict.
type Ref struct {
	Session string `json:"session"`
	ID      string `json:"job"`
	Seq     uint64 `json:"seq,omitempty"`    // of the receipt
	Digest  string `json:"digest,omitempty"` // of the body

	sent time.Time // by this process's clock
}

// Receipt is the promise that a message is stored. What became of it is an event.
type Receipt struct {
	ID  string `json:"id"`
	Seq uint64 `json:"seq"`
}

// Submit stores a job. No worker need be up.
func (c *Client) Submit(ctx context.Context, session string, job schema.Job) (Ref, error) {
	p, err := c.prepare(ctx, session, job)
	if err != nil {
		return Ref{}, err
	}
	return c.submit(ctx, p)
}

// Steer sends text to the running turn, or else to the session's next.
func (c *Client) Steer(ctx context.Context, session string, message schema.Message) (Receipt, error) {
	return c.tell(ctx, subjects.Steer, session, message)
}

// Mail is like Steer, but wakes an idle session.
func (c *Client) Mail(ctx context.Context, session string, message schema.Message) (Receipt, error) {
	return c.tell(ctx, subjects.Mail, session, message)
}

func (c *Client) tell(ctx context.Context, kind subjects.Kind, session string, message schema.Message) (Receipt, error) {
	receipt, err := c.send(ctx, kind, session, message, func(body []byte) error {
		_, _, err := schema.ParseMessage(nil, body)
		return cmp.Or(err, checkText("text", message.Text))
	})
	if err == nil && message.ID != "" {
		receipt.ID = message.ID
	}
	return receipt, err
}

// Cancel stops the job named, or with no name every unfinished job sent so far.
func (c *Client) Cancel(ctx context.Context, session string, cancel schema.Cancel) (Receipt, error) {
	return c.send(ctx, subjects.Cancel, session, cancel, func(body []byte) error {
		_, err := schema.ParseCancel(nil, body)
		return err
	})
}

// Decide answers the pending approval that the reply names. The first decision
// wins; approval.resolved says which that was.
func (c *Client) Decide(ctx context.Context, session string, reply schema.Reply) (Receipt, error) {
	return c.send(ctx, subjects.Decide, session, reply, checkDecide)
}

func checkDecide(body []byte) error {
	_, err := schema.ParseDecide(nil, body)
	return err
}

// checkText refuses what encoding it as JSON would silently alter.
func checkText(field, text string) error {
	if !utf8.ValidString(text) {
		return fmt.Errorf("%s: is not UTF-8 text", field)
	}
	return nil
}

func (c *Client) send(ctx context.Context, kind subjects.Kind, session string, input any, check func([]byte) error) (Receipt, error) {
	msg, err := c.input(ctx, kind, session, input, check)
	if err != nil {
		return Receipt{}, err
	}
	seq, err := c.store(ctx, msg)
	if err != nil {
		return Receipt{}, err
	}
	return Receipt{ID: schema.SeqID(seq), Seq: seq}, nil
}

// prepared is a checked job, ready to send.
type prepared struct {
	ref Ref
	msg *nats.Msg
}

func (c *Client) prepare(ctx context.Context, session string, job schema.Job) (prepared, error) {
	p := prepared{ref: Ref{Session: session, ID: job.ID, sent: time.Now()}}
	var err error
	p.msg, err = c.input(ctx, subjects.Turn, session, job, func(body []byte) error {
		_, env, err := schema.ParseJob(nil, body)
		p.ref.Digest = env.Digest
		return cmp.Or(err, checkText("prompt", job.Prompt), checkText("instructions", job.Instructions), checkText("id", job.ID))
	})
	return p, err
}

func (p prepared) stored(seq uint64) Ref {
	p.ref.Seq, p.ref.ID = seq, cmp.Or(p.ref.ID, schema.SeqID(seq))
	return p.ref
}

func (c *Client) submit(ctx context.Context, p prepared) (Ref, error) {
	seq, err := c.store(ctx, p.msg)
	if err != nil {
		return Ref{}, err
	}
	return p.stored(seq), nil
}

// input builds a message, and checks it with the parser that the worker uses.
func (c *Client) input(ctx context.Context, kind subjects.Kind, session string, input any, check func([]byte) error) (*nats.Msg, error) {
	if err := checkSession(session); err != nil {
		return nil, err
	}
	body, err := encode(input)
	if err != nil {
		return nil, invalid(err)
	}
	msg := c.message(ctx, kind, session, body)
	// The server's limit is unknown until the first connection.
	limit := min(cmp.Or(int(c.nc.MaxPayload()), schema.MaxBody), schema.MaxBody)
	if size := msg.Size() - len(msg.Subject); size > limit {
		return nil, fmt.Errorf("%w: it has %d bytes, and the limit on this NATS server is %d", ErrTooLarge, size, limit)
	}
	if err := check(body); err != nil {
		return nil, invalid(err)
	}
	return msg, nil
}

func (c *Client) message(ctx context.Context, kind subjects.Kind, session string, body []byte) *nats.Msg {
	// The id is stream-wide, and serves this message's own retries alone.
	msg := &nats.Msg{Subject: c.prefix.Input(kind, session), Data: body, Header: nats.Header{jetstream.MsgIDHeader: {rand.Text()}}}
	if parent, _ := ctx.Value(traceparentKey{}).(string); parent != "" {
		msg.Header.Set("traceparent", parent)
	}
	return msg
}

func encode(value any) ([]byte, error) {
	var body bytes.Buffer
	enc := json.NewEncoder(&body)
	enc.SetEscapeHTML(false)
	err := enc.Encode(value)
	return bytes.TrimSpace(body.Bytes()), err
}

// store publishes until the inbox gives a receipt, and returns its seq.
func (c *Client) store(ctx context.Context, msg *nats.Msg) (seq uint64, err error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.limits.retry)
	defer cancel()
	unheard := true // every attempt has met no responder
	err = persist(ctx, func() error {
		// A resend left in the reconnect buffer could outlast the duplicate window.
		if c.nc.IsReconnecting() {
			return nats.ErrConnectionReconnecting
		}
		reply, err := c.request(ctx, msg)
		unheard = unheard && (errors.Is(err, nats.ErrNoResponders) || ctx.Err() != nil)
		if err == nil {
			seq, err = parseReceipt(reply.Data)
			return err
		}
		if lasting(err) || ctx.Err() != nil {
			return err
		}
		// An election looks the same as a missing stream.
		_, why := c.streamInfo(ctx, c.prefix.InboxStream())
		switch {
		case errors.Is(why, ErrNoStream):
			return why
		case errors.Is(why, ErrDenied) && unheard && errors.Is(err, nats.ErrNoResponders):
			return fmt.Errorf("%w, or its stream has no leader: nothing stores %s", ErrNoStream, msg.Subject)
		}
		return err
	})
	if err != nil && !lasting(err) {
		err = fmt.Errorf("%w: %w", ErrUnconfirmed, err)
	}
	return seq, err
}

// JetStream's codes for a message that it will not store.
const (
	codeAccountFull  jetstream.ErrorCode = 10002
	codeServerFull   jetstream.ErrorCode = 10023
	codeMessageSize  jetstream.ErrorCode = 10054
	codeStoreRefused jetstream.ErrorCode = 10077
	codeBusy         jetstream.ErrorCode = 10158 // the same id is still being stored
	codeTooMany      jetstream.ErrorCode = 10167
)

func parseReceipt(body []byte) (uint64, error) {
	var ack struct {
		Seq   uint64              `json:"seq"`
		Error *jetstream.APIError `json:"error"`
	}
	if err := json.Unmarshal(body, &ack); err != nil || (ack.Error == nil && ack.Seq == 0) {
		return 0, fmt.Errorf("the reply %.80q is not a JetStream receipt", body)
	}
	if ack.Error == nil {
		return ack.Seq, nil
	}
	switch ack.Error.ErrorCode {
	case codeMessageSize:
		return 0, fmt.Errorf("%w: %s", ErrTooLarge, ack.Error.Description)
	case codeBusy, codeTooMany:
		return 0, errors.New(ack.Error.Description)
	case codeAccountFull, codeServerFull, codeStoreRefused:
		// The code also covers a store that is closing, which a retry outlasts.
		if !bytes.Contains(body, []byte("closed")) {
			return 0, fmt.Errorf("%w: %s; try again when jobs have finished", ErrQueueFull, ack.Error.Description)
		}
	}
	return 0, ack.Error
}
