package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/bridge/paths"
)

func TestBothBinariesAreThePinnedCodex(t *testing.T) {
	install := Codex(t)
	for _, bin := range []string{install.Wrapper, install.Native} {
		cmd := exec.Command(bin, "--version")
		cmd.Env = append(os.Environ(), "CODEX_HOME="+Dir(t))
		if out, err := cmd.Output(); err != nil || string(out) != "codex-cli "+CodexVersion+"\n" {
			t.Errorf("%s --version: %q, %v", bin, out, err)
		}
	}
}

func TestMissingCodexSaysHowToInstallIt(t *testing.T) {
	if _, err := findCodex(t.TempDir()); err == nil || !strings.Contains(err.Error(), "make test") {
		t.Fatalf("got %v", err)
	}
}

func TestDirIsPrivateToTheTest(t *testing.T) {
	var dir string
	t.Run("owner", func(t *testing.T) {
		dir = Dir(t)
		check(t, os.WriteFile(filepath.Join(dir, "f"), nil, 0o600))
		if _, err := findAbove(dir, ".git"); err == nil || paths.Inside(os.TempDir(), dir) {
			t.Errorf("%s is in a repository or the temporary directory", dir)
		}
	})
	if _, err := os.Stat(dir); !os.IsNotExist(err) {
		t.Errorf("%s outlived its test: %v", dir, err)
	}
}

func TestCompileReportsGosMessage(t *testing.T) {
	if _, err := Compile("./test/absent"); err == nil || !strings.Contains(err.Error(), "directory not found") {
		t.Fatalf("got %v", err)
	}
}

func TestValidate(t *testing.T) {
	for _, c := range []struct{ definition, json, complaint string }{
		{"TurnInterruptParams", `{"threadId":"a","turnId":"b"}`, ""},
		{"TurnInterruptParams", `{"threadId":"a"}`, "turnId"},
		{"CommandExecutionRequestApprovalResponse", `{"decision":"accept"}`, ""},
		{"CommandExecutionRequestApprovalResponse", `{"decision":"approved"}`, "/decision"},
		{"ClientRequest", `{`, "not a valid"},
		{"Absent", `{}`, `definition "Absent"`},
	} {
		err := Schema(t).Validate(c.definition, []byte(c.json))
		if (err == nil) != (c.complaint == "") || err != nil && !strings.Contains(err.Error(), c.complaint) {
			t.Errorf("%s %s: got %v, want %q", c.definition, c.json, err, c.complaint)
		}
	}
}
