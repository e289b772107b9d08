package measure

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/traffic/workload"
)

const (
	// lengthTolerance is how far the lengths that came back may be from those asked for.
	lengthTolerance = 0.10
	// steadyDurations is how many request durations a run needs to reach a steady state.
	steadyDurations = 10
	// heldShare is about how much of a budget the fit rests on.
	heldShare = 0.55
	// smallError is a standard error that costs little margin.
	smallError = 0.08
	// leastBusy is the share of its time at work below which a replica is mostly idle.
	leastBusy = 0.1
)

// evidence is what a finished run knows about its own weaknesses. Each method
// gives one warning, or "".
type evidence struct {
	search    *Search
	estimate  Estimate
	seen      observations
	strangers int
}

func (e evidence) warnings(m *Measurement) []string {
	return slices.DeleteFunc([]string{
		e.mostlyIdle(m), e.shortBudget(m), e.neverMissed(m), e.overruled(), e.unconfirmed(m), e.floor(), e.slowSender(), e.otherTraffic(),
		e.failures(), e.otherLengths(m.Mix), e.uncounted(), e.cacheHits(m.Mix),
	}, func(warning string) bool { return warning == "" })
}

func (e evidence) weakness(m *Measurement) string {
	if m.Confidence == Confirmed {
		return ""
	}
	return cmp.Or(e.mostlyIdle(m), e.floor(), e.slowSender(), e.otherTraffic(), e.neverMissed(m), e.shortBudget(m))
}

// mostlyIdle explains a rate far below what the replica can serve. If two
// requests that overlap miss, the target holds only where arrivals seldom do.
func (e evidence) mostlyIdle(m *Measurement) string {
	busy := e.estimate.Rate * e.search.service.Seconds()
	if busy >= leastBusy || m.Binding == "" || m.Binding == Errors {
		return ""
	}
	limit, target := slo.Limit(m.Binding), e.search.target
	lone := selected(e.search.records, isLone)
	paired := selected(e.search.records, func(r Record) bool { return r.Found <= 1 && r.Outcome != "" })
	worst := percentile(paired, limit, 100)
	if worst.Duration() <= target.Of(limit) {
		return "" // it is the run that was short
	}
	return fmt.Sprintf("the target leaves little room for a second request, so at this rate the replica is idle %.0f%% of the time: "+
		"%s is %s alone, and reached %s where at most one other was in flight at arrival; raise its limit of %s in --target for a far higher rate",
		math.Floor(100*(1-busy)), limit, percentile(lone, limit, 50), worst, unit.Seconds(target.Of(limit)))
}

func (e evidence) shortBudget(m *Measurement) string {
	if m.Confidence != Estimated {
		return ""
	}
	need, held := m.Target.SamplesToProve(0), e.estimate.Fitted
	if fit := e.estimate.Model; fit != nil && !fit.Overruled && e.estimate.Error <= smallError {
		need /= 3 // the model has learnt from every timing, and the check need only bear it out
	}
	steady := steadyDurations * e.search.service
	enough := roundUp(seconds(max(1.25*float64(need)/held, 1.25*steady.Seconds())/heldShare), m.Budget.Duration())
	switch {
	case e.estimate.Requests < need && e.search.left(1) <= 0:
		return fmt.Sprintf("the run is too short to support a p%g: the estimate rests on %d requests, and that takes at least %d; --max-requests %d would do",
			m.Target.Percent(), e.estimate.Requests, need, int(1.25*float64(need)/heldShare))
	case e.estimate.Requests < need:
		return fmt.Sprintf("the budget is too short to support a p%g: the estimate rests on %d requests, and that takes at least %d; --budget %s would do",
			m.Target.Percent(), e.estimate.Requests, need, enough)
	case e.estimate.Held < steady && e.search.left(1) > 0:
		return fmt.Sprintf("the budget is too short for queues to settle: load was held for %s, and one request takes %s; --budget %s would do",
			unit.Seconds(e.estimate.Held), unit.Seconds(e.search.service), enough)
	}
	return ""
}

// roundUp gives a time that is easy to type, and well above the one that was too short.
func roundUp(d, tooShort time.Duration) unit.Seconds {
	d = max(d, tooShort*3/2)
	suffix := 10 * time.Second
	if d > 2*time.Minute {
		suffix = time.Minute
	}
	return unit.Seconds((d + suffix - 1).Truncate(suffix))
}

func (e evidence) neverMissed(m *Measurement) string {
	if m.Binding != "" {
		return ""
	}
	return "no request missed the target, so the rate and the concurrency are only lower bounds; a longer --budget reaches the limit"
}

func (e evidence) overruled() string {
	if fit := e.estimate.Model; fit == nil || !fit.Overruled {
		return ""
	}
	return fmt.Sprintf("the live check disagreed with the model, whose costs alone put the limit at %s; the rate follows the check, "+
		"and figures simulated for other targets or traffic are less sure", unit.Rate(significant(e.estimate.Unchecked, 3)))
}

