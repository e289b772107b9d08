package cli

import (
	"fmt"
	"io"
	"slices"
	"time"

	"muster/internal/base/printable"
	"muster/internal/base/slo"
	"muster/internal/step/measure"
)

// showMeasurement writes the whole report: the plot, the curve and the findings.
func (a *app) showMeasurement(w io.Writer, m *measure.Measurement) {
	fmt.Fprintln(w)
	if m.SessionLimit == nil { // For sessions, the rate is not one of the curve's.
		plotCurve(w, m)
	}
	a.showCurve(w, m)
	a.showFindings(w, m)
}

// showFindings writes the answer, its figures and its warnings.
func (a *app) showFindings(w io.Writer, m *measure.Measurement) {
	fmt.Fprintln(w, a.colors.bold(m.Summary()))
	idle := fmt.Sprintf("ttft %s, tpot %s, e2e %s", m.Idle.TTFT.Median, m.Idle.TPOT.Median, m.Idle.E2E.Median)
	if m.Mix.Embeddings() {
		idle = fmt.Sprintf("e2e %s", m.Idle.E2E.Median)
	}
	run := fmt.Sprintf("%d requests in %s, %s", m.Requests, m.Took, m.Date.Local().Format(time.DateOnly+" 15:04 MST"))
	if m.Entry != 0 {
		run += fmt.Sprintf(", entry %d", m.Entry)
	}
	rows := [][]string{
		{"engine", m.Engine.String()},
		{"workload", m.Mix.String()},
		{"fitted limit", fmt.Sprintf("%s, standard error %.0f%%; the rate above keeps a margin below it", m.Fitted, 100*m.FitError)},
		{"idle", idle},
		{"prefill", fmt.Sprintf("%.0f tokens/s", m.PrefillPerS)},
		{"longest generation", m.LongestGeneration.String()},
	}
	if m.SessionLimit != nil {
		rows[2] = []string{"live check", fmt.Sprintf("a few sessions with no pauses reach %s, standard error %.0f%%", m.Fitted, 100*m.FitError)}
		rows = slices.Insert(rows, 2, []string{"sessions", m.SessionFacts()})
	}
	if m.Model != nil {
		rows = append(rows, []string{"capacity", m.Model.Holds()}, []string{"model", m.Model.Verdict()})
	}
	rows = append(rows, []string{"run", run})
	for _, c := range m.Confirmations {
		verdict := map[bool]string{true: "proved", false: "not proved"}[c.Passed]
		rows = append(rows, []string{"fresh run", fmt.Sprintf("at %s, %d of %d missed; at least %.2f%% meet the target, with 95%% confidence: %s",
			c.Rate, c.Misses, c.Requests, 100*c.LowerBound, verdict)})
	}
	a.table(w, nil, rows)
	for _, warning := range m.Warnings {
		fmt.Fprintln(w, a.colors.warn("warning:"), printable.Line(warning))
	}
}

func (a *app) showCurve(w io.Writer, m *measure.Measurement) {
	header := []string{"RATE", "REQUESTS", "MISSED", "IN FLIGHT"}
	var limits []slo.Limit
	for _, limit := range slo.Limits {
		if m.Target.Of(limit) > 0 {
			limits, header = append(limits, limit), append(header, fmt.Sprintf("%s p50 / p%g", limit, m.Target.Percent()))
		}
	}
	var rows [][]string
	for _, p := range m.Curve {
		row := []string{p.Rate.String(), fmt.Sprint(p.Requests), fmt.Sprintf("%.1f%%", 100*float64(p.Misses)/float64(p.Requests)), fmt.Sprintf("%.1f", p.InFlight)}
		for _, limit := range limits {
			row = append(row, fmt.Sprintf("%s / %s", p.Of(limit).Median, p.Of(limit).Tail))
		}
		if p.Ramp {
			row = append(row, "ramp")
		}
		rows = append(rows, row)
	}
	a.table(w, header, rows)
	fmt.Fprintln(w)
}
