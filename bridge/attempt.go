package bridge

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/turnbridge/turnbridge/bridge/archive"
	"github.com/turnbridge/turnbridge/bridge/attach"
	"github.com/turnbridge/turnbridge/bridge/policy"
	"github.com/turnbridge/turnbridge/bridge/profile"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/bridge/turn"
	"github.com/turnbridge/turnbridge/bridge/workspace"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

// inputRoom is how many bytes of text one input to Codex may have.
const inputRoom = 1 << 20

// attempt is one try at a job: a job's way from policy to workspace to thread to turn.
type attempt struct {
	*session
	job      *job
	previous *record.Run // of an earlier attempt
	policy   policy.Effective
	output   *turn.OutputSchema
	place    workspace.Place
	files    workspace.State
	prompt   string
	images   []string
	fence    workspace.Fence
	server   *server
	spec     profile.Spec
	opened   opened
	joined   *attach.Joined // on an attached server
	shared   *turn.Shared   // of the turn that it starts there
	silent   bool           // its events are not published
	deaf     bool           // it takes no mail
	relay
}

func (s *session) attempt(ctx context.Context, j *job) outcome {
	a := &attempt{session: s, job: j, joined: j.joined, previous: s.view().Run, fence: s.w.workspace.Fence()}
	defer a.fence.Open()
	if s.w.cfg.Observer != nil {
		if parent := s.w.cfg.Observer.Job(s.name, j.ID, j.Traceparent, time.Since(j.submitted)); parent != "" {
			ctx = codex.WithTrace(ctx, parent, "")
		}
	} else if j.Traceparent != "" {
		ctx = codex.WithTrace(ctx, j.Traceparent, "")
	}
	err := a.prepare(ctx)
	if err == nil {
		if err = context.Cause(ctx); err == nil {
			err = a.begin()
		}
		if err == nil {
			return a.run(ctx)
		}
	}
	if a.joined != nil {
		a.joined.Events.Close()
	} else if a.opened.events != nil {
		a.opened.events.Close()
	}
	// A thread that the record does not name must not serve the next job.
	if s.thread != nil && s.thread.id != s.view().History.Thread {
		s.unload()
	}
	s.note(func(*record.Session) {
		s.preparing = false
		s.box.Waiting(schema.ReasonIdle)
	})
	return outcome{Err: turn.Failure(cmp.Or(context.Cause(ctx), err))}
}

// begin records the start before Codex is told, so that a crash cannot repeat it.
func (a *attempt) begin() (err error) {
	j, old := a.job, a.view()
	settings := old.Settings
	if !j.wake && a.joined == nil {
		if settings, err = record.KeepSettings(a.ctx, a.w.store, a.name, settings, j.Settings); err != nil {
			return schema.Errorf(schema.CodeInvalidJob, "instructions: the job's settings cannot be stored: %v", err)
		}
	}
	run := record.Run{Job: j.ID, Seq: j.seq, Wake: j.wake, Attempt: 1, Since: time.Now().UTC()}
	if a.previous != nil {
		if run = *a.previous; run.Lost != nil {
			run.Attempt++
		}
	}
	run.Epoch = old.Epoch
	run.Live, run.Lost, run.Prompted = true, nil, run.Prompted && !a.opened.fresh
	if a.onPlainDisk() && a.policy.Sandbox != schema.ReadOnly {
		run.Disk = a.w.workspace.Disk()
	}
	err = a.update(func(r *record.Session) {
		if a.opened.fresh {
			a.replaced, r.Attached, r.Offered, r.Ours = r.History.Size > 0, nil, "", nil
			r.History, r.Guidance, r.Total, r.Behind = archive.Mark{Thread: a.thread.id}, a.opened.guidance, schema.Usage{}, false
		}
		if j.Reset || a.policy.Narrows(r.Scope) {
			r.Grants = nil
		}
		r.Run, r.RanOn, r.Settings, r.Scope = &run, a.w.cfg.WorkerID, settings, a.policy.Scope()
		r.Workspace, r.Cwd = a.files, a.place.Cwd
		a.offering(r)
	})
	if err != nil {
		return err
	}
	a.dropFiles(old.Workspace, a.files)
	a.announceStart(old, run)
	return nil
}

