package measure

import (
	"cmp"
	"math"
	"slices"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/step/measure/model"
)

const (
	maxCurvePoints = 40
	// pointRequests is the fewest requests that make a point of the curve.
	pointRequests = 10
	// pointWidth is the least ratio between the rates of two points.
	pointWidth = 1.06
)

// describe fills in what the search saw besides the rate.
func (s *Search) describe(m *Measurement, e Estimate) {
	m.Requests, m.Probes = len(s.records)+len(s.probes), len(s.probes)
	if e.Model != nil {
		m.Model, m.Saturation = rounded(*e.Model), unit.Rate(significant(e.Saturation, 3))
	}
	m.Idle = s.point(selected(s.records, func(r Record) bool { return r.Phase == PhaseIdle }))
	m.Curve, m.Concurrency = s.curve(), s.concurrency()
	held := selected(s.records, func(r Record) bool { return r.Phase == PhaseSearch })
	m.Binding = cmp.Or(binding(held, s.target), binding(s.records, s.target), e.Binding)
	for _, r := range selected(s.records, isWhole) {
		generation := r.E2E - r.TTFT
		if s.target.Met(r.Sample) {
			generation = r.E2E
			m.LongestGap = max(m.LongestGap, unit.Seconds(r.LongestGap))
		}
		m.LongestGeneration = max(m.LongestGeneration, unit.Seconds(generation))
	}
}

func rounded(r model.Replica) *model.Replica {
	for _, figure := range append(r.Terms(), &r.Error, &r.Slowdown) {
		*figure = significant(*figure, 4)
	}
	return &r
}

// curve groups the requests by rate. The ramp supplies only the rates that
// were never held.
func (s *Search) curve() []Point {
	lowest, highest := math.Inf(1), 0.0
	held := selected(s.records, func(r Record) bool { return (r.Phase == PhaseSearch || r.Phase == PhaseConfirm) && r.Outcome != "" })
	for _, r := range held {
		lowest, highest = min(lowest, r.Rate), max(highest, r.Rate)
	}
	ramp := selected(s.records, func(r Record) bool { return r.Phase == PhaseRamp && r.Outcome != "" })
	below := selected(ramp, func(r Record) bool { return r.Rate < lowest })
	above := selected(ramp, func(r Record) bool { return r.Rate > max(lowest, highest) })
	for width := pointWidth; ; width *= pointWidth {
		points := slices.Concat(s.points(below, width), s.points(held, width), s.points(above, width))
		if len(points) <= maxCurvePoints {
			return points
		}
	}
}

func (s *Search) points(records []Record, width float64) []Point {
	slices.SortStableFunc(records, func(a, b Record) int { return cmp.Compare(a.Rate, b.Rate) })
	var points []Point
	for len(records) > 0 {
		n := min(pointRequests, len(records))
		for n < len(records) && (records[n].Rate < records[0].Rate*width || records[n].Rate == records[n-1].Rate || len(records)-n < pointRequests) {
			n++
		}
		points, records = append(points, s.point(records[:n])), records[n:]
	}
	return points
}

func (s *Search) point(records []Record) Point {
	if len(records) == 0 {
		return Point{}
	}
	spread := func(limit slo.Limit) Spread {
		return Spread{percentile(records, limit, 50), percentile(records, limit, s.target.Percent())}
	}
	whole := selected(records, isWhole)
	return Point{
		Rate:     unit.Rate(mean(records, func(r Record) float64 { return r.Rate })),
		Requests: len(records), Misses: s.misses(records), Ramp: records[0].Phase == PhaseRamp,
		InFlight:     mean(records, func(r Record) float64 { return float64(r.Found) }),
		InputTokens:  mean(whole, func(r Record) float64 { return float64(r.InputTokens) }),
		OutputTokens: mean(whole, func(r Record) float64 { return float64(r.OutputTokens) }),
		TTFT:         spread(slo.TTFT), TPOT: spread(slo.TPOT), E2E: spread(slo.E2E),
	}
}

// mean keeps four digits, which is all that a stored figure needs.
func mean(records []Record, value func(Record) float64) float64 {
	total := 0.0
	for _, r := range records {
		total += value(r)
	}
	return significant(total/float64(max(len(records), 1)), 4)
}

func significant(x float64, digits int) float64 {
	if x == 0 {
		return 0
	}
	shift := digits - 1 - int(math.Floor(math.Log10(math.Abs(x))))
	if shift < 0 {
		return math.Round(x/math.Pow10(-shift)) * math.Pow10(-shift)
	}
	return math.Round(x*math.Pow10(shift)) / math.Pow10(shift)
}
