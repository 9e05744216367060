// Package archive keeps each session's Codex history, its rollout file, in a
// JetStream stream from which any worker can restore it.
//
// The history is a chain of pieces, each naming the one before it. A [Mark]
// names the last piece, so whatever no mark leads to, such as a deposed owner's
// late write, is never read.
package archive

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/subjects"
)

// Archive stores and restores histories. It is safe for concurrent use.
type Archive struct {
	js      jetstream.JetStream
	private subjects.Private
}

// New uses the fleet's history stream, which must exist, with direct gets off.
func New(js jetstream.JetStream, private subjects.Private) *Archive {
	return &Archive{js: js, private: private}
}

func (a *Archive) stream(ctx context.Context) (jetstream.Stream, error) {
	stream, err := a.js.Stream(ctx, a.private.Prefix.HistoryStream())
	return stream, store.FromNATS(err)
}

// Trim deletes the session's pieces that are older than keepFrom's first. While
// keepFrom has no piece there is no such bound, and nothing is deleted.
func (a *Archive) Trim(ctx context.Context, session string, keepFrom Mark) error {
	if err := check(session, keepFrom); err != nil || keepFrom.First == 0 {
		return err
	}
	stream, err := a.stream(ctx)
	if err != nil {
		return err
	}
	return a.purge(ctx, stream, session, keepFrom.First)
}

// Forget deletes the history of a session whose final mark was last. It spares
// a history begun since, for the name may already be in use again.
func (a *Archive) Forget(ctx context.Context, session string, last Mark) error {
	if err := check(session, last); err != nil {
		return err
	}
	stream, err := a.stream(ctx)
	if err != nil {
		return err
	}
	for keep := last.Seq + 1; ; {
		msg, err := stream.GetMsg(ctx, keep, jetstream.WithGetMsgSubject(a.private.History(session)))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return a.purge(ctx, stream, session, keep)
		}
		if err != nil {
			return store.FromNATS(err)
		}
		if prev, _, err := splitPiece(msg.Data); err != nil || prev == 0 {
			return a.purge(ctx, stream, session, keep)
		}
		keep = msg.Sequence + 1
	}
}

func (a *Archive) purge(ctx context.Context, stream jetstream.Stream, session string, keep uint64) error {
	if keep <= 1 {
		return nil // to the server, such a bound is no bound
	}
	return store.FromNATS(stream.Purge(ctx, jetstream.WithPurgeSubject(a.private.History(session)), jetstream.WithPurgeSequence(keep)))
}

func check(session string, mark Mark) error {
	if err := subjects.CheckSession(session); err != nil {
		return fmt.Errorf("archive: %w", err)
	}
	return store.CheckFormat("the session's history", mark.Version)
}
