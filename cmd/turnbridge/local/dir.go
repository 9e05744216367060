// Package local owns the state directory and the NATS servers embedded in it.
package local

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Format is the version of the state directory's layout.
const Format = 1

const (
	formatFile  = "format"
	tokenFile   = "nats.token"
	addressFile = "nats.json"
	storeDir    = "nats"
	// ownerLock is held from a server's start to its end, and readyLock only
	// while addressFile is true, so a token never goes to a stale address.
	ownerLock = "nats.lock"
	readyLock = "ready.lock"

	poll = 20 * time.Millisecond
)

// Dir is a state directory.
type Dir string

func (d Dir) path(names ...string) string {
	return filepath.Join(append([]string{string(d)}, names...)...)
}

// Check refuses a directory that a newer turnbridge has written.
func (d Dir) Check() error {
	text, err := os.ReadFile(d.path(formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read the state directory: %w", err)
	}
	switch format, err := strconv.Atoi(strings.TrimSpace(string(text))); {
	case err != nil || format < 1:
		return fmt.Errorf("%s does not hold a format version; is %s a turnbridge state directory?", d.path(formatFile), d)
	case format > Format:
		return fmt.Errorf("the state directory %s has format %d, and this turnbridge knows only %d: upgrade turnbridge, or set TURNBRIDGE_STATE_DIR to another directory", d, format, Format)
	}
	return nil
}

// Prepare checks the directory, and makes it if it is new.
func (d Dir) Prepare() error {
	if err := d.Check(); err != nil || exists(d.path(formatFile)) {
		return err
	}
	err := os.MkdirAll(string(d), 0o700)
	if err == nil {
		err = d.write(formatFile, fmt.Appendln(nil, Format))
	}
	if err != nil {
		return fmt.Errorf("make the state directory (TURNBRIDGE_STATE_DIR): %w", err)
	}
	return nil
}

// write replaces a file at once, readable by its owner alone.
func (d Dir) write(name string, data []byte) error {
	f, err := os.CreateTemp(string(d), name+".*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), d.path(name))
}

// token returns the server's token, which lasts from one start to the next.
func (d Dir) token() (string, error) {
	token, err := d.readToken()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if token == "" {
		token = rand.Text()
	}
	return token, d.write(tokenFile, []byte(token+"\n"))
}

func (d Dir) readToken() (string, error) {
	token, err := os.ReadFile(d.path(tokenFile))
	return strings.TrimSpace(string(token)), err
}

// Address says where an embedded server is, and where its worker works.
type Address struct {
	Host      string `json:"host"` // with its port
	Workspace string `json:"workspace"`
	Attached  bool   `json:"attached,omitempty"` // its worker is a client of the user's own Codex
	PID       int    `json:"pid"`
	Token     string `json:"-"`
}

// URL is the server's address with its token, for other NATS tools.
func (a Address) URL() string {
	return (&url.URL{Scheme: "nats", User: url.User(a.Token), Host: a.Host}).String()
}

// ErrNoServer means that no server runs in the directory.
var ErrNoServer = errors.New("no local worker is running")

// Alive returns the address of the server that runs in the directory now.
func (d Dir) Alive() (Address, error) {
	if !d.held(readyLock) {
		return Address{}, ErrNoServer
	}
	a, err := d.readAddress()
	if err == nil {
		a.Token, err = d.readToken()
	}
	if err != nil {
		return a, fmt.Errorf("read the local worker's address: %w", err)
	}
	return a, nil
}

func (d Dir) readAddress() (a Address, err error) {
	text, err := os.ReadFile(d.path(addressFile))
	if err == nil {
		err = json.Unmarshal(text, &a)
	}
	return a, err
}

// Find is Alive, but it waits for a server that is starting or stopping.
func (d Dir) Find(ctx context.Context) (Address, error) {
	if err := d.Check(); err != nil {
		return Address{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for {
		a, err := d.Alive()
		if !errors.Is(err, ErrNoServer) || !d.held(ownerLock) {
			return a, err
		}
		select {
		case <-ctx.Done():
			return a, fmt.Errorf("wait for the server that is starting in %s: %w", d, ctx.Err())
		case <-time.After(poll):
		}
	}
}

// held reports whether a server holds the lock. The system frees it when the
// server's process ends, however that happens.
func (d Dir) held(name string) bool {
	lock := flock.New(d.path(name), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

// lock takes a lock, or returns nil if a server has it. It waits out the
// moment for which held takes it.
func (d Dir) lock(ctx context.Context, name string) (*flock.Flock, error) {
	wait, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	lock := flock.New(d.path(name))
	locked, err := lock.TryLockContext(wait, poll)
	switch {
	case locked:
		return lock, nil
	case wait.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, fmt.Errorf("lock the state directory: %w", err)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
