package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
	"github.com/turnbridge/turnbridge/schema"
)

// readFile returns the bytes of a file, or of standard input for "-".
func (a *app) readFile(ctx context.Context, path string, limit int64) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() { // A pipe's read cannot be cancelled, so on Ctrl-C this ends with the process.
		f, err := a.stdin, error(nil)
		if path != "-" {
			if f, err = os.Open(path); err != nil {
				done <- err
				return
			}
			defer f.Close()
		}
		if data, err = io.ReadAll(io.LimitReader(f, limit+1)); int64(len(data)) > limit {
			err = fmt.Errorf("%s is larger than %d MiB", sourceName(path), limit>>20)
		}
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-done:
		if err != nil {
			return nil, exitError{exitUsage, err}
		}
		return data, nil
	}
}

// readText is readFile for text, as editors save it.
func (a *app) readText(ctx context.Context, path string, limit int64) (string, error) {
	raw, err := a.readFile(ctx, path, limit)
	if err != nil {
		return "", err
	}
	text, err := schema.Text(raw)
	if err != nil || bytes.ContainsRune(text, 0) {
		return "", usagef("%s is not UTF-8 text; save it as UTF-8", sourceName(path))
	}
	// Unlike a Replacer, these copy a large batch only if it has a carriage return.
	return strings.ReplaceAll(strings.ReplaceAll(string(text), "\r\n", "\n"), "\r", "\n"), nil
}

func sourceName(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// text returns a prompt or message: the arguments, the file, or else what is
// piped in. A last argument of "-" adds standard input to the others.
func (a *app) text(ctx context.Context, what string, args []string, file string) (string, error) {
	if n := len(args); n > 0 && file != "" {
		return "", usagef("give the %s as arguments or with --file, not both", what)
	} else if n > 0 && args[n-1] == "-" {
		args, file = args[:n-1], "-"
	} else if n == 0 && file == "" && !view.IsTerminal(a.stdin) {
		file = "-"
	}
	text := strings.Join(args, " ")
	if file != "" {
		more, err := a.readText(ctx, file, schema.MaxBody)
		if err != nil {
			return "", err
		}
		text = strings.Trim(text+"\n\n"+more, "\n")
	}
	if strings.TrimSpace(text) == "" {
		return "", usagef("the %s is empty: give it as arguments, with --file, or on standard input", what)
	}
	return text, nil
}
