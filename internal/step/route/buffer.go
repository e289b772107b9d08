package route

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// Buffers from 1 KB to 4 MB are kept for reuse, by powers of two.
const (
	smallestClass = 10
	largestClass  = 22
)

var spareBuffers [largestClass + 1]sync.Pool

// memory counts the bytes of request bodies and buffered replies against one limit.
type memory struct {
	limit int64
	used  atomic.Int64
}

// A buffer is pooled bytes, counted against a memory. It must be freed.
type buffer struct {
	bytes []byte
	// home is the pool's handle on bytes, kept so that freeing allocates nothing.
	home *[]byte
}

// grow makes room for n more bytes, or returns false if the memory is spent.
func (m *memory) grow(b *buffer, n int) bool {
	need := len(b.bytes) + n
	if need <= cap(b.bytes) {
		return true
	}
	class := max(bits.Len(uint(need-1)), smallestClass)
	size := 1 << class
	if class > largestClass {
		size = max(need, cap(b.bytes)+cap(b.bytes)/2)
	}
	if m.used.Add(int64(size)) > m.limit {
		m.used.Add(-int64(size))
		return false
	}
	var home *[]byte
	if class <= largestClass {
		home, _ = spareBuffers[class].Get().(*[]byte)
	}
	if home == nil {
		home = new(make([]byte, 0, size))
	}
	bytes := append((*home)[:0], b.bytes...)
	m.free(b)
	b.bytes, b.home = bytes, home
	return true
}

func (m *memory) free(b *buffer) {
	if b.home == nil {
		return
	}
	size := cap(b.bytes)
	m.used.Add(-int64(size))
	if class := bits.Len(uint(size - 1)); class <= largestClass {
		spareBuffers[class].Put(b.home)
	}
	*b = buffer{}
}
