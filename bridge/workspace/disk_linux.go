package workspace

import "golang.org/x/sys/unix"

func inodeOf(dir string) inode {
	var x unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_INO|unix.STATX_BTIME, &x) == nil && x.Mask&unix.STATX_BTIME != 0 {
		return inode{number: x.Ino, born: x.Btime.Sec*1e9 + int64(x.Btime.Nsec)}
	}
	var stat unix.Stat_t
	_ = unix.Stat(dir, &stat)
	return inode{number: stat.Ino}
}
