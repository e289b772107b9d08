package pages

import (
	"fmt"
	"slices"
	"strings"

	"muster/internal/base/unit"
	"muster/internal/step/drill"
)

func verdictBadge(passed bool) badge {
	if passed {
		return badge{"passed", good}
	}
	return badge{"failed", bad}
}

func drillDetail(r *drill.Report) detail {
	d := detail{Badges: []badge{verdictBadge(r.Passed)}, Warnings: slices.Clone(r.Warnings)}
	d.Badges = append(d.Badges, simulatedBadge(r.Simulated)...)
	// One table of every figure would be wider than the page.
	header := drill.Columns()
	split := slices.Index(header, "gap")
	for i, column := range header {
		header[i] = strings.ToUpper(column[:1]) + column[1:]
	}
	counts, times := &table{Header: header[:split]}, &table{Header: slices.Concat(header[:1], header[split:])}
	d.Rest = []block{facts("", fact{"Pool", when(r.Replicas > 0, r.Load())}, fact{"Took", ifSet(r.Took)}, fact{"Stopped", r.Stopped}), limitsBlock(r.Limits)}
	for _, s := range r.Scenarios {
		row := s.Row()
		if counts.Rows = append(counts.Rows, row[:split]); s.Requests > 0 {
			times.Rows = append(times.Rows, slices.Concat(row[:1], row[split:]))
		}
		if s.Status == drill.Failed {
			d.Failures = append(d.Failures, s.Name+" failed: "+joined("; ", strings.Join(s.Reasons, "; "), s.Mend)+".")
		}
		d.Rest = append(d.Rest, scenarioFacts(s), timelineBlock(s), problemsBlock(s))
	}
	d.Lead = []block{{Table: counts}, {Table: times}}
	// The thread shows the first timeline; the entry's own page has them all.
	if i := slices.IndexFunc(d.Rest, func(b block) bool { return len(b.Plots) > 0 }); i >= 0 {
		d.Lead, d.Rest = append(d.Lead, d.Rest[i]), slices.Delete(d.Rest, i, i+1)
	}
	return d
}

func limitsBlock(l drill.Limits) block {
	return facts("Limits",
		fact{"Failed requests", fmt.Sprint(l.MaxFailed) + when(l.RequireContinuation, ", streams that cannot be continued included")},
		fact{"Longest gap", ifSet(l.MaxGap)},
		fact{"Detection", ifSet(l.MaxDetection)},
		fact{"Full strength", ifSet(l.MaxRecovery)},
		fact{"Attainment", when(l.MinAttainment > 0, percent(l.MinAttainment))})
}

func scenarioFacts(s drill.Scenario) block {
	return facts(s.Name,
		fact{"Verdict", joined(": ", string(s.Status), strings.Join(s.Reasons, "; "))},
		fact{"Replica", s.Replica},
		fact{"Requests that met the fault", ifSet(s.Hit)},
		fact{"Noted", strings.Join(s.Notes, "; ")},
		fact{"Compared", s.Comparison()})
}

func problemsBlock(s drill.Scenario) block {
	t := &table{Header: []string{"At", "Outcome", "Replica", "Request", "Error"}}
	for _, p := range s.Problems {
		t.Rows = append(t.Rows, []string{p.At.String(), string(p.Outcome), p.Replica, p.Request, p.Error})
	}
	return block{Title: fmt.Sprintf("%s: %d of %s with no whole answer", s.Name, len(s.Problems), unit.Count(s.Broken(), "request")), Table: t}
}

// timelineBlock draws the replicas in rotation and the requests over one time axis.
func timelineBlock(s drill.Scenario) block {
	timeline := s.Timeline
	if s.Requests == 0 || len(timeline.Steps) == 0 {
		return block{}
	}
	width := timeline.Step.Duration().Seconds()
	var serving, all, missed []point
	for i, step := range timeline.Steps {
		from, to, requests := float64(i)*width, float64(i+1)*width, float64(step.Met+step.Late+step.Broken)
		serving = append(serving, point{from, float64(step.Serving)}, point{to, float64(step.Serving)})
		all = append(all, point{from, requests}, point{to, requests})
		if misses := step.Late + step.Broken; misses > 0 {
			missed = append(missed, point{(from + to) / 2, float64(misses)})
		}
	}
	var rules []rule
	tones := map[string]tone{"fault": bad, "detected": warn, "restored": good}
	for _, m := range timeline.Marks {
		if shade, drawn := tones[m.Label]; drawn {
			rules = append(rules, rule{Name: m.Label, At: m.At.Duration().Seconds(), Upright: true, Tone: shade})
		}
	}
	x := elapsedAxis(s.Took.Duration())
	return block{Plots: []plot{{
		Title: s.Name + ": in rotation", X: x, Y: axis{Unit: "replicas", Scale: 1, Whole: true}, Rules: rules,
		Description: fmt.Sprintf("Replicas in rotation during %s, over %s.", s.Name, s.Took),
		Series:      []series{{"serving", area, serving}},
	}, {
		Title: s.Name + ": as clients saw it", X: x, Y: axis{Unit: "requests in " + timeline.Step.String(), Scale: 1}, Rules: rules,
		Description: fmt.Sprintf("Requests by arrival: %s met the target before the fault, %s during it and %s after.", s.Before, s.During, s.After),
		Series:      []series{{"sent", faintLine, all}, {"late or not whole", rings, missed}},
	}}}
}
