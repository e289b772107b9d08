package measure_test

import (
	"slices"
	"strings"
	"testing"

	"muster/internal/replica/engine"
	"muster/internal/step/measure"
	"muster/internal/traffic/workload"
)

func TestMismatchesNameWhatChanged(t *testing.T) {
	was := engine.Identity{Kind: engine.LlamaCpp, Model: "a", Slots: 4}
	m := measure.Measurement{Engine: was, Version: "v1", Mix: workload.FixedMix(500, 100)}
	for name, c := range map[string]struct {
		live measure.Live
		want []string
	}{
		"nothing known": {},
		"the same":      {live: measure.Live{Engine: was, Version: "v1", Requests: 500, InputTokens: 600, OutputTokens: 80}},
		"few requests":  {live: measure.Live{Requests: 5, InputTokens: 9000}},
		"deployed":      {measure.Live{Engine: engine.Identity{Kind: engine.LlamaCpp, Model: "b", Slots: 8}, Version: "v2"}, []string{"model", "slots", "command"}},
		"other traffic": {measure.Live{Requests: 500, InputTokens: 2000, OutputTokens: 20}, []string{"prompt length", "answer length"}},
	} {
		var got []string
		for _, mismatch := range m.Mismatches(c.live) {
			got = append(got, mismatch.What)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestCompareTellsAChangeFromNoise(t *testing.T) {
	before := &measure.Measurement{Rate: 9, Fitted: 10, FitError: 0.04}
	for says, after := range map[string]*measure.Measurement{
		"within the noise":    {Rate: 9.5, Fitted: 10.5, FitError: 0.04},
		"more than the noise": {Rate: 6, Fitted: 7, FitError: 0.04},
		"target or workload":  {Rate: 9, Fitted: 10, Mix: workload.FixedMix(1, 1)},
	} {
		if got := measure.Compare(before, after).Verdict; !strings.Contains(got, says) {
			t.Errorf("got %q, want it to say %q", got, says)
		}
	}
}
