package model

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/sim"
)

var gpu = Replica{
	Costs:      Costs{Base: 6.6, Token: 0.01, Compute: 0.0255, Sequence: 0.05, Context: 4e-5, Chunk: 1, ChunkContext: 2e-6, ChunkSquare: 4e-7},
	StepTokens: 2048, Slots: 12, KVTokens: 400_000,
}

func varied(count int, rate float64) []Request {
	random := rand.New(rand.NewPCG(1, 1))
	like := make([]Request, count)
	for i := range like {
		like[i] = Request{Input: 1 + random.IntN(6000), Output: 1 + random.IntN(200)}
	}
	requests := Traffic(like, count, random)
	for i := range requests {
		requests[i].At /= rate
	}
	return requests
}

func observe(r Replica, requests []Request) (seen []Observation) {
	for i, t := range r.Play(requests) {
		seen = append(seen, Observation{Request: requests[i], Timing: t, Began: true, Ended: true})
	}
	return seen
}

// What a measurement fits, size replays on the simulator, so the two must not drift apart.
func TestPlayKeepsTimeWithTheSimulator(t *testing.T) {
	requests := varied(300, 6)
	batcher, want := sim.NewBatcher(gpu.Sim(512)), make([]Timing, len(requests))
	for now, next := 0.0, 0; next < len(requests) || !batcher.Idle(); {
		if batcher.Idle() {
			now = max(now, requests[next].At)
		}
		for ; next < len(requests) && requests[next].At <= now; next++ {
			batcher.Add(&sim.Sequence{InputTokens: requests[next].Input, OutputTokens: requests[next].Output, Owner: int64(next)})
		}
		took, events := batcher.Step()
		now += took.Seconds() * 1000
		for _, event := range events {
			i := event.Sequence.Owner
			if want[i].E2E = now - requests[i].At; event.First {
				want[i].TTFT = want[i].E2E
			}
		}
	}
	for i, got := range gpu.Play(requests) {
		if math.Abs(got.TTFT-want[i].TTFT) > 0.1 || math.Abs(got.E2E-want[i].E2E) > 0.1 {
			t.Fatalf("request %d, %+v: got %+v, and the simulator %+v", i, requests[i], got, want[i])
		}
	}
}

func TestAFitFindsTheSlotsAndPredictsOtherRequests(t *testing.T) {
	cpu := Replica{Costs: Costs{Base: 20, Token: 0.1, Sequence: 8, Context: 1e-3, Latency: 5}, StepTokens: 2048, Slots: 3, KVTokens: 400_000}
	for rate, truth := range map[float64]Replica{6: gpu, 0.3: cpu} {
		fitted := Fit(observe(truth, varied(200, rate)), Known{}, nil)
		if fitted.Slots != truth.Slots || fitted.SlotsSource != Measured {
			t.Errorf("found %s, of %d slots", fitted.Holds(), truth.Slots)
		}
		other := []Request{{Input: 4000, Output: 400}, {Input: 500, Output: 500}}
		got, want := fitted.Play(other)[1], truth.Play(other)[1]
		if math.Abs(got.TTFT/want.TTFT-1) > 0.05 || math.Abs(got.E2E/want.E2E-1) > 0.05 {
			t.Errorf("%+v predicts %+v, want %+v", fitted, got, want)
		}
	}
}

func TestACheckFindsHowMuchSlowerTheLiveReplicaIs(t *testing.T) {
	for _, slowdown := range []float64{0.9, 1, 1.2} {
		live := gpu
		live.Slowdown = slowdown
		check := gpu.Check(observe(live, varied(1000, 4)), slo.Target{TPOT: 20 * time.Millisecond})
		if math.Abs(check.Slowdown/slowdown-1) > 0.03 {
			t.Errorf("a replica %g times as slow: got %+v", slowdown, check)
		}
	}
}

func TestAClientThatReadsLateAddsNoSlot(t *testing.T) {
	truth := gpu
	truth.Slots = 4
	seen := observe(truth, varied(200, 5))
	for i := 10; i < len(seen); i += 40 {
		seen[i].E2E += 100
	}
	if fitted := Fit(seen, Known{}, nil); fitted.Slots != 4 {
		t.Errorf("found %s", fitted.Holds())
	}
}

