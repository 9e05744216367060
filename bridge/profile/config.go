// Package profile configures Codex so that it is safe with no settings: the
// process's command line and environment, and each thread's permissions,
// credentials and instructions. It never edits the user's own configuration.
package profile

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

	// ForwardEnv names variables of the worker's that Codex and its commands get.
	ForwardEnv []string
	// Trusted lists the directories and repository names whose .codex/config.toml may load.
	Trusted []string
	// Secrets lists more files to hide from commands, such as NATS credentials and TLS keys.
	Secrets []string
}
