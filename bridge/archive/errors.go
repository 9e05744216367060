package archive

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/store"
)

var (
	// ErrUnavailable marks a failure of NATS that may pass: make the same call again.
	ErrUnavailable = errors.New("NATS did not complete the request")
	// ErrFull means that the stream, the account or the server has no room.
	ErrFull = errors.New("the archive is full")
	// ErrLost means that stored data is missing or damaged.
	ErrLost = errors.New("the archived history is lost")
	// ErrDiverged means that the local file no longer begins with the archived history.
	ErrDiverged = errors.New("the local history differs from the archived one")
)

// JetStream's error codes.
const (
	codeAccountFull jetstream.ErrorCode = 10002
	codeServerFull  jetstream.ErrorCode = 10023
)

// FromNATS sorts an error of a JetStream call: the result is [ErrFull],
// [ErrUnavailable], or neither if the request itself can never succeed.
func FromNATS(err error) error {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		// A store that is closing fails under the same code as a full one.
		if api.ErrorCode == codeAccountFull || api.ErrorCode == codeServerFull || (store.Full(err) && strings.Contains(api.Description, "maximum")) {
			return fmt.Errorf("%w: %w", ErrFull, err)
		}
	}
	if store.Transient(err) {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}
