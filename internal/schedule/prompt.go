package schedule

import (
	"hash/maphash"
	"math/bits"
)

// BlockBytes is the length of text behind each block that HashPrompt returns:
// about 128 tokens.
const BlockBytes = 512

// Prompt is all that the scheduler knows of a request's text.
type Prompt struct {
	// Bytes is the text's length. It stands in for tokens, scaled by what the
	// engines report.
	Bytes int
	// Blocks has one id for each whole block of the text. An id stands for its
	// block and all before it, so equal ids mean equal prefixes.
	Blocks []uint64
	// BlockBytes is the length of a block, if it is not the package's own.
	BlockBytes int
}

// promptSeed differs between processes, so a caller cannot craft collisions.
var promptSeed = maphash.MakeSeed()

// HashPrompt describes the text that parts make when joined. It writes the
// blocks over dst, and allocates only if dst is too short for them.
func HashPrompt(dst []uint64, parts ...[]byte) Prompt {
	p := Prompt{Blocks: dst[:0]}
	var (
		seam  [BlockBytes]byte // a block that spans parts
		held  int
		chain uint64
	)
	add := func(block []byte) {
		chain = (bits.RotateLeft64(chain, 23) ^ maphash.Bytes(promptSeed, block)) * 0x9e3779b97f4a7c15
		p.Blocks = append(p.Blocks, chain)
	}
	for _, part := range parts {
		p.Bytes += len(part)
		if held > 0 {
			n := copy(seam[held:], part)
			if held += n; held < BlockBytes {
				continue
			}
			add(seam[:])
			part = part[n:]
		}
		for ; len(part) >= BlockBytes; part = part[BlockBytes:] {
			add(part[:BlockBytes])
		}
		held = copy(seam[:], part)
	}
	return p
}
