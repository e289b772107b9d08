package cli

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/base/printable"
	"muster/internal/base/unit"
	"muster/internal/step/size"
)

// writeSizing is the report of `size`, and of that step of `up`. Follow it with warnOfSizing.
func (a *app) writeSizing(w io.Writer, s *size.Sizing) {
	if s.Demand != nil {
		a.writeDemand(w, s.Demand, s.PerReplica)
	}
	if s.WhatIf != "" {
		fmt.Fprintf(w, "What if (simulated): %s.\n", printable.Line(s.WhatIf))
	}
	fmt.Fprintln(w, a.colors.bold(s.Sum+"."))
	basis := "with a replica's capacity as you gave it"
	if m := s.Measurement; m != nil {
		basis = fmt.Sprintf("from the measurement of %s (entry %d: %s; %s)", m.Date.UTC().Format(time.DateOnly), m.Entry, m.Target, m.Label)
	}
	recorded := "Not recorded."
	if s.Entry != 0 {
		recorded = fmt.Sprintf("Recorded as entry %d.", s.Entry)
	} else if s.WhatIf != "" {
		recorded = "A what-if is not recorded, so no pool acts on it."
	}
	fmt.Fprintf(w, "Sized on %s, %s. %s\n", s.Date.Format(time.DateOnly), basis, recorded)
	writeHeadroom(w, s)
	if s.Replay != nil {
		writeReplay(w, s.Replay)
	}
	if r := s.SessionReplay; r != nil {
		fmt.Fprintf(w, "\nReplay (simulated) of the sessions in a closed loop:\n  %s\n", strings.Join(r.Findings(), "\n  "))
	}
	if len(s.Targets) > 0 {
		a.plotTargets(w, s)
	}
	if s.Autoscaling != nil {
		a.writeAutoscaling(w, s)
	}
}

func (a *app) warnOfSizing(s *size.Sizing) {
	for _, warning := range s.Warnings {
		a.warn("%s", warning)
	}
}

func (a *app) writeDemand(w io.Writer, d *size.Demand, perReplica unit.Rate) {
	rows := unit.Count(d.Rows, "request")
	if d.Series {
		rows = fmt.Sprintf("%s of %s", unit.Count(d.Rows, "step"), d.Step)
	}
	fmt.Fprintf(w, "%s (%s): %s over %s, %s on average.\n", printable.Line(d.Source), d.Format, rows, d.Duration, d.Mean.InUnitOf(perReplica))
	if d.Gaps > 0 {
		fmt.Fprintf(w, "Demand is unknown for %s, in %s.\n", d.Unknown, unit.Count(d.Gaps, "gap"))
	}
	for _, note := range d.Notes {
		fmt.Fprintln(w, "note:", printable.Line(note))
	}
	var table [][]string
	for _, p := range d.Peaks {
		at := p.At.String() + " in"
		if !d.Start.IsZero() {
			at = d.Start.Add(p.At.Duration()).Format(time.DateTime)
		}
		row := []string{p.Window.String(), p.Rate.InUnitOf(perReplica), at, strconv.Itoa(p.Base)}
		if p.TooCoarse {
			row = []string{p.Window.String(), "too coarse"}
		} else if p.Window == d.Window {
			row = append(row, "← used")
		}
		table = append(table, row)
	}
	fmt.Fprintln(w)
	a.table(w, []string{"WINDOW", "PEAK", "FROM", "BASE"}, table)
	fmt.Fprintln(w)
}

func writeHeadroom(w io.Writer, s *size.Sizing) {
	if s.Zones > 1 {
		largest := (s.Replicas + s.Zones - 1) / s.Zones
		fmt.Fprintf(w, "Put at most %d in each of %d zones: losing one leaves %d, and the peak needs %d.\n", largest, s.Zones, s.Replicas-largest, s.Base)
	}
	if s.Availability > 0 {
		fmt.Fprintf(w, "With each up %s of the time, independently, at least %d of %d are up %s of the time.\n",
			size.Percent(s.Availability), s.Base, s.Replicas, size.Percent(s.ChanceOfEnough))
	}
	if s.ChanceOfWaiting != nil && *s.ChanceOfWaiting >= 0.01 {
		fmt.Fprintf(w, "At the peak with no spare left, about %.0f%% of requests wait in the router (an estimate, by Erlang C).\n", 100**s.ChanceOfWaiting)
	}
	if s.Cost > 0 {
		fmt.Fprintf(w, "At %g a replica-hour that is %.2f a month.\n", s.Cost, s.MonthlyCost)
	}
}

