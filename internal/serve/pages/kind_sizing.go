package pages

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"time"

	"muster/internal/base/unit"
	"muster/internal/step/size"
)

func sizingDetail(s *size.Sizing) detail {
	d := detail{Warnings: s.Warnings, Lead: []block{{Sum: sizingSum(s)}}}
	if s.Demand != nil && len(s.Demand.Curve.Rates) > 0 {
		d.Lead = append(d.Lead, block{Plots: []plot{demandPlot(s)}})
	}
	if len(s.Targets) > 0 {
		d.Lead = append(d.Lead, block{Plots: targetPlots(s)})
	}
	var waiting string
	if s.ChanceOfWaiting != nil {
		waiting = size.Percent(*s.ChanceOfWaiting) + " of requests at the peak with every spare lost (estimated)"
	}
	d.Rest = []block{facts("",
		fact{"Carries with no spare", when(s.Capacity() > 0, s.InItsTerms(s.Capacity()))},
		fact{"Would wait in the router", waiting},
		fact{"Chance of enough replicas", when(s.Availability > 0, fmt.Sprintf("%s, if each is up %s of the time", size.Percent(s.ChanceOfEnough), size.Percent(s.Availability)))},
		fact{"Cost", when(s.Cost > 0, fmt.Sprintf("%.2f a month, at %g a replica-hour", s.MonthlyCost, s.Cost))})}
	d.Rest = append(append(d.Rest, demandBlocks(s.Demand, cmp.Or(s.PerReplica, s.Peak))...), replayBlock(s.Replay), sessionsBlock(s.SessionReplay), targetsBlock(s), autoscalingBlock(s.Autoscaling))
	return d
}

func sizingSum(s *size.Sizing) []term {
	load, each := s.Peak.InUnitOf(s.PerReplica), s.PerReplica.String()
	loadMeans, quotient := "peak demand", float64(s.PlannedPeak()/s.PerReplica)
	if s.PeakConcurrent > 0 {
		load, each, loadMeans = strconv.Itoa(s.PeakConcurrent), strconv.Itoa(s.Concurrency), "requests in flight at the peak"
		quotient = float64(s.PeakConcurrent) * (1 + s.Growth) / float64(s.Concurrency)
	} else if s.PeakSessions > 0 {
		load, each, loadMeans = strconv.Itoa(s.PeakSessions), strconv.Itoa(s.Sessions), "sessions open at the peak"
		quotient = float64(s.PeakSessions) * (1 + s.Growth) / float64(s.Sessions)
	} else if s.Demand != nil {
		loadMeans += fmt.Sprintf(" in %s, over %s", s.Demand.Source, s.Demand.Window)
	}
	sum := []term{{"", load, loadMeans}}
	if s.Growth != 0 {
		sum = append(sum, term{"×", fmt.Sprintf("%.4g", 1+s.Growth), "for growth"})
	}
	eachMeans := "one replica, as given"
	if m := s.Measurement; m != nil {
		eachMeans = fmt.Sprintf("one replica, measured on %s (%s)", m.Date.UTC().Format("2 Jan 2006"), m.Label)
	}
	baseMeans := "to carry the peak"
	if s.Replay != nil && s.Replay.Used {
		baseMeans += fmt.Sprintf(" by replay (simulated), in place of the sum's %d", s.Replay.PlainBase)
	} else if r := s.SessionReplay; r != nil && r.Base != r.PlainBase {
		baseMeans += fmt.Sprintf(" by replay (simulated), in place of the sum's %d", r.PlainBase)
	} else if math.Abs(quotient-float64(s.Base)) > 1e-6 {
		baseMeans += fmt.Sprintf(", rounded up from %s", fraction(quotient))
	}
	return append(sum,
		term{"÷", each, eachMeans},
		term{"=", strconv.Itoa(s.Base), baseMeans},
		term{"+", strconv.Itoa(s.Spare), "spare" + when(s.Zones > 1, fmt.Sprintf(", enough to lose one of %d zones", s.Zones))},
		term{"=", strconv.Itoa(s.Replicas), "replica" + when(s.Replicas != 1, "s")})
}

// fraction writes a quotient with enough digits to show that it is not whole.
func fraction(quotient float64) string {
	if math.Abs(quotient-math.Round(quotient)) < 0.005 {
		return strconv.FormatFloat(quotient, 'f', 6, 64)
	}
	return strconv.FormatFloat(math.Round(quotient*100)/100, 'f', -1, 64)
}

func demandPlot(s *size.Sizing) plot {
	d := s.Demand
	x, start := clockAxis, float64(d.Start.Unix())
	if d.Start.IsZero() || d.Duration.Duration() < 5*time.Minute {
		x, start = elapsedAxis(d.Duration.Duration()), 0
	}
	demand := series{Name: "demand", Mark: area}
	for i, rate := range d.Curve.Rates {
		at := point{start + float64(i)*d.Curve.Step.Duration().Seconds(), math.NaN()}
		if rate != nil {
			at.Y = *rate
		}
		demand.Points = append(demand.Points, at)
	}
	drawn := plot{
		Title: "Demand", X: x, Y: rateAxis(float64(cmp.Or(s.PerReplica, s.Peak))), Series: []series{demand},
		Description: fmt.Sprintf("Demand over %s, with a mean of %s and a peak of %s.", d.Duration, d.Mean, s.Peak),
	}
	if s.Capacity() > 0 {
		drawn.Rules = []rule{{Name: fmt.Sprintf("capacity of %d, with no spare", s.Base), At: float64(s.Capacity()), Tone: bad}}
	}
	return drawn
}

