package codex

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

func init() {
	// An owner starts the server at args[0], feeds it for as long as it can, and is killed by its test.
	roles["owner"] = func(args []string) {
		s := NewSupervisor(Command{Path: args[0], Watchdog: testWatchdog(), ForwardEnv: []string{"MARK"}}, Options{})
		lease, _ := time.ParseDuration(args[1])
		_, err := s.Client(context.Background())
		for s.Feed(lease); err == nil; s.Feed(lease) {
			fmt.Println("fed")
			time.Sleep(50 * time.Millisecond)
		}
		panic(err)
	}
}

// stray starts a child, one in a session of its own, and one whose parent is gone as well.
const stray = "sleep 600 & setsid sleep 600 & (setsid sleep 600 &) ;"

// shellServer is an app-server that runs one script before its handshake and another after.
type shellServer struct {
	Command
	mark string
}

func newShellServer(t *testing.T, before, after string) shellServer {
	s := shellServer{mark: "MARK=" + rand.Text()}
	s.Command = Command{Path: filepath.Join(t.TempDir(), "codex"), Env: []string{s.mark}, Watchdog: testWatchdog()}
	script := fmt.Sprintf("#!/bin/sh\n%s\nread line\nprintf '%%s' '%s'\n%s\n", before, greeting(MinVersion), after)
	syscall.ForkLock.RLock() // A child forked meanwhile would keep the file open for writing, and so unfit to run.
	defer syscall.ForkLock.RUnlock()
	assert.OK(t, os.WriteFile(s.Path, []byte(script), 0o700))
	t.Cleanup(func() { new(plainTree).killMarked(s.mark) })
	return s
}

// marked lists the living processes that have a variable, and whose command line begins as given.
func marked(variable, command string) (pids []int) {
	for pid := range parents() {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if bytes.HasPrefix(line, []byte(command)) && bytes.Contains(environment(pid), []byte(variable)) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (s shellServer) awaitStrays(t *testing.T, n int) {
	t.Helper()
	assert.Eventually(t, "the children run", func() bool { return len(marked(s.mark, "sleep")) >= n })
}

func (s shellServer) wantGone(t *testing.T) {
	t.Helper()
	wantEqual(t, marked(s.mark, ""), nil)
}

func (s shellServer) supervise(t *testing.T) (*Supervisor, *Client) {
	sup := NewSupervisor(s.Command, Options{})
	t.Cleanup(func() { _ = sup.Close() })
	c, err := sup.Client(testContext(t))
	assert.OK(t, err)
	return sup, c
}

func exitError(t *testing.T, err error) ExitError {
	t.Helper()
	exit, ok := errors.AsType[*ExitError](err)
	if !ok || !errors.Is(err, ErrClosed) {
		t.Fatalf("got %v, want an ExitError", err)
	}
	return *exit
}

const serveUntilEOF = "while read line; do :; done"

func TestFind(t *testing.T) {
	install := rig.Codex(t)
	for name, want := range map[string]string{install.Wrapper: install.Native, install.Native: install.Native, "/bin/sh": "/bin/sh"} {
		got, err := Find(name)
		assert.OK(t, err)
		wantEqual(t, got, want)
	}
	wantErr(t, errorOf(Spawn(t.Context(), Command{Path: filepath.Join(t.TempDir(), "codex")}, Options{})), ErrNotInstalled)
}

func TestServerGetsOnlyWhatIsAllowed(t *testing.T) {
	t.Setenv("A_SECRET", "1")
	t.Setenv("FORWARDED", "2")
	s := newShellServer(t, `echo "$* [$A_SECRET] $FORWARDED $CODEX_HOME" >&2; ls /proc/$$/fd/[34] >&2 2>/dev/null; exit 0`, "") // Nor the watchdog's pipes.
	s.ForwardEnv, s.Home, s.Config = []string{"FORWARDED"}, "/h", []string{`a="b c"`}
	wantEqual(t, exitError(t, errorOf(Spawn(testContext(t), s.Command, Options{}))).Stderr,
		`app-server -c thread_unload_delay_secs=0 -c a="b c" [] 2 /h`)
}

func TestExitIsReportedWithTheEndOfStderr(t *testing.T) {
	t.Parallel()
	for _, watchdog := range [][]string{nil, testWatchdog()} {
		s := newShellServer(t, `seq 100000 >&2; printf '\033[31mno login\033[0m\n' >&2; exit 3`, "")
		s.Watchdog = watchdog
		exit := exitError(t, errorOf(Spawn(testContext(t), s.Command, Options{})))
		if exit.Code != 3 || len(exit.Stderr) > stderrTail || !strings.HasSuffix(exit.Error(), "100000\nno login") {
			t.Fatalf("got %v", &exit)
		}

		s = newShellServer(t, "sleep 600 &", `read line; read line; echo '{"method":"thread/closed","params":{"threadId":"t"}}'; kill -9 $$`)
		s.Watchdog = watchdog
		sup, c := s.supervise(t)
		f := subscribe(t, c, "t")
		wantEqual(t, exitError(t, c.Interrupt(testContext(t), "t", "")).Signal, "killed")
		f.until(ThreadClosed)
		exitError(t, f.end())
		assert.Eventually(t, "its child is gone", func() bool { return marked(s.mark, "") == nil })
		next, err := sup.Client(testContext(t))
		assert.OK(t, err)
		wantEqual(t, next != c, true)
	}
}

func TestCloseEscalatesAndLeavesNothing(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ script, end string }{
		"input": {serveUntilEOF + "; exit 4", "codex exited with status 4"},
		"term":  {"exec sleep 600", "codex was ended by a signal (terminated)"},
		"kill":  {"trap '' TERM; exec sleep 600", "codex was ended by a signal (killed)"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			watched, plain := newShellServer(t, stray, test.script), newShellServer(t, "sleep 600 & setsid sleep 600 &", test.script)
			plain.Watchdog = nil
			var closed []<-chan error
			for _, s := range []shellServer{watched, plain} {
				_, c := s.supervise(t)
				s.awaitStrays(t, 2)
				closed = append(closed, background(func() error { return errors.Join(c.Close(), c.proc.exit) }))
			}
			for _, done := range closed {
				wantEqual(t, receive(t, done).Error(), test.end)
			}
			watched.wantGone(t)
			plain.wantGone(t)
		})
	}
}

