package bridge

import (
	"time"

	"github.com/turnbridge/turnbridge/bridge/attach"
	"github.com/turnbridge/turnbridge/bridge/events"
	"github.com/turnbridge/turnbridge/bridge/inbox"
)

// job is a job on its way through a session.
type job struct {
	inbox.Job
	seq       uint64
	submitted time.Time
	wake      bool           // mail started it
	unique    bool           // no earlier job has its id
	early     bool           // it is cancelled ahead of its turn
	joined    *attach.Joined // its thread, on an attached server
	carried   bool           // its turn has delivered mail
	over      bool
}

func newJob(e *inbox.Entry) *job { return &job{Job: e.Job(), seq: e.Sequence, submitted: e.Time} }

func (j *job) ref() events.Job { return events.Job{ID: j.ID, Traceparent: j.Traceparent} }
