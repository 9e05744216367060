// Command gen writes the JSON Schema files and the AsyncAPI document from the
// Go types of package schema. It runs in that package's directory.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"log"
	"os"
	"path/filepath"
)

func main() {
	if err := write("."); err != nil {
		log.Fatal(err)
	}
}

func write(dir string) error {
	files, err := generate(dir)
	if err != nil {
		return err
	}
	old, err := filepath.Glob(filepath.Join(dir, "json", "*.json"))
	for _, path := range old {
		if files["json/"+filepath.Base(path)] == nil {
			err = errors.Join(err, os.Remove(path))
		}
	}
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	return err
}

// generate returns each file's content, by its path under dir.
func generate(dir string) (map[string][]byte, error) {
	src, err := readSource(dir)
	if err != nil {
		return nil, err
	}
	schemas, err := src.schemas()
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	add := func(name string, value any) {
		var out bytes.Buffer
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		err = errors.Join(err, encoder.Encode(value))
		files[name] = out.Bytes()
	}
	for name, s := range schemas {
		s.Schema, s.Title = dialect, name
		add("json/"+name+".json", s)
	}
	add("asyncapi.json", asyncAPI(schemas))
	return files, err
}
