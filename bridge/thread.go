package bridge

import (
	"context"
	"errors"
	"time"

	"github.com/turnbridge/turnbridge/bridge/archive"
	"github.com/turnbridge/turnbridge/bridge/mailbox"
	"github.com/turnbridge/turnbridge/bridge/profile"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

// thread is a session's thread while Codex has it loaded. It stays loaded only
// while this worker owns the session, so it cannot fall behind another's turns.
type thread struct {
	client      *codex.Client
	id, path    string
	model       string
	fingerprint profile.Fingerprint
	secret      profile.Secret
}

// opened is a thread made ready for a turn.
type opened struct {
	events   *codex.Subscription
	fresh    bool   // it is new, and the record does not name it yet
	guidance string // if fresh: the digest of its instructions
	history  string // how it was restored, if it was
}

// openThread leaves the session's thread loaded, with the job's settings in force.
func (s *session) openThread(ctx context.Context, client *codex.Client, j *job, spec profile.Spec) (o opened, err error) {
	if t := s.thread; t != nil && t.client == client && t.fingerprint == spec.Fingerprint && !j.Reset {
		o.events, err = client.Subscribe(t.id)
		return o, err
	}
	// Codex takes new settings only when it loads a thread.
	s.unload()
	if rec := s.view(); rec.History.Thread != "" && !j.Reset {
		o, err = s.resume(ctx, client, rec, spec)
		switch lost := errors.Is(err, archive.ErrLost) || errors.Is(err, codex.ErrNoRollout); {
		case !lost:
			return o, err
		case rec.History.Size == 0 && !rec.Behind: // it never held a turn
		case len(j.History) == 0:
			return o, schema.Errorf(schema.CodeHistoryLost, "the session's history is gone (%v); send the job with history to rebuild it, or with reset", err)
		default:
			o.history = "rebuilt"
		}
	}
	loaded, err := client.StartThread(context.WithoutCancel(ctx), spec.Options)
	if err != nil {
		return o, err
	}
	s.hold(client, loaded, spec)
	var seed []codex.Message
	for _, m := range j.History {
		seed = append(seed, codex.Message(m))
	}
	if err := client.InjectItems(ctx, loaded.ID, seed); err != nil {
		return o, err
	}
	o.fresh, o.guidance = true, spec.Guidance
	o.events, err = client.Subscribe(loaded.ID)
	return o, err
}

func (s *session) hold(client *codex.Client, loaded codex.LoadedThread, spec profile.Spec) {
	s.thread = &thread{client: client, id: loaded.ID, path: loaded.Path, model: loaded.Settings.Model, fingerprint: spec.Fingerprint, secret: spec.Secret}
}

func (s *session) resume(ctx context.Context, client *codex.Client, rec record.Session, spec profile.Spec) (o opened, err error) {
	var fetched bool
	err = persist(ctx, func() (err error) {
		_, fetched, err = s.w.archive.Restore(ctx, s.name, rec.History, s.w.profile.Home())
		return err
	})
	moved := fetched || rec.RanOn != s.w.cfg.WorkerID
	if err == nil && rec.Behind && moved {
		err = archive.ErrLost
	}
	if err != nil {
		return opened{}, err
	}
	// Before the resume, which replays the usage that the turn counts from.
	events, err := client.Subscribe(rec.History.Thread)
	if err != nil {
		return opened{}, err
	}
	// Given up in mid-call, the thread would be loaded all the same, and never unloaded.
	loading := context.WithoutCancel(ctx)
	loaded, err := client.ResumeThread(loading, rec.History.Thread, spec.Options)
	for errors.Is(err, codex.ErrActiveWriter) && store.Sleep(ctx, 50*time.Millisecond) == nil {
		loaded, err = client.ResumeThread(loading, rec.History.Thread, spec.Options)
	}
	if err == nil {
		s.hold(client, loaded, spec)
		if amendment := spec.Amendment(rec.Guidance); amendment != "" {
			err = client.InjectItems(ctx, loaded.ID, []codex.Message{{Role: "developer", Text: amendment}})
		}
	}
	if err != nil {
		events.Close()
		s.unload()
		return opened{}, err
	}
	s.note(func(r *record.Session) { r.Guidance = spec.Guidance })
	// A crash may have left more here than was archived, mail included.
	_ = s.archiveHistory() // the turn's end tries again, and reports it
	if moved {
		o.history = "complete"
	}
	o.events = events
	return o, nil
}

func (s *session) unload() {
	t := s.thread
	if t == nil {
		return
	}
	s.thread = nil
	ctx, cancel := context.WithTimeout(s.w.living, 2*stopWithin)
	defer cancel()
	if s.w.attached() {
		_ = t.client.Unsubscribe(ctx, t.id) // or the connection's end does it
	} else if err := t.client.Unload(ctx, t.id); err != nil && !errors.Is(err, codex.ErrClosed) {
		// Left loaded, it would ignore the next job's permissions and miss other workers' turns.
		s.w.log.Warn("a thread did not unload; replacing Codex", "session", s.name, "error", err)
		s.w.codex.Retire(t.client, s.w.cfg.DrainTimeout)
	}
}

// archiveHistory stores what the thread's history has gained, and notes that
// in the record together with the mail that it holds.
func (s *session) archiveHistory() error {
	if s.w.attached() {
		return nil
	}
	old := s.view().History
	mark := old
	var refs []string
	err := s.patiently(func() (err error) {
		if err := s.thread.secret.HideInFile(s.thread.path, mark.Size); err != nil {
			return err
		}
		mark, err = s.w.archive.Append(s.ctx, s.name, mark, s.thread.path, func(lines []byte) { refs = mailbox.Refs(refs, lines) })
		return err
	})
	if mark == old && err == nil && !s.view().Behind {
		return nil
	}
	// A message leaves the record only once its mail.delivered is stored.
	if len(refs) > 0 {
		s.note(func(*record.Session) { s.box.Found(refs) })
		if err := s.out.Flush(); err != nil {
			return err
		}
	}
	s.note(func(r *record.Session) {
		r.History, r.Behind = mark, err != nil
		s.box.Archived(refs)
	})
	if old.Size == 0 && mark.Size > 0 && s.replaced {
		s.replaced = false
		if err := s.patiently(func() error { return s.w.archive.Trim(s.ctx, s.name, mark) }); err != nil {
			s.w.log.Warn("an old history was not deleted", "session", s.name, "error", err)
		}
	}
	return err
}

// patiently repeats a call of the archive or the workspace while NATS is away.
func (s *session) patiently(call func() error) error { return persist(s.ctx, call) }

// persist is patiently for a call that ctx ends, which would else be repeated for ever.
func persist(ctx context.Context, call func() error) error {
	for {
		if err := call(); !errors.Is(err, store.ErrUnavailable) || store.Sleep(ctx, 50*time.Millisecond) != nil {
			return err
		}
	}
}
