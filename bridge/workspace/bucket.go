package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/leader"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

const (
	chunkSize = 128 << 10
	// For one request to NATS; a download also gets a second for each slowRate bytes.
	requestTimeout = 10 * time.Second
	slowRate       = 256 << 10
)

func (m *Manager) bucket(ctx context.Context) (jetstream.ObjectStore, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	bucket, err := m.js.ObjectStore(ctx, m.prefix.FilesBucket())
	return bucket, store.FromNATS(err)
}

// upload returns the dataref of the patch, or none if it is empty.
func (m *Manager) upload(ctx context.Context, session, patch, name string) (string, error) {
	if patch == "" {
		return "", nil
	}
	file, err := os.Open(patch)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() == 0 {
		return "", err
	}
	bucket, err := m.bucket(ctx)
	if err != nil {
		return "", err
	}
	// Put limits each of its waits only if it sees no deadline.
	open, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	_, err = bucket.Put(open, jetstream.ObjectMeta{
		Name: name, Description: session, Metadata: map[string]string{store.FormatKey: strconv.Itoa(store.Format)},
		Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(min(chunkSize, m.js.Conn().MaxPayload()/2))},
	}, file)
	return subjects.Dataref(m.prefix.FilesBucket(), name), store.FromNATS(err)
}

func (m *Manager) download(ctx context.Context, dataref, to string) error {
	if dataref == "" {
		return nil
	}
	_, name, err := m.prefix.ParseDataref(dataref)
	if err != nil {
		return err
	}
	bucket, err := m.bucket(ctx)
	if err != nil {
		return err
	}
	err = m.get(ctx, bucket, name, to)
	// A replica that has yet to get all of the patch may serve a part of it.
	for pause := 25 * time.Millisecond; errors.Is(err, jetstream.ErrDigestMismatch) && pause < 8*time.Second; pause *= 3 {
		if err = store.Sleep(ctx, pause); err == nil {
			err = m.get(ctx, bucket, name, to)
		}
	}
	if errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrDigestMismatch) {
		return schema.Errorf(schema.CodeWorkspaceUnavailable, "repo: the session's saved changes are missing or damaged; reset starts afresh")
	}
	return err
}

func (m *Manager) get(ctx context.Context, bucket jetstream.ObjectStore, name, to string) error {
	asking, stop := context.WithTimeout(ctx, requestTimeout)
	defer stop()
	info, err := leader.Object(asking, m.js, bucket, m.prefix.FilesBucket(), name)
	if err != nil {
		return store.FromNATS(err)
	}
	version, _ := strconv.Atoi(info.Metadata[store.FormatKey])
	if err := store.CheckFormat("the session's patch", version); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout+time.Duration(info.Size/slowRate)*time.Second)
	defer cancel()
	err = bucket.GetFile(ctx, name, to)
	if _, local := errors.AsType[*fs.PathError](err); local {
		return err
	} else if errors.Is(err, jetstream.ErrObjectNotFound) {
		err = leader.ErrBehind // another one answered this time
	}
	return store.FromNATS(err)
}

// Drop deletes old's patch unless current has the same. Call it once the record holds current.
func (m *Manager) Drop(ctx context.Context, old, current State) error {
	if err := checkVersion(old); err != nil || old.Patch == "" || old.Patch == current.Patch {
		return err
	}
	_, name, err := m.prefix.ParseDataref(old.Patch)
	if err != nil {
		return err
	}
	bucket, err := m.bucket(ctx)
	if err != nil {
		return err
	}
	info, err := bucket.GetInfo(ctx, name)
	if err == nil {
		err = m.purge(ctx, info)
	}
	if errors.Is(err, jetstream.ErrObjectNotFound) {
		return nil
	}
	return store.FromNATS(err)
}

// purge removes an object's chunks and description. The bucket's own Delete
// writes a tombstone, which stays for ever and which a full bucket refuses.
func (m *Manager) purge(ctx context.Context, info *jetstream.ObjectInfo) error {
	stream, err := m.js.Stream(ctx, "OBJ_"+info.Bucket)
	if err != nil {
		return err
	}
	for _, subject := range []string{"$O." + info.Bucket + ".C." + info.NUID, leader.ObjectSubject(info.Bucket, info.Name)} {
		if err := stream.Purge(ctx, jetstream.WithPurgeSubject(subject)); err != nil {
			return err
		}
	}
	return nil
}

// DropOrphans deletes the patches, stored before the time given, that their
// session's record does not point at: those of a worker that died or was deposed.
func (m *Manager) DropOrphans(ctx context.Context, before time.Time, recorded func(session string) (State, error)) error {
	bucket, err := m.bucket(ctx)
	if err != nil {
		return err
	}
	all, err := bucket.List(ctx)
	if err != nil && !errors.Is(err, jetstream.ErrNoObjectsFound) {
		return store.FromNATS(err)
	}
	for _, info := range all {
		if !info.ModTime.Before(before) || info.Metadata[store.FormatKey] != strconv.Itoa(store.Format) {
			continue
		}
		state, err := recorded(info.Description)
		if err == nil && state.Patch != subjects.Dataref(info.Bucket, info.Name) {
			err = store.FromNATS(m.purge(ctx, info))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
