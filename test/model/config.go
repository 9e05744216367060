package model

import (
	"fmt"

	"github.com/pelletier/go-toml/v2"
)

// Name is the model that Config selects. Codex does not know it, so it sends one
// warning and offers plain function tools, which Exec, Escalate and Patch need.
const Name = "mock-model"

const baseConfig = `
model = %q
model_provider = "mock"
check_for_update_on_startup = false
allow_login_shell = false
analytics = { enabled = false }
features = { plugins = false, apps = false, remote_plugin = false }
model_providers.mock = { name = "mock", base_url = %q, wire_api = "responses", request_max_retries = 0, stream_max_retries = 0 }
`

// Config returns a config.toml that points Codex at this server, with retries
// off. Each override is a TOML document merged over it key by key, such as
// `model_providers.mock.stream_max_retries = 2`.
func (s *Server) Config(overrides ...string) (string, error) {
	config := map[string]any{}
	for _, text := range append([]string{fmt.Sprintf(baseConfig, Name, s.url)}, overrides...) {
		var layer map[string]any
		if err := toml.Unmarshal([]byte(text), &layer); err != nil {
			return "", fmt.Errorf("config override %q: %w", text, err)
		}
		merge(config, layer)
	}
	data, err := toml.Marshal(config)
	return string(data), err
}

func merge(base, layer map[string]any) {
	for key, value := range layer {
		old, wasTable := base[key].(map[string]any)
		table, isTable := value.(map[string]any)
		if wasTable && isTable {
			merge(old, table)
		} else {
			base[key] = value
		}
	}
}
