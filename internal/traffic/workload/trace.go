// Package workload holds what traffic looks like: traces of requests, demand
// curves, the files that they come from, and the prompts that stand in for them.
package workload

import (
	"cmp"
	"slices"
	"time"

	"muster/internal/base/unit"
	"muster/internal/traffic/table"
)

// Request is one request of a trace.
type Request struct {
	// At is the arrival, counted from the trace's first.
	At           time.Duration
	InputTokens  int
	OutputTokens int
	// Blocks names the prompt's leading blocks of Trace.BlockTokens each. Two
	// prompts share a prefix as far as their ids agree. It is nil if unknown.
	Blocks []uint64
	// Body is a real request body, to be sent to Path, or nil. With a body the
	// token counts are estimates.
	Body []byte
	Path string

	// CachedTokens is how many of the prompt's tokens the file says came from a cache.
	CachedTokens int
}

// Trace is a list of requests in order of arrival.
type Trace struct {
	// Name is the file's base name, and Format the kind of file it was.
	Name, Format string
	// BlockTokens is the length of one of Request.Blocks, or zero without any.
	BlockTokens int
	// Timed is false for a file with no arrival times; every At is then zero.
	Timed    bool
	Requests []Request
	// Notes are sentences for the operator on what was assumed or left out.
	Notes []string
}

// Duration is the time from the first arrival to the last.
func (t *Trace) Duration() time.Duration {
	if len(t.Requests) == 0 {
		return 0
	}
	return t.Requests[len(t.Requests)-1].At
}

// arrange sorts the requests, counts from the first, and spreads those that a
// coarse clock put at one time.
func (t *Trace) arrange(notes *table.Notes) {
	slices.SortStableFunc(t.Requests, func(a, b Request) int { return cmp.Compare(a.At, b.At) })
	times := make([]time.Duration, len(t.Requests))
	for i, r := range t.Requests {
		times[i] = r.At - t.Requests[0].At
	}
	if tick := clockTick(times); tick > 0 {
		spread(times, tick)
		notes.Add("its clock ticks every %s, so the arrivals of each tick were spread across it", unit.Seconds(tick))
	}
	for i, at := range times {
		t.Requests[i].At = at
	}
}
