package codex

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// Values of [ThreadOptions.Sandbox].
const (
	SandboxReadOnly       = "read-only"
	SandboxWorkspaceWrite = "workspace-write"
	SandboxFullAccess     = "danger-full-access"
)

// Values of [ThreadOptions.ApprovalPolicy].
const (
	ApprovalUntrusted = "untrusted"
	ApprovalOnRequest = "on-request"
	ApprovalNever     = "never"
)

// Values of [ThreadStatus.Type].
const (
	ThreadNotLoaded   = "notLoaded"
	ThreadIdle        = "idle"
	ThreadActive      = "active"
	ThreadSystemError = "systemError" // Its last turn failed; the next may work.
)

// ThreadOptions are the settings of a thread. What is empty is left to Codex.
type ThreadOptions struct {
	Model         string `json:"model,omitempty"`
	ModelProvider string `json:"modelProvider,omitempty"`
	Cwd           string `json:"cwd,omitempty"`
	// Sandbox drops the read denials of a permission profile in Config.
	Sandbox        string `json:"sandbox,omitempty"`
	ApprovalPolicy string `json:"approvalPolicy,omitempty"`
	// ApprovalsReviewer is "user", which means this client, or "auto_review".
	ApprovalsReviewer     string `json:"approvalsReviewer,omitempty"`
	DeveloperInstructions string `json:"developerInstructions,omitempty"`
	// Config overrides config.toml: a json.RawMessage, or any value that encodes to an object.
	Config any `json:"config,omitempty"`
}

// Thread describes a conversation.
type Thread struct {
	ID             string       `json:"id"`
	Path           string       `json:"path"` // Its rollout file, which exists from the first turn on.
	Cwd            string       `json:"cwd"`
	Name           string       `json:"name"`
	Preview        string       `json:"preview"`
	Model          string       `json:"model"`
	ModelProvider  string       `json:"modelProvider"`
	ParentThreadID string       `json:"parentThreadId"` // Set for a sub-agent.
	Ephemeral      bool         `json:"ephemeral"`
	Status         ThreadStatus `json:"status"`
	CreatedAt      int64        `json:"createdAt"` // Unix seconds.
	UpdatedAt      int64        `json:"updatedAt"`
}

// ThreadStatus says whether a thread is loaded and busy.
type ThreadStatus struct {
	Type        string   `json:"type"`
	ActiveFlags []string `json:"activeFlags"` // Such as "waitingOnApproval".
}

// Settings are those in force for a thread.
type Settings struct {
	Model             string             `json:"model"`
	ModelProvider     string             `json:"modelProvider"`
	Effort            string             `json:"effort"`
	Cwd               string             `json:"cwd"`
	ApprovalPolicy    ApprovalPolicy     `json:"approvalPolicy"`
	ApprovalsReviewer string             `json:"approvalsReviewer"`
	Sandbox           SandboxPolicy      `json:"sandboxPolicy"`
	Profile           *PermissionProfile `json:"activePermissionProfile"`
}

// ApprovalPolicy is one of the Approval constants, or "granular".
type ApprovalPolicy string

// UnmarshalJSON reads a name, or an object of that name.
func (p *ApprovalPolicy) UnmarshalJSON(data []byte) error {
	var tagged ErrorInfo // Codex writes all its enumerations alike.
	err := tagged.UnmarshalJSON(data)
	*p = ApprovalPolicy(tagged.Kind)
	return err
}

// SandboxPolicy is what commands may do.
type SandboxPolicy struct {
	Type          string          `json:"type"` // "readOnly", "workspaceWrite", "dangerFullAccess" or "externalSandbox".
	NetworkAccess json.RawMessage `json:"networkAccess"`
	WritableRoots []string        `json:"writableRoots"`
}

// Mode is the matching Sandbox constant. A sandbox that is unknown, or not Codex's own, counts as full access.
func (p SandboxPolicy) Mode() string {
	switch p.Type {
	case "readOnly":
		return SandboxReadOnly
	case "workspaceWrite":
		return SandboxWorkspaceWrite
	}
	return SandboxFullAccess
}

// Network reports whether commands may be able to use the network.
func (p SandboxPolicy) Network() bool {
	return p.Mode() == SandboxFullAccess || string(p.NetworkAccess) == "true"
}

// PermissionProfile names the profile that a thread's permissions come from.
type PermissionProfile struct {
	ID      string `json:"id"`
	Extends string `json:"extends"`
}

// LoadedThread is a thread that is ready for turns.
type LoadedThread struct {
	Thread
	Settings Settings
}

type threadParams struct {
	ThreadID string `json:"threadId"`
}

type resumeParams struct {
	ThreadID     string `json:"threadId"`
	ExcludeTurns bool   `json:"excludeTurns"`
	ThreadOptions
}

