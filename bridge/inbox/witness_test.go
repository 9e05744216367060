package inbox

import (
	"testing"

	"pgregory.net/rapid"
)

func TestAWitnessOverlooksNoEntry(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		log := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 2, 30).Draw(t, "sessions")
		var w witness
		// Bells mostly come in order. Some go to other workers, and some ring again.
		seq, unbroken := 0, true
		for _, step := range rapid.SliceOf(rapid.SampledFrom([]int{1, 1, 1, 1, 2, 5, 0, -3})).Draw(t, "steps") {
			seq, unbroken = min(max(seq+step, 1), len(log)), unbroken && step == 1 && seq < len(log)
			session, previous := log[seq-1], 0
			for i, name := range log[:seq-1] {
				if name == session {
					previous = i + 1
				}
			}
			if after := int(w.hear(session, uint64(seq))); after < previous || after >= seq || (unbroken && after != previous) {
				t.Fatalf("the entry before %d is %d, and the witness says that none follows %d", seq, previous, after)
			}
		}
	})
}
