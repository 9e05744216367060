package workspace

import "golang.org/x/sys/unix"

// marks are shared locks on single bytes of an open directory. Every process
// sees them, they leave nothing in the workspace, and they end with their holder.
type marks int

func openMarks(dir string) (marks, error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	return marks(fd), err
}

func (m marks) set(at int64) error {
	return unix.FcntlFlock(uintptr(m), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: at, Len: 1})
}

func (m marks) clear(at int64) error {
	return unix.FcntlFlock(uintptr(m), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK, Start: at, Len: 1})
}

// others reports whether another holder has a mark from one number up to, but not at, another.
func (m marks) others(from, to int64) (bool, error) {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: from, Len: to - from}
	err := unix.FcntlFlock(uintptr(m), unix.F_OFD_GETLK, &lock)
	return lock.Type != unix.F_UNLCK, err
}

func (m marks) close() { _ = unix.Close(int(m)) }
