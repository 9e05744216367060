// Package store creates the fleet's streams, and reads and writes them in a way
// that outlasts a NATS restart or election.
package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/subjects"
)

// Format is the version of everything that workers store in NATS.
const Format = 1

// FormatKey holds that version in the metadata of a stream or an object.
const FormatKey = "turnbridge.format"

// ErrNewer means that a newer turnbridge stored the data.
var ErrNewer = errors.New("upgrade this worker")

// CheckFormat refuses a version that this worker cannot read.
func CheckFormat(what string, version int) error {
	if version > Format {
		return fmt.Errorf("%s has format %d, and this turnbridge reads up to %d: %w", what, version, Format, ErrNewer)
	}
	return nil
}

// minPayload leaves room for a session's record beside a result.
const minPayload = 64 << 10

// maxReaders is how many may read the stored events at once; the server's default is 1,000.
const maxReaders = 20_000

// Config sizes the streams.
type Config struct {
	Prefix     subjects.Prefix
	Replicas   int // 0: as the stream has, or three on a cluster and one otherwise
	Retention  time.Duration
	QueueLimit int64
	InboxBytes int64
	EventBytes int64
}

// Store is the fleet's storage.
type Store struct {
	Conn   *nats.Conn
	JS     jetstream.JetStream
	Prefix subjects.Prefix
	Names  subjects.Private

	Inbox, Events, State, Results Stream
	Data                          jetstream.ObjectStore
}

// Open creates what is missing, and applies the limits to what exists.
func Open(ctx context.Context, nc *nats.Conn, cfg Config) (*Store, error) {
	if nc.IsConnected() && nc.MaxPayload() < minPayload {
		return nil, fmt.Errorf("the NATS server's max_payload is %d bytes; turnbridge needs %d or more", nc.MaxPayload(), minPayload)
	}
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	p := cfg.Prefix
	s := &Store{Conn: nc, JS: js, Prefix: p}
	state, err := s.ensure(ctx, cfg.Replicas, jetstream.StreamConfig{
		Name: p.StateStream(), Subjects: []string{subjects.Private{Prefix: p, Key: rand.Text()[:16]}.AllState()},
		MaxMsgsPerSubject: 1, MaxBytes: cfg.InboxBytes / 2, Discard: jetstream.DiscardNew,
	})
	if err != nil {
		return nil, err
	}
	s.State = state
	if s.Names, err = p.ParsePrivate(state.CachedInfo().Config.Subjects[0]); err != nil {
		return nil, err
	}
	replicas := state.CachedInfo().Config.Replicas
	window := min(time.Minute, cfg.Retention)
	// If the inbox was deleted, the records still count in the old one's seqs.
	var firstSeq uint64
	if state.CachedInfo().State.LastSeq > 0 {
		firstSeq = uint64(time.Now().UnixMicro())
	}
	for _, stream := range []struct {
		into   *Stream
		config jetstream.StreamConfig
	}{
		{&s.Events, jetstream.StreamConfig{
			Name: p.EventsStream(), Subjects: []string{p.Events(subjects.Any)},
			MaxAge: cfg.Retention, MaxBytes: cfg.EventBytes, Duplicates: window, MaxConsumers: maxReaders, AllowBatchPublish: true,
		}},
		{&s.Results, jetstream.StreamConfig{
			Name: p.ResultsStream(), Subjects: []string{s.Names.AllResults()},
			MaxAge: cfg.Retention, MaxBytes: cfg.EventBytes / 4, MaxMsgsPerSubject: 1, Duplicates: window,
		}},
		{new(Stream), jetstream.StreamConfig{
			Name: p.HistoryStream(), Subjects: []string{s.Names.AllHistory()},
			MaxBytes: cfg.EventBytes / 2, Discard: jetstream.DiscardNew,
		}},
		{&s.Inbox, jetstream.StreamConfig{
			Name: p.InboxStream(), Subjects: slices.Concat(p.Captured(Bulk...), p.Captured(Urgent...), []string{p.Unnamed()}),
			MaxBytes: cfg.InboxBytes, MaxMsgsPerSubject: cfg.QueueLimit, FirstSeq: firstSeq,
			Discard: jetstream.DiscardNew, DiscardNewPerSubject: true,
		}},
	} {
		if *stream.into, err = s.ensure(ctx, replicas, stream.config); err != nil {
			return nil, err
		}
	}
	if s.Data, err = s.bucket(ctx, p.DataBucket(), replicas, cfg.EventBytes/4, cfg.Retention); err != nil {
		return nil, err
	}
	_, err = s.bucket(ctx, p.FilesBucket(), replicas, cfg.EventBytes/2, 0)
	return s, err
}

