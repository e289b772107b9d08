package size

import (
	"strings"
	"testing"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/step/measure"
	"muster/internal/traffic/workload"
)

// shortSessions have turns of 4,000 tokens, half a minute or more apart.
func shortSessions() measure.Traffic {
	s := workload.Session{BlockTokens: 64}
	for i := range 60 {
		s.Turns = append(s.Turns, workload.Turn{
			Pause: time.Duration(30+i*7%30) * time.Second, InputTokens: 4000, OutputTokens: 20, Blocks: []workload.BlockRun{{Count: 60}},
		})
	}
	return measure.Traffic{Mix: workload.SessionMix(&workload.Sessions{Name: "short", Sessions: []workload.Session{s}})}
}

// counted is modelled, changed, with a count of shortSessions. Only a cached turn meets its target.
func counted(t *testing.T, change func(*measure.Measurement)) *measure.Measurement {
	t.Helper()
	m := modelled()
	m.Target = slo.Target{TTFT: 60 * time.Millisecond, Percentile: 90}
	change(&m)
	other, err := m.WhatIf(t.Context(), slo.Target{}, shortSessions())
	if err != nil {
		t.Fatal(err)
	}
	other.Confidence = measure.Estimated
	return other
}

func TestACountOfSessionsKeepsToWhatTheReplicaShowed(t *testing.T) {
	if m := counted(t, func(*measure.Measurement) {}); m.Sessions < 15 || !strings.Contains(m.Label(), "simulated") {
		t.Errorf("room for 25 sessions: %s", m.Summary())
	}
	if m := counted(t, func(m *measure.Measurement) { m.Model.Slots, m.Model.CachePerSlot = 4, true }); m.Sessions < 2 || m.Sessions > 4 {
		t.Errorf("four slots that keep one prompt each: %s", m.Summary())
	}
	if m := counted(t, func(m *measure.Measurement) { m.Binding, m.Rate = measure.Errors, 0.1 }); m.Rate > 0.101 || m.Sessions < 3 {
		t.Errorf("errors began at 0.1/s, but %d sessions send %s", m.Sessions, m.Rate)
	}
}

func TestSessionsAreNotSizedAsSomethingLighter(t *testing.T) {
	m := counted(t, func(m *measure.Measurement) {
		m.Model.KVTokens, m.Warnings = 20_000, []string{"half of the turns were left out"}
	})
	for _, o := range []Options{{PeakSessions: 8}, {Peak: 1}, {PeakSessions: 8, Target: slo.Target{TTFT: 70 * time.Millisecond}}} {
		o.Measurement, o.NoReplay, o.DryRun = m, true, true
		if s, err := Size(t.Context(), nil, o); err != nil || strings.Count(strings.Join(s.Warnings, "\n"), "left out") != 1 {
			t.Errorf("got %+v, %v", s, err)
		}
	}
	if _, err := work(t.Context(), &Options{PeakConcurrent: 50, Measurement: m}); !invalid.Is(err) || !strings.Contains(err.Error(), "--peak-sessions") {
		t.Errorf("by requests in flight: %v", err)
	}
	m.SessionLimit = nil
	if _, err := work(t.Context(), &Options{Peak: 1, Measurement: m}); !invalid.Is(err) || !strings.Contains(err.Error(), "no pauses") {
		t.Errorf("by a measurement that was cut short: %v", err)
	}
}

func TestAWhatIfClaimsNoMoreThanWasSeen(t *testing.T) {
	ask := func(m measure.Measurement, o Options) (*Sizing, error) {
		o.Measurement, o.Peak, o.NoReplay = &m, 200, true
		return Size(t.Context(), nil, o)
	}
	for cause, mix := range map[string]workload.Mix{"answers that end at": workload.FixedMix(0, 90_000), "served at most": workload.FixedMix(4, 2)} {
		if _, err := ask(modelled(), Options{Traffic: measure.Traffic{Mix: mix}}); !invalid.Is(err) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	m := modelled()
	m.Binding = measure.Errors
	if s, err := ask(m, Options{Target: scaledTarget(m.Target, 4)}); err != nil || s.PerReplica > m.Rate {
		t.Errorf("a looser target mended errors: %+v, %v", s, err)
	}
	m.Engine.ContextLength = 2048
	long := workload.SampledMix("long", []workload.Request{{InputTokens: 9000, OutputTokens: 100}})
	if s, err := ask(m, Options{Traffic: measure.Traffic{Mix: long}}); err != nil || !strings.Contains(strings.Join(s.Warnings, "\n"), "were shortened") {
		t.Errorf("a trace that does not fit the context: %+v, %v", s, err)
	}
}
