package bridge

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/attach"
	"github.com/turnbridge/turnbridge/bridge/lease"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/subjects"
)

// An attached worker's answers to "do you have this thread?". None means that
// its server did not say.
const (
	hasThread   = "yes"
	lacksThread = "no"
)

func (w *Worker) attached() bool { return w.cfg.Endpoint != "" }

// elsewhere reports whether the session needs what this worker lacks: a disk,
// an attached server, or a Codex of its own.
func (w *Worker) elsewhere(rec *record.Session) bool {
	if w.attached() {
		return rec.Attached == nil && rec.History.Thread != ""
	}
	return rec.Attached != nil || (rec.Workspace.Disk != "" && rec.Workspace.Disk != w.workspace.Disk())
}

// holder returns the live worker that should have the session in place of this
// one, if there is one.
func (w *Worker) holder(ctx context.Context, session string, rec *record.Session) string {
	if attach.IsThreadID(session) && (rec.Attached != nil || rec.History.Thread == "") {
		if instance := w.threadHolder(ctx, session); instance == w.instance {
			return ""
		} else if instance != "" || rec.Attached != nil {
			return instance
		}
	}
	if !w.attached() && !w.elsewhere(rec) {
		return ""
	}
	var best lease.Beat
	for _, beat := range w.lease.Workers() {
		able := !beat.Attached && !beat.Draining && (rec.Workspace.Disk == "" || beat.Disk == rec.Workspace.Disk)
		if able && (best.Instance == "" || beat.Slots-beat.Running > best.Slots-best.Running) {
			best = beat
		}
	}
	return best.Instance
}

// threadHolder returns the attached worker that has the thread; failing that,
// one that may have it once its server is back.
func (w *Worker) threadHolder(ctx context.Context, thread string) (perhaps string) {
	if w.attached() {
		switch w.has(ctx, thread) {
		case hasThread:
			return w.instance
		case "":
			perhaps = w.instance
		}
	}
	for _, beat := range w.lease.Workers() {
		if !beat.Attached || beat.Draining || beat.Instance == w.instance {
			continue
		}
		switch answer := w.ask(ctx, w.cfg.Prefix.Threads(beat.Instance), []byte(thread)); {
		case answer == hasThread:
			return beat.Instance
		case answer == "" && perhaps == "":
			perhaps = beat.Instance
		}
	}
	return perhaps
}

func (w *Worker) has(ctx context.Context, thread string) string {
	server := w.server.Load()
	if server == nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, w.cfg.Lease/10)
	defer cancel()
	switch _, err := w.bounds.Find(ctx, server.Client, thread); {
	case err == nil:
		return hasThread
	case errors.Is(err, attach.ErrNotHere):
		return lacksThread
	}
	return ""
}

func (w *Worker) askedForThread(msg *nats.Msg) {
	if subjects.IsInbox(msg.Reply) {
		_ = msg.Respond([]byte(w.has(w.living, string(msg.Data))))
	}
}
