package schedule

import (
	"hash/crc32"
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

// castagnoli is computed by the processor, at about the speed of a copy. A
// collision costs one cache miss, so nothing stronger is needed.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// HashPrompt describes the text that parts make when joined, in the same way
// in every process. It writes the blocks over dst, and allocates only if dst is
// too short for them.
func HashPrompt(dst []uint64, parts ...[]byte) Prompt {
	p := Prompt{Blocks: dst[:0]}
	var sum uint32
	var chain uint64
	for _, part := range parts {
		for len(part) > 0 {
			n := min(len(part), BlockBytes-p.Bytes%BlockBytes)
			sum, part = crc32.Update(sum, castagnoli, part[:n]), part[n:]
			if p.Bytes += n; p.Bytes%BlockBytes == 0 {
				chain = mix(bits.RotateLeft64(chain, 23) ^ uint64(sum))
				p.Blocks, sum = append(p.Blocks, chain), 0
			}
		}
	}
	return p
}

// For returns the prompt as one model of several reads it: no block is then equal
// to another model's, whose cache is no use to it. It rewrites the blocks in place.
func (p Prompt) For(model string) Prompt {
	salt := mix(uint64(crc32.Checksum([]byte(model), castagnoli)))
	for i := range p.Blocks {
		p.Blocks[i] ^= salt
	}
	return p
}

// HashHint turns a client's name for its session into a Ticket.Hint, in the same
// way in every process. No name gives zero.
func HashHint(name []byte) uint64 {
	if len(name) == 0 {
		return 0
	}
	return mix(uint64(crc32.Checksum(name, castagnoli))<<32|uint64(crc32.ChecksumIEEE(name))) | 1
}

// mix spreads every bit of x over the high bits of the result.
func mix(x uint64) uint64 {
	x = (x + 1) * 0x9e3779b97f4a7c15
	return (x ^ x>>32) * 0xd6e8feb86659fd93
}

func (p Prompt) blockBytes() int {
	if p.BlockBytes > 0 {
		return p.BlockBytes
	}
	return BlockBytes
}
