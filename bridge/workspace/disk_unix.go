//go:build linux || darwin

package workspace

import "golang.org/x/sys/unix"

const labelAttribute = "user.turnbridge.disk"

func attribute(dir string) string {
	label := make([]byte, labelSize)
	n, err := unix.Getxattr(dir, labelAttribute, label)
	if err != nil {
		return ""
	}
	return string(label[:n])
}

// addAttribute leaves a label that is already there.
func addAttribute(dir, label string) {
	_ = unix.Setxattr(dir, labelAttribute, []byte(label), unix.XATTR_CREATE)
}
