package measure_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/step/measure"
	"muster/internal/testkit/known"
	"muster/internal/traffic/workload"
)

const ms = time.Millisecond

var eightSlots = known.Queue("8 slots", 8, 5*time.Second)

func search(t *testing.T, subject measure.Subject, c known.Case, budget measure.Budget, seed uint64) (*measure.Search, measure.Estimate) {
	t.Helper()
	s := measure.NewSearch(subject, c.Plan(budget, seed))
	if err := s.Run(); err != nil {
		t.Fatal(err)
	}
	estimate, err := s.Estimate()
	if err != nil {
		t.Fatal(err)
	}
	return s, estimate
}

func TestTheExactModelsMatchTheirReferenceValues(t *testing.T) {
	for want, c := range map[float64]known.Case{0.41315: eightSlots, 5.28468: known.Queue("", 64, 2*time.Second)} {
		if math.Abs(c.Exact-want) > 1e-5 {
			t.Errorf("the capacity is %.6f, want %v", c.Exact, want)
		}
	}
	if share := eightSlots.MissShare(eightSlots.Exact, 100_000, 1); math.Abs(share-0.01) > 0.003 {
		t.Errorf("at its capacity the simulated queue misses %.4f, want 0.01", share)
	}
}

// bench/search runs 200 seeds of each, and finds the simulated truths used here.
func TestTheSearchEndsALittleBelowTheTruth(t *testing.T) {
	conversation, requests := known.Conversation(), measure.Budget{Requests: 5000}
	single := known.Queue("single slot, at a rate far below one a second", 1, 5*time.Second)
	for _, c := range []struct {
		known.Case
		truth  float64
		budget measure.Budget
		binds  measure.Binding
	}{
		{eightSlots, eightSlots.Exact, requests, "ttft"},
		{known.Queue("64 slots", 64, 2*time.Second), 5.28468, requests, "ttft"},
		{single, single.Exact, requests, "ttft"},
		{known.Stepped("step model", conversation, slo.Target{TTFT: 500 * ms, TPOT: 50 * ms}), 18.17, requests, ""}, // either limit can bind
		{known.Stepped("binding TPOT", conversation, slo.Target{TTFT: 500 * ms, TPOT: 15 * ms}), 8.71, requests, "tpot"},
		{known.Fixed("16 slots in 45 s", 16, 200*ms, 100*ms), 63.1, measure.Budget{Time: 45 * time.Second}, "ttft"},
	} {
		t.Run(c.Name, func(t *testing.T) {
			var shares []float64
			for seed := range uint64(3) {
				s, estimate := search(t, c.New(seed), c.Case, c.budget, seed)
				shares = append(shares, estimate.Rate/c.truth)
				if m := s.Describe(); m.Binding == "" || c.binds != "" && m.Binding != c.binds {
					t.Errorf("seed %d: %q binds, want %q", seed, m.Binding, c.binds)
				}
			}
			if slices.Min(shares) < 0.75 || slo.Percentile(shares, 50) > 1 || slices.Max(shares) < 0.85 {
				t.Errorf("the answers are %.3f of the truth", shares)
			}
		})
	}
}

// Such a run sees little but the ramp's backlog, as on Ollama with its one slot.
func TestAShortRunOnALongQueueDoesNotEndFarTooLow(t *testing.T) {
	const saturation = 1.0
	c := known.Fixed("", 1, time.Second, 10*time.Second)
	for seed := range uint64(10) {
		_, estimate := search(t, c.New(seed), c, measure.Budget{Time: 90 * time.Second}, seed)
		if estimate.Rate < 0.25*saturation || estimate.Rate > 0.8*saturation {
			t.Errorf("seed %d: found %.4f/s on a replica that serves 1/s", seed, estimate.Rate)
		}
	}
}

func TestAReplicaWhoseSpeedDriftsGetsAWiderMargin(t *testing.T) {
	margin := func(share float64) float64 {
		c := known.Drifting("", workload.FixedMix(512, 128), slo.Target{TTFT: 2 * time.Second}, share)
		_, estimate := search(t, c.New(1), c, measure.Budget{Requests: 4000}, 1)
		return 1 - estimate.Rate/estimate.Fitted
	}
	if steady, drifting := margin(0), margin(0.15); steady > 0.08 || drifting < 0.12 {
		t.Errorf("the margin is %.3f on a steady machine, and %.3f on one that drifts", steady, drifting)
	}
}

