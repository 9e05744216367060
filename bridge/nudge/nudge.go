// Package nudge tells a goroutine to look again, without waiting for it.
package nudge

// Chan holds at most one nudge, so those sent before it is received count as one.
type Chan chan struct{}

// New returns one that is empty.
func New() Chan { return make(Chan, 1) }

// Send never blocks.
func (c Chan) Send() {
	select {
	case c <- struct{}{}:
	default:
	}
}
