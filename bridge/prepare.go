package bridge

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/turnbridge/turnbridge/bridge/policy"
	"github.com/turnbridge/turnbridge/bridge/profile"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/bridge/turn"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

// inherit gives a wake the settings of the session's last job.
func (s *session) inherit(j *job) error {
	last, err := record.LoadSettings(s.ctx, s.w.store, s.name, s.view().Settings)
	j.Settings = policy.Wake(last, s.w.roles, s.w.cfg.Limits)
	return err
}

// prepare does all that comes before the turn, none of which is an effect of the job's.
func (a *attempt) prepare(ctx context.Context) (err error) {
	j, w := a.job, a.w
	if j.wake && a.joined == nil {
		if err := a.inherit(j); err != nil {
			return err
		}
	}
	j.Reset = j.Reset && a.previous == nil
	var refusal *schema.Error
	if a.policy, refusal = policy.Resolve(j.Settings, w.roles, w.cfg.Limits); refusal != nil {
		return refusal
	}
	if j.OutputSchema != nil {
		if a.output, refusal = turn.CompileOutputSchema(j.OutputSchema); refusal != nil {
			return refusal
		}
	}
	late := schema.Errorf(schema.CodeTimeout, "the job could not be made ready within its timeout of %s", a.policy.Timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, max(a.policy.Timeout, time.Minute), late)
	defer cancel()
	defer func() {
		if err != nil {
			err = cmp.Or(context.Cause(ctx), err)
		}
	}()
	if a.joined != nil {
		return a.prepareAttached(ctx)
	}
	for ready := false; !ready; {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if err := a.prepareFiles(ctx); err != nil {
			return err
		}
		if err := a.prepareSpec(ctx); err != nil {
			return err
		}
		if ready, err = a.fence.Enclose(ctx, a.spec.Writable(), a.announceWait); err != nil {
			return err
		}
	}
	if err := a.readInput(a.spec.Hidden); err != nil {
		return err
	}
	// A process that ends or is retired now has cost the job nothing.
	if a.opened, err = a.openThread(ctx, a.server.Client, j, a.spec); errors.Is(err, codex.ErrClosed) {
		if a.server, err = w.connect(ctx); err == nil {
			a.opened, err = a.openThread(ctx, a.server.Client, j, a.spec)
		}
	}
	return err
}

func (a *attempt) prepareFiles(ctx context.Context) error {
	err := persist(ctx, func() (err error) {
		a.place, a.files, err = a.w.workspace.Prepare(ctx, a.name, a.view().Workspace, a.job.Job.Job)
		return err
	})
	if _, known := errors.AsType[*schema.Error](err); err != nil && !known {
		return schema.Errorf(schema.CodeWorkspaceUnavailable, "%v", err)
	}
	return err
}

func (a *attempt) prepareSpec(ctx context.Context) (err error) {
	if a.server, err = a.w.connect(ctx); err != nil {
		return err
	}
	var refusal *schema.Error
	if a.spec, refusal = a.w.profile.Thread(ctx, profile.Request{
		Session: a.name, Job: a.job.ID, Workspace: a.w.workspace.Root(), Root: a.place.Root, Cwd: a.place.Cwd,
		Repo: a.files.Repo, Borrowed: a.place.Borrowed, DefaultModel: a.server.model, Effective: a.policy,
	}); refusal != nil {
		return refusal
	}
	return nil
}

func (a *attempt) announceWait(dir string) {
	a.out.Emit(a.job.ref(), &schema.TurnWarning{Message: "waiting for another session's job in " + dir +
		": jobs do not run side by side if one could replace a directory that the other writes in"})
}

// readInput reads the job's files, but none that its commands could not.
func (a *attempt) readInput(hidden []string) (err error) {
	if a.prompt = a.job.Prompt; a.job.PromptFile != "" {
		a.prompt, err = a.place.Prompt(a.job.PromptFile, hidden...)
	}
	if err == nil && len(a.job.Images) > 0 {
		a.images, err = a.place.Images(a.job.Images, hidden...)
	}
	return err
}
