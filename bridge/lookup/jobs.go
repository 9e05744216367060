package lookup

import (
	"context"

	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

const (
	listed      = 100
	previewText = 500
)

func (l *Service) load(ctx context.Context, session string) (record.Stored, error) {
	if err := subjects.CheckSession(session); err != nil {
		return record.Stored{}, invalid(err)
	}
	return record.Load(ctx, l.store, session)
}

// job looks among the results again after the log, which a job may have left meanwhile.
func (l *Service) job(ctx context.Context, q schema.JobQuery) (schema.JobStatus, error) {
	rec, err := l.load(ctx, q.Session)
	if err != nil {
		return schema.JobStatus{}, err
	}
	if q.Job == "" {
		return schema.JobStatus{}, schema.Errorf(schema.CodeInvalidInput, "job: is missing")
	}
	if status, found, err := l.finished(ctx, q.Session, q.Job, rec); found || err != nil {
		return status, err
	}
	if run := rec.Run; run != nil && run.Wake && run.Job == q.Job {
		return wakeStatus(run), nil
	}
	e, err := inbox.NewLog(l.store, q.Session).Find(ctx, q.Job, rec.Done)
	if e != nil {
		return queuedStatus(e, rec.Run), nil
	}
	if err == nil {
		rec, err = record.Load(ctx, l.store, q.Session)
	}
	if err != nil {
		return schema.JobStatus{}, err
	}
	status, found, err := l.finished(ctx, q.Session, q.Job, rec)
	if !found && err == nil {
		err = schema.Errorf(schema.CodeNotFound, "the session %q has no job %.256q, or its result is no longer kept", q.Session, q.Job)
	}
	return status, err
}

func (l *Service) finished(ctx context.Context, session, id string, rec record.Stored) (status schema.JobStatus, found bool, err error) {
	result := rec.Closing
	if result == nil || result.ID != id {
		if result, err = record.LoadResult(ctx, l.store, session, id); result == nil {
			return status, false, err
		}
	}
	event, err := schema.ParseEvent(result.Event)
	status = schema.JobStatus{Job: id, State: schema.Finished, Seq: result.Seq, Digest: result.Digest, Submitted: result.Submitted, Dataref: event.Dataref}
	status.Result, _ = event.Data.(*schema.TurnFinished)
	return status, true, err
}

func runState(run *record.Run) schema.State {
	if run.Live {
		return schema.Running
	}
	return schema.Queued
}

func wakeStatus(run *record.Run) schema.JobStatus {
	return schema.JobStatus{Job: run.Job, State: runState(run), Seq: run.Seq, Submitted: run.Since}
}

func queuedStatus(e *inbox.Entry, run *record.Run) schema.JobStatus {
	job := e.Job()
	status := schema.JobStatus{Job: job.ID, State: schema.Queued, Seq: e.Sequence, Digest: job.Digest, Submitted: e.Time}
	if run != nil && run.Seq == e.Sequence {
		status.State = runState(run)
	}
	return status
}

func (l *Service) session(ctx context.Context, q schema.SessionQuery) (schema.SessionStatus, error) {
	rec, err := l.load(ctx, q.Session)
	if err != nil {
		return schema.SessionStatus{}, err
	}
	status := schema.SessionStatus{SessionSummary: summary(q.Session, rec), Jobs: []schema.JobStatus{}, Mailbox: []schema.WaitingMessage{}}
	if err := l.listJobs(ctx, rec, &status); err != nil {
		return status, err
	}
	if err := l.listMail(ctx, rec, &status); err != nil {
		return status, err
	}
	if rec.Revision == 0 && len(status.Jobs) == 0 {
		return status, schema.Errorf(schema.CodeNotFound, "there is no session %q", q.Session)
	}
	return status, nil
}

func (l *Service) listJobs(ctx context.Context, rec record.Stored, status *schema.SessionStatus) error {
	if rec.LastJob != "" {
		last, found, err := l.finished(ctx, status.Session, rec.LastJob, rec)
		if err != nil {
			return err
		}
		if last.Result = nil; found {
			status.Jobs = append(status.Jobs, last)
		}
	}
	if rec.Run != nil && rec.Run.Wake {
		status.Jobs = append(status.Jobs, wakeStatus(rec.Run))
	}
	log := inbox.NewLog(l.store, status.Session)
	for seq, n := rec.Done, 0; ; n++ {
		e, err := log.Next(ctx, subjects.Turn, seq)
		if status.More = e != nil; e == nil || n > listed {
			return err
		}
		if status.State == schema.Idle {
			status.State = schema.Queued
		}
		status.Jobs, seq = append(status.Jobs, queuedStatus(e, rec.Run)), e.Sequence
	}
}

func (l *Service) listMail(ctx context.Context, rec record.Stored, status *schema.SessionStatus) error {
	log := inbox.NewLog(l.store, status.Session)
	for _, seq := range rec.Mail[:min(len(rec.Mail), listed)] {
		e, err := log.At(ctx, seq)
		if err != nil {
			return err
		}
		if e != nil {
			m, _ := e.Message() // the owner has read it
			text, _ := schema.CutText(m.Text, previewText)
			status.Mailbox = append(status.Mailbox, schema.WaitingMessage{ID: m.ID, From: m.From, Text: text, Wakes: m.Wakes})
		}
	}
	return nil
}

func summary(session string, rec record.Stored) schema.SessionSummary {
	s := schema.SessionSummary{
		Session: session, State: schema.Idle, Job: rec.LastJob, Worker: rec.Worker, Thread: rec.History.Thread, Cwd: rec.Cwd,
		Repo: rec.Workspace.Repo, Commit: rec.Workspace.Commit, Patch: rec.Workspace.Patch, Waiting: len(rec.Mail), Updated: rec.Updated,
	}
	if rec.Run != nil {
		s.State, s.Job = runState(rec.Run), rec.Run.Job
	}
	return s
}
