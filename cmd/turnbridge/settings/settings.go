// Package settings reads the command's TURNBRIDGE_ variables.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// Settings holds every variable; docs/settings.md says what each means.
//
// No field has an envconfig tag, which would also read the name without its prefix.
type Settings struct {
	NatsURL         string `split_words:"true"`
	NatsCreds       Path   `split_words:"true"`
	NatsCA          Path   `split_words:"true"`
	NatsCert        Path   `split_words:"true"`
	NatsKey         Path   `split_words:"true"`
	NatsContext     string `split_words:"true"`
	NatsInboxPrefix string `split_words:"true"`
	Listen          string `default:"127.0.0.1:4222"`

	Prefix     subjects.Prefix `default:"codex"`
	Replicas   Count
	Retention  Duration `default:"7d"`
	SessionTTL Duration `split_words:"true" default:"30d"`
	QueueLimit Count    `split_words:"true" default:"100000"`
	InboxBytes Size     `split_words:"true" default:"1GiB"`
	EventBytes Size     `split_words:"true" default:"2GiB"`

	StateDir      Path `split_words:"true"`
	Workspace     Path
	WorkspaceWait Duration `split_words:"true" default:"5m"`
	RolesDir      Path     `split_words:"true"`
	Repos         Repos
	TrustedRepos  List   `split_words:"true"`
	SetupCommand  string `split_words:"true"`
	Session       string

	CodexBin           string `split_words:"true" default:"codex"`
	CodexHome          Path   `split_words:"true"`
	CodexEndpoint      string `split_words:"true"`
	CodexEndpointToken string `split_words:"true"`
	MirrorTerminal     Switch `split_words:"true"`
	ProviderURL        string `split_words:"true"`
	ProviderKey        string `split_words:"true"`
	TokenCommand       string `split_words:"true"`
	ForwardEnv         List   `split_words:"true"`

	WorkerID     string   `split_words:"true"`
	Concurrency  Count    `default:"16"`
	Lease        Duration `default:"15s"`
	DrainTimeout Duration `split_words:"true" default:"1h"`
	IdleTimeout  Duration `split_words:"true" default:"5m"`

	MaxSandbox      schema.Sandbox `split_words:"true" default:"workspace-write"`
	AllowNetwork    Switch         `split_words:"true"`
	Reviewer        string         `default:"approvers"`
	TurnTimeout     Duration       `split_words:"true" default:"1h"`
	ApprovalTimeout Duration       `split_words:"true" default:"300s"`
	StallTimeout    Duration       `split_words:"true" default:"10m"`
	MaxTimeout      Duration       `split_words:"true" default:"24h"`

	AgentSessions  List   `split_words:"true"`
	AgentOwner     string `split_words:"true"`
	AgentApprovals Switch `split_words:"true"`

	HTTPAddr  string `split_words:"true"`
	LogLevel  string `split_words:"true" default:"info"`
	LogFormat string `split_words:"true" default:"auto"`
}

// Load reads and checks the settings. It also trims the variables in this
// process's environment, and removes the empty ones.
func Load() (*Settings, error) {
	var s Settings
	if err := process(&s); err != nil {
		return nil, err
	}
	if err := s.fill(); err != nil {
		return nil, err
	}
	return &s, s.check()
}

// External reports whether the settings name a NATS server.
func (s *Settings) External() bool { return s.NatsURL != "" || s.NatsContext != "" }

// Level is LOG_LEVEL.
func (s *Settings) Level() slog.Level {
	var level slog.Level
	_ = level.UnmarshalText([]byte(s.LogLevel)) // checked by Load
	return level
}

// UserName is the name under which this user sends mail and decisions.
func UserName() string {
	if u, err := user.Current(); err == nil && u.Username != "" {
		return u.Username[strings.LastIndexByte(u.Username, '\\')+1:]
	}
	return cmp.Or(os.Getenv("USER"), "user")
}

