package schema

import "time"

// A look-up that fails replies with the micro service error headers (400, 404
// or 503) and an [Error] as its body.

// JobQuery asks about one job.
type JobQuery struct {
	Session string `json:"session"`
	Job     string `json:"job"`
}

// State is where a job or a session stands.
type State string

// A job is Queued, Running or Finished; a session is Idle, Queued or Running.
const (
	Idle     State = "idle"
	Queued   State = "queued"
	Running  State = "running"
	Finished State = "finished"
)

// JobStatus is the reply to a JobQuery.
type JobStatus struct {
	Job       string        `json:"job"`
	State     State         `json:"state"`
	Seq       uint64        `json:"seq" jsonschema:"The seq of the job's receipt."`
	Digest    string        `json:"digest,omitempty" jsonschema:"Identifies the job's body: the first 16 bytes of its SHA-256, without surrounding white space, in hex."`
	Submitted time.Time     `json:"submitted" jsonschema:"When NATS stored the job; none of its events is older."`
	Result    *TurnFinished `json:"result,omitempty"`
	Dataref   string        `json:"dataref,omitempty" jsonschema:"Where the whole result is, if it was cut."`
}

// SessionQuery asks about one session.
type SessionQuery struct {
	Session string `json:"session"`
}

// SessionSummary is a session in a list.
type SessionSummary struct {
	Session string    `json:"session"`
	State   State     `json:"state"`
	Job     string    `json:"job,omitempty" jsonschema:"The running job, else the last that finished."`
	Worker  string    `json:"worker,omitempty" jsonschema:"The worker that has it, or had it last."`
	Thread  string    `json:"thread,omitempty"`
	Cwd     string    `json:"cwd,omitempty"`
	Repo    string    `json:"repo,omitempty"`
	Commit  string    `json:"commit,omitempty"`
	Patch   string    `json:"patch,omitempty" jsonschema:"The dataref of the checkout's changes since commit, as a git patch."`
	Waiting int       `json:"waiting" jsonschema:"Messages in the mailbox."`
	Updated time.Time `json:"updated"`
}

// SessionStatus is the reply to a SessionQuery.
type SessionStatus struct {
	SessionSummary
	Jobs    []JobStatus      `json:"jobs" jsonschema:"The last finished job, the running one and the first 100 queued, in order, without results."`
	More    bool             `json:"more,omitempty" jsonschema:"More jobs are queued than are listed."`
	Mailbox []WaitingMessage `json:"mailbox" jsonschema:"The first 100 waiting messages."`
}

// WaitingMessage is a message in a mailbox.
type WaitingMessage struct {
	ID    string `json:"id"`
	From  string `json:"from,omitempty"`
	Text  string `json:"text" jsonschema:"Its first 500 characters."`
	Wakes bool   `json:"wakes" jsonschema:"It is mail, not a steer."`
}

// ListQuery asks for a page of a list. An empty body asks for the first.
type ListQuery struct {
	Session string `json:"session,omitempty" jsonschema:"For approvals: only this session's."`
	Next    string `json:"next,omitempty" jsonschema:"The previous page's next."`
	Limit   int    `json:"limit,omitempty" jsonschema:"At most this many items: 100 by default, 1000 at most."`
}

// Page is a page of a list, the longest unchanged first. An item that changes
// while the pages are read may appear twice.
type Page[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitempty" jsonschema:"Set if there may be more."`
}

// PendingApproval is an approval that waits for an answer.
type PendingApproval struct {
	Session string `json:"session"`
	Job     string `json:"job"`
	Dataref string `json:"dataref,omitempty" jsonschema:"Where the whole request is, if it was cut."`
	ApprovalRequested
}

// WorkerStatus is what a worker says of itself with each heartbeat.
type WorkerStatus struct {
	Worker   string    `json:"worker"`
	Instance string    `json:"instance" jsonschema:"New each time the worker starts."`
	Version  string    `json:"version"`
	Slots    int       `json:"slots"`
	Running  int       `json:"running"`
	Paused   Code      `json:"paused,omitempty" jsonschema:"Why intake is paused."`
	Draining bool      `json:"draining,omitempty"`
	Started  time.Time `json:"started"`
}

// Fleet is the reply to the workers look-up.
type Fleet struct {
	Items  []WorkerStatus `json:"items"`
	Queued uint64         `json:"queued" jsonschema:"Jobs in the inbox, running ones included; finished ones leave it within seconds."`
}
