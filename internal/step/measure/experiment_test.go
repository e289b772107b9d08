package measure_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/sim"
	"muster/internal/step/measure"
	"muster/internal/step/measure/model"
	"muster/internal/testkit/known"
	"muster/internal/traffic/workload"
)

var tenMinutes = measure.Budget{Time: 10 * time.Minute, Requests: 600}

func near(got, want, tolerance float64) bool { return math.Abs(got/want-1) <= tolerance }

func TestTheExperimentFindsWhatTheEngineDoesNotTell(t *testing.T) {
	truth := sim.H100()
	truth.MaxSequences, truth.KVTokens, truth.StepTokens = 24, 300_000, 512
	c := known.Simulated("", truth, workload.FixedMix(110_000, 200), slo.Target{TTFT: time.Minute})
	subject := c.New(1)
	_, estimate := search(t, subject, c, tenMinutes, 1)
	found := estimate.Model
	if found.Slots != 24 || found.SlotsSource != model.Measured || found.StepTokens != 512 || found.NoCache ||
		found.KVSource != model.Measured || !near(float64(found.KVTokens), 300_000, 0.06) || subject.Now() > tenMinutes.Time {
		t.Errorf("found %+v in %v", found, subject.Now())
	}
	// No request of the workload has a cached prefix, but an agent's turn does.
	turn, actual := []model.Request{{Input: 100_000, Cached: 96_000, Output: 300}}, h100(truth)
	if got, want := found.Play(turn)[0], actual.Play(turn)[0]; !near(got.TTFT, want.TTFT, 0.1) || !near(got.E2E, want.E2E, 0.1) {
		t.Errorf("%+v predicts %+v for a turn, want %+v", found, got, want)
	}
}

func h100(m sim.Model) model.Replica {
	return model.Replica{StepTokens: m.StepTokens, Slots: m.MaxSequences, KVTokens: m.KVTokens, Costs: model.Costs{
		Base: m.BaseMs, Token: m.TokenMs, Compute: m.ComputeMs, Context: m.ContextMs, ChunkContext: m.ChunkContextMs, ChunkSquare: m.ChunkSquareMs,
	}}
}

func TestAnEngineWithNoCacheThatReadsPromptsWholeIsFoundOut(t *testing.T) {
	c := known.PromptsFirst("", known.Conversation(), slo.Target{TTFT: time.Second, TPOT: 40 * ms})
	if _, estimate := search(t, c.New(1), c, tenMinutes, 1); !estimate.Model.NoCache || estimate.Model.StepTokens < 8192 {
		t.Errorf("found %+v", estimate.Model)
	}
}

// bench/search runs many seeds of each, and finds the simulated truths used here.
func TestFourHundredRequestsComeNearTheTruth(t *testing.T) {
	mix := known.Conversation()
	for truth, c := range map[float64]known.Case{
		5.28468: known.Queue("64 slots", 64, 2*time.Second),
		18.17:   known.Stepped("step model", mix, slo.Target{TTFT: 500 * ms, TPOT: 50 * ms}),
		4.55:    known.PromptsFirst("prompts first", mix, slo.Target{TTFT: time.Second, TPOT: 40 * ms}),
	} {
		var shares []float64
		for seed := range uint64(3) {
			_, estimate := search(t, c.New(seed), c, measure.Budget{Requests: 400}, seed)
			shares = append(shares, estimate.Rate/truth)
		}
		if median := slo.Percentile(shares, 50); median < 0.8 || median > 1 {
			t.Errorf("%s: the answers are %.3f of the truth", c.Name, shares)
		}
	}
}

func TestTheLiveCheckOverrulesTheModel(t *testing.T) {
	// Answers that meet a crowd are sometimes far slower, which no cost of the model can say.
	crowded := eightSlots
	crowded.New = func(seed uint64) measure.Subject {
		open := &failing{Subject: eightSlots.New(seed), fails: func(int) bool { return false }}
		return altered{open, func(e *measure.Event) {
			if open.open >= 5 && e.ID%5 == 0 {
				e.Sample.TTFT += time.Minute
			}
		}}
	}
	s, estimate := search(t, crowded.New(1), crowded, measure.Budget{Requests: 2000}, 1)
	if share := crowded.MissShare(estimate.Rate, 50_000, 1); share > 0.01 || estimate.Unchecked < 1.2*estimate.Fitted {
		t.Errorf("%.3f miss at the answer of %+v", share, estimate)
	}
	if m := s.Describe(); !m.Model.Overruled || !strings.Contains(strings.Join(m.Warnings, "\n"), "the live check disagreed with the model") {
		t.Errorf("got %+v and %q", m.Model, m.Warnings)
	}
}

func TestProbesThatTheEngineRejectsCostNoRate(t *testing.T) {
	c := known.Stepped("", workload.FixedMix(512, 128), slo.Target{TTFT: 2 * time.Second, TPOT: 20 * ms})
	strict := altered{c.New(1), func(e *measure.Event) {
		if e.Sample.InputTokens != 512 {
			e.Sample = slo.Sample{Outcome: slo.Failed}
		}
	}}
	if _, estimate := search(t, strict, c, measure.Budget{Requests: 1000}, 1); estimate.Rate < 0.5*39.4 || estimate.Rate > 39.4 {
		t.Errorf("found %.1f/s of 39.4/s", estimate.Rate)
	}
}
