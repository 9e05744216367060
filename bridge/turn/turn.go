// Package turn runs one Codex turn: its notifications in, events out, and one
// result. It knows nothing of NATS.
package turn

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

// Host is what a turn needs from its job.
type Host interface {
	// Emit publishes an event without waiting.
	Emit(schema.Data)
	// Room returns nil if more may be emitted, else a channel that is closed then.
	Room() <-chan struct{}
	// Approve publishes the request and its outcome, and waits for both. It is
	// called from many goroutines; when ctx ends it denies.
	Approve(ctx context.Context, request *schema.ApprovalRequested) schema.Reply
	// Began says that the turn can be steered.
	Began(turnID string)
	// Shown says that the input with this client id is in the thread's history.
	Shown(clientID string)
	// Progressed says that the history has grown by something worth keeping.
	Progressed()
}

// Spec describes a turn.
type Spec struct {
	Client  *codex.Client
	Events  *codex.Subscription // Run closes it
	Options codex.TurnOptions

	Timeout   time.Duration // of running time, without waits for approval
	Stall     time.Duration // of silence, while no tool runs and no approval waits
	MaxTokens int64         // 0: no limit
	Used      schema.Usage  // by the job's earlier attempts
	Total     schema.Usage  // of the thread so far, as last reported; not used if Shared

	Shared *Shared

	// StopWithin is how long Codex has to stop the turn when asked. After that
	// Abandon is called, which must see to it that the process ends.
	StopWithin time.Duration
	Abandon    func()
}

// Result is how a turn ended. By then nothing that it started is running.
type Result struct {
	Err     *schema.Error // nil if it completed
	Text    string
	Used    schema.Usage
	Total   schema.Usage
	Effects bool // a tool was used
	// Flushed says that Codex ended the turn itself, so its history holds all
	// the input that it has shown.
	Flushed bool
}

const (
	// probeAfter is the silence after which Codex is asked if the turn is over.
	probeAfter = 2 * time.Second
	// stopAllowance is how much text may pass the Host's limit while a turn is
	// stopped, since its events must be read for Codex's replies to arrive.
	stopAllowance = 8 << 20
)

type run struct {
	Spec
	Result
	host    Host
	thread  string
	id      string
	helpers sync.WaitGroup

	items     map[itemKey]*item
	opened    int
	tools     int // open ones
	final     bool
	totals    map[string]schema.Usage
	approvals map[string]context.CancelCauseFunc
	decided   chan decision

	deadline  time.Time
	heard     time.Time
	waitSince time.Time // of the oldest stretch of pending approvals
	probeAt   time.Duration
	probed    chan *codex.Turn // set while a probe is out
	over      bool             // the outcome is known
	halted    chan error       // set while Codex is being stopped
	overdrawn int
}

// Run starts a turn and sees it to its end. When ctx ends the turn is stopped;
// a cause that is a *schema.Error becomes the result's.
func Run(ctx context.Context, spec Spec, host Host) Result {
	r := &run{
		Spec: spec, host: host, thread: spec.Events.ThreadID(), items: map[itemKey]*item{},
		totals: map[string]schema.Usage{}, approvals: map[string]context.CancelCauseFunc{}, decided: make(chan decision),
		deadline: time.Now().Add(spec.Timeout),
	}
	if r.Result.Used = spec.Used; r.Shared == nil {
		r.totals[r.thread] = spec.Total
	}
	r.touch()
	helping, stopHelping := context.WithCancel(context.WithoutCancel(ctx))
	if s := r.Shared; s != nil && s.Follow != "" {
		r.id, s.known, s.guest = s.Follow, true, true
		r.host.Began(r.id)
		r.handleAll(helping, s.Backlog)
	} else {
		r.start(ctx)
	}
	stopped := r.loop(ctx, helping)

	// From here on nothing reads the events, so they must not queue.
	agents := r.agents()
	r.Events.Close()
	switch {
	case stopped:
	case r.Shared != nil:
		r.host.Emit(&schema.TurnWarning{Message: "the attached Codex did not confirm that the turn has stopped"})
	default:
		r.Abandon()
		<-r.Client.Done()
	}
	stopHelping()
	r.helpers.Wait()
	r.closeItems(func(itemKey, *item) bool { return true })
	for _, agent := range agents {
		_ = r.Client.Unsubscribe(context.WithoutCancel(ctx), agent) // it is halted; this frees its memory
	}
	r.Result.Total = r.totals[r.thread]
	return r.Result
}

