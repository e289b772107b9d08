package sim

import (
	"container/heap"
	"slices"
	"time"
)

// Sequence is one request in a Batcher. The caller fills in the request and
// leaves it alone until it finishes or is removed; then it may be added again.
type Sequence struct {
	InputTokens  int // at least 1 is computed
	OutputTokens int // at least 1 is produced
	// Blocks names the prompt's leading blocks of Model.BlockTokens each; the
	// last may be partial. An id must stand for its block and all before it.
	Blocks []uint64
	// Owner is the caller's own, to find its request from an Event.
	Owner int64

	// CachedTokens is how much of the prompt the prefix cache supplied. It is
	// set when the sequence leaves the queue.
	CachedTokens int

	phase     phase
	prefilled int     // prompt tokens held so far
	pinned    []int32 // the cache's places for its leading Blocks
	reserved  int     // KV tokens held outside the cache
	firstStep int64   // the step that produced the first token
	lastStep  int64   // the step that will produce the last
	heapIndex int
}

type phase uint8

const (
	outside phase = iota
	queued
	prefilling
	decoding
)

func (s *Sequence) input() int  { return max(s.InputTokens, 1) }
func (s *Sequence) output() int { return max(s.OutputTokens, 1) }

// Event is a sequence's first token, its last, or both, at the end of a step.
// Tokens in between come one a step and have no event; see Generated.
type Event struct {
	Sequence    *Sequence
	First, Done bool
}

// Batcher is one replica's continuous batching, with chunked prefill and an
// LRU prefix cache. Each step gives every decoding sequence one token and
// spends the rest of Model.StepTokens on prompts, in arrival order. A sequence
// starts only when its prompt and whole output fit, so none is ever preempted.
//
// It has no clock and no lock. A step's cost does not grow with the number of
// decoding sequences, and it allocates nothing once its buffers have grown.
type Batcher struct {
	model Model
	cache prefixCache

	queue    []*Sequence // queue[head:] waits, in arrival order
	head     int
	partial  *Sequence // the one prompt that a step left unfinished
	decoding byLastStep
	events   []Event

	step     int64
	context  int // tokens held by the decoding sequences
	reserved int
	// blocked says that the head of the queue did not fit, and nothing has left since.
	blocked bool
}

// NewBatcher returns an idle replica with an empty cache.
func NewBatcher(m Model) *Batcher {
	return &Batcher{model: m, cache: newPrefixCache()}
}

// Add queues s for the next step.
func (b *Batcher) Add(s *Sequence) {
	if b.head > len(b.queue)/2 {
		b.queue, b.head = slices.Delete(b.queue, 0, b.head), 0
	}
	s.phase, s.CachedTokens = queued, 0
	b.queue = append(b.queue, s)
}

// Remove abandons s and frees its room. It does nothing if s has finished.
func (b *Batcher) Remove(s *Sequence) {
	switch s.phase {
	case outside:
	case queued:
		i := b.head + slices.Index(b.queue[b.head:], s)
		b.queue = slices.Delete(b.queue, i, i+1)
		s.phase, b.blocked = outside, false
	case prefilling:
		b.partial = nil
		b.release(s)
	case decoding:
		b.context -= s.input() + b.Generated(s) - 1
		heap.Remove(&b.decoding, s.heapIndex)
		b.release(s)
	}
}

// Step runs one forward pass. It returns how long the pass takes and what has
// happened by its end; the events are valid until the next Step. An idle
// Batcher returns 0 and no events.
func (b *Batcher) Step() (time.Duration, []Event) {
	if b.Idle() {
		return 0, nil
	}
	b.step++
	b.events = b.events[:0]
	w := Decoding(len(b.decoding), b.context)
	b.context += len(b.decoding)
	b.prefill(&w)
	for len(b.decoding) > 0 && b.decoding[0].lastStep <= b.step {
		s := b.decoding[0]
		b.Remove(s)
		b.events = append(b.events, Event{Sequence: s, First: s.firstStep == b.step, Done: true})
	}
	return b.model.cost(w), b.events
}

// quietSteps counts the coming steps that would only decode, and end nothing.
func (b *Batcher) quietSteps() int {
	if b.partial != nil || len(b.decoding) == 0 || b.Waiting() > 0 && !b.blocked {
		return 0
	}
	return int(b.decoding[0].lastStep - b.step - 1)
}

// quietTime is how long the first of those steps take together.
func (b *Batcher) quietTime(steps int) time.Duration {
	n := len(b.decoding)
	growth := b.model.ContextMs * float64(n*steps*(steps-1)/2)
	return time.Duration(steps)*b.model.cost(Decoding(n, b.context)) + time.Duration(growth*float64(time.Millisecond))
}

