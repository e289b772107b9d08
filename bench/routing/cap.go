package main

import (
	"math/rand/v2"
	"slices"
	"time"
)

// measuredCap gives the scheduler the concurrency that measuring would find:
// on one replica at its highest Poisson rate, with distinct prompts, the most
// in flight at which an arrival still met the target.
func measuredCap(s *setUp) {
	const sampled = 2000
	one := *s
	one.replay.Replicas, one.requests = s.replay.Replicas[:1], nil
	random := rand.New(rand.NewPCG(s.replay.Seed, 3))
	var at time.Duration
	for range sampled {
		r := s.requests[random.IntN(len(s.requests))]
		at += time.Duration(random.ExpFloat64() * float64(time.Second))
		r.At, r.Blocks = at, nil
		one.requests = append(one.requests, r)
	}
	rate := highestRate(1, func(rate float64) bool { return one.run(leastInFlight, rate, true).Held })
	if rate == 0 {
		return
	}
	s.told.ConcurrencyMeasured = true
	var ends []time.Duration
	for i, sample := range one.run(leastInFlight, rate, false).Samples {
		arrival := time.Duration(float64(one.requests[i].At) * one.meanRate() / rate)
		ends = append(slices.DeleteFunc(ends, func(end time.Duration) bool { return end <= arrival }), arrival+sample.E2E)
		if s.target.Met(sample) {
			s.told.Concurrency = max(s.told.Concurrency, len(ends))
		}
	}
}
