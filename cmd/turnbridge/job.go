package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/settings"
	"github.com/turnbridge/turnbridge/schema"
)

// jobFlags has a flag for each field of a job.
type jobFlags struct {
	cmd *cobra.Command
	job schema.Job

	file, metadata, outputSchema, history string
	images                                []string
	network                               bool
}

func addJobFlags(cmd *cobra.Command) *jobFlags {
	j := &jobFlags{cmd: cmd}
	f, job := cmd.Flags(), &j.job
	f.StringVarP(&j.file, "file", "f", "", "read the prompt from this `file` on this machine")
	f.StringVar(&job.PromptFile, "prompt-file", "", "have the worker read the prompt from this `file` in the job's directory")
	f.StringVar(&job.ID, "id", "", "the job's `id`; one that the session has seen is not run again")
	f.StringVar(&j.metadata, "metadata", "", "a `JSON` object, or a file that holds one; returned in the job's events")
	f.StringArrayVarP(&j.images, "image", "i", nil, "attach this image `file` from this machine (repeatable)")
	f.StringVar(&j.outputSchema, "output-schema", "", "a `JSON` Schema for the answer, or a file that holds one")
	f.StringVar(&j.history, "history", "", "a `JSON` list of {role, text} to seed the thread, or a file that holds one")
	f.BoolVar(&job.Reset, "reset", false, "start a fresh thread, and a fresh checkout")
	f.StringVarP(&job.Cwd, "cwd", "C", "", "the job's `directory`, inside the worker's workspace")
	f.StringVar(&job.Repo, "repo", "", "work in a checkout of the repository with this `name`")
	f.StringVar(&job.Ref, "ref", "", "the `branch`, tag or commit to check out")
	f.StringVar((*string)(&job.Mode), "mode", "", "ask (the default), auto or plan")
	f.StringVar((*string)(&job.Sandbox), "sandbox", "", "read-only, workspace-write (the default) or danger-full-access")
	f.BoolVar(&j.network, "network", false, "let commands use the network")
	f.StringArrayVar(&job.DenyRead, "deny-read", nil, "a `path` that commands must not read (repeatable)")
	f.StringVar(&job.Role, "role", "", "the `name` of one of the operator's roles")
	f.StringVarP(&job.Model, "model", "m", "", "the model")
	f.StringVar(&job.Effort, "effort", "", "the model's reasoning effort")
	f.StringVar(&job.Instructions, "instructions", "", "developer instructions")
	f.Var((*settings.Duration)(&job.Timeout), "timeout", "the longest running time, without waits for approval")
	f.Var((*settings.Duration)(&job.ApprovalTimeout), "approval-timeout", "the longest wait for each approval")
	f.Var((*settings.Duration)(&job.Expires), "expires", "the longest time in the queue")
	f.Int64Var(&job.MaxTokens, "max-tokens", 0, "stop the turn once it has used more")
	f.IntVar(&job.MaxAttempts, "max-attempts", 0, "how often the turn may be started if its worker is lost (default 1)")
	offer(cmd, "mode", schema.Modes)
	offer(cmd, "sandbox", schema.Sandboxes)
	_ = cmd.MarkFlagDirname("cwd")
	return j
}

func offer[T ~string](cmd *cobra.Command, flag string, values []T) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(texts(values), cobra.ShellCompDirectiveNoFileComp))
}

func texts[T ~string](values []T) (all []string) {
	for _, value := range values {
		all = append(all, string(value))
	}
	return all
}

// job returns the checked job that the flags and arguments describe.
func (a *app) job(ctx context.Context, j *jobFlags, args []string) (schema.Job, error) {
	job, err := a.jobFields(ctx, j)
	if err == nil && (job.PromptFile == "" || len(args) > 0 || j.file != "") {
		job.Prompt, err = a.text(ctx, "prompt", args, j.file)
	}
	if err != nil {
		return job, err
	}
	if err := job.Normalize(); err != nil {
		return job, exitError{exitUsage, err}
	}
	return job, nil
}

// jobFields returns what the flags say, the prompt aside.
func (a *app) jobFields(ctx context.Context, j *jobFlags) (job schema.Job, err error) {
	job = j.job
	if j.cmd.Flags().Changed("network") {
		job.Network = &j.network
	}
	if job.Metadata, err = a.jsonFlag(ctx, "metadata", j.metadata); err != nil {
		return job, err
	}
	if job.OutputSchema, err = a.jsonFlag(ctx, "output-schema", j.outputSchema); err != nil {
		return job, err
	}
	history, err := a.jsonFlag(ctx, "history", j.history)
	if err != nil {
		return job, err
	}
	if history != nil {
		if err := schema.DecodeStrict([]byte(`{"history":`+string(history)+`}`), &job); err != nil {
			return job, usagef("--%w", err)
		}
	}
	for _, image := range j.images {
		if !strings.HasPrefix(image, "data:") {
			if image, err = a.imageURL(ctx, image); err != nil {
				return job, err
			}
		}
		job.Images = append(job.Images, image)
	}
	return job, nil
}

// jsonFlag reads a flag that holds JSON, or else the name of a file of JSON.
func (a *app) jsonFlag(ctx context.Context, flag, value string) (raw json.RawMessage, err error) {
	if value = strings.TrimSpace(value); value == "" {
		return nil, nil
	}
	if !strings.ContainsAny(value[:1], "{[") {
		if value, err = a.readText(ctx, value, schema.MaxBody); err != nil {
			return nil, usagef("--%s is neither JSON nor a file of JSON: %w", flag, err)
		}
	}
	if err := json.Unmarshal([]byte(value), &raw); err != nil {
		return nil, usagef("--%s is not valid JSON: %w", flag, err)
	}
	return raw, nil
}

func (a *app) imageURL(ctx context.Context, path string) (string, error) {
	data, err := a.readFile(ctx, path, schema.MaxBody)
	if err != nil {
		return "", err
	}
	kind := http.DetectContentType(data)
	if !strings.HasPrefix(kind, "image/") {
		return "", usagef("--image: %s is not a PNG, JPEG, GIF or WebP image", path)
	}
	return "data:" + kind + ";base64," + base64.StdEncoding.EncodeToString(data), nil
}

// traced continues the trace of whatever started this command, such as a CI job.
func traced(ctx context.Context) context.Context {
	return client.WithTraceparent(ctx, strings.TrimSpace(os.Getenv("TRACEPARENT")))
}
