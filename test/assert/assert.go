// Package assert holds the checks that many packages' tests share. Each ends the
// test when it fails. It imports nothing of the project's, so any test may use it.
package assert

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// patience is long so that a loaded machine fails no test.
const patience = 2 * time.Minute

// Must returns the value, and panics on an error: a call that takes another's
// two results has no room for a test.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// OK checks that there is no error.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal checks a value, which what may name.
func Equal[T comparable](t testing.TB, got, want T, what ...string) {
	t.Helper()
	if got != want {
		t.Fatalf("%sgot %.2000s, want %.2000s", strings.Join(append(what, ""), ": "), fmt.Sprint(got), fmt.Sprint(want))
	}
}

// Eventually polls for a state that no event announces.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("waited in vain: %s", what)
		}
	}
}
