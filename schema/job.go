// Package schema holds turnbridge's wire types: what users publish, the events
// that workers publish, and the look-ups. It also reads and writes them.
package schema

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// Limits on input. Anything larger is refused with a message that names it.
const (
	MaxBody     = 8 << 20   // bytes in a message, where the NATS server allows as much
	MaxPrompt   = 1_000_000 // characters in a prompt, just under Codex's own limit
	MaxMessage  = 256 << 10 // bytes in a steer or mail
	MaxMetadata = 64 << 10  // bytes in a job's metadata
	MaxName     = 256       // bytes in an id, sender, model or other name
	MaxNesting  = 64        // levels of JSON
	MaxHistory  = 2000      // messages in a job's history
	MaxImages   = 32        // images in a job
	MaxDenyRead = 256       // paths in deny_read
	MaxAttempts = 10        // attempts at one job
	MaxMailbox  = 1000      // messages waiting in one session
)

// Mode says what happens when the agent wants more than its sandbox gives.
type Mode string

// The modes.
const (
	ModeAsk  Mode = "ask"
	ModeAuto Mode = "auto"
	ModePlan Mode = "plan"
)

// Sandbox says what the agent's commands may write.
type Sandbox string

// The sandboxes, narrowest first.
const (
	ReadOnly       Sandbox = "read-only"
	WorkspaceWrite Sandbox = "workspace-write"
	FullAccess     Sandbox = "danger-full-access"
)

// Modes and Sandboxes list the valid values, narrowest first.
var (
	Modes     = []Mode{ModePlan, ModeAuto, ModeAsk}
	Sandboxes = []Sandbox{ReadOnly, WorkspaceWrite, FullAccess}
)

// Job asks for one turn in a session.
type Job struct {
	Prompt       string           `json:"prompt,omitempty" jsonschema:"What to do. Either this or prompt_file is required."`
	PromptFile   string           `json:"prompt_file,omitempty" jsonschema:"A file inside the job's directory that holds the prompt."`
	ID           string           `json:"id,omitempty" jsonschema:"Names the job within its session. An id seen before is not acted on again."`
	Metadata     json.RawMessage  `json:"metadata,omitempty" jsonschema:"Any JSON object; returned in turn.started, approval.requested and turn.finished."`
	Images       []string         `json:"images,omitempty" jsonschema:"Data URLs, or files inside the job's directory."`
	OutputSchema json.RawMessage  `json:"output_schema,omitempty" jsonschema:"A JSON Schema that the final answer must satisfy."`
	Expires      Duration         `json:"expires,omitempty" jsonschema:"The longest time in the queue."`
	Reset        bool             `json:"reset,omitempty" jsonschema:"Start a fresh thread, and a fresh checkout."`
	History      []HistoryMessage `json:"history,omitempty" jsonschema:"Seeds a new thread, or rebuilds a lost one."`
	Settings
}

// Settings are the parts of a job that a wake by mail inherits.
type Settings struct {
	Cwd             string   `json:"cwd,omitempty" jsonschema:"A directory inside the workspace or checkout. Default: the session's last."`
	Repo            string   `json:"repo,omitempty" jsonschema:"A repository that the operator named."`
	Ref             string   `json:"ref,omitempty" jsonschema:"The branch, tag or commit to check out."`
	Mode            Mode     `json:"mode,omitempty" jsonschema:"What happens to escalations. Default: ask."`
	Sandbox         Sandbox  `json:"sandbox,omitempty" jsonschema:"What commands may write. Default: workspace-write."`
	Network         *bool    `json:"network,omitempty" jsonschema:"Whether commands may use the network. Default: false."`
	DenyRead        []string `json:"deny_read,omitempty" jsonschema:"Paths that commands must not read."`
	Role            string   `json:"role,omitempty" jsonschema:"A role file of the operator's."`
	Model           string   `json:"model,omitempty" jsonschema:"The model."`
	Effort          string   `json:"effort,omitempty" jsonschema:"The model's reasoning effort."`
	Instructions    string   `json:"instructions,omitempty" jsonschema:"Developer instructions."`
	Timeout         Duration `json:"timeout,omitempty" jsonschema:"The longest running time, without waits for approval."`
	ApprovalTimeout Duration `json:"approval_timeout,omitempty" jsonschema:"The longest wait for each approval."`
	MaxTokens       int64    `json:"max_tokens,omitempty" jsonschema:"The turn is stopped once it has used more."`
	MaxAttempts     int      `json:"max_attempts,omitempty" jsonschema:"How often the turn may be started if its worker is lost. Default: 1."`
}

