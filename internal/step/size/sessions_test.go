package size

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/record/store"
	"muster/internal/replica/sim"
	"muster/internal/step/measure"
	"muster/internal/step/measure/model"
	"muster/internal/traffic/shape"
	"muster/internal/traffic/workload"
)

// modelled is a measurement of short chats whose model is exactly an H100's, with room for 100,000 tokens.
func modelled() measure.Measurement {
	h := sim.H100()
	return measure.Measurement{
		Rate: 20, Fitted: 24, Target: slo.Target{TTFT: 500 * time.Millisecond, TPOT: 20 * time.Millisecond, Percentile: 90},
		Confidence: measure.Estimated, Binding: "ttft", Concurrency: 60, Mix: workload.FixedMix(512, 128),
		Model: &model.Replica{
			Costs:      model.Costs{Base: h.BaseMs, Token: h.TokenMs, Compute: h.ComputeMs, Context: h.ContextMs, ChunkContext: h.ChunkContextMs, ChunkSquare: h.ChunkSquareMs},
			StepTokens: h.StepTokens, Slots: h.MaxSequences, KVTokens: 100_000, KVSource: model.Measured, LongestPrompt: 32_768,
		},
	}
}

func TestAWhatIfFollowsTheModelAndIsNeverRecorded(t *testing.T) {
	thread, m := newThread(t), modelled()
	addMeasurement(t, thread, m)
	ask := func(o Options) (*Sizing, error) {
		o.Peak, o.Spare, o.Cost, o.Actor = 200, 1, 2, store.Muster
		return Size(t.Context(), thread, o)
	}
	tight, err := ask(Options{Target: scaledTarget(m.Target, 0.5)})
	if err != nil || tight.Base <= 10 || tight.WhatIf == "" || !strings.Contains(tight.Measurement.Label, "simulated") {
		t.Fatalf("a tighter target: %+v, %v", tight, err)
	}
	if long, err := ask(Options{Traffic: measure.Traffic{Mix: workload.FixedMix(2048, 0)}}); err != nil || long.Base < 25 || long.Base > 70 {
		t.Errorf("prompts four times as long: %+v, %v", long, err)
	}
	for cause, o := range map[string]Options{
		"far outside measurement #1, whose longest": {Traffic: measure.Traffic{Mix: workload.FixedMix(90_000, 0)}},
		"stay within a factor":                      {Target: slo.Target{TTFT: time.Minute}},
		"p99.9 is far outside":                      {Target: slo.Target{Percentile: 99.9}},
		"on an idle replica":                        {Target: slo.Target{TPOT: 3 * time.Millisecond}},
	} {
		if _, err := ask(o); !invalid.Is(err) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	if _, err := thread.Latest(t.Context(), store.DefaultPool, store.KindSizing); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("a what-if was recorded: %v", err)
	}
	own, err := ask(Options{Target: m.Target})
	if err != nil || own.Entry == 0 || own.Replicas != 11 || len(own.Targets) != 5 {
		t.Fatalf("the measured target: %+v, %v", own, err)
	}
	if p := own.Targets; p[0].Replicas != 0 || max(p[1].Replicas-tight.Replicas, tight.Replicas-p[1].Replicas) > 2 || p[2].MonthlyCost != own.MonthlyCost || p[4].Replicas > 11 {
		t.Errorf("the plot is %+v, and half the target takes %d", p, tight.Replicas)
	}
	m.Model = nil
	addMeasurement(t, thread, m)
	if _, err := ask(Options{Target: tight.Measurement.Target}); !invalid.Is(err) || !strings.Contains(err.Error(), "no model") {
		t.Errorf("with no model: %v", err)
	}
}