func (r *run) start(ctx context.Context) {
	// A cancel waits for the reply: only then is there certainly a turn to stop.
	call, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	limit := time.AfterFunc(min(r.Stall, r.Timeout), cancel)
	defer limit.Stop()
	defer context.AfterFunc(ctx, func() { limit.Reset(r.StopWithin) })()
	if r.Shared != nil {
		terminals, _ := r.Client.ListTerminals(call, r.thread) // a server that fails this fails the start too
		for _, terminal := range terminals {
			r.Shared.Spared = append(r.Shared.Spared, terminal.ProcessID)
		}
	}
	var err error
	if r.id, err = r.Client.StartTurn(call, r.thread, r.Options); err == nil {
		r.host.Began(r.id)
		return
	}
	switch {
	case ctx.Err() != nil:
		r.stop(Failure(context.Cause(ctx)))
	case call.Err() != nil && r.Timeout <= r.Stall:
		r.stop(r.timedOut())
	case call.Err() != nil:
		r.stop(schema.Errorf(schema.CodeStalled, "Codex did not start the turn"))
	default:
		r.stop(Failure(err))
	}
}

// loop reports whether all the turn's work is known to have stopped.
func (r *run) loop(ctx, helping context.Context) bool {
	ticker := time.NewTicker(min(250*time.Millisecond, r.Stall/4+1, r.Timeout/4+1))
	defer ticker.Stop()
	var batch []codex.Event
	cancelled := ctx.Done()
	for {
		if r.over && r.halted == nil {
			r.endApprovals()
			theirs := r.Shared != nil && (r.Shared.guest || r.id == "")
			if theirs || (r.Flushed && r.Err == nil && r.tools == 0 && len(r.agents()) == 0) {
				return true
			}
			r.halted = make(chan error, 1)
			r.helpers.Go(func() { r.halted <- r.halt(helping) })
		}
		ready, room := r.Events.Ready(), r.host.Room()
		if room != nil && !r.over {
			ready = nil
		}
		var err error
		select {
		case <-ready:
			batch, err = r.take(helping, batch)
		case <-room:
			r.touch()
		case d := <-r.decided:
			r.answer(d)
		case <-cancelled:
			cancelled = nil
			r.stop(Failure(context.Cause(ctx)))
		case now := <-ticker.C:
			r.check(helping, now, room != nil)
		case ended := <-r.probed:
			r.probed = nil
			if batch, err = r.take(helping, batch); ended != nil && !r.over {
				r.recoverAnswer(ended)
				r.complete(ended)
			}
		case haltErr := <-r.halted:
			_, _ = r.take(helping, batch)
			return haltErr == nil
		}
		if err != nil {
			if ctx.Err() != nil {
				err = context.Cause(ctx) // which is why the process was ended
			}
			r.stop(Failure(err))
			r.endApprovals()
			return false
		}
	}
}

func (r *run) take(ctx context.Context, batch []codex.Event) ([]codex.Event, error) {
	batch, err := r.Events.Take(batch[:0])
	r.handleAll(ctx, batch)
	clear(batch)
	return batch, err
}

func (r *run) handleAll(ctx context.Context, batch []codex.Event) {
	if len(batch) > 0 {
		r.touch()
	}
	for i := range batch {
		if r.Shared == nil || r.Shared.admits(r, &batch[i]) {
			r.handle(ctx, &batch[i])
		}
	}
}

// agents lists the sub-agents that are this turn's to stop.
func (r *run) agents() []string {
	return slices.DeleteFunc(r.Events.Agents(), func(thread string) bool {
		if r.Shared == nil {
			return false
		}
		_, ours := r.Shared.agents.Load(thread)
		return !ours || r.Shared.Follow != ""
	})
}

func (r *run) touch() { r.heard, r.probeAt = time.Now(), min(probeAfter, r.Stall/2) }

// stop ends the turn for a reason, unless it has ended already.
func (r *run) stop(reason *schema.Error) {
	if !r.over {
		r.over, r.Err = true, reason
	}
}