func writeReplay(w io.Writer, r *size.Replay) {
	fmt.Fprintf(w, "\nReplay (simulated) of %s over %s, with no spare:\n", unit.Count(r.Requests, "request"), r.Duration)
	fmt.Fprintf(w, "  with the sum's %d, %s meet the target\n", r.PlainBase, size.Percent(r.PlainAttainment))
	if r.Base == 0 {
		fmt.Fprintf(w, "  no count up to %d holds it\n", r.MostTried)
	} else {
		fmt.Fprintf(w, "  the smallest count that holds it is %d, with %s\n", r.Base, size.Percent(r.Attainment))
	}
	matched := "to match the measured rate"
	if !r.Fit.Anchored {
		matched = "and still do not match the measured rate"
	}
	fmt.Fprintf(w, "  the fit's error is %s of median latency; steps then take %.2f times as long, %s\n", size.Percent(r.Fit.Error), r.Fit.Slowdown, matched)
}

// plotTargets draws a bar for the replicas that each target takes.
func (a *app) plotTargets(w io.Writer, s *size.Sizing) {
	const widest = 24
	most := max(slices.MaxFunc(s.Targets, func(a, b size.TargetPoint) int { return a.Replicas - b.Replicas }).Replicas, widest)
	header := []string{"TARGET", "REPLICAS"}
	if s.Cost > 0 {
		header = append(header, "A MONTH")
	}
	var rows [][]string
	for _, p := range s.Targets {
		row := []string{p.Target.String(), "-", "-"}
		if p.Replicas > 0 {
			row[1], row[2] = fmt.Sprint(strings.Repeat("█", max(p.Replicas*widest/most, 1)), " ", p.Replicas), fmt.Sprintf("%.0f", p.MonthlyCost)
		}
		rows = append(rows, append(row[:len(header)], p.Note()))
	}
	fmt.Fprintln(w, "\nOther targets (simulated):")
	a.table(w, header, rows)
}

func (a *app) writeAutoscaling(w io.Writer, s *size.Sizing) {
	v := s.Autoscaling
	fmt.Fprintf(w, "\nWould autoscaling pay? %s: %s.\n", a.colors.bold(string(v.Verdict)), v.Reason)
	if v.Verdict == size.TooLittle {
		return
	}
	startUp := v.StartUp.String()
	if v.StartUpAssumed {
		startUp += " (assumed; see --start-up-time)"
	}
	saved := fmt.Sprintf("%s (%.0f hours; perfect foresight saves %s)", size.Percent(v.Saved), v.ReplicaHoursSaved, size.Percent(v.ForesightSaved))
	if s.Cost > 0 {
		saved += fmt.Sprintf(", or %.2f a month", v.MonthlySaving)
	}
	a.table(w, nil, [][]string{
		{"", "steady base", fmt.Sprintf("%s, for %s", unit.Count(v.SteadyReplicas, "replica"), v.Steady.InUnitOf(s.PerReplica))},
		{"", "variable band", fmt.Sprintf("%d more, up to %s", v.VariableReplicas, s.Peak.InUnitOf(s.PerReplica))},
		{"", "simulated with", fmt.Sprintf("a start-up of %s and a drain of %s", startUp, v.Drain)},
		{"", "replica-hours saved", saved},
		{"", "over capacity", size.Percent(v.OverCapacity) + " of the time"},
		{"", "using the spare", size.Percent(v.UsingSpare) + " of the time"},
		{"", "starts a day", fmt.Sprintf("%.1f", v.StartsPerDay)},
	})
	if v.Verdict == size.Yes {
		fmt.Fprintf(w, "To turn it on: muster serve --autoscale 1:%d --spare %d\n", s.Replicas, s.Spare)
	}
}
