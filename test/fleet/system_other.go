//go:build !linux

package fleet

import (
	"errors"
	"syscall"
)

// Supported says why this system cannot run a fleet, or nil.
func Supported() error {
	return errors.New("freezing processes, and finding those that are left, needs Linux")
}

func attributes() *syscall.SysProcAttr { return nil }

// Freeze needs Linux.
func (p *Process) Freeze() { panic(Supported()) }

// Thaw needs Linux.
func (p *Process) Thaw() { panic(Supported()) }

func running() []Running { panic(Supported()) }
