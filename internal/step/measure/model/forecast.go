package model

import (
	"math/rand/v2"

	"muster/internal/base/slo"
)

const (
	// stable is the share of its saturation that a replica is taken to keep up
	// with. A run of finite length would let it fall behind and still meet a loose target.
	stable = 0.97
	// lightest is the share of its saturation at which requests no longer meet.
	lightest = 1e-4
)

// Forecast says how a replica would fare under Poisson arrivals at any rate.
// It is not safe for concurrent use.
type Forecast struct {
	// Saturation is the requests that the replica ends in a second with a queue always waiting.
	Saturation float64

	player  *player
	limits  limitsMs
	edge    edge
	beyond  []float64
	traffic []Request
	timings []Timing
}

// Traffic is count requests that arrive at random, one a second, with the
// lengths of those given, which it takes in a new order on each lap.
func Traffic(like []Request, count int, random *rand.Rand) []Request {
	traffic, at := make([]Request, 0, count), 0.0
	for len(traffic) < count {
		for _, i := range random.Perm(len(like))[:min(len(like), count-len(traffic))] {
			at += random.ExpFloat64()
			traffic = append(traffic, like[i])
			traffic[len(traffic)-1].At = at
		}
	}
	for i := range traffic {
		traffic[i].At *= 1000 * float64(count) / at
	}
	return traffic
}

// Forecast prepares to play Traffic on r, with timings scattered by a log deviation.
// beyond is, for each count in flight, the chance that a request which finds it
// misses for a reason that the model lacks. Its last element serves for higher counts.
func (r Replica) Forecast(traffic []Request, target slo.Target, scatter float64, beyond []float64) *Forecast {
	const enough = 5000
	f := &Forecast{player: r.player(), limits: newLimits(target), edge: newEdge(scatter), beyond: beyond, traffic: traffic, timings: make([]Timing, len(traffic))}
	count := min(len(traffic), enough)
	f.player.play(traffic[:count], 0, f.timings)
	// The time that it takes to empty is left out, unless that is most of the run.
	var lastStart, lastEnd, ended float64
	for _, t := range f.timings[:count] {
		lastStart, lastEnd = max(lastStart, t.TTFT), max(lastEnd, t.E2E)
	}
	for _, t := range f.timings[:count] {
		if t.E2E <= lastStart {
			ended++
		}
	}
	if 2*ended < float64(count) {
		ended, lastStart = float64(count), lastEnd
	}
	f.Saturation = 1000 * ended / max(lastStart-r.Latency, 1e-6)
	return f
}

func (f *Forecast) play(rate float64, count int) []Timing {
	f.player.play(f.traffic[:count], 1/rate, f.timings)
	return f.timings[:count]
}

func (f *Forecast) missShare(rate float64, count int) (share float64) {
	for i, t := range f.play(rate, count) {
		missed := f.edge.over(f.limits.strain(f.traffic[i], t))
		if len(f.beyond) > 0 {
			missed += (1 - missed) * f.beyond[min(t.Found, len(f.beyond)-1)]
		}
		share += missed
	}
	return share / float64(count)
}

// Floor is the share of requests that miss with the replica to themselves.
func (f *Forecast) Floor() float64 {
	return f.missShare(lightest*f.Saturation, min(len(f.traffic), 10_000))
}

// Limit is the rate at which that share of requests miss, and the power of the
// rate by which misses grow there. near is a rate to start from, or zero.
func (f *Forecast) Limit(share, near float64) (rate, steepness float64) {
	const rough = 2000
	least, most, stride := lightest*f.Saturation, stable*f.Saturation, 1.05
	if near == 0 {
		near, stride = 0.7*most, 1.2
	}
	if len(f.traffic) > 2*rough {
		near, _ = solve(func(rate float64) float64 { return f.missShare(rate, rough) }, share, near, stride, least, most)
		stride = 1.05
	}
	return solve(func(rate float64) float64 { return f.missShare(rate, len(f.traffic)) }, share, near, stride, least, most)
}

// At says, for one rate, the most that is in flight, and which limit most misses break, if any do.
func (f *Forecast) At(rate float64) (peak int, binding slo.Limit) {
	var broken [3]int
	for i, t := range f.play(rate, min(len(f.traffic), 10_000)) {
		peak = max(peak, t.Found+1)
		for n, strain := range [...]float64{t.TTFT * f.limits.ttft, t.TPOT(f.traffic[i]) * f.limits.tpot, t.E2E * f.limits.e2e} {
			if strain > 1 {
				broken[n]++
			}
		}
	}
	most := 0
	for n, limit := range [...]slo.Limit{slo.TTFT, slo.TPOT, slo.E2E} {
		if broken[n] > most {
			most, binding = broken[n], limit
		}
	}
	return peak, binding
}
