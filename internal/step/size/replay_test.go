package size

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
	"muster/internal/step/measure"
	"muster/internal/step/measure/model"
	"muster/internal/traffic/workload"
)

// measurementOf measures a model as `measure` would, on arrivals that the fit never sees.
func measurementOf(model sim.Model, mix workload.Mix, target slo.Target) *measure.Measurement {
	random := rand.New(rand.NewPCG(7, 7))
	requests := make([]sim.ReplayRequest, 3000)
	for i := range requests {
		requests[i] = sim.ReplayRequest{InputTokens: mix.InputTokens, OutputTokens: mix.OutputTokens}
		requests[i].At = requests[max(i-1, 0)].At + time.Duration(random.ExpFloat64()*float64(time.Second))
	}
	run := func(rate float64, n int, stopEarly bool) sim.ReplayResult {
		direct := schedule.Config{Policy: schedule.RoundRobin, Target: target}
		return sim.Replay{Replicas: []sim.Model{model}, Config: direct, Speed: rate, StopEarly: stopEarly}.Run(requests[:n])
	}
	point := func(rate float64, n int) measure.Point {
		var ttft, tpot, e2e []unit.Seconds
		for _, s := range run(rate, n, false).Samples {
			ttft, tpot, e2e = append(ttft, unit.Seconds(s.TTFT)), append(tpot, unit.Seconds(s.TPOT)), append(e2e, unit.Seconds(s.E2E))
		}
		spread := func(v []unit.Seconds) measure.Spread {
			return measure.Spread{Median: slo.Percentile(v, 50), Tail: slo.Percentile(v, 99)}
		}
		return measure.Point{Rate: unit.Rate(rate), Requests: n, TTFT: spread(ttft), TPOT: spread(tpot), E2E: spread(e2e)}
	}
	low, high := 0.01, 1000.0
	for range 10 {
		if middle := math.Sqrt(low * high); run(middle, len(requests), true).Held {
			low = middle
		} else {
			high = middle
		}
	}
	m := &measure.Measurement{
		Rate: unit.Rate(0.9 * low), Target: target, Mix: mix, Binding: "ttft", Confidence: measure.Estimated,
		Idle: point(1e-4, 5), Curve: []measure.Point{point(0.5*low, 300), point(0.9*low, 1000)},
	}
	m.Idle.Rate, m.Engine.Slots = 0, model.MaxSequences
	m.PrefillPerS = float64(mix.InputTokens) / m.Idle.TTFT.Median.Duration().Seconds()
	return m
}

// arrivalsFile has requests at a rate that is, for a tenth of them, some times higher.
func arrivalsFile(t *testing.T, m *measure.Measurement, rate, burst float64) string {
	random, at := rand.New(rand.NewPCG(3, 3)), 0.0
	return demandFile(t, "time_s,input_tokens,output_tokens", 2000, func(i int) string {
		gap := random.ExpFloat64() / rate
		if i%1000 >= 900 {
			gap /= burst
		}
		at += gap
		return fmt.Sprintf("%.6f,%d,%d", at, m.Mix.InputTokens, m.Mix.OutputTokens)
	})
}

// slowCPU gains little from batching, and has few slots.
func slowCPU() sim.Model {
	return sim.Model{BaseMs: 30, TokenMs: 2, ComputeMs: 2, ContextMs: 0.1, StepTokens: 512, MaxSequences: 4, KVTokens: 16_000, BlockTokens: 512}
}

func TestReplayedCountHoldsOnTheEngineThatWasMeasured(t *testing.T) {
	for name, c := range map[string]struct {
		engine sim.Model
		mix    workload.Mix
		target slo.Target
	}{
		"a slower GPU": {sim.H100().Scale(3), workload.FixedMix(2000, 12), slo.Target{TTFT: time.Second}},
		"a CPU":        {slowCPU(), workload.FixedMix(150, 12), slo.Target{TTFT: 2 * time.Second}},
	} {
		t.Run(name, func(t *testing.T) {
			m := measurementOf(c.engine, c.mix, c.target)
			o := Options{DemandFile: arrivalsFile(t, m, 2*float64(m.Rate), 10), Window: 5 * time.Minute, Measurement: m, Spare: 1, UseReplay: true}
			s := sized(t, o)
			trace, err := workload.ReadTrace(o.DemandFile, workload.ReadOptions{})
			if err != nil {
				t.Fatal(err)
			}
			actual := player{model: c.engine, requests: replayRequests(trace.Requests), config: schedule.Config{Target: c.target, PrefillPerS: m.PrefillPerS}}
			truth, _ := actual.search(t.Context(), s.Replay.PlainBase)
			if s.Base < truth.Base || float64(s.Base) > 1.3*float64(truth.Base) || s.Replay.PlainBase >= truth.Base || s.Replicas != s.Base+1 {
				t.Errorf("%s; the engine itself needs %d", s.Sum, truth.Base)
			}
			if fit := s.Replay.Fit; fit.Error > 0.1 || !fit.Anchored {
				t.Errorf("got the fit %+v", fit)
			}
		})
	}
}

