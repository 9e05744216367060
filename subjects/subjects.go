// Package subjects builds and parses every NATS subject, stream and bucket
// name that turnbridge uses.
package subjects

import (
	"fmt"
	"regexp"
	"strings"
)

// Default is the prefix of a fleet that sets none.
const Default Prefix = "codex"

// NoSession stands in the session's place in events that belong to none.
const NoSession = "_"

// MaxSession is the longest session name, in bytes.
const MaxSession = 128

// Prefix is the first token of a fleet's subjects.
type Prefix string

// Stream names are the prefix in upper case, so a prefix is lower case to keep
// two fleets from sharing one.
var prefixPattern = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`)

// ParsePrefix checks a prefix.
func ParsePrefix(s string) (Prefix, error) {
	if !prefixPattern.MatchString(s) {
		return "", fmt.Errorf("prefix %q must be 1 to 32 of a-z, 0-9, _ and -, starting with a letter", s)
	}
	if s == agentRoot {
		return "", fmt.Errorf("prefix %q belongs to the Agent Protocol", s)
	}
	return Prefix(s), nil
}

// CheckSession reports why name cannot be a session's, or nil.
func CheckSession(name string) error {
	switch {
	case name == "":
		return fmt.Errorf("the session name is missing")
	case name == NoSession:
		return fmt.Errorf("the session name %q is reserved", NoSession)
	case len(name) > MaxSession:
		return fmt.Errorf("the session name is %d bytes long; the limit is %d", len(name), MaxSession)
	}
	for _, r := range name {
		if (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '_' && r != '-' {
			return fmt.Errorf("the session name %q holds %q; only letters, digits, _ and - are allowed", name, r)
		}
	}
	return nil
}

// Kind is a kind of message in the inbox.
type Kind string

// The kinds of input. Wake is the workers' own: it asks for a free slot.
const (
	Turn   Kind = "turn"
	Steer  Kind = "steer"
	Mail   Kind = "mail"
	Cancel Kind = "cancel"
	Decide Kind = "decide"
	Wake   Kind = "_wake"
)

// Any matches every session, or every kind, in a subject.
const Any = "*"

// Input is where input of a kind is published for a session.
func (p Prefix) Input(kind Kind, session string) string {
	return string(p) + "." + string(kind) + "." + session
}

// Captured lists the patterns that match all input of the given kinds,
// including input whose session name is malformed.
func (p Prefix) Captured(kinds ...Kind) []string {
	var all []string
	for _, kind := range kinds {
		all = append(all, p.Input(kind, ">"))
	}
	return all
}

// Unnamed matches input whose session name is missing. It is a wildcard because
// a reader's push consumer can deliver to any subject that is captured literally.
func (p Prefix) Unnamed() string { return string(p) + "." + Any }

// ParseInput splits an input's subject. The kind is set even when the session
// name is refused.
func (p Prefix) ParseInput(subject string) (Kind, string, error) {
	rest, ours := strings.CutPrefix(subject, string(p)+".")
	token, session, _ := strings.Cut(rest, ".")
	switch kind := Kind(token); kind {
	case Turn, Steer, Mail, Cancel, Decide, Wake:
		if ours {
			return kind, session, CheckSession(session)
		}
	}
	return "", "", fmt.Errorf("%q is not an input subject of %q", subject, p)
}

// Approval is where a session's approvals are asked; session may be [Any].
func (p Prefix) Approval(session string) string { return string(p) + ".approval." + session }

// Event is the subject of one type of event, such as "turn.started".
func (p Prefix) Event(session, nounVerb string) string {
	return string(p) + ".events." + session + "." + nounVerb
}

// Events matches all of a session's events; session may be [Any].
func (p Prefix) Events(session string) string { return p.Event(session, ">") }

// Source is the CloudEvents source of a session's events.
func (p Prefix) Source(session string) string { return "/turnbridge/" + string(p) + "/" + session }

// Service is the name of the micro service that answers look-ups.
const Service = "turnbridge"

// The look-ups.
const (
	LookupJob       = "job"
	LookupSession   = "session"
	LookupSessions  = "sessions"
	LookupApprovals = "approvals"
	LookupWorkers   = "workers"
)

// API is the subject of a look-up.
func (p Prefix) API(lookup string) string { return string(p) + ".api." + lookup }

// IsInbox reports whether subject is a client's reply inbox: its first token
// starts with _INBOX, as the default and per-user prefixes do.
func IsInbox(subject string) bool { return strings.HasPrefix(subject, "_INBOX") }

// Worker is where one worker process is reached by the others.
func (p Prefix) Worker(instance string) string { return string(p) + "._worker." + instance }

// Threads is where an attached worker is asked whether it has a thread.
func (p Prefix) Threads(instance string) string { return p.Worker(instance + "-threads") }
