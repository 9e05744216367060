package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// JetStream's error codes that nats.go does not name.
const (
	codeAccountFull     jetstream.ErrorCode = 10002
	codeNoPeers         jetstream.ErrorCode = 10005
	codeServerFull      jetstream.ErrorCode = 10023
	codeInvalidJSON     jetstream.ErrorCode = 10025
	codeStorageExceeded jetstream.ErrorCode = 10047
	codeStoreFailed     jetstream.ErrorCode = 10077
	codeDuplicateBusy   jetstream.ErrorCode = 10158
	codeWriteInFlight   jetstream.ErrorCode = 10164
)

const (
	firstTimeout = 2 * time.Second
	maxTimeout   = 16 * time.Second
	firstPause   = 5 * time.Millisecond
	maxPause     = 250 * time.Millisecond
)

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Permanent marks an error that trying again cannot mend.
func Permanent(err error) error { return permanent{err} }

func code(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}

// Transient reports whether err may pass once NATS is well again.
func Transient(err error) bool {
	if _, ok := errors.AsType[permanent](err); ok || err == nil {
		return false
	}
	api, ok := errors.AsType[*jetstream.APIError](err)
	if !ok {
		return !errors.Is(err, nats.ErrMaxPayload) && !errors.Is(err, nats.ErrConnectionClosed)
	}
	switch api.ErrorCode {
	case codeWriteInFlight, codeDuplicateBusy:
		return true
	case jetstream.JSErrCodeStreamNotFound: // as a server that is still starting may say
		return true
	case jetstream.JSErrCodeStreamNameInUse: // by another worker's stream, which has no leader yet
		return true
	case codeNoPeers: // until the cluster's leader has heard from the other nodes
		return true
	case codeStorageExceeded:
		return false
	}
	return api.Code == 503 || api.Code == 429
}

// Full reports whether err is a stream's refusal to hold more.
func Full(err error) bool { return code(err) == codeStoreFailed }

var (
	// ErrUnavailable marks a failure of NATS that may pass: make the same call again.
	ErrUnavailable = errors.New("NATS did not complete the request")
	// ErrFull means that the stream, the account or the server has no room.
	ErrFull = errors.New("the storage is full")
)

// FromNATS sorts an error of a JetStream call that is too long for [Retry]: the
// result is [ErrFull], [ErrUnavailable], or neither if it can never succeed.
func FromNATS(err error) error {
	// A store that is closing fails under the same code as a full one.
	if c := code(err); c == codeAccountFull || c == codeServerFull || (Full(err) && strings.Contains(err.Error(), "maximum")) {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	if Transient(err) {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}

// Retry calls try, each time with a time limit, until it succeeds or fails for
// good, or ctx ends. A try that timed out may still have taken effect.
func Retry[T any](ctx context.Context, try func(context.Context) (T, error)) (T, error) {
	timeout, pause := firstTimeout, firstPause
	for {
		limited, cancel := context.WithTimeout(ctx, timeout)
		value, err := try(limited)
		cancel()
		if !Transient(err) {
			return value, err
		}
		if errors.Is(err, context.DeadlineExceeded) {
			timeout = min(timeout+firstTimeout, maxTimeout)
		}
		if Sleep(ctx, pause) != nil {
			return value, fmt.Errorf("%w (NATS: %w)", context.Cause(ctx), err)
		}
		pause = min(2*pause, maxPause)
	}
}

// Do is Retry for a call without a result.
func Do(ctx context.Context, try func(context.Context) error) error {
	_, err := Retry(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, try(ctx) })
	return err
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
