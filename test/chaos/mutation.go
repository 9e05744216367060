package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/turnbridge/turnbridge/test/fleet"
	"github.com/turnbridge/turnbridge/test/rig"
)

// mutation is a bug that the compiler is shown in place of one line of the worker.
type mutation struct{ file, right, wrong string }

var mutations = map[string]mutation{
	"no-start-record":  {"bridge/attempt.go", "run.Live, run.Lost, run.Prompted = true,", "run.Live, run.Lost, run.Prompted = false,"},
	"allow-on-silence": {"bridge/approval/desk.go", "schema.Deny}, schema.CauseTimeout", "schema.Allow}, schema.CauseTimeout"},
	"no-mail-dedupe":   {"bridge/control.go", "if m.Named {", "if false {"},
	"no-job-dedupe":    {"bridge/queue.go", "if j.Named && !j.unique {", "if false {"},
}

func mutationNames() string { return strings.Join(slices.Sorted(maps.Keys(mutations)), ", ") }

func (m mutation) apply(root string) ([]byte, error) {
	source, err := os.ReadFile(filepath.Join(root, m.file))
	if err != nil {
		return nil, err
	}
	if n := strings.Count(string(source), m.right); n != 1 {
		return nil, fmt.Errorf("%s has %q %d times, so the mutation needs a new place", m.file, m.right, n)
	}
	return []byte(strings.Replace(string(source), m.right, m.wrong, 1)), nil
}

// buildWorker builds the worker, with the named mutation if there is a name.
func buildWorker(name string) (string, error) {
	var flags []string
	if rig.Race() {
		flags = append(flags, "-race")
	}
	if name != "" {
		path, err := writeOverlay(name)
		if err != nil {
			return "", err
		}
		flags = append(flags, "-overlay", path)
	}
	return rig.Compile(fleet.Package, flags...)
}

func writeOverlay(name string) (string, error) {
	m, known := mutations[name]
	if !known {
		return "", fmt.Errorf("-break: %q is not one of %s", name, mutationNames())
	}
	root, err := rig.FindRoot()
	if err != nil {
		return "", err
	}
	source, err := m.apply(root)
	if err != nil {
		return "", err
	}
	stem := filepath.Join(root, ".tools", "mutations", name)
	overlay, _ := json.Marshal(struct{ Replace map[string]string }{map[string]string{filepath.Join(root, m.file): stem + ".txt"}})
	return stem + ".json", errors.Join(
		os.MkdirAll(filepath.Dir(stem), 0o755), os.WriteFile(stem+".txt", source, 0o644), os.WriteFile(stem+".json", overlay, 0o644))
}