func (a *attempt) announceStart(old record.Session, run record.Run) {
	j, t := a.job, a.thread
	if a.opened.history != "" || a.place.Restored {
		restored := &schema.SessionRestored{History: cmp.Or(a.opened.history, "complete"), Workspace: "local", From: old.RanOn}
		if a.place.Restored {
			restored.Workspace = "restored"
		}
		a.out.Emit(j.ref(), restored)
	}
	a.out.Emit(j.ref(), &schema.TurnStarted{
		Worker: a.w.cfg.WorkerID, Thread: t.id, Attempt: run.Attempt, Prompt: a.prompt, Model: t.model, Cwd: a.place.Cwd,
		Commit: a.files.Commit, CodexVersion: t.client.Version(), Metadata: j.Metadata, Seq: j.seq, Permissions: a.policy.Permissions,
	})
	a.w.log.Debug("job started", "session", a.name, "seq", j.seq, "attempt", run.Attempt)
}

// input puts the waiting mail first, since it is the older.
func (a *attempt) input(run *record.Run) []codex.Input {
	var own []string
	if a.previous != nil && a.previous.Lost != nil {
		own = append(own, fmt.Sprintf("[turnbridge] The previous attempt at this task was interrupted: %s. "+
			"Commands may have run that the history above does not show, and changes to files may have been lost. "+
			"Check what is done before you repeat anything, then finish the task.", a.previous.Lost.Message))
	}
	room := inputRoom - len(a.prompt) - 8<<10
	if a.prompt != "" && !run.Prompted {
		own = append(own, a.prompt)
	}
	via := schema.ViaNextTurn
	if a.job.wake {
		via = schema.ViaWake
	}
	var input []codex.Input
	a.note(func(*record.Session) {
		a.speaking, a.steering, a.preparing = a.job.ref(), a.mail, false
		for _, text := range append(a.box.Take(a.carrier, via, room), own...) {
			input = append(input, codex.Text(text))
		}
	})
	for _, image := range a.images {
		if !run.Prompted {
			input = append(input, codex.Image(image))
		}
	}
	return input
}

func (a *attempt) run(ctx context.Context) outcome {
	rec, client := a.view(), a.thread.client
	run := *rec.Run
	a.relay = newRelay(a.ctx)
	options := codex.TurnOptions{Input: a.input(&run), ClientID: a.carrier, OutputSchema: a.job.OutputSchema}
	if a.joined != nil {
		a.shared = &turn.Shared{}
	}
	result := turn.Run(ctx, turn.Spec{
		Shared: a.shared, Client: client, Events: a.opened.events, Options: options,
		Timeout: a.policy.Timeout, Stall: a.w.cfg.StallTimeout, MaxTokens: a.policy.MaxTokens, Used: run.Used, Total: rec.Total,
		// The other turns on that process get a while to finish.
		StopWithin: stopWithin, Abandon: func() { a.w.codex.Retire(client, 4*a.w.cfg.Lease) },
	}, a)
	archiveErr := a.endRelay(result, true)

	out := outcome{Err: result.Err, Text: result.Text, Effects: result.Effects}
	if out.Err != nil {
		out.Err = new(*out.Err)
		out.Err.Message = a.thread.secret.Hide(out.Err.Message)
	} else if a.output != nil {
		out.Output, out.Err = a.output.Parse(out.Text)
	}
	run.Used, run.Prompted = result.Used, run.Prompted || a.prompted
	a.note(func(r *record.Session) { r.Run, r.Total = &run, result.Total })
	if err := cmp.Or(archiveErr, a.archiveFiles()); err != nil {
		failure := schema.Errorf(schema.CodeArchiveFailed, "the session could not be archived, so it cannot move to another worker: %v", err)
		if out.Err != nil {
			a.Emit(&schema.TurnWarning{Message: failure.Message})
		}
		out.Err = cmp.Or(out.Err, failure)
	}
	return out
}

func (a *attempt) archiveFiles() error {
	if a.files.Repo == "" {
		return nil
	}
	var saved workspace.State
	err := a.patiently(func() (err error) {
		saved, err = a.w.workspace.Save(a.ctx, a.name, a.files)
		return err
	})
	if err != nil || saved == a.files {
		return err
	}
	if err = a.update(func(r *record.Session) { r.Workspace = saved }); err == nil {
		a.dropFiles(a.files, saved)
	}
	return err
}

func (s *session) dropFiles(old, current workspace.State) {
	if err := s.patiently(func() error { return s.w.workspace.Drop(s.ctx, old, current) }); err != nil && s.ctx.Err() == nil {
		s.w.log.Warn("an old patch was not deleted", "session", s.name, "error", err)
	}
}
