package dashboard

import (
	"context"
	"sync"
	"time"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/bridge/nudge"
	"github.com/turnbridge/turnbridge/schema"
)

const (
	retryPause     = time.Second
	workersEvery   = time.Second
	approvalsEvery = 3 * time.Second // and whenever an event says that they changed
	sessionsEvery  = time.Hour       // events keep the list current, but none says that a session expired
	refreshGap     = 50 * time.Millisecond
)

// board is the fleet as last seen, shared by every page. It reads no tokens.
type board struct {
	client   *client.Client
	sessions directory

	mu        sync.Mutex
	fleet     schema.Fleet
	approvals []schema.PendingApproval
	problems  map[string]string // by the task that met it
}

func newBoard(c *client.Client) *board {
	return &board{client: c, problems: map[string]string{}}
}

func (b *board) run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	start := func(name string, every time.Duration, wake <-chan struct{}, task func(context.Context) error) {
		tasks.Go(func() { b.repeat(ctx, name, every, wake, task) })
	}
	relist, asked := nudge.New(), nudge.New()
	start("workers", workersEvery, nil, b.listWorkers)
	start("approvals", approvalsEvery, asked, b.listApprovals)
	start("sessions", sessionsEvery, relist, func(ctx context.Context) error { return b.sessions.fill(b.client.Sessions(ctx)) })
	start("turn.*", retryPause, nil, b.watch("turn.*", relist, b.sessions.apply))
	start("approval.*", retryPause, nil, b.watch("approval.*", asked, func(schema.Event) { asked.Send() }))
}

// repeat runs a task at intervals, and when woken. One that can be woken first
// gives its watch time to begin, or it would be done twice.
func (b *board) repeat(ctx context.Context, name string, every time.Duration, wake <-chan struct{}, task func(context.Context) error) {
	var wait time.Duration
	if wake != nil {
		wait = retryPause
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		case <-wake:
			time.Sleep(refreshGap)
		}
		err := task(ctx)
		b.report(name, err)
		if wait = every; err != nil {
			wait = retryPause
		}
	}
}

func (b *board) report(name string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if delete(b.problems, name); err != nil {
		b.problems[name] = err.Error()
	}
}

// watch makes a task that follows one type of event. It first asks for a fresh
// list, which covers all that happened before the watch began.
func (b *board) watch(kind schema.Type, relist nudge.Chan, each func(schema.Event)) func(context.Context) error {
	return func(ctx context.Context) error {
		// A watch that works says nothing until there is an event; one that ends at once does.
		for _, err := range b.client.Watch(ctx, client.WatchOptions{Type: kind, StopAtEnd: true}) {
			if err != nil {
				return err
			}
		}
		b.report(string(kind), nil)
		events := b.client.Watch(ctx, client.WatchOptions{Type: kind})
		relist.Send()
		for event, err := range events {
			if err != nil {
				return err
			}
			each(event.Event)
		}
		return nil
	}
}

func (b *board) listWorkers(ctx context.Context) error {
	fleet, err := b.client.Workers(ctx)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fleet = fleet
	return err
}

func (b *board) listApprovals(ctx context.Context) error {
	var pending []schema.PendingApproval
	seen := map[string]bool{}
	for approval, err := range b.client.Approvals(ctx, "") {
		if err != nil {
			return err
		}
		if !seen[approval.Approval] {
			seen[approval.Approval], pending = true, append(pending, approval)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.approvals = pending
	return nil
}