// HistoryMessage is one message of an earlier conversation.
type HistoryMessage struct {
	Role string `json:"role" jsonschema:"user or assistant."`
	Text string `json:"text"`
}

// ParseJob reads a job. On error the job still holds its id and metadata where
// those could be read, so that the refusal finds its way to the sender.
func ParseJob(header Header, body []byte) (Job, Envelope, error) {
	var job Job
	env, err := parse(header, body, &job, func(text string) error { job.Prompt = text; return checkNotWrapped(text) })
	if err == nil {
		err = job.Normalize()
	}
	if job.ID == "" {
		job.ID = env.ID
	}
	if idErr := checkID(job.ID); idErr != nil {
		job.ID, err = "", firstError(err, idErr)
	}
	if checkObject("metadata", &job.Metadata, MaxMetadata) != nil {
		job.Metadata = nil
	}
	return job, env, err
}

// wrapping is a code fence, comment lines or the start of a list, before an object.
var wrapping = regexp.MustCompile(`^\s*(?:(?:(?:\x60{3}|//).*\n\s*)+|\[\s*)\{`)

// checkNotWrapped refuses text that is a JSON job in disguise. As a prompt, it
// would run without the permissions that it states.
func checkNotWrapped(text string) error {
	var job struct {
		Prompt     string `json:"prompt"`
		PromptFile string `json:"prompt_file"`
	}
	if lead := len(wrapping.FindString(text)); lead > 0 {
		_ = json.NewDecoder(strings.NewReader(text[lead-1:])).Decode(&job) // what is not JSON is no job
	}
	if job.Prompt != "" || job.PromptFile != "" {
		return fmt.Errorf(`body: has a JSON job in a code fence, a list, or after a comment; send the object alone, or this text as {"prompt":…}`)
	}
	return nil
}

// Normalize checks a job and puts its keywords in lower case.
func (j *Job) Normalize() error {
	j.Effort = keyword(j.Effort)
	blank := strings.TrimSpace(j.Prompt) == ""
	switch {
	case blank && j.PromptFile == "":
		return fmt.Errorf("prompt: is empty; give prompt or prompt_file")
	case !blank && j.PromptFile != "":
		return fmt.Errorf("prompt_file: cannot be given together with prompt")
	case j.MaxTokens < 0:
		return fmt.Errorf("max_tokens: must be positive")
	case j.MaxAttempts < 0 || j.MaxAttempts > MaxAttempts:
		return fmt.Errorf("max_attempts: must be from 1 to %d", MaxAttempts)
	}
	for i := range j.History {
		if err := oneOf(fmt.Sprintf("history[%d].role", i), &j.History[i].Role, []string{"user", "assistant"}); err != nil {
			return err
		}
	}
	return firstError(
		CheckPrompt("prompt", j.Prompt), CheckPrompt("instructions", j.Instructions), checkID(j.ID),
		optional("mode", &j.Mode, Modes), optional("sandbox", &j.Sandbox, Sandboxes),
		checkObject("metadata", &j.Metadata, MaxMetadata), checkObject("output_schema", &j.OutputSchema, MaxBody),
		checkName("model", j.Model), checkName("effort", j.Effort), checkName("role", j.Role),
		checkName("repo", j.Repo), checkName("ref", j.Ref),
		atMost("history", len(j.History), MaxHistory, "messages"),
		atMost("images", len(j.Images), MaxImages, "images"),
		atMost("deny_read", len(j.DenyRead), MaxDenyRead, "paths"),
	)
}

// CheckPrompt refuses text that is longer than a prompt may be.
func CheckPrompt(field, text string) error {
	return atMost(field, utf8.RuneCountInString(text), MaxPrompt, "characters")
}

// Wider reports whether s allows more than other.
func (s Sandbox) Wider(other Sandbox) bool {
	return slices.Index(Sandboxes, s) > slices.Index(Sandboxes, other)
}

// ParseSandbox reads a sandbox's name, in any letter case.
func ParseSandbox(field, name string) (Sandbox, error) {
	s := Sandbox(name)
	err := oneOf(field, &s, Sandboxes)
	return s, err
}

// Duration is a positive length of time, written as a string such as "90s".
type Duration time.Duration

// MarshalJSON implements json.Marshaler.
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(time.Duration(d).String()) }

// UnmarshalJSON implements json.Unmarshaler.
func (d *Duration) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	parsed, err := time.ParseDuration(keyword(strings.Trim(string(data), `"`)))
	if err != nil || parsed <= 0 {
		return fmt.Errorf(`%.40s is not a positive duration with a unit, such as "90s" or "1h30m"`, data)
	}
	*d = Duration(parsed)
	return nil
}