func TestNothingOutlivesTheOwner(t *testing.T) {
	t.Parallel()
	for signal, lease := range map[syscall.Signal]string{syscall.SIGKILL: "1h", syscall.SIGSTOP: "3s"} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			s := newShellServer(t, stray, "exec sleep 600")
			owner := exec.Command(testWatchdog()[0], "owner", s.Path, lease)
			owner.Env = append(os.Environ(), s.mark)
			out, err := owner.StdoutPipe()
			assert.OK(t, err)
			assert.OK(t, owner.Start())
			defer func() { _, _ = owner.Process.Kill(), owner.Wait() }()
			assert.OK(t, errorOf(out.Read(make([]byte, 1))))
			s.awaitStrays(t, 4)
			assert.OK(t, owner.Process.Signal(signal))
			assert.Eventually(t, "only the owner is left", func() bool {
				return !slices.ContainsFunc(marked(s.mark, ""), func(pid int) bool { return pid != owner.Process.Pid })
			})
		})
	}
}

func TestDeadlineKillsAndIsInherited(t *testing.T) {
	t.Parallel()
	for _, watchdog := range [][]string{nil, testWatchdog()} {
		s := newShellServer(t, "setsid sleep 600 &", serveUntilEOF)
		s.Watchdog = watchdog
		sup, c := s.supervise(t)
		s.awaitStrays(t, 1)
		sup.Feed(time.Hour)
		sup.Feed(0)
		receive(t, c.Done())
		wantEqual(t, exitError(t, c.Err()).Expired, true)
		s.wantGone(t)
		wantEqual(t, exitError(t, errorOf(sup.Client(testContext(t)))).Expired, true)

		sup.Feed(200 * time.Millisecond)
		wantEqual(t, exitError(t, sup.Run(testContext(t), Program{Argv: []string{"sleep", "600"}})).Expired, true)
		sup.Feed(time.Hour)
		assert.OK(t, errorOf(sup.Client(testContext(t))))
	}
}