// loadResult has the settings under other names than the notification has.
type loadResult struct {
	Thread            Thread             `json:"thread"`
	Model             string             `json:"model"`
	ModelProvider     string             `json:"modelProvider"`
	Effort            string             `json:"reasoningEffort"`
	Cwd               string             `json:"cwd"`
	ApprovalPolicy    ApprovalPolicy     `json:"approvalPolicy"`
	ApprovalsReviewer string             `json:"approvalsReviewer"`
	Sandbox           SandboxPolicy      `json:"sandbox"`
	Profile           *PermissionProfile `json:"activePermissionProfile"`
}

func (c *Client) load(ctx context.Context, threadID, method string, params any) (LoadedThread, error) {
	var r loadResult
	if err := c.call(ctx, threadID, method, params, &r); err != nil {
		return LoadedThread{}, err
	}
	if r.Thread.ID == "" {
		return LoadedThread{}, fmt.Errorf("codex: %s: the reply names no thread", method)
	}
	return LoadedThread{r.Thread, Settings{r.Model, r.ModelProvider, r.Effort, r.Cwd, r.ApprovalPolicy, r.ApprovalsReviewer, r.Sandbox, r.Profile}}, nil
}

// StartThread begins a conversation.
func (c *Client) StartThread(ctx context.Context, opts ThreadOptions) (LoadedThread, error) {
	return c.load(ctx, "", "thread/start", opts)
}

// ResumeThread loads a stored thread, or joins one that is loaded, without
// reading its turns. It waits for one that is closing. Codex ignores opts for a
// thread that has a subscriber, so check the settings that come back.
func (c *Client) ResumeThread(ctx context.Context, threadID string, opts ThreadOptions) (thread LoadedThread, err error) {
	err = c.retry(ctx, ErrThreadClosing, func(*timeout) (err error) {
		thread, err = c.load(ctx, threadID, "thread/resume", resumeParams{threadID, true, opts})
		return err
	})
	return thread, err
}

type readResult struct {
	Thread Thread `json:"thread"`
}

// ReadThread describes a thread without loading it.
func (c *Client) ReadThread(ctx context.Context, threadID string) (Thread, error) {
	var result readResult
	err := c.call(ctx, threadID, "thread/read", threadParams{threadID}, &result)
	return result.Thread, err
}

type unsubscribeResult struct {
	Status string `json:"status"`
}

func (c *Client) unsubscribe(ctx context.Context, threadID string) (loaded bool, err error) {
	var result unsubscribeResult
	err = c.call(ctx, threadID, "thread/unsubscribe", threadParams{threadID}, &result)
	return result.Status != ThreadNotLoaded, err
}

// Unsubscribe tells Codex to send no more of a thread's events. It unloads the
// thread in its own time, if no other client has it.
func (c *Client) Unsubscribe(ctx context.Context, threadID string) error {
	_, err := c.unsubscribe(ctx, threadID)
	return err
}

// Unload unsubscribes, and waits up to CallTimeout until the thread is closed,
// which also ends its commands but not its sub-agents. An active turn finishes
// first. On a server that was not spawned here it takes thread_unload_delay_secs, 60 by default.
func (c *Client) Unload(ctx context.Context, threadID string) error {
	closed := make(chan struct{})
	c.mu.Lock()
	c.unloading[closed] = threadID
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		delete(c.unloading, closed)
		c.mu.Unlock()
	}()
	if loaded, err := c.unsubscribe(ctx, threadID); err != nil || !loaded {
		return err
	}
	limit := c.newTimeout(c.opts.CallTimeout)
	defer limit.timer.Stop()
	err := limit.wait(ctx, closed)
	if errors.Is(err, ErrTimeout) {
		return fmt.Errorf("%w: thread %s is still loaded", err, threadID)
	}
	return err
}

// Message is a piece of history, with the Role "user", "assistant" or "developer".
type Message struct {
	Role string
	Text string
}

type injectParams struct {
	ThreadID string         `json:"threadId"`
	Items    []injectedItem `json:"items"`
}

type injectedItem struct {
	Type    string         `json:"type"`
	Role    string         `json:"role"`
	Content []injectedText `json:"content"`
}

type injectedText struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

// InjectItems adds messages to what the model sees of a thread, without a turn.
func (c *Client) InjectItems(ctx context.Context, threadID string, messages []Message) error {
	if len(messages) == 0 {
		return nil
	}
	params := injectParams{ThreadID: threadID}
	for _, m := range messages {
		text := injectedText{"input_text", m.Text}
		if m.Role == "assistant" {
			text.Type = "output_text"
		}
		params.Items = append(params.Items, injectedItem{"message", m.Role, []injectedText{text}})
	}
	return c.call(ctx, threadID, "thread/inject_items", params, nil)
}