// demandBlocks writes its rates in the unit of like.
func demandBlocks(d *size.Demand, like unit.Rate) []block {
	if d == nil {
		return nil
	}
	about := facts("Demand",
		fact{"Source", fmt.Sprintf("%s (%s, %s)", d.Source, d.Format, unit.Count(d.Rows, "row"))},
		fact{"Covers", d.Duration.String() + when(!d.Start.IsZero(), " from "+date(d.Start))},
		fact{"Unknown", when(d.Gaps > 0, fmt.Sprintf("%s in %s", d.Unknown, unit.Count(d.Gaps, "gap")))},
		fact{"Mean", d.Mean.InUnitOf(like)})
	for _, note := range d.Notes {
		about.Facts = append(about.Facts, fact{"Note", note})
	}
	peaks := &table{Header: []string{"Window", "Peak", "Replicas to carry it"}}
	for _, p := range d.Peaks {
		peaks.Rows = append(peaks.Rows, []string{
			p.Window.String() + when(p.Window == d.Window, " (used)"), cmp.Or(when(p.TooCoarse, "the data is too coarse"), p.Rate.InUnitOf(like)), ifSet(p.Base),
		})
	}
	return []block{about, {Table: peaks}}
}

func replayBlock(r *size.Replay) block {
	if r == nil {
		return block{}
	}
	return facts("Checked by replay (simulated)",
		fact{"Replayed", fmt.Sprintf("%s over %s", unit.Count(r.Requests, "request"), r.Duration)},
		fact{"With the sum's count", fmt.Sprintf("%s: %s met the target", unit.Count(r.PlainBase, "replica"), size.Percent(r.PlainAttainment))},
		fact{"Smallest count that holds", cmp.Or(
			when(r.Base == 0, fmt.Sprintf("none up to %d", r.MostTried)),
			fmt.Sprintf("%s: %s met the target", unit.Count(r.Base, "replica"), size.Percent(r.Attainment)))},
		fact{"Error of the simulator's fit", size.Percent(r.Fit.Error)})
}

func sessionsBlock(r *size.SessionReplay) block {
	if r == nil {
		return block{}
	}
	played := facts("Sessions played in a closed loop (simulated)")
	for _, finding := range r.Findings() {
		played.Facts = append(played.Facts, fact{"Found", finding})
	}
	return played
}

// targetPlots draws the replicas, and the cost if it is known, against the target.
func targetPlots(s *size.Sizing) []plot {
	draw := func(title string, y axis, value func(size.TargetPoint) float64) plot {
		line := series{Name: y.Unit, Mark: mainLine}
		for _, p := range s.Targets {
			if p.Replicas > 0 {
				line.Points = append(line.Points, point{p.Factor, value(p)})
			}
		}
		return plot{
			Title: title + " against the target (simulated)", X: axis{Unit: "times the target's limits", Scale: 1}, Y: y, Series: []series{line},
			Rules:       []rule{{Name: "as sized", At: 1, Upright: true, Tone: good}},
			Description: title + " for targets from a quarter to four times the limits. The table of other targets has the figures.",
		}
	}
	plots := []plot{draw("Replicas", axis{Unit: "replicas", Scale: 1, Whole: true}, func(p size.TargetPoint) float64 { return float64(p.Replicas) })}
	if s.Cost > 0 {
		plots = append(plots, draw("Cost", axis{Unit: "a month", Scale: 1}, func(p size.TargetPoint) float64 { return p.MonthlyCost }))
	}
	return plots
}

func targetsBlock(s *size.Sizing) block {
	if len(s.Targets) == 0 {
		return block{}
	}
	others := &table{Header: []string{"Target", "Replicas", "Cost a month", "Note"}}
	for _, p := range s.Targets {
		others.Rows = append(others.Rows, []string{p.Target.String(), ifSet(p.Replicas), when(p.MonthlyCost > 0, fmt.Sprintf("%.2f", p.MonthlyCost)), p.Note()})
	}
	return block{Title: "Other targets (simulated)", Table: others.withoutEmptyColumns()}
}

func autoscalingBlock(a *size.Autoscaling) block {
	if a == nil {
		return block{}
	}
	verdict := fact{"Verdict", joined(": ", string(a.Verdict), a.Reason)}
	if a.Verdict == size.TooLittle {
		return facts("Would autoscaling pay?", verdict)
	}
	return facts("Would autoscaling pay? (simulated)", verdict,
		fact{"Steady base", fmt.Sprintf("%s for %s, and %d more that vary", unit.Count(a.SteadyReplicas, "replica"), a.Steady, a.VariableReplicas)},
		fact{"Replica-hours saved", fmt.Sprintf("%s, where foresight would save %s", size.Percent(a.Saved), size.Percent(a.ForesightSaved))},
		fact{"Time over capacity", size.Percent(a.OverCapacity)},
		fact{"Starts a day", unit.Number(a.StartsPerDay)},
		fact{"Start-up and drain", fmt.Sprintf("%s%s and %s", a.StartUp, when(a.StartUpAssumed, " (assumed)"), a.Drain)})
}

// sizingWindow is the window over which a sizing's peak was taken, or would be.
func sizingWindow(s *size.Sizing) unit.Seconds {
	if s.Demand != nil && s.Demand.Window > 0 {
		return s.Demand.Window
	}
	return unit.Seconds(time.Minute)
}
