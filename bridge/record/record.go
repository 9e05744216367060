// Package record is what workers store about a session: who owns it, how far
// its log has been acted on, and each job's result.
package record

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	fastjson "github.com/goccy/go-json"

	"github.com/turnbridge/turnbridge/bridge/archive"
	"github.com/turnbridge/turnbridge/bridge/attach"
	"github.com/turnbridge/turnbridge/bridge/policy"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/bridge/workspace"
	"github.com/turnbridge/turnbridge/schema"
)

// Session is a session's record. It changes only by compare-and-set, so of two
// workers that both think they own the session, one at most can change it.
// Every seq in it is the inbox's.
type Session struct {
	Format int    `json:"format"`
	Epoch  int32  `json:"epoch"`
	Owner  string `json:"owner,omitempty"` // a worker's instance
	Worker string `json:"worker"`          // the name of the owner, or of the last
	Write  string `json:"write"`           // unique to each write

	Done    uint64 `json:"done"`    // jobs up to here are finished
	Read    uint64 `json:"read"`    // steers, mail, cancels and decisions up to here were acted on
	Cleared uint64 `json:"cleared"` // work bells up to here are not needed
	Cancel  Cancel `json:"cancel,omitzero"`
	Run     *Run   `json:"run,omitempty"`
	LastJob string `json:"last_job,omitempty"`

	Mail         []uint64 `json:"mail,omitempty"` // messages that the archived history lacks
	Woke         uint64   `json:"woke,omitempty"` // mail up to here has had its wake
	WakeFailures int      `json:"wake_failures,omitempty"`
	Settings     string   `json:"settings,omitempty"` // digest of the last job's, which are stored apart

	History   archive.Mark    `json:"history,omitzero"`
	Behind    bool            `json:"behind,omitempty"`   // the archive refused the end of the history
	Guidance  string          `json:"guidance,omitempty"` // digest of the instructions that the thread was last given
	RanOn     string          `json:"ran_on,omitempty"`   // the worker of the last turn
	Total     schema.Usage    `json:"total,omitzero"`     // the thread's
	Workspace workspace.State `json:"workspace,omitzero"`
	Cwd       string          `json:"cwd,omitempty"` // of the last turn, on its worker
	Scope     policy.Scope    `json:"scope,omitzero"`
	Grants    []string        `json:"grants,omitempty"` // actions allowed for the session

	// Attached is set for a thread of an attached server's. Offered then names the
	// turn from which its history must be searched for mail whose fate is unknown.
	Attached *attach.Permissions `json:"attached,omitempty"`
	Offered  string              `json:"offered,omitempty"`

	Ours     *OurTurn `json:"ours,omitempty"`
	Mirrored string   `json:"mirrored,omitempty"` // the last turn of its owner's that was announced

	// Closing is a result that is committed, but perhaps not yet announced and filed.
	Closing *Result `json:"-"`
	Early   bool    `json:"early,omitempty"` // its job was cancelled out of turn, and must leave the log
}

// Cancel is the reach of the cancels so far.
type Cancel struct {
	Before uint64 `json:"before,omitempty"`
	Job    string `json:"job,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// OurTurn is a turn on an attached thread that a worker started and has not seen end.
type OurTurn struct {
	ID     string   `json:"id"`
	Spared []string `json:"spared,omitempty"` // the commands that were running before it
}

// Run is a job that has started and has no result yet.
type Run struct {
	Job      string        `json:"job"`
	Seq      uint64        `json:"seq"`            // of the job, or of the mail that woke the session
	Wake     bool          `json:"wake,omitempty"` // mail started it
	Attempt  int           `json:"attempt"`
	Epoch    int32         `json:"epoch,omitempty"` // in which the attempt began
	Live     bool          `json:"live,omitempty"`  // Codex may have been told to start
	Since    time.Time     `json:"since"`
	Disk     string        `json:"disk,omitempty"` // of the plain workspace that it may write
	Used     schema.Usage  `json:"used,omitzero"`
	Lost     *schema.Error `json:"lost,omitempty"`     // what ended the attempt, if another is due
	Prompted bool          `json:"prompted,omitempty"` // the history holds this attempt's prompt
}

// epochZero is when epochs are counted from.
var epochZero = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// NextEpoch returns the epoch of the session's next owner. The name of an
// expired session may be used again, so a new record counts on from its last
// event, or from the clock, in minutes, for readers whose memory outlasts that.
func (r *Session) NextEpoch(ctx context.Context, s *store.Store, session string) (int32, error) {
	if r.Epoch != 0 {
		return r.Epoch + 1, nil
	}
	epoch := int32(max(0, time.Since(epochZero).Minutes()))
	last, err := s.Events.Last(ctx, s.Prefix.Events(session))
	if last != nil {
		event, _ := schema.ParseEvent(last.Data)
		epoch = max(epoch, event.Epoch)
	}
	return epoch + 1, err
}

// Stored is a record with its place in the state stream.
type Stored struct {
	Session
	Revision uint64 // 0: there is none yet
	Updated  time.Time
}

// Load reads a session's record.
func Load(ctx context.Context, s *store.Store, session string) (Stored, error) {
	msg, err := s.State.Last(ctx, s.Names.Session(session))
	if msg == nil {
		return Stored{}, err
	}
	return Decode(msg)
}

// Decode reads a record from the state stream.
func Decode(msg *store.Msg) (Stored, error) {
	r := Stored{Revision: msg.Sequence, Updated: msg.Time}
	closing, err := decode("a session's record", msg.Data, &r.Session)
	if err == nil && len(closing) > 0 {
		r.Closing, err = decodeResult(closing)
	}
	return r, err
}

// Save writes the record if nobody else has since it was read or last saved.
func (r *Stored) Save(ctx context.Context, s *store.Store, session, instance string) error {
	r.Format, r.Write = store.Format, fmt.Sprintf("%s.%d", instance, r.Revision)
	var closing []byte
	if r.Closing != nil {
		closing = r.Closing.encode()
	}
	revision, err := s.State.Swap(ctx, s.Names.Session(session), r.Revision, encode(&r.Session, closing))
	if err == nil {
		r.Revision = revision
	}
	return err
}

// Stored values are one line of JSON; what follows it is kept byte for byte.
func encode(head any, rest []byte) []byte {
	line, _ := fastjson.MarshalWithOption(head, fastjson.DisableHTMLEscape()) // of plain structs
	return append(append(line, '\n'), rest...)
}

func decode(what string, data []byte, head any) (rest []byte, err error) {
	line, rest, _ := bytes.Cut(data, []byte("\n"))
	var version struct {
		Format int `json:"format"`
	}
	if err = json.Unmarshal(line, &version); err == nil {
		if err := store.CheckFormat(what, version.Format); err != nil {
			return nil, err
		}
		err = json.Unmarshal(line, head)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", what, err)
	}
	return rest, nil
}
