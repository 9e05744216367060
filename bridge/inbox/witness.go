package inbox

// maxWitnessed bounds the sessions that a witness remembers.
const maxWitnessed = 4096

// witness follows the bells that one worker hears. While it hears one for every
// entry of the inbox, it knows each session's log without reading it.
type witness struct {
	from, last uint64            // it has heard all after from, up to last
	newest     map[string]uint64 // of those, by session
}

// hear returns a seq after which the session has no entry before the one at seq.
func (w *witness) hear(session string, seq uint64) (after uint64) {
	if seq != w.last+1 || w.newest == nil || len(w.newest) >= maxWitnessed {
		w.from, w.newest = seq-1, map[string]uint64{}
	}
	after = max(w.from, w.newest[session])
	w.last, w.newest[session] = seq, seq
	return after
}
