package rig

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	schemaFile = "codex_app_server_protocol.schemas.json"
	schemaURL  = "urn:codex:app-server"
)

// Protocol is the app-server's JSON Schema, experimental parts included, as the
// pinned binary generates it. It is safe for concurrent use.
type Protocol struct {
	// Path is the schema bundle. Definitions are under definitions and definitions.v2.
	Path string

	mu       sync.Mutex
	compiler *jsonschema.Compiler
}

// LoadSchema generates the schema, or reads it from the cache under .tools.
func LoadSchema() (*Protocol, error) { return loadSchema() }

// Schema is LoadSchema for a test.
func Schema(t testing.TB) *Protocol {
	t.Helper()
	p, err := LoadSchema()
	check(t, err)
	return p
}

// Validate checks JSON against a named definition, such as "ClientRequest",
// "ServerNotification" or "ThreadStartResponse". Most definitions allow fields
// that they do not know.
func (p *Protocol) Validate(definition string, data []byte) error {
	schema, err := p.compile(definition)
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err == nil {
		err = schema.Validate(value)
	}
	if err != nil {
		return fmt.Errorf("not a valid %s: %.2000s: %w", definition, data, err)
	}
	return nil
}

func (p *Protocol) compile(definition string) (*jsonschema.Schema, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	schema, err := p.compiler.Compile(schemaURL + "#/definitions/v2/" + definition)
	if err != nil {
		schema, err = p.compiler.Compile(schemaURL + "#/definitions/" + definition)
	}
	if err != nil {
		return nil, fmt.Errorf("definition %q of Codex's schema: %w", definition, err)
	}
	return schema, nil
}

var loadSchema = sync.OnceValues(func() (*Protocol, error) {
	install, err := FindCodex()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(root, ".tools", "codex-schema-"+CodexVersion+".json")
	if _, err := os.Stat(path); err != nil {
		if err := generateSchema(install.Native, path); err != nil {
			return nil, err
		}
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	doc, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	p := &Protocol{Path: path, compiler: jsonschema.NewCompiler()}
	return p, p.compiler.AddResource(schemaURL, doc)
})

func generateSchema(codex, path string) error {
	dir, err := os.MkdirTemp(filepath.Dir(path), "schema-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	cmd := exec.Command(codex, "app-server", "generate-json-schema", "--experimental", "--out", dir)
	cmd.Env = append(os.Environ(), "CODEX_HOME="+dir)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("generate Codex's schema: %w\n%s", err, out)
	}
	return os.Rename(filepath.Join(dir, schemaFile), path)
}
