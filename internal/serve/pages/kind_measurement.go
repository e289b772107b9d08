package pages

import (
	"fmt"
	"strconv"
	"strings"

	"muster/internal/base/printable"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/step/measure"
)

var limitNames = map[slo.Limit]string{
	slo.TTFT: "Time to first token", slo.TPOT: "Time per output token", slo.E2E: "Time to the whole answer",
}

func measurementDetail(m *measure.Measurement) detail {
	d := detail{Warnings: m.Warnings}
	confidence := map[measure.Confidence]tone{measure.Estimated: plain, measure.Confirmed: good, measure.Partial: warn}
	d.Badges = append([]badge{{string(m.Confidence), confidence[m.Confidence]}}, simulatedBadge(m.Simulated)...)
	var plots []plot
	for _, limit := range slo.Limits {
		if m.Target.Of(limit) > 0 && len(m.Curve) > 0 {
			plots = append(plots, latencyPlot(m, limit))
		}
	}
	d.Lead = []block{{Plots: plots}}
	var holds, verdict string
	if m.Model != nil {
		holds, verdict = m.Model.Holds(), m.Model.Verdict()
	}
	d.Rest = []block{
		facts("Found",
			fact{"Sessions at once", when(m.SessionLimit != nil, fmt.Sprintf("%d; %s", m.Sessions, m.SessionFacts()))},
			fact{"Rate to plan with", fmt.Sprintf("%s (%s)", m.Rate, m.Label())},
			fact{"Fitted limit", when(m.Fitted > 0, fmt.Sprintf("%s ± %s", m.Fitted, percent(m.FitError)))},
			fact{"Rate at saturation", ifSet(m.Saturation)},
			fact{"Limit that binds", string(m.Binding)},
			fact{"Concurrency", strconv.Itoa(m.Concurrency)},
			fact{"Capacity", holds},
			fact{"Model of the replica", verdict},
			fact{"Prefill speed", when(m.PrefillPerS > 0, unit.Number(m.PrefillPerS)+" tokens/s")},
			fact{"Longest generation", ifSet(m.LongestGeneration)}),
		facts("Method",
			fact{"Target", m.Goal()},
			fact{"Workload", m.Mix.String()},
			fact{"Engine", m.Engine.String()},
			fact{"Context length", ifSet(m.Engine.ContextLength)},
			fact{"Command", printable.Command(m.Command)},
			fact{"Replica", joined(" ", m.Replica, m.URL)},
			fact{"Run", fmt.Sprintf("%s in %s, of a budget of %s", unit.Count(m.Requests, "request"), m.Took, m.Budget)}),
		{Title: "Latency against rate", Table: curveTable(m)},
	}
	return d
}

func simulatedBadge(simulated bool) []badge {
	if !simulated {
		return nil
	}
	return []badge{{"simulated", plain}}
}

func latencyPlot(m *measure.Measurement, limit slo.Limit) plot {
	target := unit.Seconds(m.Target.Of(limit))
	tail := series{Name: fmt.Sprintf("p%g", m.Target.Percent()), Mark: mainLine}
	median := series{Name: "median", Mark: faintLine}
	ramp := series{Name: tail.Name + " during the ramp", Mark: rings}
	for _, p := range append([]measure.Point{m.Idle}, m.Curve...) {
		x, spread := float64(p.Rate), p.Of(limit)
		switch {
		case p.Requests == 0:
		case p.Ramp:
			ramp.Points = append(ramp.Points, point{x, spread.Tail.Duration().Seconds()})
		default:
			tail.Points = append(tail.Points, point{x, spread.Tail.Duration().Seconds()})
			median.Points = append(median.Points, point{x, spread.Median.Duration().Seconds()})
		}
	}
	// An overload's latency is many times the target, and would flatten all that matters.
	most := 2.3 * target.Duration().Seconds()
	y := secondsAxis(most)
	y.Cap = most
	return plot{
		Title:       limitNames[limit],
		Description: fmt.Sprintf("%s against rate. The target is %s, and the rate chosen is %s.", limitNames[limit], target, m.Rate),
		X:           rateAxis(float64(m.Rate)), Y: y,
		Series: []series{median, ramp, tail},
		Rules: []rule{
			{Name: "target " + target.String(), At: target.Duration().Seconds(), Tone: bad},
			{Name: "chosen " + m.Rate.String(), At: float64(m.Rate), Upright: true, Tone: good},
		},
	}
}

func curveTable(m *measure.Measurement) *table {
	t := &table{Header: []string{"Rate", "Requests", "Missed", "In flight"}}
	for _, limit := range slo.Limits {
		t.Header = append(t.Header, fmt.Sprintf("%s median / p%g", strings.ToUpper(string(limit)), m.Target.Percent()))
	}
	for _, p := range m.Curve {
		row := []string{p.Rate.InUnitOf(m.Rate) + when(p.Ramp, " (ramp)"), strconv.Itoa(p.Requests), strconv.Itoa(p.Misses), unit.Number(p.InFlight)}
		for _, limit := range slo.Limits {
			row = append(row, fmt.Sprintf("%s / %s", p.Of(limit).Median, p.Of(limit).Tail))
		}
		t.Rows = append(t.Rows, row)
	}
	return t
}
