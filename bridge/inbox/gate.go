package inbox

import (
	"context"
	"errors"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/subjects"
)

// The inbox closes to jobs and mail at one share of its size, and opens at another.
const (
	closeAt = 0.8
	openAt  = 0.6
)

// Gate keeps room in the inbox for cancels and decisions. A stream has one size
// limit for all its subjects, so near that limit the subjects of jobs and mail
// move to a stream that holds nothing and refuses all, and the limit is kept
// above what is held. Any worker may call it at any time; what one leaves half
// done, the next finishes.
func Gate(ctx context.Context, s *store.Store, size int64) (full bool, err error) {
	// A handle of its own, because Info writes to the one it is called on.
	inbox, err := s.JS.Stream(ctx, s.Prefix.InboxStream())
	if err != nil {
		return false, err
	}
	config, held := inbox.CachedInfo().Config, int64(inbox.CachedInfo().State.Bytes)
	bulk, urgent := s.Prefix.Captured(store.Bulk...), append(s.Prefix.Captured(store.Urgent...), s.Prefix.Unnamed())
	open := slices.Contains(config.Subjects, bulk[0])
	share := float64(held) / float64(size)
	switch full = share >= closeAt || (!open && share > openAt); {
	case full:
		if spare := size / 16; open || config.MaxBytes < held+spare/2 {
			config.Subjects, config.MaxBytes = urgent, max(config.MaxBytes, held+spare)
			if _, err := s.JS.UpdateStream(ctx, config); err != nil {
				return true, err
			}
		}
		_, err = s.JS.CreateStream(ctx, jetstream.StreamConfig{
			Name: s.Prefix.FullStream(), Subjects: bulk, MaxBytes: 1, Discard: jetstream.DiscardNew, Replicas: config.Replicas,
		})
	case !open:
		if err := s.JS.DeleteStream(ctx, s.Prefix.FullStream()); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return true, err
		}
		config.Subjects, config.MaxBytes = append(bulk, urgent...), size
		_, err = s.JS.UpdateStream(ctx, config)
	}
	return full, err
}

// Queued counts the jobs in the inbox.
func Queued(ctx context.Context, s *store.Store) (uint64, error) {
	// Creating a consumer counts them in the server; listing the subjects would
	// send every session's name.
	consumer, err := s.Inbox.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubject: s.Prefix.Input(subjects.Turn, subjects.Any),
		AckPolicy:     jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1,
	})
	if err != nil {
		return 0, err
	}
	info := consumer.CachedInfo()
	return info.NumPending, s.Inbox.DeleteConsumer(ctx, info.Name)
}
