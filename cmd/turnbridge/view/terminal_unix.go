//go:build !windows

package view

import (
	"os"

	"golang.org/x/sys/unix"
)

const keyboardPath = "/dev/tty"

func enableColor(*os.File) bool { return true }

// discardInput drops what has been typed at a terminal in raw mode.
func discardInput(f *os.File) error {
	fd := int(f.Fd())
	for buf := make([]byte, 4096); ; {
		var ready unix.FdSet
		ready.Set(fd)
		// Not poll, which does not work on terminals on macOS.
		n, err := unix.Select(fd+1, &ready, nil, nil, &unix.Timeval{})
		if err == unix.EINTR { //nolint:errorlint // a bare errno
			continue
		}
		if n == 0 || err != nil {
			return err
		}
		if _, err := f.Read(buf); err != nil {
			return err
		}
	}
}
