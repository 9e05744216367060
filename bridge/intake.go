package bridge

import (
	"sync"
	"time"

	"github.com/turnbridge/turnbridge/bridge/events"
	"github.com/turnbridge/turnbridge/schema"
)

// intake is whether the worker takes jobs. It pauses when the account cannot
// serve any, and tries again after a while that doubles each time.
type intake struct {
	mu      sync.Mutex
	code    schema.Code // empty while open
	pauses  int         // since a turn last completed
	timer   *time.Timer
	stopped bool
}

// Pauses run from a third of a lease to 2^maxDoublings times that.
const maxDoublings = 6

func (i *intake) cause() schema.Code {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.code
}

func (i *intake) served() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.pauses = 0
}

func (i *intake) stop() {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.stopped = true; i.timer != nil {
		i.timer.Stop()
	}
}

// pauses reports whether this failure would befall any job of this worker's. A
// token made for one job says nothing about the next one's.
func (w *Worker) pauses(failure *schema.Error) bool {
	return failure != nil && w.cfg.Codex.TokenCommand == "" &&
		(failure.Code == schema.CodeUsageLimit || failure.Code == schema.CodeAuthFailed)
}

func (w *Worker) pause(failure *schema.Error) {
	i := &w.intake
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.code != "" || i.stopped {
		return
	}
	wait := w.cfg.Lease / 3 << min(i.pauses, maxDoublings)
	i.code, i.timer = failure.Code, time.AfterFunc(wait, w.resume)
	i.pauses++
	w.board.Pause(true)
	change := w.change()
	change.Code, change.Message = failure.Code, failure.Message
	w.news.Emit(events.Job{}, new(schema.WorkerPaused(change)))
	w.log.Warn("intake paused", "code", failure.Code, "for", wait)
}

func (w *Worker) resume() {
	i := &w.intake
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.stopped {
		return
	}
	// Codex reads its login when it starts, so only a new process sees a new one.
	if server := w.server.Load(); i.code == schema.CodeAuthFailed && server != nil && !w.attached() {
		w.codex.Retire(server.Client, w.cfg.DrainTimeout)
	}
	i.code = ""
	w.news.Emit(events.Job{}, new(schema.WorkerResumed(w.change())))
	w.log.Info("intake resumed")
	w.board.Pause(false)
}
