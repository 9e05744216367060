package archive

import "errors"

var (
	// ErrLost means that stored data is missing or damaged.
	ErrLost = errors.New("the archived history is lost")
	// ErrDiverged means that the local file no longer begins with the archived history.
	ErrDiverged = errors.New("the local history differs from the archived one")
)