var cpuBound = Replica{
	Costs:      Costs{Base: 3, Token: 0.6, Sequence: 2, Context: 0.02, ChunkContext: 1e-3, ChunkSquare: 5e-4, Latency: 5},
	StepTokens: 2048, Slots: 4, KVTokens: 400_000,
}

// measured is lone probes on one replica, and then a workload on another.
func measured(probed, loaded Replica, like ...Request) []Observation {
	probes := []Request{like[0]} // sent while idle, and no probe
	for _, input := range []int{32, 64, 128, 256, 512, 1024, 1600} {
		probes = append(probes, Request{Input: input, Output: 12})
	}
	probes = append(probes, Request{Input: 1600, Cached: 1600, Output: 12}, Request{Input: 1700, Cached: 1600, Output: 12})
	for i := range probes {
		probes[i].At = float64(i-len(probes)) * 10_000
	}
	seen := observe(probed, probes)
	for i := range seen {
		seen[i].Probe = i > 0
	}
	requests := Traffic(like, 400, rand.New(rand.NewPCG(1, 1)))
	for i := range requests {
		requests[i].At /= 1.5
	}
	return append(seen, observe(loaded, requests)...)
}

// fitAsSearchDoes fits the probes and a few requests, and goes on from there.
func fitAsSearchDoes(seen []Observation) Replica {
	first := Fit(seen[:10], Known{Slots: 4}, nil)
	return Fit(seen, Known{Slots: 4}, &first)
}

func predictsLike(t *testing.T, fitted, truth Replica, within float64, requests ...Request) {
	t.Helper()
	for _, r := range requests {
		got, want := fitted.Play([]Request{r})[0], truth.Play([]Request{r})[0]
		if math.Abs(got.TTFT/want.TTFT-1) > within || math.Abs(got.TPOT(r)/want.TPOT(r)-1) > within {
			t.Errorf("%+v: %+v predicts %+v, want %+v", r, fitted.Costs, got, want)
		}
	}
}

// llama.cpp is slower where it restores a few tokens of the chat template from its cache.
func TestACostThatTheWorkloadBarelyUsesIsHeldToItsProbe(t *testing.T) {
	odd := cpuBound
	odd.ChunkContext *= 50
	seen := measured(cpuBound, odd, Request{Input: 128, Output: 32}, Request{Input: 128, Cached: 6, Output: 32})
	predictsLike(t, fitAsSearchDoes(seen), cpuBound, 0.25, Request{Input: 1500, Cached: 1200, Output: 32})
}

func TestAMachineThatSlowsAfterTheProbesKeepsTheProportionsOfItsCosts(t *testing.T) {
	slower := cpuBound
	slower.Slowdown = 1.3
	predictsLike(t, fitAsSearchDoes(measured(cpuBound, slower, Request{Input: 128, Output: 32})), slower, 0.05, Request{Input: 400, Output: 50}, Request{Input: 1000, Output: 200})
}

func TestDriftIsHowMuchTheSpeedVariesOverARun(t *testing.T) {
	requests := varied(1200, 2)
	for want, slowdowns := range map[float64][]float64{0: {0.8, 1.1, 1.1, 1.1, 1.1, 1.1}, 0.1: {1, 1, 1.2, 1, 1.2, 1}} {
		var seen []Observation
		for part, slowdown := range slowdowns {
			live := gpu
			live.Slowdown = slowdown
			seen = append(seen, observe(live, requests[200*part:200*(part+1)])...)
		}
		// Requests that were still open at the end say nothing of the speed.
		seen = append(seen, slices.Repeat([]Observation{{Request: requests[len(requests)-1], Timing: Timing{Found: 1}}}, 300)...)
		seen[len(requests)].At, seen[len(requests)].Found = seen[len(requests)].At+1e6, 0
		if got := gpu.Drift(seen); math.Abs(got-want) > 0.01 {
			t.Errorf("slowdowns of %v: got a drift of %.3f, want %g", slowdowns, got, want)
		}
	}
}
