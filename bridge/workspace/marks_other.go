//go:build !linux

package workspace

import "sync"

// marks are known to this process only, for want of locks that belong to an open directory.
type marks struct{ dir *string }

type mark struct {
	holder marks
	at     int64
}

var allMarks sync.Map // of mark

func openMarks(dir string) (marks, error) { return marks{&dir}, nil }

func (m marks) set(at int64) error {
	allMarks.Store(mark{m, at}, nil)
	return nil
}

func (m marks) clear(at int64) error {
	allMarks.Delete(mark{m, at})
	return nil
}

// others reports whether another holder has a mark from one number up to, but not at, another.
func (m marks) others(from, to int64) (bool, error) {
	for key := range allMarks.Range {
		if k := key.(mark); k.holder != m && *k.holder.dir == *m.dir && from <= k.at && k.at < to {
			return true, nil
		}
	}
	return false, nil
}

func (m marks) close() {
	for key := range allMarks.Range {
		if key.(mark).holder == m {
			allMarks.Delete(key)
		}
	}
}