// Bulk input is refused while the inbox is full; Urgent input is not.
var (
	Bulk   = []subjects.Kind{subjects.Turn, subjects.Steer, subjects.Mail}
	Urgent = []subjects.Kind{subjects.Cancel, subjects.Decide, subjects.Wake}
)

func (s *Store) ensure(ctx context.Context, replicas int, want jetstream.StreamConfig) (Stream, error) {
	want.Metadata = map[string]string{FormatKey: strconv.Itoa(Format)}
	stream, err := Retry(ctx, func(ctx context.Context) (jetstream.Stream, error) {
		stream, err := s.JS.Stream(ctx, want.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			if want.Replicas = replicas; replicas == 0 && s.Conn.ConnectedClusterName() != "" {
				want.Replicas = 3
			}
			// Another worker may be doing the same; then its stream is the one.
			_, createErr := s.JS.CreateStream(ctx, want)
			if code(createErr) == codeInvalidJSON {
				want.AllowBatchPublish = false // the server is older than batches
				_, createErr = s.JS.CreateStream(ctx, want)
			}
			if code(createErr) == jetstream.JSErrCodeMaximumConsumersLimit {
				want.MaxConsumers = 0 // the account's own limit is lower
				_, createErr = s.JS.CreateStream(ctx, want)
			}
			if stream, err = s.JS.Stream(ctx, want.Name); err != nil && createErr != nil {
				err = createErr
			}
		}
		if err != nil {
			return nil, err
		}
		return s.adjust(ctx, stream, replicas, want)
	})
	return Stream{Stream: stream, conn: s.Conn}, explain(want.Name, err)
}

// adjust applies changed limits, but none that would drop what must be kept.
func (s *Store) adjust(ctx context.Context, stream jetstream.Stream, replicas int, want jetstream.StreamConfig) (jetstream.Stream, error) {
	have, held := stream.CachedInfo().Config, stream.CachedInfo().State
	version, err := strconv.Atoi(have.Metadata[FormatKey])
	if err != nil {
		return nil, Permanent(errors.New("it exists, but turnbridge did not create it; choose another prefix"))
	}
	if err := CheckFormat("it", version); err != nil {
		return nil, Permanent(err)
	}
	next := have
	next.MaxAge, next.Duplicates = want.MaxAge, want.Duplicates
	keep := want.Discard == jetstream.DiscardNew
	if !keep || want.MaxBytes > int64(held.Bytes) {
		next.MaxBytes = want.MaxBytes
	}
	if want.DiscardNewPerSubject && (want.MaxMsgsPerSubject > have.MaxMsgsPerSubject || want.MaxMsgsPerSubject >= int64(held.Msgs)) {
		next.MaxMsgsPerSubject = want.MaxMsgsPerSubject
	}
	if replicas > 0 {
		next.Replicas = replicas
	}
	if next.MaxAge == have.MaxAge && next.MaxBytes == have.MaxBytes &&
		next.MaxMsgsPerSubject == have.MaxMsgsPerSubject && next.Replicas == have.Replicas {
		return stream, nil
	}
	return s.JS.UpdateStream(ctx, next)
}

func (s *Store) bucket(ctx context.Context, name string, replicas int, size int64, ttl time.Duration) (jetstream.ObjectStore, error) {
	bucket, err := Retry(ctx, func(ctx context.Context) (jetstream.ObjectStore, error) {
		bucket, err := s.JS.ObjectStore(ctx, name)
		if err == nil {
			var status jetstream.ObjectStoreStatus
			if status, err = bucket.Status(ctx); err != nil {
				return nil, err
			}
			have := status.(*jetstream.ObjectBucketStatus).StreamInfo().Config
			if size <= int64(status.Size()) {
				size = have.MaxBytes
			}
			if have.MaxBytes == size && have.MaxAge == ttl && have.Replicas == replicas {
				return bucket, nil
			}
		} else if !errors.Is(err, jetstream.ErrBucketNotFound) {
			return nil, err
		}
		return s.JS.CreateOrUpdateObjectStore(ctx, jetstream.ObjectStoreConfig{
			Bucket: name, Replicas: replicas, MaxBytes: size, TTL: ttl,
			Metadata: map[string]string{FormatKey: strconv.Itoa(Format)},
		})
	})
	return bucket, explain(name, err)
}

func explain(name string, err error) error {
	switch {
	case err == nil:
		return nil
	case code(err) == codeStorageExceeded:
		return fmt.Errorf("stream %s: %w; give JetStream more disk, or lower INBOX_BYTES and EVENT_BYTES", name, err)
	case errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("stream %s: %w; is JetStream enabled?", name, err)
	}
	return fmt.Errorf("stream %s: %w", name, err)
}
