package slo

import (
	"math"
	"sort"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// doubt is the chance that a bound of this package is wrong.
const doubt = 0.05

// Attainment is how a run of requests fared against a target.
type Attainment struct {
	Requests int `json:"requests"`
	Misses   int `json:"misses"`
	// Clumping is how many requests are worth one independent request. Misses
	// come in clumps, because neighbours wait in the same queue. It is at least 1.
	Clumping float64 `json:"clumping"`
}

// Attain judges samples, which must be in order of arrival.
func (t Target) Attain(samples []Sample) Attainment {
	a := Attainment{Requests: len(samples)}
	strains := make([]float64, len(samples))
	for i, s := range samples {
		strains[i] = t.Strain(s)
		if !t.Met(s) {
			a.Misses++
		}
	}
	a.Clumping = clumping(strains)
	return a
}

// Strain is the sample's largest share of any limit: above 1 it is a miss. It
// is infinite for an answer that is not whole.
func (t Target) Strain(s Sample) float64 {
	if s.Outcome != Whole {
		return math.Inf(1)
	}
	strain := 0.0
	for _, limit := range Limits {
		if allowed := t.Of(limit); allowed > 0 {
			strain = max(strain, float64(s.Of(limit))/float64(allowed))
		}
	}
	return strain
}

// clumping cuts the run into blocks, counts in each the requests among the
// run's slowest tenth, and compares those counts' variance with a binomial's.
// The slowest tenth stands in for the misses, which are too few to tell.
func clumping(strains []float64) float64 {
	const blocks = 20
	size := len(strains) / blocks
	if size < 2 {
		return 1
	}
	slow := min(Percentile(strains, 90), 1)
	counts := make([]float64, blocks)
	for i, strain := range strains[:size*blocks] {
		if strain > slow {
			counts[i/size]++
		}
	}
	mean, variance := stat.MeanVariance(counts, nil)
	binomial := mean * (1 - mean/float64(size))
	if binomial == 0 {
		return 1
	}
	return max(variance/binomial, 1)
}

// Share is the share of requests, from 0 to 1, that met the target.
func (a Attainment) Share() float64 {
	if a.Requests == 0 {
		return 0
	}
	return 1 - float64(a.Misses)/float64(a.Requests)
}

// LowerBound is the share that meets the target with 95% confidence: the
// Clopper-Pearson bound, on counts shrunk by the clumping.
func (a Attainment) LowerBound() float64 {
	clump := max(a.Clumping, 1)
	requests, misses := math.Floor(float64(a.Requests)/clump), math.Ceil(float64(a.Misses)/clump)
	if misses >= requests {
		return 0
	}
	return distuv.Beta{Alpha: requests - misses, Beta: misses + 1}.Quantile(doubt)
}

// Proves reports whether the run shows, with 95% confidence, that the target's
// share of requests meets it. The run's length must have been fixed in advance.
func (a Attainment) Proves(t Target) bool { return a.LowerBound() >= 1-t.MissShare() }

// SamplesToProve is the fewest independent requests that prove the target when
// that many of them miss: 299 for p99 and no miss.
func (t Target) SamplesToProve(misses int) int {
	proves := func(n int) bool { return Attainment{Requests: n, Misses: misses}.Proves(t) }
	low, high := misses, misses+1
	for !proves(high) {
		low, high = high, 2*high
	}
	return low + 1 + sort.Search(high-low-1, func(i int) bool { return proves(low + 1 + i) })
}
