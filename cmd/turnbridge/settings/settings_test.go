package settings

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/schema"
)

func load(t *testing.T, vars ...string) (*Settings, error) {
	t.Helper()
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, prefix) {
			t.Setenv(name, "")
			os.Unsetenv(name)
		}
	}
	for _, entry := range vars {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	return Load()
}

func TestNamesArePinnedAndDocumented(t *testing.T) {
	want := strings.Fields(`NATS_URL NATS_CREDS NATS_CA NATS_CERT NATS_KEY NATS_CONTEXT NATS_INBOX_PREFIX LISTEN
		PREFIX REPLICAS RETENTION SESSION_TTL QUEUE_LIMIT INBOX_BYTES EVENT_BYTES
		STATE_DIR WORKSPACE WORKSPACE_WAIT ROLES_DIR REPOS TRUSTED_REPOS SETUP_COMMAND SESSION
		CODEX_BIN CODEX_HOME CODEX_ENDPOINT CODEX_ENDPOINT_TOKEN MIRROR_TERMINAL PROVIDER_URL PROVIDER_KEY TOKEN_COMMAND FORWARD_ENV
		WORKER_ID CONCURRENCY LEASE DRAIN_TIMEOUT IDLE_TIMEOUT
		MAX_SANDBOX ALLOW_NETWORK REVIEWER TURN_TIMEOUT APPROVAL_TIMEOUT STALL_TIMEOUT MAX_TIMEOUT
		AGENT_SESSIONS AGENT_OWNER AGENT_APPROVALS HTTP_ADDR LOG_LEVEL LOG_FORMAT`)
	if got := strings.ReplaceAll(strings.Join(Names(), " "), prefix, ""); got != strings.Join(want, " ") {
		t.Errorf("the names are %s", got)
	}
	doc, err := os.ReadFile("../../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range want {
		if !regexp.MustCompile("(?m)^\\| [^|]*`" + name + "`").Match(doc) {
			t.Errorf("docs/settings.md has no row for %s", name)
		}
	}
}

func TestEmptyAndUnprefixedVariablesLeaveTheDefaults(t *testing.T) {
	vars := []string{"XDG_STATE_HOME=" + t.TempDir(), "TURNBRIDGE_PORT=tcp://10.0.0.1:80", "TURNBRIDGE_NATS_SERVICE_HOST=10.0.0.1",
		"TURNBRIDGE_PORT_80_TCP_ADDR=10.0.0.1", "TURNBRIDGE_JOB=j"}
	for _, name := range Names() {
		vars = append(vars, name+"= \r", strings.TrimPrefix(name, prefix)+"=unprefixed")
	}
	s, err := load(t, vars...)
	if err != nil {
		t.Fatal(err)
	}
	if s.External() || s.CodexHome != "" || s.Prefix != "codex" || s.Concurrency != 16 || s.Retention.Value() != 7*24*time.Hour ||
		s.EventBytes != 2<<30 || s.QueueLimit != 100_000 || bool(s.AllowNetwork) || s.MaxSandbox != schema.WorkspaceWrite ||
		string(s.StateDir) != filepath.Join(os.Getenv("XDG_STATE_HOME"), "turnbridge") {
		t.Errorf("got %+v", s)
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	s, err := load(t, "TURNBRIDGE_RETENTION=1.5D 1h\r", "TURNBRIDGE_CONCURRENCY=010", "TURNBRIDGE_INBOX_BYTES=512 mib",
		"TURNBRIDGE_ALLOW_NETWORK=Yes", "TURNBRIDGE_MAX_SANDBOX=Read-Only\r", "TURNBRIDGE_FORWARD_ENV= A, B,,A,\r",
		"TURNBRIDGE_REPOS=app = git@example.com:a/b.git, lib=https://example.com/l?x=1", "TURNBRIDGE_ROLES_DIR=~/roles", "TURNBRIDGE_PREFIX=Team")
	if err != nil {
		t.Fatal(err)
	}
	home, _ := os.UserHomeDir()
	if s.Retention.Value() != 37*time.Hour || s.Concurrency != 10 || s.InboxBytes != 512<<20 || !bool(s.AllowNetwork) ||
		s.MaxSandbox != schema.ReadOnly || !slices.Equal(s.ForwardEnv, List{"A", "B"}) || s.Prefix != "team" ||
		s.Repos["app"] != "git@example.com:a/b.git" || s.Repos["lib"] != "https://example.com/l?x=1" || string(s.RolesDir) != filepath.Join(home, "roles") {
		t.Errorf("got %+v", s)
	}
}

func TestErrorsNameTheVariableAndNoSecret(t *testing.T) {
	for entry, want := range map[string]string{
		"TURNBRIDGE_PROVIDR_KEY=hunter2":                 "did you mean TURNBRIDGE_PROVIDER_KEY?",
		"turnbridge_nats_url=nats://hunter2@h":           "did you mean TURNBRIDGE_NATS_URL?",
		"\ufeffTURNBRIDGE_LEASE=1s":                      "did you mean TURNBRIDGE_LEASE?",
		"TURNBRIDGE_SANDBOX=read-only":                   "did you mean TURNBRIDGE_MAX_SANDBOX?",
		"TURNBRIDGE_NOTHING_OF_THE_KIND=":                "docs/settings.md",
		"TURNBRIDGE_REPOS=https://u:hunter2@h/r?a=b":     "TURNBRIDGE_REPOS: item 1",
		"TURNBRIDGE_REPOS=a=https://u:hunter2@h/r,a=/r2": "a is named twice",
		"TURNBRIDGE_FORWARD_ENV=KEY=hunter2":             "TURNBRIDGE_FORWARD_ENV",
		"TURNBRIDGE_LISTEN=nats://hunter2@h:1":           "TURNBRIDGE_LISTEN",
		"TURNBRIDGE_LEASE=15":                            "with a unit",
		"TURNBRIDGE_RETENTION=999999d":                   "TURNBRIDGE_RETENTION",
		"TURNBRIDGE_CONCURRENCY=0":                       "positive",
		"TURNBRIDGE_EVENT_BYTES=1,5GiB":                  "such as 512MiB",
		"TURNBRIDGE_EVENT_BYTES=512":                     "1MiB or more",
		"TURNBRIDGE_ALLOW_NETWORK=maybe":                 "neither true nor false",
		"TURNBRIDGE_NATS_INBOX_PREFIX=me":                "_INBOX",
		"TURNBRIDGE_NATS_CERT=cert.pem":                  "go together",
		"TURNBRIDGE_TRUSTED_REPOS=app":                   "not a name in",
		"TURNBRIDGE_AGENT_SESSIONS=a.b":                  "only letters",
	} {
		t.Run(want, func(t *testing.T) {
			_, err := load(t, entry)
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%q gives %v", entry, err)
			}
		})
	}
}

func TestRedact(t *testing.T) {
	s := &Settings{NatsURL: "nats://u:hun/ter2@a:1, hunter2@b:2", ProviderKey: "sk-hunter2-key"}
	got := s.Redact(s.NatsURL + " sk-hunter2-key https://x:hunter2@x@git.example.com/r")
	if want := "nats://***@a:1, ***@b:2 *** https://***@git.example.com/r"; got != want {
		t.Errorf("got %q", got)
	}
}
