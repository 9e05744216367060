package conform

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/turnbridge/turnbridge/schema"
)

var compiled = struct {
	sync.Mutex
	byName map[string]*jsonschema.Schema
}{byName: map[string]*jsonschema.Schema{}}

// Validate checks JSON against a published schema, such as "job" or
// "turn.started". It is stricter than a reader: an undeclared field fails.
func Validate(name string, body []byte) error {
	s, err := load(name)
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(body))
	if err == nil {
		err = s.Validate(value)
	}
	if err != nil {
		return fmt.Errorf("it breaks schema/json/%s.json (run `make schema` if its type changed): %.600s", name, err.Error())
	}
	return nil
}

func load(name string) (*jsonschema.Schema, error) {
	compiled.Lock()
	defer compiled.Unlock()
	if s := compiled.byName[name]; s != nil {
		return s, nil
	}
	file, err := schema.Files.ReadFile("json/" + name + ".json")
	if err != nil {
		return nil, fmt.Errorf("it has no schema (run `make schema` if its type is new): %w", err)
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	closeObjects(document)
	compiler, url := jsonschema.NewCompiler(), "embedded:///"+name
	compiler.AssertFormat()
	if err := compiler.AddResource(url, document); err != nil {
		return nil, err
	}
	compiled.byName[name], err = compiler.Compile(url)
	return compiled.byName[name], err
}

func closeObjects(value any) {
	s, _ := value.(map[string]any)
	if s == nil {
		return
	}
	closeObjects(s["items"])
	if properties, ok := s["properties"].(map[string]any); ok {
		s["additionalProperties"] = false
		for _, property := range properties {
			closeObjects(property)
		}
	}
}
