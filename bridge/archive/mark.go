package archive

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"path"
	"path/filepath"
	"strings"

	"github.com/turnbridge/turnbridge/bridge/store"
)

// Mark says how much of a thread's rollout is archived. A new thread starts
// from Mark{Thread: id}.
type Mark struct {
	Version int    `json:"v,omitempty"`
	Thread  string `json:"thread,omitempty"`
	Name    string `json:"name,omitempty"`  // of the file below sessions/, with slashes
	Size    int64  `json:"size,omitempty"`  // bytes archived, all of them whole lines
	First   uint64 `json:"first,omitempty"` // stream sequence of the first piece
	Seq     uint64 `json:"seq,omitempty"`   // and of the last
	Sum     uint32 `json:"sum,omitempty"`   // checksum of all Size bytes
	Tail    uint32 `json:"tail,omitempty"`  // and of the last tailSize of them
}

const (
	sessionsDir = "sessions"
	// Every line carries a time, so copies that have parted differ in their tails.
	tailSize = 4096
	// Shorter text could be part of another thread's file name.
	minThreadID = 16
)

func tailSum(upToMark []byte) uint32 {
	return crc32.ChecksumIEEE(upToMark[max(0, len(upToMark)-tailSize):])
}

// prefixOf reports whether file begins with the archived history.
func (m Mark) prefixOf(file io.ReaderAt) bool {
	tail := make([]byte, min(m.Size, tailSize))
	_, err := file.ReadAt(tail, m.Size-int64(len(tail)))
	return err == nil && tailSum(tail) == m.Tail
}

// owns reports whether a file with this base name belongs to the thread.
func (m Mark) owns(base string) bool {
	return len(m.Thread) >= minThreadID && strings.HasPrefix(base, "rollout-") && strings.Contains(base, m.Thread)
}

// local returns the file's name below sessions/, checked.
func (m Mark) local() (string, error) {
	name, err := filepath.Localize(m.Name)
	if err != nil || !m.owns(path.Base(m.Name)) {
		return "", fmt.Errorf("%q is not the name of a rollout of thread %q", m.Name, m.Thread)
	}
	return name, nil
}

// nameOf keeps a rollout's date folders.
func nameOf(file string) string {
	slashed := filepath.ToSlash(file)
	if i := strings.LastIndex(slashed, "/"+sessionsDir+"/"); i >= 0 {
		return slashed[i+len(sessionsDir)+2:]
	}
	return path.Base(slashed)
}

// A piece is the format version, the sequence of the piece before it (0 for
// none), and an S2 block of at most pieceSize bytes.
const (
	pieceHeader = 1 + 8
	pieceSize   = 512 << 10
)

func putPieceHeader(piece []byte, prev uint64) {
	piece[0] = store.Format
	binary.BigEndian.PutUint64(piece[1:], prev)
}

func splitPiece(piece []byte) (prev uint64, block []byte, err error) {
	if len(piece) < pieceHeader {
		return 0, nil, fmt.Errorf("%w: a piece is damaged", ErrLost)
	}
	return binary.BigEndian.Uint64(piece[1:]), piece[pieceHeader:], store.CheckFormat("a piece of the history", int(piece[0]))
}
