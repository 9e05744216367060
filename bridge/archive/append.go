package archive

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"

	"github.com/turnbridge/turnbridge/bridge/store"
)

type buffers struct{ text, piece []byte }

var pool = sync.Pool{New: func() any {
	return &buffers{text: make([]byte, tailSize+pieceSize), piece: make([]byte, pieceHeader+s2.MaxEncodedLen(pieceSize))}
}}

// Append stores the complete lines that the file at path has past mark, and
// shows them to seen, which may be nil and must not keep the slice. Memory is
// bounded by the longest line. With an error, the mark returned covers exactly
// what seen was shown, and the next call goes on from it.
func (a *Archive) Append(ctx context.Context, session string, mark Mark, path string, seen func(lines []byte)) (Mark, error) {
	if err := check(session, mark); err != nil {
		return mark, err
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		if mark.Size == 0 {
			return mark, nil
		}
		return mark, fmt.Errorf("%w: its file is gone", ErrDiverged)
	}
	if err != nil {
		return mark, err
	}
	defer file.Close()
	buf := pool.Get().(*buffers)
	defer pool.Put(buf)

	for text := buf.text; ; {
		old := int(min(mark.Size, tailSize))
		n, err := file.ReadAt(text, mark.Size-int64(old))
		atEnd := errors.Is(err, io.EOF)
		if err != nil && !atEnd {
			return mark, err
		}
		if n < old || tailSum(text[:old]) != mark.Tail {
			return mark, ErrDiverged
		}
		if lines := text[old : old+bytes.LastIndexByte(text[old:n], '\n')+1]; len(lines) > 0 {
			next, err := a.store(ctx, session, mark, path, lines, buf.piece)
			if err != nil {
				return mark, err
			}
			mark = next
			mark.Tail = tailSum(text[:old+len(lines)])
			if seen != nil {
				seen(lines)
			}
		} else if !atEnd {
			text = make([]byte, 2*len(text))
		}
		if atEnd {
			return mark, nil
		}
	}
}

func (a *Archive) store(ctx context.Context, session string, mark Mark, path string, lines, piece []byte) (Mark, error) {
	if mark.Size == 0 {
		mark = Mark{Version: store.Format, Thread: mark.Thread, Name: nameOf(path)}
		if _, err := mark.local(); err != nil {
			return mark, err
		}
	}
	// Half of the limit leaves room for text that does not compress.
	size := min(pieceSize, max(int(a.js.Conn().MaxPayload())/2, 256))
	for part := range slices.Chunk(lines, size) {
		putPieceHeader(piece, mark.Seq)
		block := s2.Encode(piece[pieceHeader:], part)
		ack, err := a.js.Publish(ctx, a.private.History(session), piece[:pieceHeader+len(block)])
		if err != nil {
			return mark, store.FromNATS(err)
		}
		mark.First, mark.Seq = cmp.Or(mark.First, ack.Sequence), ack.Sequence
	}
	mark.Size += int64(len(lines))
	mark.Sum = crc32.Update(mark.Sum, crc32.IEEETable, lines)
	return mark, nil
}
