package model

import (
	"math"

	"gonum.org/v1/gonum/stat"
)

// Drift is how much the replica's speed varied from one part of a live run to
// another, as a log deviation. A machine with neighbours, or one that heats up,
// will differ still more between this run and the next. It is zero for a run so
// short that its parts would differ by luck.
func (r Replica) Drift(seen []Observation) float64 {
	const parts, leastInPart = 6, 70
	// Each part's speed is sought between these, as factors on every step.
	slowdowns := []float64{0.7, 0.8, 0.9, 0.95, 1, 1.05, 1.1, 1.25, 1.4}
	var ended []int
	for i, o := range seen {
		if o.Ended {
			ended = append(ended, i)
		}
	}
	if len(ended) < parts*leastInPart {
		return 0
	}
	h := newHistory(seen)
	var before [parts]float64
	found := make([]float64, parts)
	for n, slowdown := range slowdowns {
		r.Slowdown = slowdown
		var apart [parts]float64 // above zero where the model is the slower
		timings := h.replay(r.player())
		for place, i := range ended {
			apart[place*parts/len(ended)] += min(max(math.Log(max(timings[i].E2E, 0)/seen[i].E2E), -0.5), 0.5)
		}
		for part, now := range apart {
			switch {
			case n == 0 || now <= 0:
				found[part] = math.Log(slowdown)
			case before[part] <= 0:
				found[part] += math.Log(slowdown/slowdowns[n-1]) * before[part] / (before[part] - now)
			}
		}
		before = apart
	}
	// The first part has the ramp, where a formula that suits heavy load may be off for that reason alone.
	return stat.StdDev(found[1:], nil)
}
