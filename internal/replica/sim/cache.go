package sim

import "slices"

// prefixCache holds the prompt blocks whose keys and values a replica still
// has. A block in use by a running sequence is pinned; the others wait in
// least-recently-used order until their room is needed.
type prefixCache struct {
	index map[uint64]int32
	// blocks[0] heads the circular list of unpinned blocks, oldest first.
	blocks []block
	free   []int32

	pinnedTokens, idleTokens int
}

type block struct {
	id           uint64
	prev, next   int32
	pins, tokens int32
}

func newPrefixCache() prefixCache {
	return prefixCache{index: map[uint64]int32{}, blocks: make([]block, 1)}
}

// match appends the places of the leading ids that are cached. It also gives the
// tokens that they hold, and how many of those a running sequence has pinned.
func (c *prefixCache) match(places []int32, ids []uint64) (_ []int32, tokens, pinned int) {
	for _, id := range ids {
		i, ok := c.index[id]
		if !ok {
			break
		}
		b := &c.blocks[i]
		places = append(places, i)
		tokens += int(b.tokens)
		if b.pins > 0 {
			pinned += int(b.tokens)
		}
	}
	return places, tokens, pinned
}

// pin keeps a block until unpin, adding it with the given size if it is new,
// and returns its place.
func (c *prefixCache) pin(id uint64, tokens int) int32 {
	i, ok := c.index[id]
	if ok {
		c.hold(i)
		return i
	}
	i = c.allocate()
	c.index[id], c.blocks[i] = i, block{id: id, tokens: int32(tokens), pins: 1}
	c.pinnedTokens += tokens
	return i
}

// hold pins the block at a place.
func (c *prefixCache) hold(i int32) {
	b := &c.blocks[i]
	if b.pins == 0 {
		c.pinnedTokens += int(b.tokens)
		c.unlink(i)
	}
	b.pins++
}

// unpin releases blocks from last to first, so that a prompt's tail is evicted
// before its head, without which the tail is useless.
func (c *prefixCache) unpin(places []int32) {
	for _, i := range slices.Backward(places) {
		b := &c.blocks[i]
		if b.pins--; b.pins > 0 {
			continue
		}
		c.pinnedTokens -= int(b.tokens)
		c.idleTokens += int(b.tokens)
		b.prev, b.next = c.blocks[0].prev, 0
		c.blocks[b.prev].next = i
		c.blocks[0].prev = i
	}
}

// shrink evicts the oldest unpinned blocks until the cache fits in room tokens
// or only pinned blocks are left.
func (c *prefixCache) shrink(room int) {
	for c.pinnedTokens+c.idleTokens > room && c.blocks[0].next != 0 {
		i := c.blocks[0].next
		c.unlink(i)
		delete(c.index, c.blocks[i].id)
		c.free = append(c.free, i)
	}
}

func (c *prefixCache) unlink(i int32) {
	b := &c.blocks[i]
	c.blocks[b.prev].next = b.next
	c.blocks[b.next].prev = b.prev
	c.idleTokens -= int(b.tokens)
}

func (c *prefixCache) allocate() int32 {
	if n := len(c.free); n > 0 {
		i := c.free[n-1]
		c.free = c.free[:n-1]
		return i
	}
	c.blocks = append(c.blocks, block{})
	return int32(len(c.blocks) - 1)
}
