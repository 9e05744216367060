package codex

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

// Command says how to start an app-server. The zero value runs the codex on PATH with the user's own home.
type Command struct {
	// Path is the executable's name or path, given to [Find]. Default "codex".
	Path string
	// Home is CODEX_HOME. Default: as in this process's environment.
	Home string
	// Dir is the server's working directory. Default: this process's.
	Dir string
	// Config holds overrides of config.toml, each key=value with the value in TOML.
	Config []string
	// ForwardEnv names the variables to pass on beside those of [Environ].
	ForwardEnv []string
	// Env holds further variables, each NAME=value.
	Env []string
	// Watchdog is a command line that calls [RunWatchdog] with the arguments
	// appended to it. Without one, processes that have left Codex's tree are not
	// found, and nothing stops Codex while this process is frozen. Windows uses a job object instead.
	Watchdog []string
}

// Find returns the absolute path of the executable with this name or path, and
// for npm's wrapper that of the native binary behind it, which signals do reach.
func Find(name string) (string, error) {
	path, err := exec.LookPath(cmp.Or(name, "codex"))
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return "", fmt.Errorf("%w (install it with `npm install -g @openai/codex`): %w", ErrNotInstalled, err)
	}
	var pkg string
	if target, _ := filepath.EvalSymlinks(path); filepath.Base(target) == "codex.js" {
		pkg = filepath.Dir(filepath.Dir(target))
	} else if strings.EqualFold(filepath.Base(path), "codex.cmd") {
		pkg = filepath.Join(filepath.Dir(path), "node_modules", "@openai", "codex")
	} else {
		return path, nil
	}
	platform := "codex-" + strings.NewReplacer("windows", "win32", "amd64", "x64").Replace(runtime.GOOS+"-"+runtime.GOARCH)
	for _, dir := range []string{filepath.Join(pkg, "node_modules", "@openai", platform), filepath.Join(pkg, "..", platform)} {
		targets, _ := os.ReadDir(filepath.Join(dir, "vendor"))
		for _, target := range targets {
			if native, err := exec.LookPath(filepath.Join(dir, "vendor", target.Name(), "bin", "codex")); err == nil {
				return native, nil
			}
		}
	}
	return path, nil
}

// allowedEnv is what Codex needs to find its login, its tools and the network.
var allowedEnv = strings.Fields(`
	PATH HOME USER LOGNAME SHELL TERM TZ TMPDIR LANG LANGUAGE
	XDG_CONFIG_HOME XDG_DATA_HOME XDG_CACHE_HOME XDG_STATE_HOME XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS
	HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR
	CODEX_HOME CODEX_SQLITE_HOME CODEX_CA_CERTIFICATE
	SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT TEMP TMP USERNAME USERPROFILE HOMEDRIVE HOMEPATH
	APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES`)

// Environ returns the part of this process's environment that Codex is given:
// paths, locale, proxies and certificates, and the variables named. API keys are not among them unless named.
func Environ(forward ...string) []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !slices.Contains(allowedEnv, strings.ToUpper(name)) && !strings.HasPrefix(name, "LC_") && !slices.Contains(forward, name)
	})
}

// Spawn starts an app-server and connects to it over its standard input and
// output. The context limits only the start.
func Spawn(ctx context.Context, cmd Command, opts Options) (*Client, error) {
	return cmd.spawn(ctx, new(custody), opts)
}

func (cmd Command) spawn(ctx context.Context, keeper *custody, opts Options) (*Client, error) {
	path, err := Find(cmd.Path)
	if err != nil {
		return nil, err
	}
	// Without the first override, Unload would take a minute.
	program := Program{Argv: []string{path, "app-server", "-c", "thread_unload_delay_secs=0"}, Dir: cmd.Dir}
	for _, override := range cmd.Config {
		program.Argv = append(program.Argv, "-c", override)
	}
	program.Env = append(Environ(cmd.ForwardEnv...), cmd.Env...)
	if cmd.Home != "" {
		home, err := filepath.Abs(cmd.Home)
		if err != nil {
			return nil, fmt.Errorf("codex: home: %w", err)
		}
		program.Env = append(program.Env, "CODEX_HOME="+home)
	}

	theirIn, in, errIn := os.Pipe()
	out, theirOut, errOut := os.Pipe()
	var proc *process
	if err = cmp.Or(errIn, errOut); err == nil {
		growPipe(out)
		proc, err = keeper.start(program, cmd.Watchdog, &stdio{theirIn, theirOut, in})
	}
	closeAll(theirIn, theirOut)
	if err != nil {
		closeAll(in, out)
		return nil, err
	}
	began := time.Now()
	c, err := connect(ctx, pipes{out, in}, proc, opts)
	if errors.Is(err, ErrTimeout) && proc.exit.Stderr != "" {
		err = fmt.Errorf("%w: %s", err, proc.exit.Stderr)
	}
	if err == nil {
		c.opts.Logger.Debug("Codex started", "version", c.version, "pid", c.PID(), "took", time.Since(began))
	}
	return c, err
}

// pipes is the Transport to a child process.
type pipes struct{ from, to *os.File }

func (p pipes) Read(b []byte) (int, error)  { return p.from.Read(b) }
func (p pipes) Write(b []byte) (int, error) { return p.to.Write(b) }

func (p pipes) Close() error {
	closeAll(p.from, p.to)
	return nil
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close() // Safe on nil, and a second time.
	}
}