func TestTheBudgetBoundsTheSearch(t *testing.T) {
	for _, budget := range []measure.Budget{{Requests: 400}, {Time: 10 * time.Minute}} {
		subject := eightSlots.New(1)
		s, _ := search(t, subject, eightSlots, budget, 1)
		if sent := s.Sent(); budget.Requests > 0 && sent != budget.Requests || budget.Time > 0 && subject.Now() > budget.Time {
			t.Errorf("with %+v it sent %d requests in %v", budget, sent, subject.Now())
		}
	}
}

func TestRampUpIsNotAveragedIntoTheRate(t *testing.T) {
	c := known.Queue("", 64, 2*time.Second)
	subject := c.New(1)
	s, estimate := search(t, subject, c, measure.Budget{Requests: 1000}, 1)
	held := slices.DeleteFunc(slices.Clone(s.Records()), func(r measure.Record) bool { return r.Phase != measure.PhaseSearch })
	if average := 1000 / subject.Now().Seconds(); estimate.Requests > len(held) || estimate.Fitted < 1.5*average {
		t.Errorf("fitted %.1f/s on %d requests; the whole run averaged %.1f/s, and %d came after the ramp", estimate.Fitted, estimate.Requests, average, len(held))
	}
}

func TestConcurrencyIsTheHighestCountThatMetTheTarget(t *testing.T) {
	// With 16 slots of 200 ms, about 8 more can wait 100 ms. The mean in flight is 13.
	c := known.Fixed("", 16, 200*ms, 100*ms)
	s, _ := search(t, c.New(1), c, measure.Budget{Time: 45 * time.Second}, 1)
	m := s.Describe()
	if m.Concurrency < 22 || m.Concurrency > 27 {
		t.Errorf("the concurrency is %d, want about 24", m.Concurrency)
	}
	if len(m.Curve) < 3 || !slices.IsSortedFunc(m.Curve, func(a, b measure.Point) int { return int(math.Copysign(1, float64(a.Rate-b.Rate))) }) {
		t.Errorf("the curve is %+v", m.Curve)
	}
	if got := m.LongestGeneration.Duration(); got < 200*ms || got > 301*ms {
		t.Errorf("the longest generation is %v; an overload's queue should be left out", got)
	}
}

// altered changes what a subject reports of each request that ends.
type altered struct {
	measure.Subject
	alter func(*measure.Event)
}

func (a altered) Next(until time.Duration) (measure.Event, bool) {
	event, ok := a.Subject.Next(until)
	if event.Done {
		a.alter(&event)
	}
	return event, ok
}

func TestATargetThatIdleRequestsMissIsRefused(t *testing.T) {
	c := known.Fixed("", 4, time.Second, 0)
	c.Target = slo.Target{E2E: 500 * ms}
	err := measure.NewSearch(c.New(1), c.Plan(measure.Budget{Time: time.Hour}, 1)).Run()
	if !invalid.Is(err) || !strings.Contains(err.Error(), "e2e is 1s with no other request in flight, and the limit is 500ms") {
		t.Errorf("got %v", err)
	}
}

func TestOneSlowFirstRequestDoesNotCondemnTheTarget(t *testing.T) {
	cold := altered{eightSlots.New(1), func(e *measure.Event) {
		if e.ID == 0 {
			e.Sample.TTFT = time.Minute
		}
	}}
	if _, estimate := search(t, cold, eightSlots, measure.Budget{Requests: 2000}, 1); estimate.Rate < 0.75*eightSlots.Exact {
		t.Errorf("found %.3f/s of %.3f/s", estimate.Rate, eightSlots.Exact)
	}
}

func TestMissesThatNoRateRemovesGiveNoRate(t *testing.T) {
	longPrompts := altered{eightSlots.New(1), func(e *measure.Event) {
		if e.ID%20 == 19 {
			e.Sample.TTFT += time.Minute
		}
	}}
	s := measure.NewSearch(longPrompts, eightSlots.Plan(measure.Budget{Requests: 5000}, 1))
	runErr := s.Run()
	if _, err := s.Estimate(); runErr != nil || !invalid.Is(err) || !strings.Contains(err.Error(), "no rate meets the target") {
		t.Errorf("got %v, then %v", runErr, err)
	}
}

