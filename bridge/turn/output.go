package turn

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/turnbridge/turnbridge/schema"
)

// OutputSchema checks a final answer.
type OutputSchema struct{ schema *jsonschema.Schema }

// CompileOutputSchema reads a job's output_schema. References to anything
// outside it are refused, not fetched.
func CompileOutputSchema(raw json.RawMessage) (*OutputSchema, *schema.Error) {
	const name = "urn:turnbridge:output_schema"
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	doc, err := jsonschema.UnmarshalJSON(bytes.NewReader(raw))
	if err == nil {
		err = compiler.AddResource(name, doc)
	}
	var compiled *jsonschema.Schema
	if err == nil {
		compiled, err = compiler.Compile(name)
	}
	if err != nil {
		return nil, schema.Errorf(schema.CodeInvalidJob, "output_schema: %.1000s", oneLine(err))
	}
	return &OutputSchema{compiled}, nil
}

// Parse returns the answer as JSON, if it satisfies the schema.
func (o *OutputSchema) Parse(answer string) (json.RawMessage, *schema.Error) {
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(answer))
	if err != nil {
		return nil, schema.Errorf(schema.CodeInvalidOutput, "the answer is not JSON: %v", err)
	}
	if err := o.schema.Validate(value); err != nil {
		return nil, schema.Errorf(schema.CodeInvalidOutput, "the answer breaks output_schema: %.1000s", oneLine(err))
	}
	return json.RawMessage(strings.TrimSpace(answer)), nil
}

func oneLine(err error) string { return strings.Join(strings.Fields(err.Error()), " ") }
