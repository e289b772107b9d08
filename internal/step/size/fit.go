package size

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
	"muster/internal/step/measure"
	"muster/internal/traffic/workload"
)

// Fit says how well the simulated replica matches the measured one.
type Fit struct {
	// Error is the usual relative difference between their latencies.
	Error float64 `json:"error"`
	// Slowdown then stretched every step, so that the simulated replica just holds
	// the target at the rate to plan with. That gives it the measurement's margin.
	Slowdown float64 `json:"slowdown"`
	// Anchored is false if that would have taken a larger stretch than is believable.
	Anchored bool `json:"anchored"`
	// Slots is the requests that it runs at once.
	Slots int `json:"slots"`
}

func (f Fit) trusted() bool {
	const poorFit = 0.25
	return f.Anchored && f.Error <= poorFit
}

const (
	anchorRequests  = 6000
	largestSlowdown = 1.6
)

// A fitter compares simulated replicas with one measurement.
type fitter struct {
	m      *measure.Measurement
	points []measure.Point
	// requests have the measured lengths, and arrive at random at 1/s.
	requests []sim.ReplayRequest
}

// fitModel gives the measurement's model as a simulated replica, stretched so
// that it just holds the target at the rate to plan with.
func fitModel(ctx context.Context, m *measure.Measurement, trace *workload.Trace) (model sim.Model, fit Fit, err error) {
	blockTokens := cmp.Or(trace.BlockTokens, sim.H100().BlockTokens)
	f := &fitter{m: m, requests: measuredRequests(m.Mix, trace, blockTokens)}
	if m.Model != nil {
		model, fit.Error = m.Model.Sim(blockTokens), m.Model.Error
	} else if model, fit.Error, err = f.fitCurve(ctx, blockTokens); err != nil {
		return model, fit, err
	}
	fit.Slots = model.MaxSequences
	fit.Slowdown, fit.Anchored = f.anchor(model)
	return model.Scale(fit.Slowdown), fit, ctx.Err()
}

// noCache reports an engine that was found to keep no prefixes.
func noCache(m *measure.Measurement) bool { return m.Model != nil && m.Model.NoCache }

// measuredRequests rebuilds the traffic that the measurement sent.
func measuredRequests(mix workload.Mix, trace *workload.Trace, blockTokens int) []sim.ReplayRequest {
	// A stored mix has lost its prefixes, but the trace that it came from has them.
	sameTrace := mix.Trace == trace.Name && mix.PrefixShare > 0 && len(trace.Requests) >= anchorRequests
	prompts, random := workload.NewPrompts(mix, "", 1), rand.New(rand.NewPCG(1, 1))
	var common []uint64
	requests := make([]workload.Request, anchorRequests)
	var at time.Duration
	for i := range requests {
		r := prompts.NextLengths()
		if sameTrace {
			r = trace.Requests[i]
		} else {
			shared := int(mix.PrefixShare * float64(r.InputTokens) / float64(blockTokens))
			for len(common) < shared {
				common = append(common, uint64(len(common)))
			}
			r.Blocks = common[:shared]
		}
		r.At, at = at, at+time.Duration(random.ExpFloat64()*float64(time.Second))
		requests[i] = r
	}
	return replayRequests(requests)
}

// alone sends requests straight to one replica, as a measurement does.
func (f *fitter) alone(model sim.Model, rate float64, requests int, target slo.Target) sim.ReplayResult {
	direct := schedule.Config{Policy: schedule.RoundRobin, Target: target}
	return sim.Replay{Replicas: []sim.Model{model}, Config: direct, Speed: rate, NoCache: noCache(f.m), StopEarly: !target.IsZero()}.Run(f.requests[:requests])
}

// anchor finds the slowdown at which the model just holds the target at the rate
// to plan with. Medians can match while the tail, which sets capacity, does not.
func (f *fitter) anchor(model sim.Model) (slowdown float64, anchored bool) {
	holds := func(slowdown float64) bool {
		return f.alone(model.Scale(slowdown), float64(f.m.Rate), anchorRequests, f.m.Target).Held
	}
	low, high := 1/largestSlowdown, largestSlowdown
	if holds(high) {
		return high, false
	}
	if !holds(low) {
		return 1, false
	}
	for range 7 {
		if middle := math.Sqrt(low * high); holds(middle) {
			low = middle
		} else {
			high = middle
		}
	}
	return low, true
}