func TestAPassingStallStillGivesARate(t *testing.T) {
	stalled := altered{eightSlots.New(1), func(e *measure.Event) {
		if e.ID >= 400 && e.ID < 500 {
			e.Sample.TTFT += time.Minute
		}
	}}
	s, estimate := search(t, stalled, eightSlots, measure.Budget{Requests: 1000}, 1)
	if warnings := strings.Join(s.Describe().Warnings, "\n"); estimate.Rate > eightSlots.Exact || !strings.Contains(warnings, "even at the lightest load") {
		t.Errorf("found %.3f/s of %.3f/s, with the warnings %q", estimate.Rate, eightSlots.Exact, warnings)
	}
}

func TestABudgetShorterThanOneRequestGivesNoRate(t *testing.T) {
	c := known.Fixed("", 4, time.Minute, time.Second)
	if err := measure.NewSearch(c.New(1), c.Plan(measure.Budget{Time: time.Second}, 1)).Run(); !errors.Is(err, measure.ErrTooLittle) {
		t.Errorf("got %v", err)
	}
}

// In many of these runs no request ends while load is offered, which leaves nothing to fit.
func TestABudgetLongerThanOneRequestGivesALabelledRate(t *testing.T) {
	for _, slots := range []int{1, 16} {
		c := known.Fixed("", slots, time.Second, 5*time.Second)
		for _, budget := range []time.Duration{1050 * ms, 2 * time.Second, 3 * time.Second, 5 * time.Second, 10 * time.Second} {
			for seed := range uint64(20) {
				s, estimate := search(t, c.New(seed), c, measure.Budget{Time: budget}, seed)
				warnings := strings.Join(s.Describe().Warnings, "\n")
				if estimate.Rate < 0.02 || estimate.Rate > float64(slots) || !strings.Contains(warnings, "budget is too short") {
					t.Errorf("%d slots of 1s for %s, seed %d: found %.3f/s, with the warnings %q", slots, budget, seed, estimate.Rate, warnings)
				}
			}
		}
	}
}

func TestASlowSenderTakesTheBlame(t *testing.T) {
	const warning = "the sender was the bottleneck"
	for _, late := range []bool{false, true} {
		subject := altered{eightSlots.New(1), func(e *measure.Event) {
			if late && e.Sample.TTFT > time.Second {
				e.Lag = e.Sample.TTFT - time.Second
			}
		}}
		s, _ := search(t, subject, eightSlots, measure.Budget{Requests: 1000}, 1)
		if warnings := strings.Join(s.Describe().Warnings, "\n"); strings.Contains(warnings, warning) != late {
			t.Errorf("with lateness %v the warnings are %q", late, warnings)
		}
	}
}

func TestAShortBudgetSaysHowLongWouldDo(t *testing.T) {
	warningsAfter := func(budget time.Duration) string {
		s, _ := search(t, eightSlots.New(1), eightSlots, measure.Budget{Time: budget}, 1)
		return strings.Join(s.Describe().Warnings, "\n")
	}
	short := warningsAfter(5 * time.Minute)
	_, advice, found := strings.Cut(short, "--budget ")
	if !found || !strings.Contains(short, "too short to support a p99") {
		t.Fatalf("the warnings are %q", short)
	}
	enough, err := time.ParseDuration(strings.Fields(advice)[0])
	if err != nil {
		t.Fatal(err)
	}
	if again := warningsAfter(enough); strings.Contains(again, "too short") {
		t.Errorf("with the %v that it advised: %s", enough, again)
	}
}

func TestConfirmingProvesOnlyARateThatHolds(t *testing.T) {
	for seed := range uint64(3) {
		s, _ := search(t, eightSlots.New(seed), eightSlots, measure.Budget{Requests: 200}, seed)
		if runs := s.Confirm(0.6 * eightSlots.Exact); len(runs) != 1 || !runs[0].Passed || runs[0].Requests != 3000 {
			t.Errorf("well below the truth: %+v", runs)
		}
		runs := s.Confirm(1.5 * eightSlots.Exact)
		if len(runs) != 3 || runs[2].Rate >= runs[0].Rate || runs[0].Requests >= 3000 || slices.ContainsFunc(runs, func(c measure.Confirmation) bool { return c.Passed }) {
			t.Errorf("above the truth, want three failed runs at falling rates, given up early: %+v", runs)
		}
	}
}
