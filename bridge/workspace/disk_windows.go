package workspace

import (
	"os"

	"golang.org/x/sys/windows"
)

func inodeOf(dir string) inode {
	file, err := os.Open(dir)
	if err != nil {
		return inode{}
	}
	defer file.Close()
	var info windows.ByHandleFileInformation
	if windows.GetFileInformationByHandle(windows.Handle(file.Fd()), &info) != nil {
		return inode{}
	}
	return inode{number: uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow), born: info.CreationTime.Nanoseconds()}
}

// Windows keeps the label in a file.
func attribute(string) string     { return "" }
func addAttribute(string, string) {}
