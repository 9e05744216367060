package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/batch"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
	"github.com/turnbridge/turnbridge/schema"
)

func (a *app) submitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "submit [PROMPT...]",
		Short: "Queue a job, or a batch of them",
		Long: `Queue a job and print its session and id. NATS must be up: the local "serve",
or a fleet's, whose workers need not be.

A batch is JSON Lines: one job on each line, with a "session" of its own or the
one given here. The other flags are defaults for its jobs. Every line is checked
before any is sent, and sending a batch again runs only the jobs that are new.`,
		Example: `  turnbridge submit --session docs "update the changelog"
  turnbridge submit --batch jobs.jsonl --mode auto --wait --json > results.jsonl`,
	}
	session, flags := a.sessionFlag(cmd, sessionOptional), addJobFlags(cmd)
	path := cmd.Flags().StringP("batch", "b", "", "read jobs from this JSON Lines `file`, or - for standard input")
	wait := cmd.Flags().BoolP("wait", "w", false, "wait for the results, print them, and exit with the worst status")
	for _, single := range []string{"id", "file", "prompt-file"} {
		cmd.MarkFlagsMutuallyExclusive("batch", single)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		read := a.readSingle
		if *path != "" {
			read = func(ctx context.Context, session *sessionFlag, flags *jobFlags, args []string) (*batch.Batch, error) {
				return a.readBatch(ctx, *path, session, flags, args)
			}
		}
		jobs, err := read(ctx, session, flags, args)
		if err != nil {
			return err
		}
		// Not a standalone session's worker, which would end before it ran them.
		l, err := a.connect(ctx, "")
		if err != nil {
			return err
		}
		defer l.Close()
		if here, _ := realPath("."); l.address.Workspace != "" && l.address.Workspace != here {
			a.note("the local worker's workspace is %s", l.address.Workspace)
		}
		receipts, err := a.send(ctx, l, jobs)
		if err == nil && *wait {
			return a.await(ctx, l, receipts)
		}
		for _, r := range receipts {
			err = cmp.Or(a.report(r, "%s %s", r.Session, r.ID), err)
		}
		return err
	}
	return cmd
}

func (a *app) readSingle(ctx context.Context, session *sessionFlag, flags *jobFlags, args []string) (*batch.Batch, error) {
	job, err := a.job(ctx, flags, args)
	if err != nil {
		return nil, err
	}
	if batch.Resembles(job.Prompt) || !strings.Contains(job.Prompt, " ") && slices.Contains([]string{".jsonl", ".ndjson"}, filepath.Ext(job.Prompt)) {
		return nil, usagef("this looks like a batch, not a prompt: give it with --batch FILE, or --batch - for standard input")
	}
	session.use = sessionRequired
	err = session.resolve()
	return &batch.Batch{Jobs: []client.Submission{{Session: session.name, Job: job}}, Lines: []int{0}}, err
}

func (a *app) readBatch(ctx context.Context, path string, session *sessionFlag, flags *jobFlags, args []string) (*batch.Batch, error) {
	if len(args) > 0 {
		return nil, usagef("give a prompt or --batch, not both")
	}
	defaults, err := a.jobFields(ctx, flags)
	if err = cmp.Or(err, session.resolve()); err != nil {
		return nil, err
	}
	text, err := a.readText(ctx, path, batch.MaxBytes)
	if err != nil {
		return nil, err
	}
	jobs, err := batch.Parse(text, batch.Job{Session: session.name, Job: defaults})
	if err != nil {
		return nil, usagef("nothing in %s was sent:\n%w", sourceName(path), err)
	}
	return jobs, nil
}

// receipt is what submit prints for each job.
type receipt struct {
	Line int `json:"line,omitempty"` // 0 outside a batch
	client.Ref
	Result *schema.TurnFinished `json:"result,omitempty"`
}

// send returns the receipts of the jobs that were stored, on error too.
func (a *app) send(ctx context.Context, l *link, b *batch.Batch) (receipts []receipt, _ error) {
	meter := a.newMeter("stored", len(b.Jobs))
	refs, err := l.SubmitBatch(traced(ctx), b.Jobs, meter.show)
	meter.clear()
	receipts = make([]receipt, 0, len(refs))
	for i, ref := range refs {
		if ref.Seq != 0 {
			receipts = append(receipts, receipt{Line: b.Lines[i], Ref: ref})
		}
	}
	stopped, failed := errors.AsType[*client.BatchError](err)
	switch {
	case b.Lines[0] == 0 && failed:
		return receipts, stopped.Err
	case failed && ctx.Err() != nil:
		return receipts, exitError{exitInterrupted, fmt.Errorf("%d of %d jobs are stored; the same command sends the rest", len(receipts), len(b.Jobs))}
	case failed:
		return receipts, fmt.Errorf("line %d: %w\n%d of %d jobs are stored; sending the batch again runs none of them twice",
			b.Lines[stopped.Index], stopped.Err, len(receipts), len(b.Jobs))
	case b.Lines[0] > 0 && err == nil:
		a.note("%d jobs are stored", len(receipts))
	}
	return receipts, err
}

// await prints each job's result, in the order of the batch.
func (a *app) await(ctx context.Context, l *link, receipts []receipt) error {
	count := map[schema.Status]int{}
	meter := a.newMeter("finished", len(receipts))
	defer meter.clear()
	for i, r := range receipts {
		meter.show(i)
		var err error
		r.Result, err = l.Wait(ctx, r.Ref)
		meter.clear()
		switch {
		case ctx.Err() != nil:
			return exitError{exitInterrupted, errors.New("stopped waiting; what was submitted goes on")}
		case err == nil && r.Line == 0:
			return a.printResult(r)
		case r.Line > 0 && errors.Is(err, client.ErrConflict):
			r.Result = &schema.TurnFinished{Status: schema.Failed, Error: schema.Errorf(schema.CodeIDConflict, "%v", client.ErrConflict)}
		case errors.Is(err, client.ErrConflict):
			return err
		case err != nil:
			return fmt.Errorf("job %s in session %s is stored, but its result cannot be read: %w", r.ID, r.Session, err)
		}
		count[r.Result.Status]++
		summary := r.Result.Text
		if r.Result.Error != nil {
			summary = r.Result.Error.Error()
		}
		if err := a.report(r, "line %d: %s %s %s: %.100s", r.Line, r.Session, r.ID, r.Result.Status, strings.Join(strings.Fields(summary), " ")); err != nil {
			return err
		}
	}
	a.note("%d completed, %d failed, %d cancelled", count[schema.Completed], count[schema.Failed], count[schema.Cancelled])
	switch {
	case count[schema.Failed] > 0:
		return exitError{code: exitFailed}
	case count[schema.Cancelled] > 0:
		return exitError{code: exitCancelled}
	}
	return nil
}

// meter shows a batch's progress on one line of a terminal.
type meter struct {
	*app
	verb  string
	total int // 0 if nothing is shown
	width int
}

func (a *app) newMeter(verb string, total int) *meter {
	if total == 1 || !view.IsTerminal(a.stderr) {
		total = 0
	}
	return &meter{app: a, verb: verb, total: total}
}

func (m *meter) show(done int) {
	if m.total > 0 {
		m.width, _ = fmt.Fprintf(m.stderr, "\r%d of %d %s", done, m.total, m.verb)
	}
}

func (m *meter) clear() {
	if m.width > 0 {
		fmt.Fprintf(m.stderr, "\r%*s\r", m.width, "")
		m.width = 0
	}
}
