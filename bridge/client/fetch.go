package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/leader"
	"github.com/turnbridge/turnbridge/schema"
)

// Fetch returns the object that a dataref names.
//
// It asks for one chunk after another. The object store's own Get needs the
// right to create a push consumer, with which a user could have the server
// deliver chunks to other subjects.
func (c *Client) Fetch(ctx context.Context, dataref string) (_ []byte, err error) {
	bucket, object, err := c.prefix.ParseDataref(dataref)
	if err != nil {
		return nil, invalid(err)
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("fetch %s: %w", dataref, err)
		}
	}()
	var (
		store  jetstream.ObjectStore
		stream jetstream.Stream
		info   *jetstream.ObjectInfo
	)
	err = c.inBucket(ctx, bucket, func(ctx context.Context) (err error) {
		if store, err = c.js.ObjectStore(ctx, bucket); err == nil {
			stream, err = c.js.Stream(ctx, "OBJ_"+bucket)
		}
		if err == nil {
			info, err = leader.Object(ctx, c.js, store, bucket, object)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var data []byte
	chunks, next := jetstream.WithGetMsgSubject("$O."+bucket+".C."+info.NUID), uint64(1)
	for range info.Chunks {
		err := c.inBucket(ctx, bucket, func(ctx context.Context) error {
			chunk, err := stream.GetMsg(ctx, next, chunks)
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				// Either the object has gone, or the replica that answered is behind.
				_, err = leader.Object(ctx, c.js, store, bucket, object)
				return cmp.Or(err, leader.ErrBehind)
			}
			if err == nil {
				data, next = append(data, chunk.Data...), chunk.Sequence+1
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	sum := sha256.Sum256(data)
	if want, _ := jetstream.DecodeObjectDigest(info.Digest); !bytes.Equal(sum[:], want) {
		return nil, jetstream.ErrDigestMismatch
	}
	return data, nil
}

// inBucket repeats one step of a fetch through an outage.
func (c *Client) inBucket(ctx context.Context, bucket string, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, c.limits.retry)
	defer cancel()
	return persist(ctx, func() error {
		_, err := attempt(ctx, c, bucket, func(ctx context.Context) (any, error) { return nil, step(ctx) })
		if errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrBucketNotFound) {
			return fmt.Errorf("%w; it may have passed its retention", ErrNotFound)
		}
		return err
	})
}

// Expand returns the event with its whole data, if that was cut and stored under
// a dataref. Any other event is returned as it is, and so is this one on error.
func (c *Client) Expand(ctx context.Context, event Event) (Event, error) {
	if event.Dataref == "" {
		return event, nil
	}
	data, err := c.Fetch(ctx, event.Dataref)
	if err != nil {
		return event, err
	}
	whole := event
	if err := whole.DecodeData(data); err != nil {
		return event, fmt.Errorf("read %s: %w", event.Dataref, err)
	}
	whole.Dataref = ""
	return whole, nil
}

// uncut is Expand for data that came without its event.
func uncut[T any](ctx context.Context, c *Client, data *T, dataref string) (*T, error) {
	if dataref == "" {
		return data, nil
	}
	raw, err := c.Fetch(ctx, dataref)
	if err != nil {
		return nil, err
	}
	whole := new(T)
	if err := json.Unmarshal(raw, whole); err != nil {
		return nil, fmt.Errorf("read %s: %w", dataref, err)
	}
	return whole, nil
}

// Patch returns the changes in a session's checkout since its commit, as a git
// patch. It is empty if there are none, and ErrNotFound if there is no checkout.
func (c *Client) Patch(ctx context.Context, session string) ([]byte, error) {
	status, err := c.Session(ctx, session)
	switch {
	case err != nil:
		return nil, err
	case status.Patch != "":
		return c.Fetch(ctx, status.Patch)
	case status.Repo == "":
		return nil, refusal{ErrNotFound, schema.Errorf(schema.CodeNotFound, "the session %s has no checkout; only jobs with a repo make one", session)}
	}
	return nil, nil
}
