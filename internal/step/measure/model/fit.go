package model

import (
	"cmp"
	"math"

	"muster/internal/base/slo"
)

// Observation is a request that a live replica took, and what became of it.
// The replica was empty wherever Found is zero.
type Observation struct {
	Request
	Timing
	// Began says that TTFT is known, and Ended that E2E is. A request with neither
	// still loaded the replica.
	Began, Ended bool
	// Gap, if it is set, is the longest that the request's prompt held up another's answer.
	Gap float64
	// Probe marks a request that is not of the workload.
	Probe bool
}

// Known is what is known of a replica before a fit. Zero means unknown.
type Known struct {
	// CachePerSlot says that the cache kept as many prompts as there are slots.
	CachePerSlot bool
	// Slots and KVTokens are the engine's word.
	Slots, KVTokens int
	// Cache is how many tokens of prompts were found still cached, and CacheFull
	// says that older ones were gone.
	Cache     int
	CacheFull bool
	NoCache   bool
}

const (
	terms             = 10
	defaultStepTokens = 2048
	// outlier is the relative difference beyond which a timing pulls no harder on the fit.
	outlier = 0.08
	// pull draws a cost to zero where the timings say nothing of it.
	pull = 1e-5
	// The lone probes' weight as a share of the workload's: in a first descent, and in the end.
	leadingShare, loneShare = 1, 0.1
)

// Terms points to each of the costs, the latency first and that for each token last.
func (c *Costs) Terms() []*float64 {
	return []*float64{&c.Latency, &c.Base, &c.Token, &c.Compute, &c.Sequence, &c.Context, &c.Chunk, &c.ChunkContext, &c.ChunkSquare, &c.LatencyPerToken}
}

// history is observations, ready to be played again at their own times.
type history struct {
	seen     []Observation
	requests []Request
	timings  []Timing
}

func newHistory(seen []Observation) history {
	h := history{seen: seen, requests: make([]Request, len(seen)), timings: make([]Timing, len(seen))}
	for i, o := range seen {
		h.requests[i] = o.Request
	}
	return h
}

// replay starts afresh wherever the live replica was empty, so that no error is carried far.
func (h history) replay(p *player) []Timing {
	for from, to := 0, 1; from < len(h.seen); to++ {
		if to == len(h.seen) || h.seen[to].Found == 0 {
			p.play(h.requests[from:to], 1, h.timings[from:to])
			from = to
		}
	}
	return h.timings
}

type fitter struct {
	history
	// units are the size at which each cost would matter. One of zero is not fitted.
	units Costs
	// blur is a difference in time that is too small to mind.
	blur float64
	// compared has one element for each timing that is compared.
	compared []comparison
}

// Fit finds the replica that, sent the same requests at the same times, gives
// the timings nearest to those seen. At least one of them must have ended.
// before, if it is not nil, is an earlier fit to start from.
func Fit(seen []Observation, known Known, before *Replica) Replica {
	f := &fitter{history: newHistory(seen)}
	f.setUnits()
	f.setComparisons(loneShare)
	limits := f.limits(known)
	var starts []Replica
	if before != nil {
		starts = []Replica{f.resize(limits.first(before.Costs, before.StepTokens))}
	}
	// No descent finds its way from a GPU, which reads a short prompt for free, to a CPU, which does not.
	if u := f.units; before == nil || before.Error > outlier {
		gpu := limits.first(Costs{Base: 0.9 * u.Base, Token: 0.3 * u.Token, Compute: u.Token}, defaultStepTokens)
		cpu := limits.first(Costs{Base: 0.5 * u.Base, Sequence: 0.5 * u.Base, Token: u.Token}, defaultStepTokens)
		cpu.Slots = limits.slots[len(limits.slots)-1]
		starts = append(starts, gpu, cpu)
	}
	best, least := starts[0], math.Inf(1)
	for _, r := range starts {
		// A descent hardly moves between costs that the workload cannot tell apart, so the probes lead it there first.
		f.setComparisons(leadingShare)
		r = f.descend(r)
		f.setComparisons(loneShare)
		r = f.descend(r)
		if chosen := f.choose(r, limits); chosen != r {
			r = f.descend(chosen)
		}
		if loss := f.loss(r); loss < least {
			best, least = r, loss
		}
	}
	differences := f.differences(best, nil)
	for i, d := range differences {
		differences[i] = math.Abs(d)
	}
	best.Error = slo.Percentile(differences, 50)
	return f.name(best, limits)
}

// setUnits takes the pace of reading and of writing from the requests that found the replica empty.
func (f *fitter) setUnits() {
	var steps, reads []float64
	longest, shortest, cached := 1, math.Inf(1), false
	for _, o := range f.seen {
		if o.Began {
			longest, shortest, cached = max(longest, o.Input), min(shortest, o.TTFT), cached || 2*o.Cached > o.Input
		}
		if o.Ended && (o.Found == 0 || len(steps) == 0) {
			if o.OnePiece || o.Output > 1 || len(steps) == 0 {
				steps = append(steps, cmp.Or(o.TPOT(o.Request), o.E2E/float64(max(o.Output, 1))))
			}
			reads = append(reads, o.TTFT/float64(max(o.Input-o.Cached, 1)))
		}
	}
	length, step := float64(longest), max(slo.Percentile(steps, 25), 1e-3)
	read := max(slo.Percentile(reads, 25), step/length/100)
	f.blur = max(step, 1)
	f.units = Costs{
		Base: step, Token: read, Compute: read, Sequence: step / 8, Context: step / (8 * length), Chunk: max(step, shortest),
		ChunkContext: read / length, ChunkSquare: read / min(length, defaultStepTokens), Latency: max(step, shortest),
	}
	if cached { // only then can it be told from the cost of reading
		f.units.LatencyPerToken = read / 30
	}
}
