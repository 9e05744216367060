package bridge

import (
	"errors"
	"log/slog"
	"time"

	"github.com/turnbridge/turnbridge/bridge/policy"
	"github.com/turnbridge/turnbridge/bridge/profile"
	"github.com/turnbridge/turnbridge/bridge/workspace"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// Config describes a worker. Every field that has no stated meaning when unset
// is required; docs/settings.md gives the command's defaults.
type Config struct {
	Prefix   subjects.Prefix
	WorkerID string
	Version  string
	StateDir string

	Replicas   int           // 0: three on a cluster, else one
	Retention  time.Duration // of events and results
	SessionTTL time.Duration // idle time after which a session is forgotten
	QueueLimit int64         // jobs waiting in one session
	InboxBytes int64
	EventBytes int64

	Concurrency   int
	Lease         time.Duration
	DrainTimeout  time.Duration
	StallTimeout  time.Duration
	IdleTimeout   time.Duration // after which a session's thread is unloaded
	WorkspaceWait time.Duration // for a worker that has a session's disk

	Limits    policy.Limits
	RolesDir  string // unset: no roles
	Codex     profile.Config
	Workspace workspace.Config

	// Watchdog is the command that runs codex.RunWatchdog.
	Watchdog []string

	// Endpoint, if set, attaches to a running app-server instead of starting one.
	Endpoint      string
	EndpointToken string
	// MirrorTerminal also publishes the turns that an attached server's other clients start.
	MirrorTerminal bool

	Log *slog.Logger
	// Observer, if set, is told what the worker does.
	Observer Observer
}

func (c *Config) check() error {
	if c.Log == nil {
		c.Log = slog.New(slog.DiscardHandler)
	}
	_, err := subjects.ParsePrefix(string(c.Prefix))
	switch {
	case err != nil:
		return err
	case c.WorkerID == "" || c.StateDir == "":
		return errors.New("a worker needs a WorkerID and a StateDir")
	case c.QueueLimit == 1:
		return errors.New("the queue limit must be 2 or more, since it counts the running job")
	case c.Lease < time.Second:
		return errors.New("the lease must be a second or more")
	case min(c.Retention, c.SessionTTL, c.DrainTimeout, c.StallTimeout, c.IdleTimeout, c.WorkspaceWait) <= 0:
		return errors.New("each of a worker's durations must be positive")
	case min(int64(c.Concurrency), c.QueueLimit, c.InboxBytes, c.EventBytes) <= 0:
		return errors.New("each of a worker's counts and sizes must be positive")
	}
	return nil
}

// Observer feeds metrics and traces. Its methods are called from many
// goroutines, and must not block.
type Observer interface {
	// Job is called when a job leaves the queue, before its first event. It
	// returns the traceparent to pass to Codex.
	Job(session, job, traceparent string, waited time.Duration) string
	// Event is called with each event, before it is published.
	Event(schema.Event)
	// Released is called when the worker gives up a session, with any job unfinished.
	Released(session string)
}

// Stats is a worker's present state.
type Stats struct {
	Sessions      int // owned
	Running       int
	Mailbox       int // messages waiting in the owned sessions
	Queued        uint64
	CodexRestarts uint64
}

// ErrSettings marks a failure of [Start] whose cause is in the Config, or in a file that it names.
var ErrSettings = errors.New("bad settings")
