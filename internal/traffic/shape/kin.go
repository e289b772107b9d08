package shape

import (
	"math/bits"
	"time"
)

// generationKeys bounds each of a kinship's two maps. A long session takes about 70 keys.
const generationKeys = 1 << 17

// A kinship finds the latest prompt that began as a new one does. It lives only in memory.
type kinship struct{ young, old map[uint64]*prompt }

// A prompt is what later ones need to know of an earlier one.
type prompt struct {
	bytes, blocks int
	// shared is how many of its blocks an earlier prompt had.
	shared int
	ended  time.Time
	// place counts the turns kept up to this one, or is zero if it was not kept.
	place int64
	// continues is set if it is a session's later turn, and continued once it has a next.
	continues, continued bool
}

// find returns the latest prompt with the longest common start, and that start's blocks.
func (k *kinship) find(blocks []uint64) (earlier *prompt, shared int) {
	for n := len(blocks); n > 0; n-- {
		if earlier = k.young[blocks[n-1]]; earlier == nil {
			earlier = k.old[blocks[n-1]]
		}
		if earlier != nil {
			return earlier, n
		}
	}
	return nil, 0
}

// add keeps marks that lie closest at a prompt's two ends, where others part from
// it: after a system prompt, and before a tail that is written again.
func (k *kinship) add(p *prompt, blocks []uint64) {
	if k.young == nil || len(k.young) >= generationKeys {
		k.young, k.old = map[uint64]*prompt{}, k.young
	}
	for n := 1; n <= len(blocks); n += 1 << max(bits.Len(uint(n))-4, 0) {
		k.young[blocks[n-1]] = p
	}
	for back := 0; back < len(blocks); back = max(2*back, 1) {
		k.young[blocks[len(blocks)-1-back]] = p
	}
}

// follows reports whether p, which arrived then, is the next turn after earlier.
// A common system prompt does not make it so: p must hold what was new in earlier.
// Only in a known session may that have been too short to see, or written again.
func (p *prompt) follows(earlier *prompt, arrived time.Time) bool {
	const closing = time.Second // A client may have its answer before the router is done with it.
	if earlier.continued || arrived.Before(earlier.ended.Add(-closing)) {
		return false
	}
	return p.shared > earlier.shared && 2*p.shared >= earlier.blocks ||
		earlier.continues && p.bytes > earlier.bytes && 10*p.shared >= 9*earlier.blocks
}
