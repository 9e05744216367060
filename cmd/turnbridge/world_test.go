//go:build unix

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

const patience = 2 * time.Minute

// world is a user's machine: a home, a project, the real Codex and a scripted model.
type world struct {
	t     *testing.T
	bin   string
	model *model.Server
	root  string
	dir   string // the current directory
	env   []string
	stdin string
}

func newWorld(t *testing.T, overrides ...string) world {
	t.Parallel()
	w := world{t: t, bin: rig.Build(t, "./cmd/turnbridge"), model: rig.Model(t), root: rig.Dir(t)}
	w.env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + w.mkdir("home"), "TERM=xterm", "NO_COLOR=1", "GORACE=atexit_sleep_ms=0",
		"TURNBRIDGE_LISTEN=127.0.0.1:0", "TURNBRIDGE_STATE_DIR=" + w.path("state"),
		"TURNBRIDGE_CODEX_BIN=" + rig.Codex(t).Native, "TURNBRIDGE_CODEX_HOME=" + rig.Home(t, w.model, overrides...),
	}
	return w.in("project")
}

func (w world) path(name string) string { return filepath.Join(w.root, name) }

func (w world) mkdir(name string) string {
	w.must(os.MkdirAll(w.path(name), 0o755))
	return w.path(name)
}

func (w world) write(name, content string) string {
	w.must(os.WriteFile(w.path(name), []byte(content), 0o600))
	return w.path(name)
}

func (w world) exists(name string) bool {
	_, err := os.Stat(w.path(name))
	return err == nil
}

func (w world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w world) in(dir string) world       { w.dir = w.mkdir(dir); return w }
func (w world) with(vars ...string) world { w.env = slices.Concat(w.env, vars); return w }
func (w world) piped(text string) world   { w.stdin = text; return w }

// output collects what a process writes, and wakes those who wait for it.
type output struct {
	mu      sync.Mutex
	text    bytes.Buffer
	changed chan struct{}
}

func newOutput() *output { return &output{changed: make(chan struct{}, 1)} }

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case o.changed <- struct{}{}:
	default:
	}
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

type process struct {
	t        *testing.T
	cmd      *exec.Cmd
	out, err *output // one and the same at a terminal
	keys     *os.File
	done     chan struct{}
}

func (w world) process(name string, args ...string) *process {
	p := &process{t: w.t, cmd: exec.Command(name, args...), out: newOutput(), err: newOutput(), done: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env = w.dir, w.env
	return p
}

func (p *process) reap(rest func()) *process {
	go func() {
		defer close(p.done)
		rest()
		_ = p.cmd.Wait()
	}()
	p.t.Cleanup(func() {
		for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGINT} {
			_ = p.cmd.Process.Signal(signal)
		}
		select {
		case <-p.done:
		case <-time.After(patience):
			_ = p.cmd.Process.Kill()
			p.t.Errorf("%q did not stop", p.cmd.Args)
		}
		if strings.Contains(p.err.String(), "DATA RACE") {
			p.t.Error(p.err)
		}
	})
	return p
}

func (w world) spawn(name string, args ...string) *process {
	p := w.process(name, args...)
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = strings.NewReader(w.stdin), p.out, p.err
	w.must(p.cmd.Start())
	return p.reap(func() {})
}

func (w world) start(args ...string) *process { return w.spawn(w.bin, args...) }

// terminal starts a shell command line, in which $0 is the binary, at a terminal.
func (w world) terminal(line string) *process {
	p := w.process("/bin/sh", "-c", line, w.bin)
	var err error
	p.keys, err = pty.StartWithSize(p.cmd, &pty.Winsize{Rows: 50, Cols: 200})
	w.must(err)
	w.t.Cleanup(func() { _ = p.keys.Close() })
	p.err = p.out
	return p.reap(func() { _, _ = io.Copy(p.out, p.keys) })
}

// run runs a command to its end, which must have this exit code.
func (w world) run(code int, args ...string) *process {
	w.t.Helper()
	return w.start(args...).exits(code)
}

func (w world) serve() *process {
	w.t.Helper()
	p := w.start("serve")
	p.await(p.err, `"msg":"serving"`)
	return p
}

func (p *process) fail(format string, args ...any) {
	p.t.Helper()
	p.t.Fatalf("%.200q: "+format+"\n--- stdout\n%.4000s\n--- stderr\n%.4000s", slices.Concat([]any{p.cmd.Args[1:]}, args, []any{p.out, p.err})...)
}

// await waits for output that matches, and returns the pattern's last group.
func (p *process) await(o *output, pattern string) string {
	p.t.Helper()
	re, limit := regexp.MustCompile(pattern), time.After(patience)
	for ended := false; ; {
		if m := re.FindStringSubmatch(o.String()); m != nil {
			return m[len(m)-1]
		} else if ended {
			p.fail("never printed %q", pattern)
		}
		select {
		case <-o.changed:
		case <-p.done:
			ended = true
		case <-limit:
			ended = true
		}
	}
}

func (p *process) exits(code int) *process {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.fail("did not exit")
	}
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.fail("exit code %d, want %d", got, code)
	}
	return p
}

// says checks that each text is in the output, or is not if it starts with "!".
func (p *process) says(texts ...string) *process {
	p.t.Helper()
	for _, text := range texts {
		text, absent := strings.CutPrefix(text, "!")
		if strings.Contains(p.out.String()+p.err.String(), text) == absent {
			p.fail("%q: present is %v", text, absent)
		}
	}
	return p
}

func (p *process) prints(stdout string) *process {
	p.t.Helper()
	if p.out.String() != stdout {
		p.fail("standard output is not %q", stdout)
	}
	return p
}

func (p *process) press(keys string) {
	p.t.Helper()
	if _, err := p.keys.WriteString(keys); err != nil {
		p.fail("%v", err)
	}
}

func (p *process) signal(signal os.Signal) *process {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.fail("%v", err)
	}
	return p
}

func lines[T any](p *process) (all []T) {
	p.t.Helper()
	for dec := json.NewDecoder(strings.NewReader(p.out.String())); ; {
		var value T
		if err := dec.Decode(&value); errors.Is(err, io.EOF) {
			return all
		} else if err != nil {
			p.fail("%v", err)
		}
		all = append(all, value)
	}
}

// recall answers with every prompt that the thread has had.
func recall(req *model.Request, r *model.Reply) { r.Say(strings.Join(req.UserTexts(), "|")) }

// working is a model call that has begun and does not end.
var working = model.All(model.Partial("thinking hard"), model.Hang)
