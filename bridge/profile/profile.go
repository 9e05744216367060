package profile

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

// Profile makes Codex's settings for one worker. It is safe for concurrent use.
type Profile struct {
	config   Config // with StateDir and Home as real paths
	userHome string
	user     userConfig
	// name is that of the permission profile. Codex merges profiles of one name
	// across its configuration files, so it is one that no file can know.
	name      string
	trusted   []string // real paths
	temporary []string // the directories that Codex adds to a writable workspace
	private   *privatePaths
	databases string // where Codex keeps them, if the home is the worker's own

	tokenTimeout time.Duration
}

// New checks the configuration, and makes the directories that must exist to be hidden.
func New(c Config) (*Profile, error) {
	if err := c.normalize(); err != nil {
		return nil, err
	}
	p := &Profile{name: "turnbridge-" + strings.ToLower(rand.Text()[:10]), tokenTimeout: tokenTimeout}
	p.userHome, _ = os.UserHomeDir() // A service may have none.
	var err error
	if c.StateDir, err = makeDirs(p.expand(c.StateDir), checkoutsDir, "tracking", "repos"); err != nil {
		return nil, fmt.Errorf("STATE_DIR: %w", err)
	}
	switch {
	case c.Home != "":
	case c.ProviderURL != "":
		c.Home = filepath.Join(c.StateDir, "codex")
		// Each hidden file is a mount for every command. One directory saves eighteen.
		if p.databases, err = makeDirs(filepath.Join(c.Home, "databases"), "."); err != nil {
			return nil, fmt.Errorf("STATE_DIR: %w", err)
		}
	case p.usersCodexHome() == "":
		return nil, errors.New("CODEX_HOME: is required, because the user has no home directory")
	default:
		c.Home = p.usersCodexHome()
	}
	if c.Home, err = makeDirs(p.expand(c.Home), "sessions", "archived_sessions"); err != nil {
		return nil, fmt.Errorf("CODEX_HOME: %w", err)
	}
	if c.Home == c.StateDir {
		return nil, errors.New("CODEX_HOME: cannot be the same directory as STATE_DIR")
	}
	if p.user, err = readUserConfig(filepath.Join(c.Home, "config.toml")); err != nil {
		return nil, err
	}
	for _, entry := range c.Trusted {
		// A bare word is a repository's name, whatever the current directory holds.
		if strings.ContainsAny(entry, `/\`) || entry == "." || entry == ".." || entry == "~" {
			p.trusted = append(p.trusted, realPath(p.expand(entry)))
		}
	}
	// Once: a command could change what npm's wrapper leads to before Codex next starts.
	if bin, err := codex.Find(c.Bin); err == nil {
		// A link stays one, as a shim goes by its name. Its directory is closed instead.
		if c.Bin = bin; realPath(bin) != filepath.Join(realPath(filepath.Dir(bin)), filepath.Base(bin)) {
			c.Programs = append(slices.Clone(c.Programs), realPath(filepath.Dir(bin)))
		}
	}
	p.config = c
	// Were it missing, a command could put a link there, and have its target made writable.
	temporary, err := makeDirs(os.TempDir(), ".")
	if err != nil {
		return nil, fmt.Errorf("TMPDIR: %w", err)
	}
	p.temporary = []string{realPath("/tmp"), temporary}
	p.private = p.newPrivatePaths()
	return p, nil
}

// Home returns the Codex home in use.
func (p *Profile) Home() string { return p.config.Home }

// noGitStatus makes git status fail for Codex itself, which runs it at each turn,
// outside the sandbox, to annotate its requests. It would start the filters of
// a repository that the agent has made. Commands do not inherit the variable.
const noGitStatus = "GIT_CONFIG_PARAMETERS='status.aheadBehind=not outside the sandbox'"

// Command says how to start Codex. The caller adds the watchdog.
func (p *Profile) Command() codex.Command {
	overrides := []string{
		`shell_environment_policy.inherit="core"`,
		// A login shell, or its snapshot, would bring back the keys that the user's startup files export.
		"allow_login_shell=false",
		"features.shell_snapshot=false",
		"features.use_legacy_landlock=false",       // It cannot deny reads.
		"features.exec_permission_approvals=false", // A command that a rule allows would get what it asks for, with no approval.
		"features.goals=false",                     // They start turns that nobody asked for.
		"features.memories=false",                  // They carry one session's history into another.
		"features.unbounded_connection_retries=false",
		"check_for_update_on_startup=false",
	}
	if p.config.ProviderURL != "" {
		// These talk to OpenAI's own services, whoever the provider is.
		overrides = append(overrides, "analytics.enabled=false", "features.apps=false", "features.plugins=false", "features.remote_plugin=false")
	}
	if p.databases != "" {
		quoted, _ := json.Marshal(p.databases) // A JSON string is a TOML one.
		overrides = append(overrides, "sqlite_home="+string(quoted))
	}
	return codex.Command{
		Path: p.config.Bin,
		Home: p.config.Home,
		// Not the worker's own directory, which may be a project with settings of its own.
		Dir:        p.config.Home,
		Config:     overrides,
		Env:        []string{noGitStatus, "TMPDIR=" + p.temporary[1]}, // with no link that a command could replace
		ForwardEnv: append(p.user.variables(), p.config.ForwardEnv...),
	}
}

func (p *Profile) usersCodexHome() string {
	if p.userHome == "" {
		return os.Getenv("CODEX_HOME")
	}
	return cmp.Or(os.Getenv("CODEX_HOME"), filepath.Join(p.userHome, ".codex"))
}

// expand replaces a leading ~ with the user's home directory.
func (p *Profile) expand(path string) string {
	if rest, ok := strings.CutPrefix(path, "~"); ok && p.userHome != "" && (rest == "" || os.IsPathSeparator(rest[0])) {
		return p.userHome + rest
	}
	return path
}

// makeDirs makes dir with the children named, and returns its real path.
func makeDirs(dir string, children ...string) (string, error) {
	for _, child := range children {
		if err := os.MkdirAll(filepath.Join(dir, child), 0o700); err != nil {
			return "", err
		}
	}
	if dir = realPath(dir); isPattern(dir) {
		return "", fmt.Errorf("%s %s", dir, patternFault)
	}
	return dir, nil
}

// userConfig is what must be known of the config.toml in the Codex home.
type userConfig struct {
	Instructions string `toml:"developer_instructions"`
	SQLiteHome   string `toml:"sqlite_home"`
	LogDir       string `toml:"log_dir"`
	Providers    map[string]struct {
		Key     string            `toml:"env_key"`
		Headers map[string]string `toml:"env_http_headers"`
	} `toml:"model_providers"`
	Servers map[string]struct {
		Key       string            `toml:"bearer_token_env_var"`
		Headers   map[string]string `toml:"env_http_headers"`
		Variables []any             `toml:"env_vars"` // names, or tables for remote servers
	} `toml:"mcp_servers"`
}

func readUserConfig(path string) (config userConfig, err error) {
	raw, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return config, nil
	}
	if err == nil {
		raw, err = schema.Text(raw)
	}
	if err == nil {
		err = toml.Unmarshal(raw, &config)
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		row, _ := bad.Position()
		return config, fmt.Errorf("%s: line %d: %w", path, row, err)
	} else if err != nil {
		return config, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
}

// variables returns the names of those that the configuration tells Codex to read.
func (c userConfig) variables() (names []string) {
	for _, provider := range c.Providers {
		names = slices.AppendSeq(append(names, provider.Key), maps.Values(provider.Headers))
	}
	for _, server := range c.Servers {
		names = slices.AppendSeq(append(names, server.Key), maps.Values(server.Headers))
		for _, variable := range server.Variables {
			name, _ := variable.(string)
			names = append(names, name)
		}
	}
	return trimmed(names)
}
