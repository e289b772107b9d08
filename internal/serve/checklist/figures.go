package checklist

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"muster/internal/base/printable"
	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/step/drill"
	"muster/internal/traffic/workload"
)

// A figure is one finding in words. Its value is empty if the step was not taken.
type figure struct{ key, value string }

// figures lists what is worth comparing between two pools, always with the
// same keys in the same order.
func (a Artifacts) figures() []figure {
	return slices.Concat(a.measured(), a.sized(), a.drilled())
}

func (a Artifacts) measured() []figure {
	var date, engine, target, load, rate, inFlight string
	if m := a.Measurement; m != nil {
		date, engine, target, load = m.Date.UTC().Format(time.DateOnly), a.engine(), m.Goal(), describe(m.Mix)
		rate, inFlight = fmt.Sprintf("%s (%s)", m.Rate, m.Label()), fmt.Sprintf("up to %d", m.Concurrency)
		if m.Binding == "" {
			rate = "at least " + rate
		}
	}
	return []figure{{"date", date}, {"engine", engine}, {"target", target}, {"workload", load}, {"one-replica", rate}, {"in-flight", inFlight}}
}

// engine names the measured engine and its model, with no folder.
func (a Artifacts) engine() string {
	id := a.Measurement.Engine
	if id.Model != "" {
		id.Model = path.Base(id.Model)
	}
	return id.String()
}

// describe leaves out the trace's file name, which may say whose traffic it is.
func describe(mix workload.Mix) string {
	if mix.Trace != "" {
		mix.Trace = "mixed lengths"
	}
	return mix.String()
}

func (a Artifacts) sized() []figure {
	var peak, replicas string
	if s := a.Sizing; s != nil {
		peak, replicas = s.Peak.String(), fmt.Sprintf("%d (%d + %d spare)", s.Replicas, s.Base, s.Spare)
		if s.PeakConcurrent > 0 {
			peak = fmt.Sprintf("%d in flight", s.PeakConcurrent)
		} else if s.PeakSessions > 0 {
			peak = s.InItsTerms(s.Peak)
		}
	}
	return []figure{{"peak", peak}, {"replicas", replicas}}
}

func (a Artifacts) drilled() []figure {
	var verdict string
	var kill, deploy drill.Scenario
	if d := a.Drill; d != nil {
		if verdict = "did not pass"; d.Passed {
			verdict = "passed"
		}
		if d.Simulated {
			verdict += " (simulated)"
		}
		if loss := d.Loss(); loss != "" {
			verdict += "; " + loss
		}
		kill, deploy = scenario(d, "kill"), scenario(d, "deploy")
	}
	return []figure{
		{"drill", verdict},
		{"kill", outcome(kill)}, {"kill-detected", took(kill.Detection)}, {"kill-moved", took(kill.Redistribution)}, {"kill-restored", took(kill.Recovery)},
		{"deploy", outcome(deploy)},
	}
}

func scenario(report *drill.Report, name string) drill.Scenario {
	for _, s := range report.Scenarios {
		if s.Name == name {
			return s
		}
	}
	return drill.Scenario{}
}

func outcome(s drill.Scenario) string {
	if s.Requests == 0 {
		return string(s.Status)
	}
	return fmt.Sprintf("%s, %d of %d answers whole", s.Status, s.Requests-s.Broken(), s.Requests)
}

func took(time unit.Seconds) string {
	if time == 0 {
		return ""
	}
	return time.String()
}

// Pair is one figure of a checklist's original, and the same of this run.
// A side that lacks it has "-".
type Pair struct {
	Figure   string `json:"figure"`
	Original string `json:"original"`
	Yours    string `json:"yours"`
}

// Beside sets a run's figures beside the original's.
func (a Artifacts) Beside(original config.Original) []Pair {
	var pairs []Pair
	for _, f := range a.figures() {
		if f.value != "" || original[f.key] != "" {
			pairs = append(pairs, Pair{strings.ReplaceAll(f.key, "-", " "), cmp.Or(original[f.key], "-"), cmp.Or(printable.Line(f.value), "-")})
		}
	}
	return pairs
}
