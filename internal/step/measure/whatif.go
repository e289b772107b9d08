package measure

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/step/measure/model"
	"muster/internal/traffic/workload"
)

// How far a model is believed beyond what was measured.
const (
	// promptReach is a multiple of the longest prompt that was timed.
	promptReach = 2
	// targetReach is a factor on each limit, either way, and on the share of misses.
	targetReach = 10
	// rateReach is a multiple of the most that the replica served. Far past it, costs
	// that were too small to see, such as those of its HTTP server, set the limit.
	rateReach = 10
	// mostModelError is the error of a model that is not believed at all.
	mostModelError = 0.25
)

// Believable reports whether the model can say anything of what was not measured.
func (m *Measurement) Believable() bool { return m.Model != nil && m.Model.Error <= mostModelError }

// WhatIf is the measurement as its Model says that it would have come out with
// another target or other traffic. A zero one stays as it was. The result is
// simulated, keeps the measured margin, and is not for the thread.
func (m *Measurement) WhatIf(ctx context.Context, target slo.Target, traffic Traffic) (_ *Measurement, err error) {
	other := *m
	other.Confidence, other.Concurrency, other.Warnings = Supposed, 0, nil
	if other.Target.Percentile = cmp.Or(target.Percentile, m.Target.Percentile); !target.IsZero() {
		target.Percentile = other.Target.Percentile
		other.Target = target
	}
	switch {
	case traffic.OfSessions():
		other.Mix, other.Warnings, err = traffic.fitSessions(m.Engine.ContextLength)
	case !traffic.IsZero():
		if traffic.Mix.Trace == "" {
			traffic.Mix = workload.FixedMix(cmp.Or(traffic.Mix.InputTokens, m.Mix.InputTokens), cmp.Or(traffic.Mix.OutputTokens, m.Mix.OutputTokens))
		}
		traffic.Mix.Path = m.Mix.Path
		other.Mix, other.Warnings, err = fitMix(traffic.Mix, m.Engine.ContextLength)
	}
	if err = cmp.Or(err, m.reaches(&other)); err != nil {
		return nil, err
	}
	other.Warnings = append(other.Warnings, m.runWarnings()...)
	if len(other.Mix.Sessions) > 0 {
		other.countSessions(ctx)
		if other.SessionLimit == m.SessionLimit {
			return nil, cmp.Or(ctx.Err(), invalid.Errorf("by the model, this replica ends no turn of these sessions in half an hour; measure with them to see why"))
		}
		return &other, nil
	}
	const misses = 200
	other.Sessions, other.SessionLimit = 0, nil
	if other.Rate = m.RatesAt(other.Mix, misses, other.Target)[0]; other.Rate == 0 {
		return nil, invalid.Errorf("by the model, more requests of %s miss %s on an idle replica than it allows, so no count of replicas holds it; loosen --target",
			other.Mix, other.Goal())
	}
	if served := max(m.Saturation, m.Fitted); other.Rate > rateReach*served {
		return nil, invalid.Errorf("by the model a replica would carry %s of %s, which is far outside measurement #%d, where it served at most %s; %s",
			other.Rate, other.Mix, m.Entry, served, measureIt)
	}
	return &other, nil
}

// runWarnings are those of the run itself, which hold for whatever is asked of its model.
func (m *Measurement) runWarnings() (warnings []string) {
	var ofCount []string
	if m.SessionLimit != nil {
		ofCount = m.sessionDoubts()
	}
	for _, warning := range m.Warnings {
		if slices.Contains(ofCount, warning) {
			continue
		}
		if m.Confidence != Supposed {
			warning = fmt.Sprintf("in measurement #%d, %s", m.Entry, warning)
		}
		warnings = append(warnings, warning)
	}
	return warnings
}

// longestContext is the most tokens in a request and its answer together.
func longestContext(mix workload.Mix) int {
	longest := max(mix.InputTokens+mix.OutputTokens, mix.LongestPrompt())
	for _, l := range mix.Sample {
		longest = max(longest, l.Input+l.Output)
	}
	return longest
}

