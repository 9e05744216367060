package bridgetest

import (
	"cmp"
	"encoding/json"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// Receipt is JetStream's acknowledgement.
type Receipt struct {
	Seq   uint64
	Error *struct{ Description string }
}

// Encode returns a string or bytes as they are, and anything else as JSON.
func (e *Env) Encode(body any) []byte {
	switch b := body.(type) {
	case nil:
		return nil
	case string:
		return []byte(b)
	case []byte:
		return b
	}
	data, err := json.Marshal(body)
	if err != nil {
		e.T.Fatal(err)
	}
	return data
}

// Request publishes input as any NATS client would, and returns its receipt.
func (e *Env) Request(msg *nats.Msg) Receipt {
	e.T.Helper()
	var receipt Receipt
	reply, err := e.Conn.RequestMsg(msg, Patience)
	if err == nil {
		err = json.Unmarshal(reply.Data, &receipt)
	}
	if err != nil {
		e.T.Fatalf("publishing on %s: %v", msg.Subject, err)
	}
	return receipt
}

// Send stores input, and returns the id that it has unless it names its own.
func (e *Env) Send(kind subjects.Kind, session string, body any) string {
	e.T.Helper()
	receipt := e.Request(&nats.Msg{Subject: e.Config.Prefix.Input(kind, session), Data: e.Encode(body)})
	if receipt.Error != nil {
		e.T.Fatalf("%s to %s was refused: %s", kind, session, receipt.Error.Description)
	}
	return schema.SeqID(receipt.Seq)
}

// Submit stores a job, and returns its id.
func (e *Env) Submit(session string, body any) string {
	e.T.Helper()
	job, _ := body.(schema.Job)
	return cmp.Or(job.ID, e.Send(subjects.Turn, session, body))
}

// Run submits a job and waits for its result.
func (e *Env) Run(session string, body any) *schema.TurnFinished {
	e.T.Helper()
	return e.Result(session, e.Submit(session, body))
}

// Complete is Run for a job that must complete.
func (e *Env) Complete(session string, body any) *schema.TurnFinished {
	e.T.Helper()
	result := e.Run(session, body)
	if result.Status != schema.Completed {
		e.T.Fatalf("the job ended %s: %v", result.Status, result.Error)
	}
	return result
}

// Approve replies to each approval request with what answer returns, or not at
// all if that is nil.
func (e *Env) Approve(answer func(*schema.ApprovalRequested) any) *nats.Subscription {
	e.T.Helper()
	return e.ApproveIn(subjects.Any, answer)
}

// ApproveIn is Approve for one session.
func (e *Env) ApproveIn(session string, answer func(*schema.ApprovalRequested) any) *nats.Subscription {
	e.T.Helper()
	sub, err := e.Conn.Subscribe(e.Config.Prefix.Approval(session), func(msg *nats.Msg) {
		event, err := schema.ParseEvent(msg.Data)
		if err != nil {
			e.T.Errorf("an approval request is no event: %v", err)
		} else if reply := answer(event.Data.(*schema.ApprovalRequested)); reply != nil {
			_ = msg.Respond(e.Encode(reply))
		}
	})
	if err = cmp.Or(err, e.Conn.Flush()); err != nil {
		e.T.Fatal(err)
	}
	return sub
}

// Always is an answer for Approve.
func Always(reply any) func(*schema.ApprovalRequested) any {
	return func(*schema.ApprovalRequested) any { return reply }
}

// Lookup decodes a look-up's reply, and returns its error code, if any.
func (e *Env) Lookup(name string, query, reply any) string {
	e.T.Helper()
	msg, err := e.Conn.Request(e.Config.Prefix.API(name), e.Encode(query), Patience)
	if err == nil {
		err = json.Unmarshal(msg.Data, reply)
	}
	if err != nil {
		e.T.Fatalf("looking up %s: %v", name, err)
	}
	return msg.Header.Get("Nats-Service-Error-Code")
}
