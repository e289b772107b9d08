package model

import (
	"math"
	"slices"
	"time"

	"muster/internal/base/slo"
)

const (
	// surprise is how many times slower than the model a request must be for its
	// miss to be put down to something that the model lacks.
	surprise = 2
	// The tail that is compared starts at the target, or lower if that is what it
	// takes to hold tailRequests, but not under leastTail of the target.
	tailRequests = 10
	leastTail    = 0.3
	// nearTail is the share of that edge from which timings show their scatter.
	nearTail = 0.7
	// tailBlur softens that edge, so that a near miss counts for something.
	tailBlur     = 0.1
	mostScatter  = 0.25
	mostSlowdown = 2.0
)

// Check is what live traffic near the limit says of a fitted replica. Both got the
// same requests at the same times, so the luck of the arrivals is no part of it.
type Check struct {
	// Slowdown is the factor on every step at which as many requests come near
	// the target in the model as did live.
	Slowdown float64
	// Scatter is the log deviation of live timings about the model's.
	Scatter float64
	// Doubt is the relative standard error of the share of misses that the checked model gives.
	Doubt float64
	// Surprises lists the observations that missed where the model was far inside the target.
	Surprises []int
}

// limitsMs is a target as the reciprocals of its limits in milliseconds, with zero for none.
type limitsMs struct{ ttft, tpot, e2e float64 }

func newLimits(target slo.Target) limitsMs {
	per := func(limit time.Duration) float64 {
		if limit == 0 {
			return 0
		}
		return float64(time.Millisecond) / float64(limit)
	}
	return limitsMs{per(target.TTFT), per(target.TPOT), per(target.E2E)}
}

// strain is the largest share of its limit that any timing takes.
func (l limitsMs) strain(r Request, t Timing) float64 {
	return max(t.TTFT*l.ttft, t.TPOT(r)*l.tpot, t.E2E*l.e2e, 1e-9)
}

// edge is the chance that a strain, scattered by a log deviation, is above 1.
type edge struct{ deviation, low, high float64 }

func newEdge(deviation float64) edge {
	return edge{deviation, math.Exp(-3 * deviation), math.Exp(3 * deviation)}
}

func (e edge) over(strain float64) float64 {
	switch {
	case strain <= e.low:
		return 0
	case strain >= e.high:
		return 1
	}
	return math.Erfc(-math.Log(strain)/e.deviation/math.Sqrt2) / 2
}

// Check holds r against live traffic. An observation that has not Ended is
// judged only if its timings so far already miss the target.
func (r Replica) Check(seen []Observation, target slo.Target) Check {
	h, limits, c := newHistory(seen), newLimits(target), Check{Slowdown: 1}
	r.Slowdown = 1
	var judged []int
	var live, models []float64
	for i, t := range h.replay(r.player()) {
		played, got := limits.strain(seen[i].Request, t), limits.strain(seen[i].Request, seen[i].Timing)
		switch {
		case got > 1 && got > surprise*played && played < 1:
			c.Surprises = append(c.Surprises, i)
		case got > 1 || seen[i].Ended:
			judged, live, models = append(judged, i), append(live, got), append(models, played)
		}
	}
	if len(judged) == 0 {
		c.Doubt = 1
		return c
	}
	level := min(max(slices.Sorted(slices.Values(live))[max(len(live)-tailRequests, 0)], leastTail), 1)
	var ratios []float64
	for i := range live {
		if max(live[i], models[i]) > nearTail*level {
			ratios = append(ratios, math.Log(live[i]/models[i]))
		}
	}
	c.Scatter = min(deviation(ratios), mostScatter)
	liveEdge, playedEdge := newEdge(tailBlur), newEdge(math.Hypot(tailBlur, c.Scatter))
	var liveTail, apart float64
	for i := range live {
		live[i] = liveEdge.over(live[i] / level)
		liveTail += live[i]
	}
	tail := func(slowdown float64) (count float64) {
		r.Slowdown, apart = slowdown, 0
		timings := h.replay(r.player())
		for n, i := range judged {
			over := playedEdge.over(limits.strain(seen[i].Request, timings[i]) / level)
			count, apart = count+over, apart+(over-live[n])*(over-live[n])
		}
		return count
	}
	// A request or two either way is no reason to overrule the costs.
	const benefit, clump = 1, 3
	played := tail(1)
	if wanted := liveTail + (played-liveTail)*benefit/(benefit+max(liveTail, played)); math.Abs(wanted-played) > 0.5 {
		c.Slowdown, _ = solve(tail, wanted, 1, 1.02, 1/mostSlowdown, mostSlowdown)
	}
	c.Doubt = math.Sqrt(clump*apart) / (liveTail + 1)
	return c
}

// deviation is the standard deviation that the middle half of the values suggests.
func deviation(values []float64) float64 {
	return (slo.Percentile(values, 75) - slo.Percentile(values, 25)) / 1.349
}

// solve finds, between least and most, where a rising function reaches a value,
// and the power of its argument by which it grows there. It strides out from a guess.
func solve(f func(float64) float64, value, guess, stride, least, most float64) (x, power float64) {
	off := func(x float64) float64 { return math.Log(max(f(x)/value, 0.02)) }
	low := min(max(guess, least), most)
	atLow := off(low)
	high, atHigh := low, atLow
	for ; atLow > 0 || atHigh <= 0; stride *= stride {
		switch {
		case atLow > 0 && low == least:
			return least, 1
		case atLow > 0:
			high, atHigh, low = low, atLow, max(low/stride, least)
			atLow = off(low)
		case high == most:
			return most, 1
		default:
			low, atLow, high = high, atHigh, min(high*stride, most)
			atHigh = off(high)
		}
	}
	const near, narrow = 0.7, 1.005 // over so little, the function is a power
	between := func(part float64) float64 { return low * math.Pow(high/low, part) }
	for atHigh-atLow > near && high > narrow*low {
		x = between(min(max(atLow/(atLow-atHigh), 0.25), 0.75))
		if at := off(x); at > 0 {
			high, atHigh = x, at
		} else {
			low, atLow = x, at
		}
	}
	return between(atLow / (atLow - atHigh)), (atHigh - atLow) / math.Log(high/low)
}
