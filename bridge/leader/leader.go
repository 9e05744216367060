// Package leader asks a stream's leader what it holds. Consumers and an object
// store's reads are served by any replica, which may be behind it or ahead.
package leader

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// ErrBehind means that a replica lacks what the leader has; try again.
var ErrBehind = errors.New("the replica that answered is behind")

// Info returns a stream's state as its leader has it.
func Info(ctx context.Context, js jetstream.JetStream, name string) (*jetstream.StreamInfo, error) {
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	return led(stream.CachedInfo(), nil)
}

// led refuses the answer that any member gives during an election.
func led(info *jetstream.StreamInfo, err error) (*jetstream.StreamInfo, error) {
	if err == nil && info.Config.Replicas > 1 && (info.Cluster == nil || info.Cluster.Leader == "") {
		return nil, fmt.Errorf("the stream %s has no leader", info.Config.Name)
	}
	return info, err
}

// ObjectSubject holds an object's description, which is written last.
func ObjectSubject(bucket, name string) string {
	return "$O." + bucket + ".M." + base64.URLEncoding.EncodeToString([]byte(name))
}

// Object returns an object's description. If a replica has none, the error is
// [jetstream.ErrObjectNotFound] only where the leader agrees, and otherwise [ErrBehind].
func Object(ctx context.Context, js jetstream.JetStream, store jetstream.ObjectStore, bucket, name string) (*jetstream.ObjectInfo, error) {
	object, err := store.GetInfo(ctx, name, jetstream.GetObjectInfoShowDeleted())
	if err == nil && object.Deleted {
		return nil, jetstream.ErrObjectNotFound
	} else if !errors.Is(err, jetstream.ErrObjectNotFound) {
		return object, err
	}
	stream, err := js.Stream(ctx, "OBJ_"+bucket)
	if err != nil {
		return nil, err
	}
	info, err := led(stream.Info(ctx, jetstream.WithSubjectFilter(ObjectSubject(bucket, name))))
	switch {
	case err != nil:
		return nil, err
	case len(info.State.Subjects) > 0:
		return nil, ErrBehind
	}
	return nil, jetstream.ErrObjectNotFound
}
