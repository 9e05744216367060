package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"sync"
	"time"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
)

// ledger counts the answers that were received live, and not yet found stored.
type ledger struct {
	mu      sync.Mutex
	answers map[entry]int
}

type entry struct {
	session  string
	checksum uint32 // of the job's message tokens
}

func (l *ledger) expect(session, text string) {
	e := entry{session, crc32.ChecksumIEEE([]byte(text))}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.answers == nil {
		l.answers = map[entry]int{}
	}
	l.answers[e]++
}

// audit replays the stream, once the load has ended, until it has shown every
// token and the result of each job in the ledger.
func (d *driver) audit(ctx context.Context) error {
	missing := d.ledger.answers
	if len(missing) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(patience, cancel)
	defer silence.Stop()
	checksums, sequences := map[string]uint32{}, map[string]uint64{}
	for event, err := range d.client.Watch(ctx, client.WatchOptions{Replay: true}) {
		if err != nil {
			return fmt.Errorf("%d answers were not found in the stream: %w", len(missing), err)
		}
		silence.Reset(patience)
		if last := sequences[event.Session]; event.Epoch > 0 && event.Sequence%schema.EpochSpan != 1 && event.Sequence != last+1 {
			return fmt.Errorf("the stored events of %s go from %d to %d", event.Session, last, event.Sequence)
		}
		sequences[event.Session] = event.Sequence
		switch data := event.Data.(type) {
		case *schema.TokenMessage:
			checksums[event.Session] = crc32.Update(checksums[event.Session], crc32.IEEETable, []byte(data.Text))
		case *schema.TurnFinished:
			e := entry{event.Session, checksums[event.Session]}
			delete(checksums, event.Session)
			if missing[e]--; missing[e] <= 0 {
				delete(missing, e)
			}
			if len(missing) == 0 {
				return nil
			}
		}
	}
	return fmt.Errorf("%d answers were not found in the stream", len(missing))
}
