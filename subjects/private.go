package subjects

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// Private names the subjects that only workers write. They hold a random key,
// known from the state stream's configuration: NATS lets a publisher name any
// reply subject, so a guessable one could be overwritten with a JetStream
// receipt by someone who has no right to publish there.
type Private struct {
	Prefix Prefix
	Key    string
}

// ParsePrivate recovers the key from the state stream's subject.
func (p Prefix) ParsePrivate(pattern string) (Private, error) {
	key := strings.TrimSuffix(strings.TrimPrefix(pattern, string(p)+"._state."), ".>")
	private := Private{Prefix: p, Key: key}
	if CheckSession(key) != nil || private.AllState() != pattern {
		return Private{}, fmt.Errorf("%q is not the subject of a turnbridge state stream", pattern)
	}
	return private, nil
}

func (v Private) under(area, rest string) string {
	return string(v.Prefix) + "." + area + "." + v.Key + "." + rest
}

// AllState matches everything in the state stream.
func (v Private) AllState() string { return v.under("_state", ">") }

// Session holds a session's record; session may be [Any].
func (v Private) Session(session string) string { return v.under("_state", "session."+session) }

// Settings holds the settings of a session's last job.
func (v Private) Settings(session string) string { return v.under("_state", "settings."+session) }

// Heartbeat holds a worker's lease; instance may be [Any].
func (v Private) Heartbeat(instance string) string { return v.under("_state", "worker."+instance) }

// Pending holds an approval that waits for an answer; either part may be [Any].
func (v Private) Pending(session, approval string) string {
	return v.under("_state", "approval."+session+"."+approval)
}

// AllResults matches everything in the results stream.
func (v Private) AllResults() string { return v.under("_results", ">") }

// Result holds the result of the job with this id.
func (v Private) Result(session, id string) string {
	return v.under("_results", "job."+session+"."+token(id))
}

// Results matches the results of a session's jobs.
func (v Private) Results(session string) string { return v.under("_results", "job."+session+".*") }

// Seen records that a message with this id was taken.
func (v Private) Seen(session, id string) string {
	return v.under("_results", "message."+session+"."+token(id))
}

// AllHistory matches everything in the history stream.
func (v Private) AllHistory() string { return v.under("_history", ">") }

// History holds the pieces of a session's history.
func (v Private) History(session string) string { return v.under("_history", session) }

// Last returns a subject's last token.
func Last(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }

// token makes any text safe to use in a subject.
func token(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}
