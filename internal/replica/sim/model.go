// Package sim is a simulated inference replica. Batcher is its engine, which
// has no clock and so runs in virtual time as well; Server puts that engine
// behind the OpenAI protocol in real time.
package sim

import "time"

// Model is the cost and capacity of one replica. A step takes, in milliseconds,
//
//	max(BaseMs + TokenMs·n, ComputeMs·n)
//	  + Σ over sequences of ContextMs·c
//	  + Σ over prefill chunks of (ChunkContextMs·k·c + ChunkSquareMs·k²)
//
// where n is all new tokens in the step, k one chunk's new tokens, and c the
// tokens that the sequence already holds.
type Model struct {
	BaseMs         float64 // reading the weights once
	TokenMs        float64 // each new token, while memory is the limit
	ComputeMs      float64 // each new token, once arithmetic is the limit
	ContextMs      float64 // reading one held token's keys and values
	ChunkContextMs float64 // a chunk's attention over the tokens before it
	ChunkSquareMs  float64 // a chunk's attention over itself

	StepTokens   int // most new tokens in a step; longer prompts are split
	MaxSequences int // most sequences running at once
	KVTokens     int // room for running sequences and the prefix cache together
	BlockTokens  int // prompt tokens that one of Sequence.Blocks stands for
}

// H100 is a Llama-3-8B-shaped model in bf16 on one H100 80GB, fitted to the
// kernel timings in testdata with a median error of 1.7%. It is too fast, by
// up to 48%, for a few tokens on a long context.
func H100() Model {
	return Model{
		BaseMs: 6.6, TokenMs: 0.01, ComputeMs: 0.0255,
		ContextMs: 4.15e-5, ChunkContextMs: 1.85e-6, ChunkSquareMs: 0.4e-6,
		StepTokens: 2048, MaxSequences: 256, KVTokens: 430_000, BlockTokens: 512,
	}
}

// Scale returns the model with every step taking f times as long, so
// Scale(2) is half as fast. Capacities stay the same.
func (m Model) Scale(f float64) Model {
	m.BaseMs *= f
	m.TokenMs *= f
	m.ComputeMs *= f
	m.ContextMs *= f
	m.ChunkContextMs *= f
	m.ChunkSquareMs *= f
	return m
}

// work is what one step computes, in the terms of the Model's formula.
type work struct {
	tokens       int // n
	context      int // Σ c
	chunkContext int // Σ k·c
	chunkSquare  int // Σ k²
}

func (w *work) addChunk(tokens, held int) {
	w.tokens += tokens
	w.context += held
	w.chunkContext += tokens * held
	w.chunkSquare += tokens * tokens
}

func (m *Model) cost(w work) time.Duration {
	n := float64(w.tokens)
	ms := max(m.BaseMs+m.TokenMs*n, m.ComputeMs*n) +
		m.ContextMs*float64(w.context) +
		m.ChunkContextMs*float64(w.chunkContext) +
		m.ChunkSquareMs*float64(w.chunkSquare)
	return time.Duration(ms * float64(time.Millisecond))
}
