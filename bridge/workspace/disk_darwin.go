package workspace

import "golang.org/x/sys/unix"

func inodeOf(dir string) inode {
	var stat unix.Stat_t
	_ = unix.Stat(dir, &stat)
	return inode{number: stat.Ino, born: stat.Btim.Nano()}
}