// skip runs some quiet steps at once.
func (b *Batcher) skip(steps int) {
	b.step += int64(steps)
	b.context += steps * len(b.decoding)
}

// Idle reports whether no sequence is running or waiting.
func (b *Batcher) Idle() bool { return b.Running()+b.Waiting() == 0 }

// Running counts the sequences in prefill or decoding.
func (b *Batcher) Running() int {
	if b.partial != nil {
		return len(b.decoding) + 1
	}
	return len(b.decoding)
}

// Waiting counts the sequences that have not started.
func (b *Batcher) Waiting() int { return len(b.queue) - b.head }

// KV is the share of KV room, from 0 to 1, that running sequences hold.
func (b *Batcher) KV() float64 {
	return min(1, float64(b.reserved+b.cache.pinnedTokens)/float64(b.model.KVTokens))
}

// Generated counts the tokens that s has produced. It is 0 unless s is between
// its First and Done events.
func (b *Batcher) Generated(s *Sequence) int {
	if s.phase != decoding {
		return 0
	}
	return int(b.step-s.firstStep) + 1
}

// prefill spends what is left of the step on prompts.
func (b *Batcher) prefill(w *Work) {
	for w.tokens < b.model.StepTokens && (b.partial != nil || b.admit()) {
		s := b.partial
		chunk := min(s.input()-s.prefilled, b.model.StepTokens-w.tokens)
		w.AddChunk(chunk, s.prefilled)
		if s.prefilled += chunk; s.prefilled == s.input() {
			b.partial = nil
			b.startDecoding(s)
		}
	}
}

// admit starts the head of the queue if there is room for it. One that is
// larger than the whole KV room runs alone rather than never.
func (b *Batcher) admit() bool {
	if b.Waiting() == 0 || b.blocked || len(b.decoding) >= b.model.MaxSequences {
		return false
	}
	s := b.queue[b.head]
	var cached, shared int
	s.pinned, cached, shared = b.cache.match(s.pinned[:0], b.promptBlocks(s))
	inUse := b.reserved + b.cache.pinnedTokens
	if len(b.decoding) > 0 && inUse+s.input()+s.output()-shared > b.model.KVTokens {
		b.blocked = true
		return false
	}
	b.queue[b.head] = nil
	b.head++

	for _, i := range s.pinned {
		b.cache.hold(i)
	}
	cached = min(cached, s.input())
	s.reserved = s.input() + s.output() - cached
	b.reserved += s.reserved
	b.cache.shrink(b.model.KVTokens - b.reserved)

	// The last prompt token is always computed, since it yields the first output.
	s.CachedTokens = min(cached, s.input()-1)
	s.phase, s.prefilled = prefilling, s.CachedTokens
	b.partial = s
	return true
}

// startDecoding shares the finished prompt through the cache and produces the
// first token.
func (b *Batcher) startDecoding(s *Sequence) {
	size := b.model.BlockTokens
	for ids := b.promptBlocks(s); len(s.pinned) < len(ids); {
		tokens := min(size, s.input()-len(s.pinned)*size)
		s.pinned = append(s.pinned, b.cache.pin(ids[len(s.pinned)], tokens))
		s.reserved -= tokens
		b.reserved -= tokens
	}
	s.phase, s.firstStep, s.lastStep = decoding, b.step, b.step+int64(s.output())-1
	b.context += s.input()
	heap.Push(&b.decoding, s)
	if s.lastStep > b.step {
		b.events = append(b.events, Event{Sequence: s, First: true})
	}
}

// promptBlocks leaves out any ids beyond the prompt's end.
func (b *Batcher) promptBlocks(s *Sequence) []uint64 {
	size := b.model.BlockTokens
	if size <= 0 {
		return nil
	}
	return s.Blocks[:min(len(s.Blocks), (s.input()+size-1)/size)]
}

func (b *Batcher) release(s *Sequence) {
	b.cache.unpin(s.pinned)
	b.reserved -= s.reserved
	s.phase, b.blocked = outside, false
}

// byLastStep is a heap of the decoding sequences, the next to finish on top.
type byLastStep []*Sequence

func (h byLastStep) Len() int           { return len(h) }
func (h byLastStep) Less(i, j int) bool { return h[i].lastStep < h[j].lastStep }

func (h byLastStep) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *byLastStep) Push(x any) {
	s := x.(*Sequence)
	s.heapIndex = len(*h)
	*h = append(*h, s)
}

func (h *byLastStep) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return s
}
