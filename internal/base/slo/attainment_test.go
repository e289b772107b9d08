package slo

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestSamplesToProveMatchesTheReferenceTable(t *testing.T) {
	for misses, want := range []int{299, 473, 628, 773} {
		if got := (Target{TTFT: time.Second}).SamplesToProve(misses); got != want {
			t.Errorf("p99 with %d misses takes %d samples, want %d", misses, got, want)
		}
	}
}

func TestClumpedMissesProveLessThanScatteredOnes(t *testing.T) {
	target := Target{TTFT: time.Second}
	// A run that slows towards its end, where 15 of 3,000 miss.
	samples := make([]Sample, 3000)
	for i := range samples {
		samples[i] = Sample{Outcome: Whole, TTFT: time.Second * time.Duration(i) / 2984}
	}
	clumped := target.Attain(samples)
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(samples), func(i, j int) { samples[i], samples[j] = samples[j], samples[i] })
	scattered := target.Attain(samples)

	if clumped.Misses != 15 || scattered.Misses != 15 || clumped.Share() != 0.995 {
		t.Fatalf("clumped %+v and scattered %+v, want 15 misses in each", clumped, scattered)
	}
	if !scattered.Proves(target) || clumped.Proves(target) {
		t.Errorf("bounds are %.4f scattered and %.4f clumped; only the first should reach 0.99", scattered.LowerBound(), clumped.LowerBound())
	}
}

func TestFastFailuresAndEmptyRunsProveNothing(t *testing.T) {
	target := Target{E2E: time.Second}
	failures := make([]Sample, 1000)
	for i := range failures {
		failures[i] = Sample{Outcome: Refused, E2E: time.Millisecond}
	}
	for _, samples := range [][]Sample{nil, failures} {
		if a := target.Attain(samples); a.Share() != 0 || a.LowerBound() != 0 {
			t.Errorf("%+v has share %v and bound %v, want 0", a, a.Share(), a.LowerBound())
		}
	}
}
