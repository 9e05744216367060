package archive

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/turnbridge/turnbridge/bridge/store"
)

const requestWait = 5 * time.Second

// spooled locates a piece's block in the spool file.
type spooled struct {
	prev   uint64
	offset int64
	size   int
	err    error // counts only if the piece is in the chain
}

// download copies the session's pieces between the mark's first and last to
// spool: which of them are in the chain is known only from its end.
func (a *Archive) download(ctx context.Context, session string, mark Mark, spool io.Writer) (map[uint64]spooled, error) {
	// The client limits a request only if its context has no deadline, however far.
	asking, cancel := context.WithTimeout(ctx, requestWait)
	defer cancel()
	stream, err := a.stream(asking)
	if err != nil {
		return nil, err
	}
	pieces, offset := map[uint64]spooled{}, int64(0)
	for msg, err := range (store.Stream{Stream: stream}).Scan(ctx, a.private.History(session), max(mark.First, 1)-1) {
		if err != nil {
			return nil, store.FromNATS(err)
		}
		prev, block, err := splitPiece(msg.Data)
		pieces[msg.Sequence] = spooled{prev: prev, offset: offset, size: len(block), err: err}
		if _, err := spool.Write(block); err != nil {
			return nil, err
		}
		if offset += int64(len(block)); msg.Sequence >= mark.Seq {
			break
		}
	}
	return pieces, nil
}

// assemble writes the history that ends at mark to out.
func assemble(mark Mark, pieces map[uint64]spooled, spool *os.File, out io.Writer) error {
	var chain []spooled
	for seq := mark.Seq; seq != 0; seq = pieces[seq].prev {
		piece, ok := pieces[seq]
		switch {
		case piece.err != nil:
			return piece.err
		case !ok || piece.prev >= seq:
			return missing(seq)
		}
		chain = append(chain, piece)
	}
	damaged := fmt.Errorf("%w: its checksum is wrong", ErrLost)
	var (
		block, text []byte
		sum         uint32
		size        int64
	)
	for _, piece := range slices.Backward(chain) {
		block = slices.Grow(block[:0], piece.size)[:piece.size]
		if _, err := spool.ReadAt(block, piece.offset); err != nil {
			return err
		}
		n, err := s2.DecodedLen(block)
		if err != nil || n > pieceSize {
			return damaged
		}
		if text, err = s2.Decode(text[:cap(text)], block); err != nil {
			return damaged
		}
		if _, err := out.Write(text); err != nil {
			return err
		}
		sum, size = crc32.Update(sum, crc32.IEEETable, text), size+int64(n)
	}
	if sum != mark.Sum || size != mark.Size {
		return damaged
	}
	return nil
}

func missing(seq uint64) error { return fmt.Errorf("%w: piece %d is missing", ErrLost, seq) }
