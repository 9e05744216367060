package rig

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"
)

// AppServer drives an app-server line by line, sharing no code with the product's
// client. Only the test's own goroutine may use it.
type AppServer struct {
	// Log holds every line read so far.
	Log []Line
	// Stdout is for a test that reads the stream by itself.
	Stdout *bufio.Reader

	t      testing.TB
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stderr bytes.Buffer
	calls  []string // methods, by id
}

// Line is one message from an app-server. Only Raw is set if it is not JSON.
type Line struct {
	ID     json.RawMessage
	Method string
	Params json.RawMessage
	Result json.RawMessage
	Error  struct{ Message string }

	Raw     []byte `json:"-"`
	ReplyTo string `json:"-"` // the method that a response answers
}

// StartAppServer starts and initializes `bin args... app-server` on a Codex home.
// It is killed when the test ends, or if it is silent for a minute when awaited.
func StartAppServer(t testing.TB, bin, home string, args ...string) *AppServer {
	t.Helper()
	s := &AppServer{t: t, cmd: exec.Command(bin, append(args, "app-server")...)}
	s.cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "CODEX_HOME=" + home, "GORACE=atexit_sleep_ms=0 halt_on_error=1"}
	s.cmd.Dir, s.cmd.Stderr, s.cmd.WaitDelay = home, &s.stderr, time.Second
	stdout, err := s.cmd.StdoutPipe()
	check(t, err)
	s.Stdout = bufio.NewReaderSize(stdout, 1<<20)
	s.stdin, err = s.cmd.StdinPipe()
	check(t, err)
	check(t, s.cmd.Start())
	t.Cleanup(func() { s.Stop(10 * time.Second) })
	s.Call("initialize", `{"clientInfo":{"name":"rig","version":"1"},"capabilities":{"experimentalApi":true}}`)
	s.write(`{"method":"initialized"}`)
	return s
}

// Stop closes the input, kills the process if it outlasts the grace, and returns
// its exit status (-1 if killed) and stderr. It is safe to call twice.
func (s *AppServer) Stop(grace time.Duration) (status int, stderr string) {
	if s.cmd.ProcessState == nil {
		defer s.killAfter(grace).Stop()
		_ = s.stdin.Close()
		_, _ = io.Copy(io.Discard, s.Stdout)
		_ = s.cmd.Wait()
	}
	return s.cmd.ProcessState.ExitCode(), s.stderr.String()
}

func (s *AppServer) killAfter(d time.Duration) *time.Timer {
	return time.AfterFunc(d, func() { _ = s.cmd.Process.Kill() })
}

func (s *AppServer) write(line string) {
	s.t.Helper()
	_, err := io.WriteString(s.stdin, line+"\n")
	check(s.t, err)
}

// Send sends a request whose params are JSON text, and returns its id.
func (s *AppServer) Send(method, params string) string {
	s.t.Helper()
	id := strconv.Itoa(len(s.calls))
	s.calls = append(s.calls, method)
	s.write(`{"id":` + id + `,"method":"` + method + `","params":` + params + `}`)
	return id
}

// Try sends a request and returns its response, which may be an error.
func (s *AppServer) Try(method, params string) Line {
	s.t.Helper()
	id := s.Send(method, params)
	return s.Until(func(l Line) bool { return l.Method == "" && string(l.ID) == id })
}

// Call sends a request that must succeed, and returns its result.
func (s *AppServer) Call(method, params string) json.RawMessage {
	s.t.Helper()
	l := s.Try(method, params)
	if l.Result == nil {
		s.t.Fatalf("%s: %s", method, l.Raw)
	}
	return l.Result
}

// Answer replies to a server request with a result in JSON text.
func (s *AppServer) Answer(request Line, result string) {
	s.t.Helper()
	s.write(`{"id":` + string(request.ID) + `,"result":` + result + `}`)
}

// Await reads on to the next notification or request with that method.
func (s *AppServer) Await(method string) Line {
	s.t.Helper()
	return s.Until(func(l Line) bool { return l.Method == method })
}

// Until reads on to the next line that matches.
func (s *AppServer) Until(match func(Line) bool) Line {
	s.t.Helper()
	defer s.killAfter(time.Minute).Stop()
	for {
		raw, err := s.Stdout.ReadBytes('\n')
		if err != nil {
			status, stderr := s.Stop(time.Second)
			for _, l := range s.Log[max(0, len(s.Log)-10):] {
				s.t.Logf("%.300s", l.Raw)
			}
			s.t.Fatalf("the app-server ended with status %d before the awaited line: %s", status, stderr)
		}
		l := Line{Raw: raw}
		_ = json.Unmarshal(raw, &l)
		if id, err := strconv.Atoi(string(l.ID)); err == nil && l.Method == "" && id < len(s.calls) {
			l.ReplyTo = s.calls[id]
		}
		if s.Log = append(s.Log, l); match(l) {
			return l
		}
	}
}

// StartThread calls thread/start and returns the thread's id.
func (s *AppServer) StartThread(params string) string {
	s.t.Helper()
	return Decode[struct{ Thread struct{ ID string } }](s.t, s.Call("thread/start", params)).Thread.ID
}

// StartTurn calls turn/start and returns the turn's id.
func (s *AppServer) StartTurn(thread, prompt string) string {
	s.t.Helper()
	result := s.Call("turn/start", `{"threadId":"`+thread+`","clientUserMessageId":"prompt","input":`+Input(prompt)+`}`)
	return Decode[struct{ Turn struct{ ID string } }](s.t, result).Turn.ID
}

// Turn is what turn/completed tells.
type Turn struct {
	Status string
	Items  []struct{ Text string }
	Error  struct {
		Message        string
		CodexErrorInfo json.RawMessage
	}
}

// Answer is the text of the turn's last message, or "".
func (t Turn) Answer() string {
	if len(t.Items) == 0 {
		return ""
	}
	return t.Items[len(t.Items)-1].Text
}

// AwaitTurn reads on to the next turn/completed.
func (s *AppServer) AwaitTurn() Turn {
	s.t.Helper()
	return Decode[struct{ Turn Turn }](s.t, s.Await("turn/completed").Params).Turn
}

// Input is a text as the input of a turn or a steer.
func Input(text string) string {
	quoted, _ := json.Marshal(text)
	return `[{"type":"text","text":` + string(quoted) + `}]`
}

// Decode unmarshals JSON or fails the test.
func Decode[T any](t testing.TB, data []byte) (v T) {
	t.Helper()
	check(t, json.Unmarshal(data, &v))
	return v
}
