package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/turnbridge/turnbridge/schema"
)

func load(t *testing.T, limits Limits, files map[string]string) (Roles, error) {
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return LoadRoles(dir, limits)
}

func TestRoleFilesAsPeopleSaveThem(t *testing.T) {
	const clean = `name = "reviewer"
description = "Reviews."
developer_instructions = """
Review.
Be brief."""
model = "m"
model_reasoning_effort = "High"
sandbox_mode = "Read-Only"
approval_policy = "never"
[sandbox_workspace_write]
network_access = true
`
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	got, err := load(t, open, map[string]string{
		"clean.toml": clean, "Windows.TOML": "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"), "wide.toml": wide,
		"README.md": "Not a role.", "._clean.toml": "\x00\x05",
	})
	role := Role{Instructions: "Review.\nBe brief.", Model: "m", Effort: "high", Mode: schema.ModeAuto, Sandbox: schema.ReadOnly, Network: new(true)}
	if want := (Roles{"clean": role, "windows": role, "wide": role}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadRoleFiles(t *testing.T) {
	for text, want := range map[string]string{
		`sandbox = "read-only"`:                          "sandbox: is not a key",
		"[sandbox_workspace_write]\nwritable_roots = []": "sandbox_workspace_write.writable_roots: is not a key",
		`sandbox_mode = "readonly"`:                      `sandbox_mode: "readonly" is not one of`,
		`sandbox_mode = ""`:                              `sandbox_mode: "" is not one of`,
		`sandbox_mode = "danger-full-access"`:            "sandbox_mode: danger-full-access is more than MAX_SANDBOX",
		`sandbox_workspace_write.network_access = true`:  "network_access: needs ALLOW_NETWORK",
		"\n":                              "is empty",
		`approval_policy = "untrusted"`:   "approval_policy:",
		`model_reasoning_effort = "hihg"`: "model_reasoning_effort:",
		"\nmodel = 5":                     `line 2, "model = 5"`,
		"model = \"a\"\nmodel = \"b\"":    "model",
		"developer_instructions = \"\"\"never closed\n": "line ",
		"model = \"caf\xe9\"":                           "is not UTF-8",
		"# " + strings.Repeat("x", maxRoleFile):         "at most",
	} {
		_, err := load(t, Limits{}, map[string]string{"bad.toml": text})
		if got := fmt.Sprint(err); !strings.Contains(got, "bad.toml: ") || !strings.Contains(got, want) {
			t.Errorf("%.50q: got %s, want %s", text, got, want)
		}
	}
}

func TestLoadRolesChecksLimitsAndDirectory(t *testing.T) {
	for want, limits := range map[string]Limits{
		"needs ALLOW_NETWORK": {MaxSandbox: schema.FullAccess},
		"MAX_SANDBOX:":        {MaxSandbox: "all"},
		"REVIEWER:":           {Reviewer: "me"},
		"must be positive":    {TurnTimeout: -1},
		"ROLES_DIR:":          {},
	} {
		if _, err := LoadRoles(filepath.Join(t.TempDir(), "missing"), limits); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
