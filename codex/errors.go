package codex

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
)

// Errors of the client itself. Match them with [errors.Is].
var (
	// ErrClosed matches every reason for which a connection, subscription or supervisor has ended.
	ErrClosed = errors.New("codex: closed")
	// ErrTimeout means that no reply came. Codex may still have acted on the call.
	ErrTimeout = errors.New("codex: no reply in time")
	// ErrOversize means that a reply was longer than [Options.MaxLine].
	ErrOversize = errors.New("codex: reply is too long")
	// ErrOverflow ends a subscription whose queue stayed full for [Options.Patience].
	ErrOverflow = errors.New("codex: events were not taken in time")
	// ErrSubscribed means that the thread already has an open subscription.
	ErrSubscribed = errors.New("codex: thread already has a subscription")
	// ErrNotInstalled means that there is no Codex executable.
	ErrNotInstalled = errors.New("codex: executable not found")
	// ErrVersion means that the server is older than [MinVersion].
	ErrVersion = errors.New("codex: version is too old")
	// ErrNoDaemon means that nothing answers at an endpoint.
	ErrNoDaemon = errors.New("codex: no app-server answers")
	// ErrUnauthorized means that an endpoint refused the capability token.
	ErrUnauthorized = errors.New("codex: the app-server refused the token")
)

// Refusals by Codex. An [*RPCError] matches them with [errors.Is].
var (
	ErrOverloaded     = errors.New("codex: server overloaded")
	ErrNoActiveTurn   = errors.New("codex: no active turn")
	ErrTurnMismatch   = errors.New("codex: another turn is active")
	ErrNotSteerable   = errors.New("codex: the active turn takes no input")
	ErrThreadNotFound = errors.New("codex: thread is unknown or not loaded")
	ErrBadThreadID    = errors.New("codex: malformed thread id")
	ErrNoRollout      = errors.New("codex: thread has no stored history")
	ErrActiveWriter   = errors.New("codex: another process has the thread open")
	ErrThreadClosing  = errors.New("codex: thread is closing")
	ErrInputTooLarge  = errors.New("codex: input is too large")
	ErrNoProvider     = errors.New("codex: the thread's model provider is not configured")
)

const (
	codeOverloaded     = -32001
	codeMethodNotFound = -32601
	codeInvalidParams  = -32602
)

// Nearly all of Codex's refusals share one code, so only their words tell them apart.
var (
	refusalByMessage = map[error]*regexp.Regexp{
		ErrNoActiveTurn:   regexp.MustCompile(`^no active turn`),
		ErrTurnMismatch:   regexp.MustCompile(`^expected active turn id`),
		ErrNotSteerable:   regexp.MustCompile(`^cannot steer|ActiveTurnNotSteerable`),
		ErrThreadNotFound: regexp.MustCompile(`^thread not (found|loaded)`),
		ErrBadThreadID:    regexp.MustCompile(`^invalid (thread|session) id`),
		ErrNoRollout:      regexp.MustCompile(`no rollout found|is not materialized yet`),
		ErrActiveWriter:   regexp.MustCompile(`already has an active writer`),
		ErrThreadClosing:  regexp.MustCompile(`^thread \S+ is closing`),
	}
	refusalByData = map[error]*regexp.Regexp{
		ErrNotSteerable:  regexp.MustCompile(`"activeTurnNotSteerable"`),
		ErrInputTooLarge: regexp.MustCompile(`"input_too_large"`),
		ErrNoProvider:    regexp.MustCompile(`"modelProviderNotConfigured"`),
	}
)

// RPCError is Codex's refusal of a call.
type RPCError struct {
	Method  string          `json:"-"`
	Code    int             `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

func (e *RPCError) Error() string { return fmt.Sprintf("codex: %s: %s", e.Method, e.Message) }

// Is matches the refusals, such as [ErrNoActiveTurn].
func (e *RPCError) Is(target error) bool {
	for refusal, words := range refusalByMessage {
		if refusal == target && words.MatchString(e.Message) { //nolint:errorlint // Is compares one level.
			return true
		}
	}
	for refusal, words := range refusalByData {
		if refusal == target && words.Match(e.Data) { //nolint:errorlint // Is compares one level.
			return true
		}
	}
	return target == ErrOverloaded && e.Code == codeOverloaded
}

// ExitError says how a process ended. It matches [ErrClosed].
type ExitError struct {
	Program string // The executable's base name.
	Code    int    // The exit status, or -1 after a signal.
	Signal  string // Such as "killed", when a signal ended it.
	Expired bool   // It was killed because the deadline of [Supervisor.Feed] passed.
	Stderr  string // The end of what it wrote there, without colour codes.
}

func (e *ExitError) Error() string {
	text := fmt.Sprintf("%s exited with status %d", e.Program, e.Code)
	switch {
	case e.Expired:
		text = e.Program + " was killed because its deadline passed"
	case e.Signal != "":
		text = fmt.Sprintf("%s was ended by a signal (%s)", e.Program, e.Signal)
	}
	if e.Stderr != "" {
		text += ": " + e.Stderr
	}
	return text
}

// Is matches [ErrClosed].
func (e *ExitError) Is(target error) bool { return target == ErrClosed }
