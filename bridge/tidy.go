package bridge

import (
	"time"

	"github.com/turnbridge/turnbridge/bridge/inbox"
	"github.com/turnbridge/turnbridge/subjects"
)

// tidyAfter gathers the clean-up of many jobs into one.
const tidyAfter = time.Second

// tidy removes from the log what the stored record no longer needs. Removing a
// message silences its bell, so one that may be needed stays.
func (s *session) tidy() error {
	rec, err := s.stored()
	if err != nil {
		return err
	}
	cleared, settled := s.seat.View().Cleared, rec.Read
	if len(rec.Mail) > 0 {
		settled = min(settled, rec.Mail[0]-1)
	}
	for kind, newest := range s.untrimmed {
		through := rec.Read
		switch kind {
		case subjects.Turn:
			through = min(rec.Done, cleared)
		case subjects.Wake:
			through = cleared
		case subjects.Steer:
			through = settled
		case subjects.Mail:
			through = min(settled, cleared)
		}
		if through > s.trimmed[kind] {
			if err := s.log.Trim(s.ctx, kind, through); err != nil {
				return err
			}
			s.trimmed[kind] = through
		}
		if through >= newest {
			delete(s.untrimmed, kind)
		}
	}
	return nil
}

// tidyUnseen removes what earlier owners left, and this one had no cause to read.
func (s *session) tidyUnseen() error {
	left, err := s.log.Last(s.ctx)
	if left == nil {
		return err
	}
	for _, kind := range append([]subjects.Kind{subjects.Turn, subjects.Wake}, inbox.Controls...) {
		s.saw(kind, left.Sequence)
	}
	return s.tidy()
}

// saw notes an entry that will have to be removed from the log.
func (s *session) saw(kind subjects.Kind, seq uint64) {
	s.untrimmed[kind] = max(s.untrimmed[kind], seq)
}
