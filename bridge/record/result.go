package record

import (
	"context"
	"errors"
	"time"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
)

// Result is a finished job. For a message, only its identity is kept.
type Result struct {
	Format    int       `json:"format"`
	ID        string    `json:"id"`
	Seq       uint64    `json:"seq"`
	Digest    string    `json:"digest,omitempty"`
	Submitted time.Time `json:"submitted,omitzero"`
	// Event is the job's turn.finished, exactly as it is published.
	Event []byte `json:"-"`
}

func (r Result) encode() []byte {
	r.Format = store.Format
	return encode(&r, r.Event)
}

func decodeResult(data []byte) (r *Result, err error) {
	r = new(Result)
	r.Event, err = decode("a result", data, r)
	return r, err
}

func loadResult(ctx context.Context, s *store.Store, subject string) (*Result, error) {
	msg, err := s.Results.Last(ctx, subject)
	if msg == nil {
		return nil, err
	}
	return decodeResult(msg.Data)
}

// File keeps a committed result where its job's id finds it.
func (r Result) File(ctx context.Context, s *store.Store, session string) error {
	_, err := s.Results.Put(ctx, s.Names.Result(session, r.ID), r.encode())
	return err
}

// LoadResult returns the filed result of a job, or nil.
func LoadResult(ctx context.Context, s *store.Store, session, job string) (*Result, error) {
	return loadResult(ctx, s, s.Names.Result(session, job))
}

// ClaimMessage notes that a message's id is used. It returns the earlier
// message that used it, if there is one.
func ClaimMessage(ctx context.Context, s *store.Store, session string, message Result) (*Result, error) {
	subject := s.Names.Seen(session, message.ID)
	_, err := s.Results.Swap(ctx, subject, 0, message.encode())
	if !errors.Is(err, store.ErrConflict) {
		return nil, err
	}
	return loadResult(ctx, s, subject)
}

type settings struct {
	Format   int             `json:"format"`
	Settings schema.Settings `json:"settings"`
}

// KeepSettings stores a job's settings for later wakes, unless they have the
// digest kept, and returns theirs. They are apart from the record because they
// can be large, and seldom change.
func KeepSettings(ctx context.Context, s *store.Store, session, kept string, job schema.Settings) (string, error) {
	body := encode(&settings{store.Format, job}, nil)
	digest := schema.Digest(body)
	if digest == kept {
		return digest, nil
	}
	_, err := s.State.Put(ctx, s.Names.Settings(session), body)
	return digest, err
}

// LoadSettings returns the settings that have this digest; none has no settings.
func LoadSettings(ctx context.Context, s *store.Store, session, digest string) (schema.Settings, error) {
	var stored settings
	if digest == "" {
		return stored.Settings, nil
	}
	msg, err := s.State.Last(ctx, s.Names.Settings(session))
	if err != nil {
		return stored.Settings, err
	}
	if msg == nil || schema.Digest(msg.Data) != digest {
		return stored.Settings, schema.Errorf(schema.CodeInvalidJob, "the last job's settings are gone, so mail cannot wake the session; it goes with the next job")
	}
	_, err = decode("a job's settings", msg.Data, &stored)
	return stored.Settings, err
}