func TestRetireAndKill(t *testing.T) {
	t.Parallel()
	s := newShellServer(t, stray, serveUntilEOF)
	sup, first := s.supervise(t)
	replace := func(old *Client, grace time.Duration) (*Client, *feed) {
		f := subscribe(t, old, "t")
		sup.Retire(old, grace)
		fresh, err := sup.Client(testContext(t))
		assert.OK(t, err)
		wantEqual(t, fresh != old, true)
		return fresh, f
	}
	second, f := replace(first, time.Hour)
	assert.OK(t, first.Err())
	f.Close()
	receive(t, first.Done())

	third, f := replace(second, 10*time.Millisecond)
	exitError(t, f.end())

	fourth, _ := replace(third, time.Hour)
	ran := background(func() error {
		return sup.Run(testContext(t), Program{Argv: []string{"sh", "-c", stray + "wait"}, Env: append(Environ(), s.mark)})
	})
	s.awaitStrays(t, 9)
	sup.Kill()
	s.wantGone(t)
	for _, err := range []error{third.Err(), fourth.Err(), receive(t, ran)} {
		wantEqual(t, exitError(t, err).Signal, "killed")
	}
	assert.OK(t, errorOf(sup.Client(testContext(t))))
	assert.OK(t, sup.Close())
	s.wantGone(t)
	wantErr(t, errorOf(sup.Client(testContext(t))), ErrClosed)
}

func TestCrashLoopBacksOff(t *testing.T) {
	t.Parallel()
	sup := NewSupervisor(newShellServer(t, "exit 1", "").Command, Options{})
	defer sup.Close()
	began := time.Now()
	for range 5 {
		wantEqual(t, exitError(t, errorOf(sup.Client(testContext(t)))).Code, 1)
	}
	wantEqual(t, time.Since(began) >= (1+2+4)*firstBackoff, true)
}

func TestRun(t *testing.T) {
	t.Parallel()
	s := newShellServer(t, "", "")
	sup := NewSupervisor(s.Command, Options{})
	defer sup.Close()
	var output bytes.Buffer
	program := Program{Argv: []string{"sh", "-c", stray + "pwd; echo err >&2"}, Dir: "/", Env: append(Environ(), s.mark), Output: &output}
	assert.OK(t, sup.Run(testContext(t), program))
	wantEqual(t, output.String(), "/\nerr\n")
	s.wantGone(t)

	wantEqual(t, exitError(t, sup.Run(testContext(t), Program{Argv: []string{"sh", "-c", "echo why; exit 5"}})), ExitError{Program: "sh", Code: 5, Stderr: "why"})
	wantErr(t, sup.Run(testContext(t), Program{Argv: []string{"no such program"}}), exec.ErrNotFound)

	ctx, cancel := context.WithCancel(t.Context())
	program.Argv[2] = stray + "wait"
	ran := background(func() error { return sup.Run(ctx, program) })
	s.awaitStrays(t, 3)
	cancel()
	wantErr(t, receive(t, ran), context.Canceled)
	s.wantGone(t)
}

func TestRealHaltLeavesNoCommand(t *testing.T) {
	l := newLive(t, spawnReal, `shell_environment_policy.inherit = "core"`)
	mark := func(f *feed) string { return "CODEX_THREAD_ID=" + f.ThreadID() }
	bystander := l.thread()
	l.start(bystander, "stand by", model.Exec("sleep 600"), model.Hang)
	assert.Eventually(t, "the bystander runs", func() bool { return marked(mark(bystander), "sleep") != nil })

	approved := l.thread()
	l.start(approved, "detach", model.Escalate(stray+"wait", "why"), model.Hang)
	approved.until(Requested).Request.Allow(Answer{})
	assert.Eventually(t, "the children run", func() bool { return len(marked(mark(approved), "sleep")) == 3 })
	halted := []*feed{approved}
	assert.OK(t, l.Halt(l.ctx, approved.ThreadID()))

	// Codex loses a command when the interrupt comes while the sandbox is being set up.
	for i := range 6 {
		f := l.thread()
		l.start(f, "race", model.Exec("sleep 600"), model.Hang)
		assert.Eventually(t, "the sandbox is starting", func() bool { return i == 0 || marked(mark(f), "") != nil })
		time.Sleep(time.Duration(i*i) * time.Millisecond)
		assert.OK(t, l.Halt(l.ctx, f.ThreadID()))
		halted = append(halted, f)
	}
	for _, f := range halted {
		wantEqual(t, f.until(TurnCompleted).Turn.Status, StatusInterrupted)
		wantEqual(t, marked(mark(f), "sleep"), nil)
	}
	terminals, err := l.ListTerminals(l.ctx, bystander.ThreadID())
	assert.OK(t, err)
	wantEqual(t, []int{len(terminals), len(marked(mark(bystander), "sleep"))}, []int{1, 1})
	l.Kill()
	wantEqual(t, marked(mark(bystander), ""), nil)
}
