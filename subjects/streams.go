package subjects

import (
	"fmt"
	"strings"
)

func (p Prefix) named(suffix string) string { return strings.ToUpper(string(p)) + "_" + suffix }

// InboxStream holds jobs, mail, cancels and decisions.
func (p Prefix) InboxStream() string { return p.named("INBOX") }

// FullStream exists only while the inbox is full, to refuse jobs and mail.
func (p Prefix) FullStream() string { return p.named("FULL") }

// EventsStream holds every event.
func (p Prefix) EventsStream() string { return p.named("EVENTS") }

// StateStream holds the records of sessions, workers and pending approvals.
func (p Prefix) StateStream() string { return p.named("STATE") }

// ResultsStream holds each job's result, and the ids already seen.
func (p Prefix) ResultsStream() string { return p.named("RESULTS") }

// HistoryStream holds the sessions' Codex histories.
func (p Prefix) HistoryStream() string { return p.named("HISTORY") }

// DataBucket is the object store for events too big for a message.
func (p Prefix) DataBucket() string { return p.named("DATA") }

// FilesBucket is the object store for the changes in sessions' checkouts.
func (p Prefix) FilesBucket() string { return p.named("FILES") }

// The inbox's durable consumers.
const (
	WorkConsumer    = "work"
	ControlConsumer = "control"
)

// Pull is where one of the inbox's consumers is asked for messages.
func (p Prefix) Pull(consumer string) string {
	return "$JS.API.CONSUMER.MSG.NEXT." + p.InboxStream() + "." + consumer
}

const datarefScheme = "nats-object://"

// Dataref is the URI of an object in a bucket.
func Dataref(bucket, object string) string { return datarefScheme + bucket + "/" + object }

// ParseDataref splits the URI of an object in one of the fleet's buckets.
func (p Prefix) ParseDataref(ref string) (bucket, object string, err error) {
	rest, ok := strings.CutPrefix(ref, datarefScheme)
	bucket, object, _ = strings.Cut(rest, "/")
	if !ok || object == "" || (bucket != p.DataBucket() && bucket != p.FilesBucket()) {
		return "", "", fmt.Errorf("%q is not a dataref of the fleet %q", ref, p)
	}
	return bucket, object, nil
}
