package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/settings"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
	"github.com/turnbridge/turnbridge/schema"
)

const (
	// maxHeld bounds the events that are held back while a prompt is open.
	maxHeld = 4096
	// explainAfter is how long a job may show nothing before the user is told why.
	explainAfter = 2 * time.Second
	// cancelPatience is how long a cancelled job's result is waited for.
	cancelPatience = 30 * time.Second
)

// conversation shows one job, and puts its approvals to the person at the terminal.
type conversation struct {
	*app
	link       *link
	ref        client.Ref
	transcript *view.Transcript
	prompt     *view.Prompt // nil without a terminal
	tasks      sync.WaitGroup

	held     []client.Event
	asking   string // the approval whose prompt is open
	dismiss  context.CancelFunc
	answered chan error
	giveUp   <-chan time.Time // set once the job is cancelled
	stopped  error            // why this command cancelled the job
}

// converse follows a run to its result. When interrupt ends, it cancels the job.
func (a *app) converse(interrupt context.Context, l *link, run *client.Run) (*schema.TurnFinished, error) {
	c := &conversation{
		app: a, link: l, ref: run.Ref, transcript: view.NewTranscript(view.NewScreen(a.stderr)),
		prompt: view.OpenPrompt(a.stderr), dismiss: func() {}, answered: make(chan error, 1),
	}
	defer c.prompt.Close()
	defer c.tasks.Wait()
	ctx, stop := context.WithCancel(a.urgent)
	defer stop()

	events, failed := make(chan client.Event), make(chan error, 1)
	c.tasks.Go(func() {
		for event, err := range run.Events(ctx) {
			if err != nil {
				failed <- err
				return
			}
			select {
			case events <- event:
			case <-ctx.Done():
				return
			}
		}
	})

	quiet, interrupted := time.After(explainAfter), interrupt.Done()
	for {
		if result, err := c.showHeld(ctx); result != nil || err != nil {
			return result, err
		}
		next := events
		if len(c.held) >= maxHeld {
			next = nil
		}
		var err error
		select {
		case event := <-next:
			quiet, c.held = nil, append(c.held, event)
			if closes(event, c.asking) {
				c.dismiss()
			}
		case problem := <-c.answered:
			err = c.closePrompt(ctx, problem)
		case <-quiet:
			c.explainWait(ctx)
		case <-interrupted:
			interrupted = nil
			err = c.cancel(ctx, exitError{code: exitInterrupted})
		case <-c.giveUp:
			err = exitError{exitInterrupted, errors.New("the cancel is stored, but no worker has acted on it yet")}
		case err = <-failed:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return nil, exitError{code: exitInterrupted}
		} else if err != nil {
			return nil, err
		}
	}
}

// closes reports whether an event leaves nothing to decide about an approval.
func closes(event client.Event, approval string) bool {
	resolved, ok := event.Data.(*schema.ApprovalResolved)
	return ok && resolved.Approval == approval || event.Type == schema.TypeTurnFinished
}

// showHeld shows events until one opens a prompt, and returns the result if it is among them.
func (c *conversation) showHeld(ctx context.Context) (*schema.TurnFinished, error) {
	for c.asking == "" && len(c.held) > 0 {
		event, err := c.link.whole(ctx, c.held[0])
		c.held = c.held[1:]
		if err != nil {
			c.transcript.Say(view.Notice, "! %v", err)
		}
		request, _ := event.Data.(*schema.ApprovalRequested)
		open := request != nil && c.stopped == nil && !slices.ContainsFunc(c.held, func(e client.Event) bool { return closes(e, request.Approval) })
		// Nobody is asked to decide on half a request.
		ask := open && c.prompt != nil && err == nil

		var broken error
		if c.json {
			broken = view.JSON(c.stdout, event.Event)
		} else if !ask {
			c.transcript.Show(event.Event)
			broken = c.transcript.Err()
		}
		switch result, finished := event.Data.(*schema.TurnFinished); {
		case finished:
			return result, c.finish(result, cmp.Or(err, broken))
		case broken != nil:
			if err := c.cancel(ctx, broken); err != nil {
				return nil, err
			}
		case ask:
			c.openPrompt(ctx, request)
		case open:
			c.transcript.Say(view.Notice, "! Not asked here, so this waits for an approver, or for: turnbridge decide --session %s %s allow|deny", c.ref.Session, request.Approval)
		}
	}
	return nil, nil
}