// serveAgents records ten minutes in which agents each send a turn of 20,000 tokens a minute.
func serveAgents(t *testing.T, thread *store.Store, from time.Time, agents, sharedTokens int) {
	t.Helper()
	from = from.Truncate(time.Minute)
	run := shape.Run{Writer: from.String()}
	var minutes []shape.Minute
	for i := range 10 {
		at, n := from.Add(time.Duration(i)*time.Minute), int64(agents)
		minute := shape.Minute{Start: at, Requests: n, InputTokens: 20_000 * n, SharedTokens: int64(sharedTokens) * n, OutputTokens: 100 * n}
		if sharedTokens > 0 {
			minute.SessionTime = time.Duration(n) * time.Minute
		}
		minutes = append(minutes, minute)
		for into := time.Duration(0); into < time.Minute; into += store.DemandStep {
			if err := thread.AddDemand(t.Context(), store.DefaultPool, store.Bucket{Start: at.Add(into), Arrivals: n / 6}); err != nil {
				t.Fatal(err)
			}
		}
		for agent := range agents {
			turn := shape.Turn{Arrived: at.Add(time.Duration(agent*i%30) * time.Second), Took: time.Second, InputTokens: 20_000, OutputTokens: 100}
			if i > 0 && sharedTokens > 0 {
				turn.Continues, turn.Back, turn.SharedTokens = true, agents, sharedTokens
			}
			run.Turns = append(run.Turns, turn)
		}
	}
	if err := thread.AddShape(t.Context(), store.DefaultPool, minutes, run); err != nil {
		t.Fatal(err)
	}
}

func TestAgentsInTheHistoryAreSizedAsSessions(t *testing.T) {
	thread, m := newThread(t), modelled()
	m.Target.TPOT = 0
	addMeasurement(t, thread, m)
	serveAgents(t, thread, time.Now().Add(-30*time.Minute), 24, 19_500)
	s, err := Size(t.Context(), thread, Options{History: time.Hour, Spare: 1, Actor: store.Muster})
	// As chats, 24 turns a minute would take a fiftieth of a replica. Its memory holds under five of them.
	if err != nil || s.PeakSessions != 24 || s.Base < 5 || s.Base > 12 || s.Entry == 0 || s.WhatIf != "" {
		t.Fatalf("got %+v, %v", s, err)
	}
	if r := s.SessionReplay; r.Covered != s.Replicas || r.Lost != 1 || r.Idle.Share != 0.1 || r.LossAttainment > 0.92 || r.LossAttainment < 0.85 {
		t.Errorf("a tenth of the turns are cold and cannot meet the target, but got %+v", r)
	}
	for i, agents := range []int{24, 36} {
		serveAgents(t, thread, time.Now().Add(time.Duration(i+1)*time.Hour), agents, 19_500)
		if peak, outgrown, err := s.Outgrown(t.Context(), thread, &m, store.DefaultPool, time.Time{}); err != nil || outgrown != (agents > 24) {
			t.Errorf("with %d agents: got %s, %t, %v", agents, s.InItsTerms(peak), outgrown, err)
		}
	}
}

func TestRequestsCountByWorkAndMemory(t *testing.T) {
	thread, m := newThread(t), modelled()
	addMeasurement(t, thread, m)
	serveAgents(t, thread, time.Now().Add(-30*time.Minute), 120, 0)
	// Each takes most of a second to read, so two a second are more than a replica's worth.
	if s, err := Size(t.Context(), thread, Options{History: time.Hour, DryRun: true}); err != nil || s.Base < 3 || s.Weight < 30 || s.PeakSessions != 0 {
		t.Errorf("long prompts: got %+v, %v", s, err)
	}
	warm := shape.Minute{Requests: 1, InputTokens: 20_000, SharedTokens: 19_500, OutputTokens: 100}
	paused, cold := warm, warm
	paused.SessionTime, cold.SharedTokens = 2*time.Second, 0
	weights := []float64{m.Weight(shape.Minute{Requests: 1, InputTokens: 40, OutputTokens: 8}), m.Weight(shape.Minute{Requests: 2, InputTokens: 1000, OutputTokens: 260}),
		m.Weight(warm), m.Weight(paused), m.Weight(cold)}
	if len(slices.Compact(slices.Clone(weights))) != 5 || !slices.IsSorted(weights) || weights[1] != 1 {
		t.Errorf("short, alike, warm, pausing and cold requests weigh %v", weights)
	}
}

func TestTheSpareCoversColdSessions(t *testing.T) {
	s := &Sizing{Base: 8, SessionReplay: &SessionReplay{Base: 8, Covered: 10, Lost: 1}}
	if err := s.addHeadroom(&Options{Spare: 1}); err != nil || s.Replicas != 10 || !strings.Contains(s.Sum, "2 spares to cover") {
		t.Errorf("got %+v, %v", s, err)
	}
	m := modelled()
	if _, err := work(t.Context(), &Options{PeakSessions: 4, Measurement: &m}); !invalid.Is(err) || !strings.Contains(err.Error(), "--workload agent") {
		t.Errorf("sessions by a measurement of chats: %v", err)
	}
}
