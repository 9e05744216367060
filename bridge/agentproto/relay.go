package agentproto

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/micro"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

// submitTimeout is counted from a prompt's arrival, since it may wait behind
// others while NATS is away.
const submitTimeout = 30 * time.Second

// accept acknowledges a prompt and starts its relay.
func (h *Host) accept(life context.Context, a *agent, request micro.Request) {
	r := &relay{host: h, out: &stream{nc: h.nc, subject: request.Reply()}, ref: client.Ref{Session: a.session}}
	job, err := parseJob(request.Data())
	if err != nil {
		r.out.end(r.ref, schema.Errorf(schema.CodeInvalidJob, "%v", err))
		return
	}
	if err := h.admit(r.out); err != nil {
		r.out.end(r.ref, err)
		return
	}
	r.out.status(statusAck)
	if parent := request.Headers().Get("traceparent"); parent != "" {
		life = client.WithTraceparent(life, parent)
	}
	previous, turn := a.turn, make(chan struct{})
	a.turn = turn
	go func() {
		defer h.release(r.out)
		submit, cancel := context.WithTimeout(life, submitTimeout)
		// Jobs are stored in the order in which their prompts came.
		<-previous
		run, err := h.client.Run(submit, a.session, job)
		close(turn)
		cancel()
		if err == nil {
			err = r.follow(life, run)
		}
		r.out.end(r.ref, err)
	}()
}

func (h *Host) admit(s *stream) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.stopping:
		return schema.Errorf(schema.CodeWorkerShutdown, "this worker is stopping, and did not take the prompt")
	case len(h.streams) >= maxPrompts:
		return fmt.Errorf("%w: this worker has %d prompts open", client.ErrQueueFull, maxPrompts)
	}
	h.streams[s] = struct{}{}
	h.prompts.Add(1)
	return nil
}

func (h *Host) release(s *stream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.streams, s)
	h.prompts.Done()
}

// relay turns one job's events into chunks.
type relay struct {
	host *Host
	out  *stream
	ref  client.Ref

	spoke      bool   // some response has been sent
	item       string // the message last sent
	connection uint64 // the count of reconnects at the first response

	queries map[string]context.CancelFunc // by approval
	asking  sync.WaitGroup
}

// follow returns the error that the stream is to end with, if any.
func (r *relay) follow(ctx context.Context, run *client.Run) error {
	defer run.Close()
	r.ref = run.Ref
	r.out.status(statusJob + r.ref.ID)
	ctx, cancel := context.WithCancel(ctx)
	defer r.asking.Wait()
	defer cancel()
	var result *schema.TurnFinished
	for event, err := range run.Events(ctx) {
		if err == nil {
			err = r.forward(ctx, event)
		}
		if err != nil {
			if ctx.Err() != nil {
				err = errors.New("this worker is stopping")
			}
			return r.interrupted(err)
		}
		result, _ = event.Data.(*schema.TurnFinished)
	}
	switch {
	case result.Error != nil:
		return result.Error
	case result.Status == schema.Cancelled:
		return schema.Errorf(schema.CodeCancelled, "the job was cancelled")
	case result.Status != schema.Completed:
		return schema.Errorf(schema.CodeCodexError, "the job ended as %s", result.Status)
	case r.spoke && (!r.host.nc.IsConnected() || r.host.nc.Stats().Reconnects != r.connection):
		// Chunks have no numbers, so the caller could not tell that one is missing.
		return r.interrupted(errors.New("the connection to NATS broke, and part of the answer may be missing"))
	}
	return nil
}

func (r *relay) interrupted(why error) error {
	return schema.Errorf(codeInterrupted, "%v; the job is not affected: fetch the result of %s in the session %s", why, r.ref.ID, r.ref.Session)
}

func (r *relay) forward(ctx context.Context, event client.Event) error {
	switch data := event.Data.(type) {
	case *schema.TokenMessage:
		if data.Agent == "" && data.Phase != codex.PhaseCommentary {
			return r.say(ctx, event)
		}
	case *schema.TurnFinished:
		if !r.spoke && data.Status == schema.Completed {
			return r.say(ctx, event)
		}
	case *schema.MessageCompleted:
		// Some models give a message's phase only at its end, when it has been sent.
		if data.Item == r.item && data.Phase == codex.PhaseCommentary {
			r.out.status(statusCommentary)
		}
	case *schema.MessageDiscarded:
		if data.Item == r.item {
			r.out.status(statusDiscarded)
		}
	case *schema.ApprovalRequested:
		r.startQuery(ctx, event, data)
	case *schema.ApprovalResolved:
		if stop := r.queries[data.Approval]; stop != nil {
			stop()
			delete(r.queries, data.Approval)
		}
		r.out.status(statusResolved + data.Approval)
	}
	return nil
}

// say sends the text of a token or a result.
func (r *relay) say(ctx context.Context, event client.Event) error {
	event, err := r.host.client.Expand(ctx, event)
	if err != nil {
		return err
	}
	var item, text string
	switch data := event.Data.(type) {
	case *schema.TokenMessage:
		item, text = data.Item, data.Text
	case *schema.TurnFinished:
		text = data.Text
	}
	switch {
	case event.Data.Shared().Truncated:
		return errors.New("part of the answer was too large to be stored")
	case text == "":
		return nil
	case !r.spoke:
		r.connection = r.host.nc.Stats().Reconnects
	case item != r.item:
		text = "\n\n" + text
	}
	r.spoke, r.item = true, item
	return r.out.respond(text)
}