func TestDisagreementWarnsAndLeavesThePlainSum(t *testing.T) {
	m := measurementOf(slowCPU(), workload.FixedMix(150, 4), slo.Target{TTFT: 2 * time.Second})
	s := sized(t, Options{DemandFile: arrivalsFile(t, m, 2*float64(m.Rate), 10), Window: 5 * time.Minute, Measurement: m, Spare: 1})
	if s.Replicas != s.Replay.PlainBase+1 || s.Replay.Base <= s.Base || s.Replay.PlainAttainment >= 0.99 || !warnsOf(s, "TOO SMALL") {
		t.Errorf("got %s, %+v and %q", s.Sum, s.Replay, s.Warnings)
	}
}

func TestReplaySaysWhenNoCountWouldHold(t *testing.T) {
	m := measurementOf(slowCPU(), workload.FixedMix(150, 4), slo.Target{TTFT: 2 * time.Second})
	file := demandFile(t, "time_s,input_tokens,output_tokens", 100, func(i int) string { return fmt.Sprint(i, ",5000,4") })
	s := sized(t, Options{DemandFile: file, Measurement: m})
	if s.Replay.Base != 0 || !warnsOf(s, "no count holds") || !warnsOf(s, "measure again with --trace") {
		t.Errorf("got %+v and %q", s.Replay, s.Warnings)
	}
	if err := s.heedReplay(true); !invalid.Is(err) || !strings.Contains(err.Error(), "loosen the target") {
		t.Errorf("--use-replay gave %v", err)
	}
}

func TestReplayIsNotCappedByAConcurrencyThatIsOnlyALowerBound(t *testing.T) {
	m := measurementOf(slowCPU(), workload.FixedMix(150, 4), slo.Target{TTFT: 2 * time.Second})
	o := Options{DemandFile: arrivalsFile(t, m, 2*float64(m.Rate), 1), Measurement: m}
	m.Binding = ""
	free := sized(t, o).Replay
	m.Concurrency = 1
	if got := sized(t, o).Replay; *got != *free {
		t.Errorf("got %+v, but `serve` sets no such cap, and without it the replay gives %+v", got, free)
	}
}

func TestAPoorFitIsNoReasonForFewerReplicas(t *testing.T) {
	after := func(fit Fit, use bool) *Sizing {
		s := &Sizing{Base: 13, Replay: &Replay{Base: 6, Fit: fit}}
		if err := s.heedReplay(use); err != nil {
			t.Fatal(err)
		}
		return s
	}
	for _, poor := range []Fit{{Error: 0.05}, {Error: 0.4, Anchored: true}} {
		if s := after(poor, false); warnsOf(s, "--use-replay") || !warnsOf(s, "keep the sum") {
			t.Errorf("with %+v: %q", poor, s.Warnings)
		}
		if s := after(poor, true); s.Base != 6 || !warnsOf(s, "MAY BE TOO SMALL") {
			t.Errorf("with %+v and --use-replay: %d, %q", poor, s.Base, s.Warnings)
		}
	}
	if s := after(Fit{Error: 0.05, Anchored: true}, true); len(s.Warnings) > 0 {
		t.Errorf("with a good fit: %q", s.Warnings)
	}
}

func TestTheReplayUsesTheStoredModel(t *testing.T) {
	engine, target := slowCPU(), slo.Target{TTFT: 2 * time.Second}
	m := measurementOf(engine, workload.FixedMix(150, 12), target)
	m.Curve, m.Engine.Slots = nil, 0 // nothing else tells of the slots
	m.Model = &model.Replica{
		Costs:      model.Costs{Base: engine.BaseMs, Token: engine.TokenMs, Compute: engine.ComputeMs, Context: engine.ContextMs},
		StepTokens: engine.StepTokens, Slots: engine.MaxSequences, KVTokens: engine.KVTokens, Error: 0.03,
	}
	s := sized(t, Options{DemandFile: arrivalsFile(t, m, 2*float64(m.Rate), 1), Measurement: m})
	if fit := s.Replay.Fit; fit.Slots != engine.MaxSequences || fit.Error != 0.03 || !fit.Anchored || fit.Slowdown < 1 || fit.Slowdown > 1.15 {
		t.Errorf("got the fit %+v", fit)
	}
}
