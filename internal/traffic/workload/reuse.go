package workload

import (
	"cmp"
	"math"
	"slices"
)

// Shape is a request's lengths, and how much of its prompt a cache would hold.
type Shape struct {
	Lengths
	Cached int
}

// Shapes lists the requests that the mix draws from, as they would meet a cache
// of room tokens, or of any size if it is zero, that drops what was used longest
// ago. Where requests build on earlier ones, they are in the order of Prompts.
func (m Mix) Shapes(room int) []Shape {
	if len(m.requests) == 0 {
		var shapes []Shape
		for _, l := range m.lengths() {
			shapes = append(shapes, Shape{l, int(m.PrefixShare * float64(l.Input))})
		}
		return shapes
	}
	// No measurement sends more blocks than this.
	const maxUses = 1 << 22
	capacity := cmp.Or(room, math.MaxInt) / max(m.blockTokens, 1)
	shapes, lastUse := make([]Shape, 0, len(m.requests)), map[uint64]int{}
	var uses []uint64
	for i, oldest := 0, 0; i < len(m.requests) && len(uses) < maxUses; i++ {
		r, held := m.requests[i], 0
		for held < len(r.Blocks) && lastUse[r.Blocks[held]] > 0 {
			held++
		}
		shapes = append(shapes, Shape{Lengths{r.InputTokens, r.OutputTokens}, min(held*m.blockTokens, r.InputTokens)})
		for _, id := range slices.Backward(r.Blocks) { // so that a prompt loses its end first
			uses = append(uses, id)
			lastUse[id] = len(uses)
		}
		for ; len(lastUse) > capacity; oldest++ {
			if lastUse[uses[oldest]] == oldest+1 {
				delete(lastUse, uses[oldest])
			}
		}
	}
	return shapes
}

func (m Mix) lengths() []Lengths {
	if len(m.Sample) > 0 {
		return m.Sample
	}
	return []Lengths{{m.InputTokens, m.OutputTokens}}
}

// LongestPrompt is the most tokens in any of the mix's prompts.
func (m Mix) LongestPrompt() (longest int) {
	for _, l := range m.lengths() {
		longest = max(longest, l.Input)
	}
	for _, r := range m.requests {
		longest = max(longest, r.InputTokens)
	}
	return longest
}

// Text returns a request of those lengths whose prompt is the start of an endless
// text, so that two with the same number share all of the shorter one.
func (p *Prompts) Text(number uint64, l Lengths) Request {
	endless := Prompts{mix: Mix{Path: p.mix.Path, Dialect: p.mix.Dialect, blockTokens: l.Input}, model: p.model, random: p.random, salt: p.salt}
	return endless.For(Request{InputTokens: l.Input, OutputTokens: l.Output, Blocks: []uint64{number}})
}
