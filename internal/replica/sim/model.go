// Package sim is a simulated inference replica. Batcher is its engine, which
// has no clock and so runs in virtual time as well; Server puts that engine
// behind the OpenAI protocol in real time.
package sim

import "time"

// Model is the cost and capacity of one replica. A step takes, in milliseconds,
//
//	max(BaseMs + TokenMs·n, ComputeMs·n)
//	  + SequenceMs for each decoding sequence
//	  + Σ over sequences of ContextMs·c
//	  + Σ over prefill chunks of (ChunkMs + ChunkContextMs·k·c + ChunkSquareMs·k²)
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
	SequenceMs     float64 // sampling and sending one sequence's token
	ChunkMs        float64 // setting a chunk up, whatever its length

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
	m.SequenceMs *= f
	m.ChunkMs *= f
	return m
}

// Work is what one step computes, in the terms of the Model's formula.
type Work struct {
	tokens       int // n
	sequences    int // those decoding
	chunks       int
	context      int // Σ c
	chunkContext int // Σ k·c
	chunkSquare  int // Σ k²
}

// Decoding is one more token for each of that many sequences, which hold
// context tokens in all.
func Decoding(sequences, context int) Work {
	return Work{tokens: sequences, sequences: sequences, context: context}
}

// AddChunk adds that many tokens of a prompt, of which held are already read.
func (w *Work) AddChunk(tokens, held int) {
	w.tokens += tokens
	w.chunks++
	w.context += held
	w.chunkContext += tokens * held
	w.chunkSquare += tokens * tokens
}

// StepMs is how long the work takes.
func (m *Model) StepMs(w Work) float64 {
	n := float64(w.tokens)
	return max(m.BaseMs+m.TokenMs*n, m.ComputeMs*n) +
		m.SequenceMs*float64(w.sequences) +
		m.ChunkMs*float64(w.chunks) +
		m.ContextMs*float64(w.context) +
		m.ChunkContextMs*float64(w.chunkContext) +
		m.ChunkSquareMs*float64(w.chunkSquare)
}

func (m *Model) cost(w Work) time.Duration {
	return time.Duration(m.StepMs(w) * float64(time.Millisecond))
}
