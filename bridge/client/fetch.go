package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/schema"
)

const fetchTimeout = 5 * time.Minute

// Fetch returns the object that a dataref names.
func (c *Client) Fetch(ctx context.Context, dataref string) ([]byte, error) {
	bucket, object, err := c.prefix.ParseDataref(dataref)
	if err != nil {
		return nil, invalid(err)
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	var data []byte
	store, err := c.findObject(ctx, bucket, object)
	if err == nil {
		data, err = store.GetBytes(ctx, object)
	}
	if err != nil {
		return nil, fmt.Errorf("fetch %s: %w", dataref, err)
	}
	return data, nil
}

// findObject comes first, so that a refusal is not waited on for as long as a download.
func (c *Client) findObject(ctx context.Context, bucket, object string) (store jetstream.ObjectStore, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.limits.retry)
	defer cancel()
	err = persist(ctx, func() error {
		attempt, cancel := context.WithTimeout(ctx, c.limits.attempt)
		defer cancel()
		if store, err = c.js.ObjectStore(attempt, bucket); err == nil {
			_, err = store.GetInfo(attempt, object)
		}
		if errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrBucketNotFound) {
			return fmt.Errorf("%w; it may have passed its retention", ErrNotFound)
		}
		return c.explain(err, bucket)
	})
	return store, err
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
