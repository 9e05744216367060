package workspace

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

const (
	labelDir  = ".turnbridge"
	labelFile = "disk"
	labelSize = 64
)

// inode tells a directory from a later one at the same path. Born is 0 where
// the file system does not keep it.
type inode struct {
	number uint64
	born   int64
}

type knownDisk struct {
	inode
	id string
}

// Disk identifies the plain workspace's storage. It is the same for all workers
// that share the directory, and differs for a copy or a directory made anew.
func (m *Manager) Disk() string {
	now := inodeOf(m.root)
	if known := m.disk.Load(); known != nil && known.inode == now {
		return known.id
	}
	label := labelOf(m.root)
	if label == "" {
		// Nothing can be written here, so the directory has to speak for itself.
		if label = fmt.Sprint(now.born); now.born == 0 {
			host, _ := os.Hostname()
			label = host + ":" + m.root
		}
	}
	// A copy may carry the label, but not the number.
	id := digest(fmt.Sprint(label, "/", now.number))
	m.disk.Store(&knownDisk{inode: inodeOf(m.root), id: id}) // An overlay's first write makes a new inode.
	return id
}

// labelOf returns the directory's random label, made on first use. An extended
// attribute is preferred: no listing shows it, and git clean leaves it.
func labelOf(dir string) string {
	if label := attribute(dir); label != "" {
		return label
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return ""
	}
	defer root.Close()
	if label := readLabel(root); label != "" {
		return label
	}
	addAttribute(dir, rand.Text())
	if label := attribute(dir); label != "" {
		return label
	}
	writeLabel(root)
	return readLabel(root)
}

func readLabel(root *os.Root) string {
	file, err := openDirect(root, filepath.Join(labelDir, labelFile), nil)
	if err != nil {
		return ""
	}
	defer file.Close()
	label, _ := io.ReadAll(io.LimitReader(file, labelSize))
	return string(label)
}

// writeLabel renames a whole directory into place, so that of several workers one wins.
func writeLabel(root *os.Root) {
	temp := labelDir + "-" + rand.Text()
	if root.Mkdir(temp, 0o755) != nil {
		return
	}
	defer func() { _ = root.RemoveAll(temp) }()
	if root.WriteFile(filepath.Join(temp, ".gitignore"), []byte("*\n"), 0o644) == nil &&
		root.WriteFile(filepath.Join(temp, labelFile), []byte(rand.Text()), 0o644) == nil {
		_ = root.Rename(temp, labelDir)
	}
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}
