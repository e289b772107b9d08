package measure

import (
	"cmp"
	"fmt"
	"time"

	"muster/internal/base/secret"
	"muster/internal/base/unit"
)

// Comparison sets two measurements side by side.
type Comparison struct {
	Before *Measurement `json:"before"`
	After  *Measurement `json:"after"`
	// Change is the rate's, as a share: 0.1 is a tenth more.
	Change  float64 `json:"change"`
	Verdict string  `json:"verdict"`
	Rows    []Row   `json:"rows"`
}

// Row is one figure of both measurements, as text.
type Row struct {
	Name   string `json:"name"`
	Before string `json:"before"`
	After  string `json:"after"`
	Change string `json:"change,omitempty"`
}

// Compare says how after differs from before.
func Compare(before, after *Measurement) Comparison {
	c := Comparison{Before: before.Brief(), After: after.Brief(), Change: float64(after.Rate/before.Rate) - 1}
	words := func(name string, of func(*Measurement) string) {
		c.Rows = append(c.Rows, Row{Name: name, Before: cmp.Or(of(before), "-"), After: cmp.Or(of(after), "-")})
	}
	figure := func(name string, of func(*Measurement) float64, show func(float64) string) {
		row := Row{Name: name, Before: show(of(before)), After: show(of(after))}
		if of(before) > 0 && of(after) > 0 {
			row.Change = fmt.Sprintf("%+.0f%%", 100*(of(after)/of(before)-1))
		}
		c.Rows = append(c.Rows, row)
	}
	rate := func(x float64) string { return unit.Rate(x).String() }
	count := func(x float64) string { return fmt.Sprintf("%.0f", x) }
	span := func(x float64) string { return unit.Seconds(x).String() }

	words("date", func(m *Measurement) string { return m.Date.Local().Format(time.DateTime) })
	words("engine", func(m *Measurement) string { return m.Engine.String() })
	words("measured", func(m *Measurement) string { return cmp.Or(secret.ShowCommand(m.Command), m.URL) })
	words("workload", func(m *Measurement) string { return m.Mix.String() })
	words("target", (*Measurement).Goal)
	words("confidence", (*Measurement).Label)
	words("binds", func(m *Measurement) string { return string(m.Binding) })
	figure("rate", func(m *Measurement) float64 { return float64(m.Rate) }, rate)
	if before.SessionLimit != nil || after.SessionLimit != nil {
		figure("sessions", func(m *Measurement) float64 { return float64(m.Sessions) }, count)
	}
	figure("concurrency", func(m *Measurement) float64 { return float64(m.Concurrency) }, count)
	figure("prefill tokens/s", func(m *Measurement) float64 { return m.PrefillPerS }, count)
	figure("idle ttft", func(m *Measurement) float64 { return float64(m.Idle.TTFT.Median) }, span)
	figure("idle tpot", func(m *Measurement) float64 { return float64(m.Idle.TPOT.Median) }, span)
	figure("longest generation", func(m *Measurement) float64 { return float64(m.LongestGeneration) }, span)
	c.Verdict = c.verdict()
	return c
}

// verdict compares the fitted rates, since the rates to plan with also differ
// by their margins.
func (c Comparison) verdict() string {
	before, after := c.Before, c.After
	was, wasError := before.limitAndError()
	now, nowError := after.limitAndError()
	verdict := fmt.Sprintf("The fitted limit moved by %+.0f%%, from %s to %s, which is ", 100*float64(now/was-1), was, now)
	if toldApart(was, now, wasError, nowError) {
		verdict += "more than the noise of the two runs."
	} else {
		verdict += "within the noise of the two runs."
	}
	if before.Goal() != after.Goal() || before.Mix.String() != after.Mix.String() {
		verdict += " They differ in target or workload, so this does not compare the replicas alone."
	}
	return verdict
}
