package workspace

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const (
	gitTimeout = 10 * time.Minute // for one fetch, checkout or save
	maxOutput  = 64 << 20
)

// Set by a git that runs turnbridge, as from a hook, these would point ours at its repository.
var repositoryEnv = []string{
	"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_NAMESPACE",
	"GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH", "GIT_SHALLOW_FILE",
}

// operatorEnv is the worker's environment without turnbridge's own settings and secrets.
func operatorEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		return strings.HasPrefix(name, "TURNBRIDGE_") || strings.HasPrefix(name, "NATS_") || slices.Contains(repositoryEnv, name)
	})
}

// withConfig adds keys and values to the git configuration that env carries.
func withConfig(env []string, pairs ...string) []string {
	n := 0
	for _, variable := range env {
		if count, ok := strings.CutPrefix(variable, "GIT_CONFIG_COUNT="); ok {
			n, _ = strconv.Atoi(count)
		}
	}
	for pair := range slices.Chunk(pairs, 2) {
		env = append(env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", n, pair[0]), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", n, pair[1]))
		n++
	}
	return append(env, fmt.Sprintf("GIT_CONFIG_COUNT=%d", n))
}

// git runs local commands on a git directory that the agent cannot write. They
// read no configuration but that directory's, so they know no filter, hook or
// driver to run.
type git struct {
	dir string // to run in
	env []string
}

func newGit(gitDir string) git {
	env := slices.DeleteFunc(operatorEnv(), func(variable string) bool { return strings.HasPrefix(strings.ToUpper(variable), "GIT_") })
	env = append(env, "GIT_DIR="+gitDir, "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_ATTR_NOSYSTEM=1", "LC_ALL=C")
	return git{dir: filepath.Dir(gitDir), env: withConfig(env, "core.excludesFile", os.DevNull, "core.attributesFile", os.DevNull)}
}

func (g git) with(env ...string) git { return git{dir: g.dir, env: slices.Concat(g.env, env)} }

func (g git) on(workTree string) git {
	g.dir = workTree
	return g.with("GIT_WORK_TREE=" + workTree)
}

func (g git) pipe(ctx context.Context, in io.Reader, out io.Writer, args ...string) error {
	cmd := exec.CommandContext(ctx, "git", args...)
	stderr := &capped{limit: 4 << 10}
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = g.dir, g.env, in, out, stderr, 10*time.Second
	if err := cmd.Run(); err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return fmt.Errorf("git %s: %w: %s", args[0], err, bytes.TrimSpace(stderr.data))
	}
	return nil
}

func (g git) run(ctx context.Context, args ...string) error { return g.pipe(ctx, nil, nil, args...) }

func (g git) output(ctx context.Context, args ...string) (string, error) {
	out := &capped{limit: maxOutput}
	err := g.pipe(ctx, nil, out, args...)
	if err == nil && len(out.data) == maxOutput {
		err = fmt.Errorf("git %s: its output is longer than %d MiB", args[0], maxOutput>>20)
	}
	return string(out.data), err
}

// fields runs a command that ends each field of its output with a zero byte.
func (g git) fields(ctx context.Context, args ...string) ([]string, error) {
	out, err := g.output(ctx, args...)
	fields := strings.Split(out, "\x00")
	return fields[:len(fields)-1], err
}

// capped keeps the start of what is written to it.
type capped struct {
	data  []byte
	limit int
}

func (c *capped) Write(p []byte) (int, error) {
	c.data = append(c.data, p[:min(len(p), c.limit-len(c.data))]...)
	return len(p), nil
}

func withLimit(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("it took more than %v", limit))
}

// lock excludes other goroutines and processes. The holder may delete the file.
func lock(ctx context.Context, path string) (unlock func(), err error) {
	ctx, cancel := withLimit(ctx, setupTimeout+3*gitTimeout)
	defer cancel()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	for {
		file := flock.New(path)
		if _, err := file.TryLockContext(ctx, 10*time.Millisecond); err != nil {
			return nil, fmt.Errorf("locking %s: %w", path, err)
		}
		held, _ := file.Stat()
		if named, err := os.Stat(path); err == nil && os.SameFile(held, named) {
			return func() { file.Close() }, nil
		}
		file.Close()
	}
}

func writeFiles(dir string, files map[string]string) error {
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}