func (c *conversation) finish(result *schema.TurnFinished, err error) error {
	if result.Status != schema.Completed {
		return cmp.Or(c.stopped, err)
	}
	if c.json || view.IsTerminal(c.stdout) && view.IsTerminal(c.stderr) {
		return err
	}
	return cmp.Or(c.printAnswer(result), err)
}

func (c *conversation) openPrompt(ctx context.Context, request *schema.ApprovalRequested) {
	c.transcript.EndLine()
	asking, dismiss := context.WithCancel(ctx)
	c.asking, c.dismiss = request.Approval, dismiss
	c.tasks.Go(func() {
		reply, err := c.prompt.Ask(asking, c.ref.Session, request)
		if err == nil {
			reply.By = settings.UserName()
			_, err = c.link.Decide(ctx, c.ref.Session, reply)
		}
		c.answered <- err
	})
}

func (c *conversation) closePrompt(ctx context.Context, problem error) error {
	c.dismiss()
	c.asking = ""
	switch {
	case errors.Is(problem, view.ErrInterrupted):
		return c.cancel(ctx, exitError{code: exitInterrupted})
	case problem != nil && !errors.Is(problem, context.Canceled):
		c.transcript.Say(view.Notice, "! No decision was sent, so this waits for another approver: %v", problem)
	}
	return nil
}

func (c *conversation) cancel(ctx context.Context, why error) error {
	if c.stopped != nil {
		return nil
	}
	c.stopped, c.giveUp = why, time.After(cancelPatience)
	if c.asking != "" {
		c.dismiss()
		if err := c.closePrompt(ctx, <-c.answered); err != nil {
			return err
		}
	}
	c.transcript.Say(view.Notice, "! cancelling; Ctrl-C again leaves without waiting")
	if _, err := c.link.Cancel(ctx, c.ref.Session, schema.Cancel{Job: c.ref.ID, Reason: "turnbridge run was interrupted"}); err != nil {
		return fmt.Errorf("job %s in session %s may still run: %w", c.ref.ID, c.ref.Session, err)
	}
	if _, err := c.fleet(ctx); errors.Is(err, client.ErrNoWorker) {
		c.giveUp = time.After(0)
	}
	return nil
}

func (c *conversation) fleet(ctx context.Context) (schema.Fleet, error) {
	ctx, cancel := context.WithTimeout(ctx, explainAfter)
	defer cancel()
	return c.link.Workers(ctx)
}

func (c *conversation) explainWait(ctx context.Context) {
	why := "it has not started yet"
	fleet, err := c.fleet(ctx)
	if errors.Is(err, client.ErrNoWorker) {
		why = "no worker is running"
	}
	if len(fleet.Items) > 0 && !slices.ContainsFunc(fleet.Items, func(w schema.WorkerStatus) bool { return w.Paused == "" }) {
		why = "the workers are paused (" + string(fleet.Items[0].Paused) + ")"
	}
	c.transcript.Say(view.Dim, "· job %s is stored in session %s; %s", c.ref.ID, c.ref.Session, why)
}

// whole fetches the rest of an approval or a result that was cut. Other events are good enough cut.
func (l *link) whole(ctx context.Context, event client.Event) (client.Event, error) {
	if event.Type != schema.TypeApprovalRequested && event.Type != schema.TypeTurnFinished {
		return event, nil
	}
	event, err := l.Expand(ctx, event)
	if err != nil {
		err = fmt.Errorf("%s was cut, and the rest cannot be fetched: %w", event.Type, err)
	}
	return event, err
}
