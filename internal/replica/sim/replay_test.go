package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"muster/internal/base/slo"
	"muster/internal/replica/schedule"
)

// tenMsSteps takes 10 ms for every step, and runs one sequence at a time.
func tenMsSteps() Model {
	return Model{BaseMs: 10, StepTokens: 100, MaxSequences: 1, KVTokens: 10_000}
}

func TestReplayTimesRequestsFromTheirArrival(t *testing.T) {
	const ms = time.Millisecond
	got := Replay{
		Replicas: []Model{tenMsSteps()}, Speed: 2,
		Config: schedule.Config{Concurrency: 1, MaxQueue: 1, Target: slo.Target{TTFT: 30 * ms}},
	}.Run([]ReplayRequest{
		{InputTokens: 200, OutputTokens: 3},
		{At: 10 * ms, InputTokens: 50, OutputTokens: 2, Unary: true},
		{At: 12 * ms, InputTokens: 50, OutputTokens: 2},
	})
	want := ReplayResult{
		Samples: []slo.Sample{
			{Outcome: slo.Whole, TTFT: 20 * ms, TPOT: 10 * ms, E2E: 40 * ms, InputTokens: 200, OutputTokens: 3},
			{Outcome: slo.Whole, TTFT: 55 * ms, E2E: 55 * ms, InputTokens: 50, OutputTokens: 2},
			{Outcome: slo.Refused, InputTokens: 50},
		},
		Waits: []time.Duration{0, 35 * ms, 0}, Replicas: []int{0, 0, -1}, Misses: 2,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestReplayHoldsOnlyWithEnoughReplicas(t *testing.T) {
	requests := make([]ReplayRequest, 200)
	for i := range requests {
		requests[i] = ReplayRequest{At: time.Duration(i) * 40 * time.Millisecond, InputTokens: 100, OutputTokens: 10}
	}
	for replicas, want := range map[int]bool{2: false, 3: true} {
		got := Replay{
			Replicas: slices.Repeat([]Model{tenMsSteps()}, replicas), StopEarly: true,
			Config: schedule.Config{Policy: schedule.LeastInFlight, Target: slo.Target{TTFT: 200 * time.Millisecond}},
		}.Run(requests)
		if ranToEnd := got.Samples[len(requests)-1].Outcome != ""; got.Held != want || ranToEnd != want {
			t.Errorf("%d replicas of 10 requests/s under 25: held %v, ran to the end %v", replicas, got.Held, ranToEnd)
		}
	}
}