func (e evidence) unconfirmed(m *Measurement) string {
	if len(m.Confirmations) == 0 || m.Confidence == Confirmed {
		return ""
	}
	last := m.Confirmations[len(m.Confirmations)-1]
	return fmt.Sprintf("no fresh run proved the target: at %s, the lowest rate tried, %d of %d requests missed; the rate stays an estimate",
		last.Rate, last.Misses, last.Requests)
}

func (e evidence) floor() string {
	if e.estimate.Floor == 0 {
		return ""
	}
	return fmt.Sprintf("%.2g%% of requests missed even at the lightest load, which alone is more than the target allows; "+
		"the rate is where load starts to add to that, and a longer --budget tells whether any rate meets the target", 100*e.estimate.Floor)
}

// slowSender speaks when the sender's lateness made a good part of the misses.
func (e evidence) slowSender() string {
	const fix = "the replica may carry more; run muster measure where it has CPU to itself"
	if e.seen.exhausted > 0 {
		return fmt.Sprintf("the sender was the bottleneck: it had no file or port left for %d requests, so the replica may carry more; raise `ulimit -n`", e.seen.exhausted)
	}
	target := e.search.target
	var lags []unit.Seconds
	var misses, ours int
	for _, r := range selected(e.search.records, isWhole) {
		lags = append(lags, unit.Seconds(r.Lag))
		if !target.Met(r.Sample) {
			misses++
			if r.TTFT, r.E2E = r.TTFT-r.Lag, r.E2E-r.Lag; target.Met(r.Sample) {
				ours++
			}
		}
	}
	if ours < 3 || 4*ours < misses {
		return ""
	}
	return fmt.Sprintf("the sender was the bottleneck: it ran up to %s late, which caused %d of the %d misses, so %s", slices.Max(lags), ours, misses, fix)
}

func (e evidence) otherTraffic() string {
	if e.strangers == 0 {
		return ""
	}
	return fmt.Sprintf("other traffic was on the replica (up to %d more in flight than were sent), so it carries more than was found; "+
		"measure an idle one, or use --replica to drain a pool's member first", e.strangers)
}

func (e evidence) failures() string {
	if e.seen.failed == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d requests failed, each counted as a miss; the first: %s", e.seen.failed, e.seen.failed+e.seen.whole, e.seen.firstError)
}

func (e evidence) otherLengths(mix workload.Mix) string {
	if mix.Bodies || e.seen.whole == 0 {
		return ""
	}
	var found []string
	compare := func(what string, asked, got, answers int) {
		if difference := math.Abs(float64(got - asked)); difference > lengthTolerance*float64(asked) && difference > float64(answers) {
			found = append(found, fmt.Sprintf("%s averaged %d tokens, not %d", what, got/answers, asked/answers))
		}
	}
	compare("prompts", e.seen.asked.Input, e.seen.got.Input, e.seen.whole)
	compare("answers", e.seen.asked.Output, e.seen.got.Output, e.seen.whole-e.seen.lengthless)
	if len(found) == 0 {
		return ""
	}
	return "the lengths that came back differ from those asked for: " + strings.Join(found, ", and ") + "; the rate holds for what came back"
}

func (e evidence) uncounted() string {
	if 2*e.seen.uncounted <= e.seen.whole {
		return ""
	}
	return "the engine reports no token counts, so prompts could not be calibrated, and only answers that ran to their limit have a length and a TPOT"
}

// cacheHits speaks when the cache served clearly more than the mix's shared
// prefixes and the chat template explain.
func (e evidence) cacheHits(mix workload.Mix) string {
	const slack = 0.2
	cached := e.seen.cached - e.seen.whole*max(mix.Dialect.TemplateTokens, 0)
	if mix.Bodies || float64(cached) <= (mix.PrefixShare+slack)*float64(e.seen.got.Input) {
		return ""
	}
	return fmt.Sprintf("the engine's cache supplied %.0f%% of the prompt tokens, where the workload shares %.0f%%; real traffic may get less",
		100*float64(e.seen.cached)/float64(e.seen.got.Input), 100*mix.PrefixShare)
}

// observedMix replaces the guessed lengths of real bodies with the server's counts.
func observedMix(mix workload.Mix, records []Record) workload.Mix {
	var lengths []workload.Request
	for _, r := range selected(records, isWhole) {
		// An answer of unknown length keeps the guess.
		lengths = append(lengths, workload.Request{InputTokens: r.InputTokens, OutputTokens: cmp.Or(r.OutputTokens, mix.OutputTokens)})
	}
	observed := workload.SampledMix(mix.Trace, lengths)
	observed.Path, observed.Bodies, observed.Dialect = mix.Path, true, mix.Dialect
	return observed
}
