package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"muster/internal/base/printable"
	"muster/internal/step/drill"
)

// shownProblems bounds the requests listed under a scenario; --json has more.
const shownProblems = 10

// showDrill writes each scenario's timeline and findings, the figures, and the verdict.
func (a *app) showDrill(w io.Writer, r *drill.Report) {
	fmt.Fprintf(w, "Drilled %s.\n", printable.Line(r.Load()))
	var rows [][]string
	drawn := false
	for _, s := range r.Scenarios {
		a.showScenario(w, s, r.Pool)
		rows, drawn = append(rows, s.Row()), drawn || s.Requests > 0
	}
	if fmt.Fprintln(w); drawn {
		fmt.Fprintln(w, a.colors.faint("· met the target  ~ late  x not whole  |  F fault  D detected  R restored  O over")+"\n")
		a.table(w, strings.Fields(strings.ToUpper(strings.Join(drill.Columns(), " "))), rows)
		fmt.Fprintln(w)
	}
	paint := a.colors.good
	if !r.Passed {
		paint = a.colors.bad
	}
	fmt.Fprintln(w, paint(printable.Line(r.Summary)))
}

func (a *app) showScenario(w io.Writer, s drill.Scenario, pool string) {
	fmt.Fprintf(w, "\n%s: %s", a.colors.bold(printable.Line(s.Name)), a.colors.verdict(printable.Line(string(s.Status))))
	if s.Hit > 0 {
		fmt.Fprintf(w, " in %s; requests that met the fault: %d", s.Took, s.Hit)
	}
	if fmt.Fprintln(w); s.Requests > 0 && len(s.Timeline.Steps) > 0 {
		a.showTimeline(w, s.Timeline)
	}
	lines := slices.Concat(s.Reasons, []string{a.pastable(s.Mend, pool)}, s.Notes)
	// Where refusals are what a scenario asks for, its note counts them.
	problems := slices.DeleteFunc(slices.Clone(s.Problems), func(p drill.Problem) bool { return s.Passed && p.Outcome == "refused" })
	for _, p := range problems[:min(len(problems), shownProblems)] {
		lines = append(lines, p.String())
	}
	if len(problems) > shownProblems {
		lines = append(lines, fmt.Sprintf("and %d more, which --json and the thread list", s.Broken()-shownProblems))
	}
	for _, line := range append(lines, s.Comparison()) {
		if line != "" {
			fmt.Fprintln(w, "  "+printable.Line(line))
		}
	}
}

// showTimeline gives each step one column, and shows the worst that happened in it.
func (a *app) showTimeline(w io.Writer, timeline drill.Timeline) {
	var requests, serving strings.Builder
	most := slices.MaxFunc(timeline.Steps, func(a, b drill.Step) int { return a.Serving - b.Serving }).Serving
	// Digits show the count itself, or in a large pool the replicas missing.
	label, digit := "serving", func(n int) int { return n }
	if most > 9 {
		label, digit = "missing", func(n int) int { return min(most-n, 9) }
	}
	for _, step := range timeline.Steps {
		switch fmt.Fprint(&serving, digit(step.Serving)); {
		case step.Broken > 0:
			requests.WriteString(a.colors.bad("x"))
		case step.Late > 0:
			requests.WriteString(a.colors.warn("~"))
		case step.Met > 0:
			requests.WriteString("·")
		default:
			requests.WriteString(" ")
		}
	}
	// Marks that fall in one step follow each other.
	marks := ""
	for _, mark := range timeline.Marks {
		marks += fmt.Sprintf("%*s%.1s", max(timeline.StepAt(mark.At)-len(marks), 0), "", strings.ToUpper(printable.Line(mark.Label)))
	}
	fmt.Fprintf(w, "  requests %s\n  %s  %s\n", strings.TrimRight(requests.String(), " "), label, serving.String())
	if marks != "" {
		fmt.Fprintf(w, "           %s\n", marks)
	}
}