func (r *run) complete(t *codex.Turn) {
	r.Flushed = true
	switch t.Status {
	case codex.StatusCompleted:
		r.stop(nil)
	case codex.StatusInterrupted:
		r.stop(schema.Errorf(schema.CodeCancelled, "Codex interrupted the turn"))
	default:
		r.stop(modelFailure(cmp.Or(t.Error, &codex.TurnError{Message: "the turn ended with the status " + t.Status})))
	}
}

func (r *run) timedOut() *schema.Error {
	return schema.Errorf(schema.CodeTimeout, "the turn ran for longer than its timeout of %s", r.Timeout)
}

// check applies the time limits.
func (r *run) check(ctx context.Context, now time.Time, heldBack bool) {
	silence := now.Sub(r.heard)
	switch {
	case r.over || len(r.approvals) > 0:
	case now.After(r.deadline):
		r.stop(r.timedOut())
	case heldBack || r.tools > 0:
	case silence > r.Stall:
		r.stop(schema.Errorf(schema.CodeStalled, "Codex sent nothing for %s", r.Stall))
	case silence > r.probeAt && r.probed == nil:
		r.probeAt = 2 * silence
		probed := make(chan *codex.Turn, 1)
		r.probed = probed
		r.helpers.Go(func() { probed <- r.probe(ctx) })
	}
}

// probe returns the turn if Codex has ended it without saying so.
func (r *run) probe(ctx context.Context) *codex.Turn {
	thread, err := r.Client.ReadThread(ctx, r.thread)
	if err != nil || thread.Status.Type == codex.ThreadActive {
		return nil
	}
	turns, err := r.Client.ListTurns(ctx, r.thread, 1, codex.ItemsSummary)
	if err != nil || len(turns) == 0 || turns[0].ID != r.id || turns[0].Status == codex.StatusInProgress {
		return nil
	}
	return &turns[0]
}

// halt stops the turn, its commands and its sub-agents, which may be starting
// more of their own meanwhile.
func (r *run) halt(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.StopWithin)
	defer cancel()
	halted := map[string]bool{r.thread: r.Shared != nil}
	if r.Shared != nil {
		if err := StopShared(ctx, r.Client, r.thread, r.id, r.Shared.Spared); err != nil {
			return err
		}
	}
	for more := true; more; {
		more = false
		for _, thread := range append([]string{r.thread}, r.agents()...) {
			if !halted[thread] {
				if err := r.Client.Halt(ctx, thread); err != nil {
					return err
				}
				halted[thread], more = true, true
			}
		}
	}
	return nil
}

// Failure turns any error on the way to a turn's end into one for users.
func Failure(err error) *schema.Error {
	if known, ok := errors.AsType[*schema.Error](err); ok {
		return known
	}
	switch {
	case errors.Is(err, codex.ErrClosed), errors.Is(err, codex.ErrNotInstalled):
		return schema.Errorf(schema.CodeCodexExited, "%v", err)
	case errors.Is(err, codex.ErrInputTooLarge):
		return schema.Errorf(schema.CodeInvalidJob, "prompt: %v", err)
	}
	return schema.Errorf(schema.CodeCodexError, "%v", err)
}

func modelFailure(e *codex.TurnError) *schema.Error {
	code, retryable := schema.CodeModelError, false
	switch kind, status := e.Info.Kind, e.Info.HTTPStatus; {
	case kind == "usageLimitExceeded", kind == "apiKeySpendLimitExceeded",
		kind == "projectSpendLimitExceeded", kind == "organizationSpendLimitExceeded":
		code = schema.CodeUsageLimit
	case kind == "unauthorized", status == 401:
		code = schema.CodeAuthFailed
	case kind == "contextWindowExceeded":
		code = schema.CodeContextExceeded
	case status != 0:
		retryable = status == 429 || status >= 500
	default:
		retryable = passing[kind]
	}
	failure := schema.Errorf(code, "%s", cmp.Or(e.Message, e.Details, "the model failed without a message"))
	failure.Retryable = failure.Retryable || retryable
	return failure
}

// passing are the kinds of model error that say nothing against the job itself.
var passing = map[string]bool{
	"rateLimitExceeded": true, "serverOverloaded": true, "internalServerError": true, "flexUnavailable": true,
	"httpConnectionFailed": true, "responseStreamConnectionFailed": true, "responseStreamDisconnected": true,
	"responseTooManyFailedAttempts": true,
}
