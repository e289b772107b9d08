// Package model is what a measurement learns about a replica: what its steps
// cost and how much it holds. It fits that to timed requests, and plays other
// requests on it in virtual time. It does no I/O.
package model

import (
	"cmp"
	"fmt"

	"muster/internal/base/unit"
	"muster/internal/replica/sim"
)

// Replica is a fitted replica, as a measurement stores it.
type Replica struct {
	Costs `json:"costs_ms"`
	// StepTokens is the most new tokens in a step. It bounds how long a prompt
	// holds up the answers that are under way.
	StepTokens int `json:"step_tokens"`
	// Slots is how many requests run at once.
	Slots       int    `json:"slots"`
	SlotsSource Source `json:"slots_source"`
	// KVTokens is the room for running requests and cached prompts together.
	KVTokens int    `json:"kv_tokens"`
	KVSource Source `json:"kv_source"`
	// NoCache says that a prompt which was sent twice was read twice.
	NoCache bool `json:"no_cache,omitempty"`
	// CachePerSlot says that it keeps one prompt in each slot, however short they are.
	CachePerSlot bool `json:"cache_per_slot,omitempty"`
	// LongestPrompt is the longest that was timed. Costs beyond it are a guess.
	LongestPrompt int `json:"longest_prompt"`

	// Error is the median relative difference between the timings that it gives
	// and those that were measured, request by request.
	Error float64 `json:"error"`
	// Slowdown is the factor on every step at which its slowest requests are as
	// slow as those of the live check.
	Slowdown float64 `json:"slowdown"`
	// Overruled says that the live check found another limit than the costs alone give.
	Overruled bool `json:"overruled,omitempty"`

	// mostHeld is the most tokens that were seen running. Requests that share a
	// prefix can bring it above KVTokens.
	mostHeld int
}

// Costs are the terms of sim.Model's formula, and two more, in milliseconds.
type Costs struct {
	Base         float64 `json:"step"`
	Token        float64 `json:"token"`
	Compute      float64 `json:"compute"`
	Sequence     float64 `json:"sequence"`
	Context      float64 `json:"context"`
	Chunk        float64 `json:"chunk"`
	ChunkContext float64 `json:"chunk_context"`
	ChunkSquare  float64 `json:"chunk_square"`
	// Latency is added to each TTFT and holds up no other request, as a network
	// does. It is below zero for an engine whose first token takes less than a step.
	Latency float64 `json:"latency"`
	// LatencyPerToken is the same for each token of a prompt, cached or not, as tokenizing is.
	LatencyPerToken float64 `json:"latency_per_token"`
}

// Source says how a capacity is known.
type Source string

// The sources.
const (
	Measured Source = "measured" // the replica was filled
	Reported Source = "reported" // the engine says so
	AtLeast  Source = "at least" // it held this much, and was not seen to be full
)

func (s Source) qualify(amount string) string {
	if s == AtLeast {
		return "at least " + amount
	}
	return fmt.Sprintf("%s (%s)", amount, s)
}

// Holds says how much the replica has room for.
func (r Replica) Holds() string {
	text := r.SlotsSource.qualify(unit.Count(r.Slots, "slot")) + ", " + r.KVSource.qualify(unit.Count(r.KVTokens, "KV token"))
	if r.NoCache {
		text += ", no prefix cache"
	} else if r.CachePerSlot {
		text += ", one cached prompt in each slot"
	}
	return text
}

// Verdict says how far the model can be trusted.
func (r Replica) Verdict() string {
	check := "agrees"
	if r.Overruled {
		check = "overruled it"
	}
	return fmt.Sprintf("typically %.1f%% off, on prompts of up to %d tokens; the live check %s", 100*r.Error, r.LongestPrompt, check)
}

// Sim is the replica for the simulator, with the live check's Slowdown applied
// and no margin. blockTokens is the size of the blocks that name its prompts.
func (r Replica) Sim(blockTokens int) sim.Model {
	return sim.Model{
		BaseMs: r.Base, TokenMs: r.Token, ComputeMs: r.Compute, SequenceMs: r.Sequence, ContextMs: r.Context,
		ChunkMs: r.Chunk, ChunkContextMs: r.ChunkContext, ChunkSquareMs: r.ChunkSquare,
		StepTokens: r.StepTokens, MaxSequences: r.Slots, KVTokens: r.KVTokens, BlockTokens: blockTokens,
	}.Scale(cmp.Or(r.Slowdown, 1))
}
