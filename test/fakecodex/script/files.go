package script

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
)

// Files in CODEX_HOME.
const (
	SettingsFile = "fakecodex.toml"
	TraceFile    = "fakecodex.trace"
)

// Settings change the whole process, which reads them once, as it starts.
type Settings struct {
	// ExitAtStart, unless 0, is the status with which app-server exits at once.
	ExitAtStart int `toml:"exit_at_start,omitempty"`
	// Stderr is printed at the start.
	Stderr string `toml:"stderr,omitempty"`
	// Version replaces the version that is reported.
	Version string `toml:"version,omitempty"`
	// PeerDeltas names message deltas agent/message/delta, as no real Codex does.
	PeerDeltas bool `toml:"peer_deltas,omitempty"`
	// Trace appends every line from the client to TraceFile.
	Trace bool `toml:"trace,omitempty"`
}

// Write saves the settings in a Codex home.
func (s Settings) Write(home string) error {
	data, err := toml.Marshal(s)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(home, SettingsFile), data, 0o600)
}

// The events of a Mark. After kill -9 a start has neither of the others.
const (
	Started = "start"
	Ended   = "end"
	Killed  = "killed"
)

// Mark is one line that Effect or Approve appended to its file.
type Mark struct {
	Event  string    `json:"event"`
	Tag    string    `json:"tag"`
	PID    int       `json:"pid"`
	Time   time.Time `json:"time"`
	Thread string    `json:"thread"`
}

// ReadMarks reads a file of effects. If nothing has made the file, there are none.
func ReadMarks(path string) ([]Mark, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return parseLines[Mark](data), err
}

// Record is one line of a rollout, in the real one's envelope with fewer fields.
type Record struct {
	Timestamp time.Time `json:"timestamp"`
	Ordinal   int       `json:"ordinal"` // from 0, with no gap
	Type      string    `json:"type"`    // session_meta, event_msg, or response_item for an injected item
	Payload   Payload   `json:"payload"`
}

// Payload is the content of a Record.
type Payload struct {
	// Type is task_started, item_completed or task_complete in an event_msg.
	Type   string `json:"type,omitempty"`
	TurnID string `json:"turn_id,omitempty"`

	ID  string `json:"id,omitempty"` // the thread's
	Cwd string `json:"cwd,omitempty"`

	Item *Item `json:"item,omitempty"`

	Status     string          `json:"status,omitempty"`
	Error      json.RawMessage `json:"error,omitempty"`
	ModelCalls int             `json:"model_calls,omitempty"` // in the thread's life

	Injected json.RawMessage `json:"injected,omitempty"`
}

// The types of an Item.
const (
	UserMessage      = "UserMessage"
	AgentMessage     = "AgentMessage"
	CommandExecution = "CommandExecution"
	FileChange       = "FileChange"
)

// Item is a completed message or tool call.
type Item struct {
	Type     string `json:"type"`
	ID       string `json:"id"`
	ClientID string `json:"client_id,omitempty"`
	Content  []Part `json:"content,omitempty"`
	Phase    string `json:"phase,omitempty"`

	Command   string `json:"command,omitempty"`
	Cwd       string `json:"cwd,omitempty"`
	ProcessID string `json:"process_id,omitempty"`
	Status    string `json:"status,omitempty"`
	Output    string `json:"aggregated_output,omitempty"`
	ExitCode  *int   `json:"exit_code,omitempty"`

	StartedAtMs   int64 `json:"started_at_ms"`
	CompletedAtMs int64 `json:"completed_at_ms"`
}

// Part is a piece of a message: text, or an image's URL or path.
type Part struct {
	Type string `json:"type"`
	Text string `json:"text,omitempty"`
	URL  string `json:"url,omitempty"`
	Path string `json:"path,omitempty"`
}

// Text joins a message's text parts with newlines.
func (it *Item) Text() string {
	var texts []string
	for _, part := range it.Content {
		if part.Type == "text" {
			texts = append(texts, part.Text)
		}
	}
	return strings.Join(texts, "\n")
}

// ParseRollout reads a rollout's content. Like Codex, it passes over a torn line.
func ParseRollout(data []byte) []Record { return parseLines[Record](data) }

// Items returns a rollout's items of one type, oldest first.
func Items(records []Record, itemType string) []*Item {
	var items []*Item
	for _, r := range records {
		if it := r.Payload.Item; it != nil && it.Type == itemType {
			items = append(items, it)
		}
	}
	return items
}

// FindRollout returns the path of a thread's rollout in a Codex home, or "".
func FindRollout(home, thread string) string {
	var found string
	_ = filepath.WalkDir(filepath.Join(home, "sessions"), func(path string, _ fs.DirEntry, _ error) error {
		if name := filepath.Base(path); strings.HasPrefix(name, "rollout-") && strings.HasSuffix(name, "-"+thread+".jsonl") {
			found = path
			return fs.SkipAll
		}
		return nil
	})
	return found
}

func parseLines[T any](data []byte) []T {
	var values []T
	for line := range bytes.Lines(data) {
		var v T
		if json.Unmarshal(line, &v) == nil {
			values = append(values, v)
		}
	}
	return values
}
