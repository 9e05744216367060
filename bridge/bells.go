package bridge

import (
	"context"
	"encoding/json"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/dispatch"
	"github.com/turnbridge/turnbridge/bridge/events"
	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

func (w *Worker) ringWork(bell inbox.Bell) {
	kind, session, err := w.cfg.Prefix.ParseInput(bell.Subject)
	switch {
	case err != nil && kind == subjects.Mail:
		w.bells.Ack(&bell) // its control bell is answered
	case err != nil:
		w.misaddressed(bell, err)
	case w.board.Ring(dispatch.Ring{Session: session, Work: &bell}) != dispatch.Taken:
		w.bells.Return(&bell)
	}
}

func (w *Worker) ringControl(bell inbox.Bell) {
	if _, session, err := w.cfg.Prefix.ParseInput(bell.Subject); err != nil {
		w.misaddressed(bell, err)
	} else if w.board.Ring(dispatch.Ring{Session: session, Control: &bell}) != dispatch.Taken {
		w.bells.Return(&bell)
	}
}

// misaddressed answers input that belongs to no session.
func (w *Worker) misaddressed(bell inbox.Bell, cause error) {
	rejected := &schema.InputRejected{Subject: bell.Subject, Code: schema.CodeInvalidSession, Message: cause.Error(), Seq: bell.Seq}
	if w.news.Send(events.Job{}, rejected) == nil && w.store.Inbox.Delete(w.living, bell.Seq) == nil {
		w.bells.Ack(&bell)
	}
}

func (w *Worker) holdBells(ctx context.Context) {
	for store.Sleep(ctx, w.cfg.Lease/10) == nil {
		w.board.Hold()
	}
}

// offer passes bells to another worker.
func (w *Worker) offer(ctx context.Context, instance string, ring dispatch.Ring) dispatch.Answer {
	body, _ := json.Marshal(ring)
	return dispatch.Answer(w.ask(ctx, w.cfg.Prefix.Worker(instance), body))
}

// ask returns another worker's answer, or "" if none comes soon.
func (w *Worker) ask(ctx context.Context, subject string, body []byte) string {
	ctx, cancel := context.WithTimeout(ctx, w.cfg.Lease/10)
	defer cancel()
	reply, err := w.store.Conn.RequestWithContext(ctx, subject, body)
	if err != nil {
		return ""
	}
	return string(reply.Data)
}

func (w *Worker) offered(msg *nats.Msg) {
	var ring dispatch.Ring
	if json.Unmarshal(msg.Data, &ring) == nil && subjects.CheckSession(ring.Session) == nil && subjects.IsInbox(msg.Reply) {
		_ = msg.Respond([]byte(w.board.Ring(ring)))
	}
}
