package slo

import (
	"math"
	"slices"
	"time"
)

// Outcome is how a request ended, as its client saw it.
type Outcome string

// Every outcome but Whole is a miss, however fast it came.
const (
	Whole    Outcome = "whole"
	Refused  Outcome = "refused"   // 429 or 503 before any answer
	Failed   Outcome = "failed"    // any other explicit error, also inside a 200 stream
	Cut      Outcome = "cut"       // ended early with no error
	TimedOut Outcome = "timed-out" // the sender gave up
)

// Sample is one request's timings, counted from its planned arrival.
type Sample struct {
	Outcome Outcome
	// TTFT ends at the first non-empty content, reasoning or tool-call delta.
	// For a call that does not stream it equals E2E.
	TTFT time.Duration
	// TPOT is (last token - first token) / (OutputTokens - 1), or zero for an
	// answer of one token.
	TPOT time.Duration
	E2E  time.Duration
	// LongestGap is the longest silence after the first token.
	LongestGap   time.Duration
	InputTokens  int
	OutputTokens int
}

// Met reports whether the sample is a whole answer inside every limit.
func (t Target) Met(s Sample) bool {
	return s.Outcome == Whole && !t.Exceeds(s, TTFT) && !t.Exceeds(s, TPOT) && !t.Exceeds(s, E2E)
}

// Exceeds reports whether the target sets the limit and the sample is past it.
func (t Target) Exceeds(s Sample, limit Limit) bool {
	return t.Of(limit) > 0 && s.Of(limit) > t.Of(limit)
}

// Percentile returns the nearest-rank percentile (0 to 100) of values, or zero
// if there are none. It leaves values as they are.
func Percentile[T ~int | ~int64 | ~float64](values []T, percent float64) T {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	// The tolerance keeps 99.9% of 1000 at rank 999 despite binary rounding.
	rank := int(math.Ceil(percent*float64(len(sorted))/100 - 1e-9))
	return sorted[min(max(rank, 1), len(sorted))-1]
}
