// Package profile configures Codex so that it is safe with no settings: the
// process's command line and environment, and each thread's permissions,
// credentials and instructions. It never edits the user's own configuration.
package profile

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// Config says which Codex to run and with whose credentials. Only StateDir is required.
type Config struct {
	Bin      string // unset: codex on PATH
	Home     string // unset: the user's Codex home, or a private one if a provider is set
	StateDir string // the worker's; hidden from the agent's commands

	// ProviderURL is a Responses API to use instead of Codex's own login and
	// configuration. ProviderKey is its bearer token; or else TokenCommand, a
	// shell command, prints one for each job.
	ProviderURL  string
	ProviderKey  string
	TokenCommand string

	// ForwardEnv names variables of the worker's that Codex gets. The agent's commands do not.
	ForwardEnv []string
	// Trusted lists the directories and repository names whose .codex/config.toml may load.
	Trusted []string
	// Secrets lists more files to hide from commands, such as NATS credentials and TLS keys.
	Secrets []string
	// Programs lists, by their real paths, more that run outside the sandbox. No command may replace one.
	Programs []string
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// normalize trims what people type, and refuses what cannot work. Its errors
// quote no value, since any of them may be a secret put in the wrong setting.
func (c *Config) normalize() error {
	c.ProviderURL, c.ProviderKey = strings.TrimSpace(c.ProviderURL), strings.TrimSpace(c.ProviderKey)
	c.TokenCommand = strings.TrimSpace(c.TokenCommand)
	c.ForwardEnv, c.Trusted, c.Secrets = trimmed(c.ForwardEnv), trimmed(c.Trusted), trimmed(c.Secrets)
	for i, name := range c.ForwardEnv {
		if !variableName.MatchString(name) {
			return fmt.Errorf("FORWARD_ENV: entry %d is not the name of a variable; give names alone, separated by commas", i+1)
		}
	}
	u, err := url.Parse(c.ProviderURL)
	switch {
	case c.StateDir == "":
		return errors.New("STATE_DIR: is required")
	case c.ProviderKey != "" && c.TokenCommand != "":
		return errors.New("PROVIDER_KEY: cannot be set together with TOKEN_COMMAND")
	case c.ProviderURL == "" && c.ProviderKey+c.TokenCommand != "":
		return errors.New("PROVIDER_URL: is required with PROVIDER_KEY or TOKEN_COMMAND")
	case c.ProviderURL == "":
		return nil
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return errors.New("PROVIDER_URL: must be an http or https URL, such as https://api.openai.com/v1")
	case u.User != nil || u.RawQuery != "":
		// Codex quotes the URL in its errors, which are published.
		return errors.New("PROVIDER_URL: must have no user, password or query; put the key in PROVIDER_KEY")
	case c.ProviderKey != "" && !isToken(c.ProviderKey):
		return errors.New("PROVIDER_KEY: must be one word of printable ASCII")
	}
	return nil
}

func trimmed(list []string) (kept []string) {
	for _, s := range list {
		if s = strings.TrimSpace(s); s != "" {
			kept = append(kept, s)
		}
	}
	return kept
}
