package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/turnbridge/turnbridge/bridge/profile"
	"github.com/turnbridge/turnbridge/codex"
)

// Codex starts Codex as a worker would, and checks its version, login and sandbox.
func Codex(ctx context.Context, config profile.Config) []Check {
	p, err := profile.New(config)
	if err != nil {
		return []Check{Fail("codex", err, "Correct the TURNBRIDGE_ setting or the file that is named.")}
	}
	server, err := codex.Spawn(ctx, p.Command(), codex.Options{})
	if err != nil {
		return []Check{Fail("codex", err, "Install Codex "+codex.MinVersion+" or later with `npm install -g @openai/codex`, or set TURNBRIDGE_CODEX_BIN.")}
	}
	if config.ProviderURL != "" {
		return examine(ctx, server, Pass("login", "not needed with TURNBRIDGE_PROVIDER_URL; the provider itself was not called"))
	}
	return examine(ctx, server, login(ctx, server))
}

// Attached makes the same checks of a running app-server, given how dialling it went.
func Attached(ctx context.Context, server *codex.Client, dialErr error) []Check {
	if dialErr != nil {
		return []Check{Fail("codex", dialErr, "Start `codex app-server --listen ADDRESS`, or correct TURNBRIDGE_CODEX_ENDPOINT and its token.")}
	}
	return examine(ctx, server, login(ctx, server))
}

func examine(ctx context.Context, server *codex.Client, login Check) []Check {
	defer server.Close()
	return []Check{Pass("codex", "version %s, home %s", server.Version(), server.Home()), login, sandbox(ctx, server)}
}

func login(ctx context.Context, server *codex.Client) Check {
	var result struct {
		Account  *struct{ Type string }
		Required bool `json:"requiresOpenaiAuth"`
	}
	err := server.Call(ctx, "account/read", struct{}{}, &result)
	switch {
	case err == nil && result.Account != nil:
		return Pass("login", "logged in (%s)", result.Account.Type)
	case err == nil && !result.Required:
		return Pass("login", "not needed by the provider in Codex's configuration")
	case err == nil:
		err = errors.New("not logged in")
	}
	return Fail("login", err, "Run `codex login` with CODEX_HOME="+server.Home()+", or set TURNBRIDGE_PROVIDER_URL and TURNBRIDGE_PROVIDER_KEY.")
}

type execParams struct {
	Command []string `json:"command"`
	Cwd     string   `json:"cwd"`
	Sandbox struct {
		Type string `json:"type"`
	} `json:"sandboxPolicy"`
}

// sandbox runs a command that must start, and must fail to write a file.
func sandbox(ctx context.Context, server *codex.Client) Check {
	mend := "Check that `codex sandbox` can run a command."
	if runtime.GOOS == "linux" {
		mend = "Codex's sandbox needs unprivileged user namespaces: allow them in sysctl and AppArmor, or in the container's seccomp profile."
	}
	dir, err := os.MkdirTemp("", "turnbridge-doctor-")
	if err != nil {
		return Fail("sandbox", err, "Set TMPDIR to a directory that this user can write.")
	}
	defer os.RemoveAll(dir)
	params := execParams{Command: []string{"/bin/sh", "-c", "echo started; echo x > written"}, Cwd: dir}
	if runtime.GOOS == "windows" {
		params.Command = []string{"cmd", "/c", "echo started& echo x > written"}
	}
	params.Sandbox.Type = "readOnly"
	var result struct{ Stdout, Stderr string }
	if err := server.Call(ctx, "command/exec", params, &result); err != nil {
		return Fail("sandbox", err, mend)
	}
	if !strings.Contains(result.Stdout, "started") {
		return Fail("sandbox", fmt.Errorf("a command did not start in it: %.500s", result.Stderr), mend)
	}
	if _, err := os.Stat(filepath.Join(dir, "written")); err == nil {
		return Fail("sandbox", errors.New("a read-only command wrote a file"), mend)
	}
	return Pass("sandbox", "a command started in it, and could not write")
}