var notInToken = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// fill sets the defaults that depend on the machine.
func (s *Settings) fill() (err error) {
	if s.WorkerID == "" {
		host, _ := os.Hostname()
		s.WorkerID = notInToken.ReplaceAllString(cmp.Or(host, "worker"), "-")
	}
	if s.AgentOwner == "" {
		s.AgentOwner = notInToken.ReplaceAllString(strings.ToLower(UserName()), "-")
	}
	if s.StateDir != "" {
		return nil
	}
	base := os.Getenv("XDG_STATE_HOME")
	switch {
	case filepath.IsAbs(base):
	case runtime.GOOS == "windows":
		base, err = os.UserCacheDir()
	default:
		base, err = os.UserHomeDir()
		base = filepath.Join(base, ".local", "state")
	}
	if err != nil {
		return invalid("STATE_DIR", fmt.Errorf("must be set, since %w", err))
	}
	s.StateDir = Path(filepath.Join(base, "turnbridge"))
	return nil
}

func (s *Settings) check() error {
	var errs []error
	report := func(name string, err error) {
		if err != nil {
			errs = append(errs, invalid(name, err))
		}
	}
	require := func(name string, ok bool, problem string) {
		if !ok {
			report(name, errors.New(problem))
		}
	}

	var err error
	s.Prefix, err = subjects.ParsePrefix(strings.ToLower(string(s.Prefix)))
	report("PREFIX", err)
	report("MAX_SANDBOX", choose(&s.MaxSandbox, schema.Sandboxes...))
	report("REVIEWER", choose(&s.Reviewer, "approvers", "auto_review"))
	report("LOG_LEVEL", choose(&s.LogLevel, "debug", "info", "warn", "error"))
	report("LOG_FORMAT", choose(&s.LogFormat, "auto", "text", "tint", "json"))
	report("LISTEN", checkAddress(s.Listen))
	if s.HTTPAddr != "" {
		report("HTTP_ADDR", checkAddress(s.HTTPAddr))
	}
	if s.Session != "" {
		report("SESSION", subjects.CheckSession(s.Session))
	}
	for _, session := range s.AgentSessions {
		report("AGENT_SESSIONS", subjects.CheckSession(session))
	}
	for _, repo := range s.TrustedRepos {
		require("TRUSTED_REPOS", s.Repos[repo] != "" || strings.ContainsAny(repo, `/\`) || repo == ".",
			fmt.Sprintf("%q is not a name in %sREPOS, nor the path of a directory", s.Redact(repo), prefix))
	}
	for _, name := range s.ForwardEnv {
		require("FORWARD_ENV", !strings.ContainsAny(name, "= "), "must list names of variables, with commas between them and no values")
	}
	require("REPLICAS", s.Replicas <= 5, "must be from 1 to 5")
	require("NATS_CONTEXT", s.NatsURL == "" || s.NatsContext == "", "cannot be set together with "+prefix+"NATS_URL")
	require("NATS_KEY", (s.NatsCert == "") == (s.NatsKey == ""), "and "+prefix+"NATS_CERT go together; set both or neither")
	require("NATS_INBOX_PREFIX", s.NatsInboxPrefix == "" || inboxPrefix.MatchString(s.NatsInboxPrefix),
		"must be a subject that starts with _INBOX, such as _INBOX_alice: workers reply nowhere else")
	require("TOKEN_COMMAND", s.TokenCommand == "" || s.ProviderKey == "", "cannot be set together with "+prefix+"PROVIDER_KEY")
	require("TURN_TIMEOUT", s.TurnTimeout <= s.MaxTimeout, "is longer than "+prefix+"MAX_TIMEOUT")
	require("APPROVAL_TIMEOUT", s.ApprovalTimeout <= s.MaxTimeout, "is longer than "+prefix+"MAX_TIMEOUT")
	return errors.Join(errs...)
}

var inboxPrefix = regexp.MustCompile(`^_INBOX[A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*$`)

func choose[T ~string](value *T, allowed ...T) error {
	if *value = T(strings.ToLower(string(*value))); !slices.Contains(allowed, *value) {
		return fmt.Errorf("%.40q is not one of %q", *value, allowed)
	}
	return nil
}

func checkAddress(address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return errors.New("must be a host and a port, such as 127.0.0.1:8080")
	}
	return nil
}
