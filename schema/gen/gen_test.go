package main

import (
	"bytes"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/turnbridge/turnbridge/schema"
)

func committed(t *testing.T) []string {
	names, err := fs.Glob(schema.Files, "json/*")
	if err != nil || len(names) <= len(schema.Types) {
		t.Fatalf("found %d schemas: %v", len(names), err)
	}
	return names
}

func TestNoDrift(t *testing.T) {
	files, err := generate("..")
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range files {
		if got, _ := schema.Files.ReadFile(name); !bytes.Equal(got, want) {
			t.Errorf("schema/%s is out of date; run `make schema`", name)
		}
	}
	for _, name := range committed(t) {
		if files[name] == nil {
			t.Errorf("schema/%s is no longer generated; run `make schema`", name)
		}
	}
}

// Compiling a schema checks it against its metaschema.
func TestSchemasAreValid(t *testing.T) {
	compiler := jsonschema.NewCompiler()
	for _, name := range committed(t) {
		s, err := compiler.Compile(filepath.Join("..", name))
		if err != nil {
			t.Fatal(err)
		}
		_, input := inputs[strings.TrimSuffix(filepath.Base(name), ".json")]
		if closed := s.AdditionalProperties == false; closed != input {
			t.Errorf("%s: closed is %v; inputs are closed, and all else is open", name, closed)
		}
	}
}

const parse = `
const { Parser, fromFile } = require("@asyncapi/parser");
fromFile(new Parser(), process.argv[1]).parse().then(({ document, diagnostics }) => {
  for (const d of diagnostics) if (d.severity < 2) console.log(d.path.join("/"), d.message);
  for (const c of document?.channels() ?? []) if (c.address()) console.log(c.address());
});`

func TestAsyncAPIIsValidAndHasEverySubject(t *testing.T) {
	path, _ := filepath.Abs("../asyncapi.json")
	node := exec.CommandContext(t.Context(), "node", "-e", parse, path)
	node.Dir = "../../.tools/js"
	out, err := node.CombinedOutput()
	if err != nil {
		t.Fatalf("%v; `make tool-js` installs the parser\n%s", err, out)
	}
	want := map[string]bool{}
	for _, kind := range strings.Fields("turn steer mail cancel decide approval") {
		want["{prefix}."+kind+".{session}"] = true
	}
	for _, lookup := range strings.Fields("job session sessions approvals workers") {
		want["{prefix}.api."+lookup] = true
	}
	for name := range schema.Types {
		want["{prefix}.events.{session}."+string(name)] = true
	}
	for line := range strings.Lines(string(out)) {
		if line = strings.TrimSpace(line); !want[line] {
			t.Errorf("the parser says: %s", line)
		}
		delete(want, line)
	}
	if len(want) > 0 {
		t.Errorf("subjects are missing: %v", want)
	}
}
