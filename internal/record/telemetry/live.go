package telemetry

import (
	"math"
	"time"

	"github.com/DataDog/sketches-go/ddsketch"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
)

// Live sums up a pool's recent requests. It leaves out muster's own traffic,
// and requests that failed through their client's fault.
type Live struct {
	// Demand is the arrivals of the last minute, refused ones included.
	Demand unit.Rate `json:"demand_per_s"`
	// Figures cover the requests that ended in the last Window: five minutes,
	// or as long as the pool has been watched.
	Window unit.Seconds `json:"window_s"`
	Figures
	// Percentile is the one that each Latency's Tail is taken at: the target's.
	Percentile float64 `json:"percentile"`
	// History has one point for each finished Step of the last 15 minutes, oldest first.
	History []Point `json:"history"`
}

// Point is one Step of a pool's history.
type Point struct {
	Time   time.Time `json:"time"`
	Demand unit.Rate `json:"demand_per_s"`
	Supply
	Figures
}

// Supply is what the replicas had to give at some time.
type Supply struct {
	// Capacity is that of the replicas that served, or zero if it is not known.
	Capacity unit.Rate `json:"capacity_per_s"`
	// HitShare and HitsEstimated are the caches', as in the pool's status.
	HitShare      *float64 `json:"hit_share,omitempty"`
	HitsEstimated bool     `json:"hits_estimated,omitempty"`
}

// Figures sum up the requests that ended in some span. Latencies and lengths
// are those of whole answers.
type Figures struct {
	Requests int64 `json:"requests"`
	// Met counts the whole answers inside the target, or all whole answers if
	// the pool has no target.
	Met     int64 `json:"met"`
	Refused int64 `json:"refused"`
	Failed  int64 `json:"failed"`

	TTFT Latency `json:"ttft"`
	TPOT Latency `json:"tpot"`
	E2E  Latency `json:"e2e"`

	MeanInputTokens  float64 `json:"mean_input_tokens"`
	MeanOutputTokens float64 `json:"mean_output_tokens"`
}

// Latency is two percentiles, each within 1% of the true value.
type Latency struct {
	Median unit.Seconds `json:"median_s"`
	Tail   unit.Seconds `json:"tail_s"`
}

func (w window) live(now time.Time, percent float64) Live {
	live := Live{Percentile: percent, History: []Point{}}
	var recent tally
	for i, s := range w.steps {
		if i >= len(w.steps)-liveSteps {
			recent.merge(&s.finished)
		}
		if s != w.current() {
			observed := s.start + stepSeconds - max(s.start, w.since)
			demand := unit.Rate(s.arrived()) / unit.Rate(observed)
			live.History = append(live.History, s.point(demand, s.finished.figures(percent)))
		}
	}
	from := max(w.since, w.steps[max(0, len(w.steps)-liveSteps)].start)
	live.Window = unit.Seconds(time.Duration(max(0, now.Unix()-from)) * time.Second)
	live.Figures = recent.figures(percent)
	demand, _ := w.rate(now, min(live.Window.Duration(), time.Minute)) // zero in the very first second
	live.Demand = unit.Rate(demand)
	return live
}

func (s *step) point(demand unit.Rate, figures Figures) Point {
	return Point{Time: time.Unix(s.start, 0).UTC(), Demand: demand, Supply: s.supply, Figures: figures}
}

// tally gathers requests in a form that can be merged.
type tally struct {
	requests, met, refused, whole int64
	input, output                 mean
	ttft, tpot, e2e               sketch
}

func (t *tally) add(s slo.Sample, met bool) {
	t.requests++
	if met {
		t.met++
	}
	switch s.Outcome {
	case slo.Refused:
		t.refused++
	case slo.Whole:
		t.whole++
		t.input.add(s.InputTokens)
		t.output.add(s.OutputTokens)
		t.ttft.add(s.TTFT)
		t.tpot.add(s.TPOT)
		t.e2e.add(s.E2E)
	}
}

func (t *tally) merge(other *tally) {
	t.requests += other.requests
	t.met += other.met
	t.refused += other.refused
	t.whole += other.whole
	t.input.merge(other.input)
	t.output.merge(other.output)
	t.ttft.merge(other.ttft)
	t.tpot.merge(other.tpot)
	t.e2e.merge(other.e2e)
}

func (t *tally) figures(percent float64) Figures {
	return Figures{
		Requests: t.requests, Met: t.met, Refused: t.refused, Failed: t.requests - t.whole - t.refused,
		TTFT: t.ttft.latency(percent), TPOT: t.tpot.latency(percent), E2E: t.e2e.latency(percent),
		MeanInputTokens: t.input.value(), MeanOutputTokens: t.output.value(),
	}
}

// mean skips zeros, which stand for a length that the engine did not report.
type mean struct{ sum, count int64 }

func (m *mean) add(n int) {
	if n > 0 {
		m.merge(mean{int64(n), 1})
	}
}

func (m *mean) merge(other mean) { m.sum, m.count = m.sum+other.sum, m.count+other.count }

func (m *mean) value() float64 { return float64(m.sum) / float64(max(m.count, 1)) }

// sketch is a DDSketch of durations that is made at its first value. Its calls
// cannot fail: the accuracy is fixed and every value is positive and finite.
type sketch struct{ values *ddsketch.DDSketch }

func (s *sketch) open() *ddsketch.DDSketch {
	if s.values == nil {
		s.values, _ = ddsketch.LogUnboundedDenseDDSketch(0.01) // int64 spans 2,200 bins
	}
	return s.values
}

func (s *sketch) add(d time.Duration) {
	if d > 0 {
		_ = s.open().Add(float64(d))
	}
}

func (s *sketch) merge(other sketch) {
	if other.values != nil {
		_ = s.open().MergeWith(other.values)
	}
}

func (s *sketch) latency(percent float64) Latency {
	if s.values == nil {
		return Latency{}
	}
	// The sketch rounds its rank down, which would hide the slowest of a few
	// requests. This asks for the nearest rank, as a measurement does.
	count := s.values.GetCount()
	at := func(percent float64) unit.Seconds {
		rank := math.Ceil(percent*count/100 - 1e-9)
		value, _ := s.values.GetValueAtQuantile(min(1, (rank-0.5)/max(count-1, 1)))
		return unit.Seconds(value)
	}
	return Latency{Median: at(50), Tail: at(percent)}
}