const measureIt = "run `muster measure --target LIMITS -- COMMAND` with that target and workload"

// reaches refuses a question that lies far outside what was measured.
func (m *Measurement) reaches(other *Measurement) error {
	switch {
	case m.Model == nil:
		return invalid.Errorf("measurement #%d has no model of the replica, so it answers only for its own target and workload; %s", m.Entry, measureIt)
	case !m.Believable():
		return invalid.Errorf("the model in measurement #%d is typically %.0f%% off, too far to answer for another target or workload; %s", m.Entry, 100*m.Model.Error, measureIt)
	case m.Mix.Embeddings() != other.Mix.Embeddings():
		return invalid.Errorf("measurement #%d is of embeddings, so it says nothing of sessions; %s", m.Entry, measureIt)
	case other.Mix.LongestPrompt() > max(promptReach*m.Model.LongestPrompt, m.Mix.LongestPrompt()):
		return invalid.Errorf("prompts of %d tokens are far outside measurement #%d, whose longest had %d; %s", other.Mix.LongestPrompt(), m.Entry, m.Model.LongestPrompt, measureIt)
	case longestContext(other.Mix) > promptReach*(m.Model.LongestPrompt+longestContext(m.Mix)):
		return invalid.Errorf("answers that end at %d tokens of context are far outside measurement #%d, which reached about %d; %s",
			longestContext(other.Mix), m.Entry, max(m.Model.LongestPrompt, longestContext(m.Mix)), measureIt)
	case (targetReach+1)*other.Target.MissShare() < m.Target.MissShare():
		return invalid.Errorf("p%g is far outside measurement #%d, which was checked at p%g; %s", other.Target.Percent(), m.Entry, m.Target.Percent(), measureIt)
	}
	for _, limit := range slo.Limits {
		if was, now := m.Target.Of(limit), other.Target.Of(limit); min(was, now) > 0 && max(was, now)/targetReach > min(was, now) {
			return invalid.Errorf("%s=%s is far outside measurement #%d, which was checked at %s; stay within a factor of %d, or %s",
				limit, unit.Seconds(now), m.Entry, unit.Seconds(was), targetReach, measureIt)
		}
	}
	return nil
}

// RatesAt gives the rate to plan with for a mix at each target, by the Model, or zero
// where no rate meets it. It plays the requests among which a target allows that many misses.
func (m *Measurement) RatesAt(mix workload.Mix, misses int, targets ...slo.Target) (rates []unit.Rate) {
	// The model's own limit at what was measured shows what margin the measurement kept.
	margin := float64(m.checkedRate() / m.Fitted)
	if m.SessionLimit == nil {
		if own := m.limit(m.Mix, misses, m.Target); own > 0 {
			margin = float64(m.Rate) / own
		}
	}
	most := math.Inf(1)
	if m.Binding == Errors { // A looser target mends no error.
		most = cmp.Or(m.limit(mix, misses, m.Target), most)
	}
	for _, target := range targets {
		rates = append(rates, unit.Rate(significant(min(margin, 1)*min(m.limit(mix, misses, target), most), 3)))
	}
	return rates
}

func (m *Measurement) limit(mix workload.Mix, misses int, target slo.Target) float64 {
	const mostRequests, scatter = 100_000, 0.02
	var like []model.Request
	for _, shape := range mix.Shapes(m.Model.KVTokens) {
		if m.Model.NoCache {
			shape.Cached = 0
		}
		like = append(like, model.Request{Input: shape.Input, Cached: shape.Cached, Output: shape.Output, OnePiece: mix.Embeddings()})
	}
	share := target.MissShare()
	traffic := model.Traffic(like, min(max(int(float64(misses)/share), 2000), mostRequests), rand.New(rand.NewPCG(1, 1)))
	forecast := m.Model.Forecast(traffic, target, scatter, nil)
	if forecast.Floor() >= share {
		return 0
	}
	rate, _ := forecast.Limit(share, 0)
	return rate
}
