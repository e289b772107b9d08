package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/step/measure"
	"muster/internal/step/measure/model"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

const (
	// allowedError is how far a predicted median may be from the live one.
	allowedError = 0.15
	// rounds is how often the rows take turns. A shared machine changes its speed
	// from one minute to the next, and so every row gets some of each minute.
	rounds = 4
)

// A prediction is one row: traffic, how it fared, and how the model said that it would.
type prediction struct {
	workload.Lengths
	rate float64
	// control has the measured lengths, so its error is mostly the machine's drift. It is not judged.
	control         bool
	live, predicted []slo.Sample
}

// predictions sends lengths and rates that the measurement did not. The model
// is given their arrival times and lengths, and nothing of how they fared.
func predictions(ctx context.Context, e *realEngine, m *measure.Measurement, each time.Duration) (missed error) {
	in, out := m.Mix.InputTokens, m.Mix.OutputTokens
	row := func(l workload.Lengths, share float64) *prediction {
		traffic := model.Traffic([]model.Request{{Input: l.Input, Output: l.Output}}, 2000, rand.New(rand.NewPCG(1, 1)))
		return &prediction{Lengths: l, rate: share * m.Model.Forecast(traffic, m.Target, 0, nil).Saturation}
	}
	rows := []*prediction{row(workload.Lengths{Input: in, Output: out}, 0.5)}
	rows[0].control = true
	for _, l := range []workload.Lengths{{Input: in * 5 / 8, Output: 2 * out}, {Input: 2 * in, Output: out * 3 / 4}, {Input: 3 * in, Output: out * 3 / 2}} {
		rows = append(rows, row(l, 0.25), row(l, 0.5))
	}
	for range rounds {
		for _, p := range rows {
			p.extend(ctx, e, m, each/rounds)
		}
	}
	fmt.Println("| Tokens in, out | Rate | Requests | Median TTFT | Predicted | Error | Median TPOT | Predicted | Error |\n|---|---|---|---|---|---|---|---|---|")
	for _, p := range rows {
		if !p.print() && !p.control {
			missed = fmt.Errorf("a prediction is more than %.0f%% off", 100*allowedError)
		}
	}
	return missed
}

func (p *prediction) extend(ctx context.Context, e *realEngine, m *measure.Measurement, length time.Duration) {
	mix := m.Mix
	mix.InputTokens, mix.OutputTokens = p.Input, p.Output
	results := run(ctx, e, mix, load.Plan{Rate: p.rate, Duration: length})
	requests := make([]model.Request, len(results))
	for i, r := range results {
		requests[i] = model.Request{At: 1000 * r.Planned.Sub(results[0].Planned).Seconds(), Input: r.InputTokens, Output: r.OutputTokens}
	}
	p.live = append(p.live, samples(results)...)
	for i, t := range m.Model.Play(requests) {
		p.predicted = append(p.predicted, slo.Sample{TTFT: time.Duration(t.TTFT * 1e6), TPOT: time.Duration(t.TPOT(requests[i]) * 1e6)})
	}
}

// print writes the row, and reports whether both medians are near enough.
func (p *prediction) print() bool {
	near, name := true, fmt.Sprintf("%d, %d", p.Input, p.Output)
	if p.control {
		name += ", as measured"
	}
	fmt.Printf("| %s | %s | %d |", name, unit.Rate(p.rate), len(p.live))
	for _, limit := range []slo.Limit{slo.TTFT, slo.TPOT} {
		live, said := percentile(p.live, limit, 50), percentile(p.predicted, limit, 50)
		off := float64(said)/float64(live) - 1
		fmt.Printf(" %s | %s | %+.0f%% |", live, said, 100*off)
		near = near && math.Abs(off) <= allowedError
	}
	fmt.Println()
	return near
}
