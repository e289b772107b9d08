package size

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"gonum.org/v1/gonum/optimize"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/replica/sim"
	"muster/internal/step/measure"
)

// A measurement from an earlier release has a curve of latencies, but no model.

const (
	fitPoints      = 5   // rates compared, beside idle
	fitRequests    = 400 // at each
	fitEvaluations = 50
)

// fitCurve finds a simulated replica that behaves as the measured one did. It
// scales three costs (a step, a prompt token, a held token), so it spans a GPU
// that batches almost for free and a CPU that does not batch at all.
func (f *fitter) fitCurve(ctx context.Context, blockTokens int) (sim.Model, float64, error) {
	m := f.m
	f.points = comparedPoints(m)
	var best sim.Model
	var bestMedians float64
	bestLoss := math.Inf(1)
	for _, start := range firstGuesses(m) {
		start.BlockTokens = blockTokens
		model, err := f.descend(ctx, start)
		if err != nil {
			return sim.Model{}, 0, err
		}
		if medians, loss := f.compare(model); loss < bestLoss {
			best, bestLoss, bestMedians = model, loss, medians
		}
	}
	return best, math.Expm1(bestMedians), nil
}

// firstGuesses match the idle replica's pace of reading and writing. That says
// nothing of what batching costs, and no descent finds its way from a GPU's cost
// to a CPU's, so there is a guess of each kind for each choice of slots.
func firstGuesses(m *measure.Measurement) (guesses []sim.Model) {
	model := sim.H100()
	milliseconds := func(s unit.Seconds) float64 { return s.Duration().Seconds() * 1000 }
	step := milliseconds(cmp.Or(m.Idle.TPOT.Median, m.Idle.E2E.Median/2)) / model.BaseMs
	prefill := step
	if m.PrefillPerS > 0 {
		prefill = 1000 / m.PrefillPerS / model.ComputeMs
	}
	if room := m.Engine.Slots * m.Engine.ContextLength; room > 0 {
		model.KVTokens = min(model.KVTokens, room)
	}
	gpu, cpu := scaled(model, step, prefill, step), scaled(model, step/2, prefill, 0)
	cpu.ContextMs = cpu.BaseMs / float64(max(m.Mix.InputTokens+m.Mix.OutputTokens/2, 1)) // half the step is the request's own
	for _, slots := range slotChoices(m) {
		gpu.MaxSequences, cpu.MaxSequences = slots, slots
		guesses = append(guesses, gpu, cpu)
	}
	return guesses
}

func scaled(m sim.Model, step, prefill, held float64) sim.Model {
	m.BaseMs *= step
	m.TokenMs, m.ComputeMs = m.TokenMs*prefill, m.ComputeMs*prefill
	m.ChunkContextMs, m.ChunkSquareMs = m.ChunkContextMs*prefill, m.ChunkSquareMs*prefill
	m.ContextMs *= held
	return m
}

// slotChoices is the engine's own count, or else what the measurement suggests.
func slotChoices(m *measure.Measurement) []int {
	if m.Engine.Slots > 0 {
		return []int{m.Engine.Slots}
	}
	choices := []int{max(sim.H100().MaxSequences, m.Concurrency), max(m.Concurrency, 1)}
	if m.Saturation > 0 {
		// Little's law, for an engine whose requests do not slow each other.
		choices = append(choices, max(int(math.Round(float64(m.Saturation)*m.Idle.E2E.Median.Duration().Seconds())), 1))
	}
	return slices.Compact(slices.Sorted(slices.Values(choices)))
}

// comparedPoints are idle and a few rates, spread out, at which the replica kept up.
func comparedPoints(m *measure.Measurement) []measure.Point {
	steady := slices.DeleteFunc(slices.Clone(m.Curve), func(p measure.Point) bool {
		return p.Rate <= 0 || p.E2E.Median == 0 || p.Misses*5 > p.Requests || (p.Ramp && p.Rate > m.Rate)
	})
	points := []measure.Point{m.Idle}
	for group := range slices.Chunk(steady, max((len(steady)+fitPoints-1)/fitPoints, 1)) {
		points = append(points, slices.MaxFunc(group, func(a, b measure.Point) int { return cmp.Compare(a.Requests, b.Requests) }))
	}
	return points
}

// descend searches the logarithms of the three scales.
func (f *fitter) descend(ctx context.Context, start sim.Model) (sim.Model, error) {
	modelAt := func(x []float64) sim.Model {
		// The held token's cost is the least known, so it takes longer strides.
		return scaled(start, math.Exp(x[0]/2), math.Exp(x[1]), math.Exp(3*x[2]))
	}
	problem := optimize.Problem{
		Func: func(x []float64) float64 {
			const pull = 0.003 // toward the first guess, where the data says nothing
			_, loss := f.compare(modelAt(x))
			return loss + pull*(x[0]*x[0]+x[1]*x[1]+x[2]*x[2])
		},
		Status: func() (optimize.Status, error) { return optimize.NotTerminated, ctx.Err() },
	}
	result, err := optimize.Minimize(problem, make([]float64, 3),
		&optimize.Settings{FuncEvaluations: fitEvaluations}, &optimize.NelderMead{SimplexSize: 0.4})
	if err != nil {
		return sim.Model{}, fmt.Errorf("fit the simulator: %w", err)
	}
	return modelAt(result.X), nil
}

// compare returns the mean log error of the median latencies, and a loss that
// also counts the tails, where a shortage of slots and the cost of a full batch show.
func (f *fitter) compare(model sim.Model) (medians, loss float64) {
	// A millisecond goes to sockets and timers, which the simulator lacks.
	logError := func(simulated time.Duration, measured unit.Seconds) float64 {
		return math.Abs(math.Log(float64(simulated+time.Millisecond) / float64(measured.Duration()+time.Millisecond)))
	}
	var weights, tails float64
	for _, p := range f.points {
		rate, requests := float64(p.Rate), fitRequests
		if rate == 0 {
			rate, requests = max(0.01/p.E2E.Median.Duration().Seconds(), 1e-4), fitRequests/10
		}
		var ttft, tpot, e2e []time.Duration
		for _, s := range f.alone(model, rate, requests, slo.Target{}).Samples {
			ttft, tpot, e2e = append(ttft, s.TTFT), append(tpot, s.TPOT), append(e2e, s.E2E)
		}
		weight := math.Sqrt(float64(min(max(p.Requests, 1), fitRequests)))
		medians += weight / 3 * (logError(slo.Percentile(ttft, 50), p.TTFT.Median) +
			logError(slo.Percentile(tpot, 50), p.TPOT.Median) + logError(slo.Percentile(e2e, 50), p.E2E.Median))
		if p.Requests >= 100 {
			tail := f.m.Target.Percent()
			tails += weight / 10 * (logError(slo.Percentile(ttft, tail), p.TTFT.Tail) + logError(slo.Percentile(tpot, tail), p.TPOT.Tail))
		}
		weights += weight
	}
	return medians / weights, (medians + tails) / weights
}
