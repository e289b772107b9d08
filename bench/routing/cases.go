package main

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"muster/bench/rules"
	"muster/internal/base/slo"
	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
)

// setUp is one run but for its rate and its router.
type setUp struct {
	trace
	replay sim.Replay
	// told is what the product's scheduler is given; the trace's target judges.
	told  schedule.Config
	slots int
}

// benchCase is a change to the standard set-up, and the routers compared on it.
type benchCase struct {
	name, title string
	change      func(*setUp)
	// contenders starts with the baseline.
	contenders []contender
}

func standard(t trace, seed uint64) setUp {
	return setUp{
		trace:  t.seeded(seed),
		replay: sim.Replay{Replicas: pool(8, sim.H100()), Seed: seed},
		told:   schedule.Config{Target: t.target},
	}
}

func pool(n int, m sim.Model) []sim.Model { return slices.Repeat([]sim.Model{m}, n) }

func (s *setUp) retarget(target slo.Target) { s.target, s.told.Target = target, target }

// run plays the trace at a mean rate in requests/s.
func (s setUp) run(c contender, rate float64, stopEarly bool) sim.ReplayResult {
	r := s.replay
	r.Config.Target, r.Router = s.target, c.router(s)
	r.Speed, r.StopEarly = rate/s.meanRate(), stopEarly
	return r.Run(s.requests)
}

var cases = []benchCase{
	{"standard", "8 replicas", func(*setUp) {}, []contender{leastInFlight, roundRobin, sglangRule, lmetricRule, muster}},
	{"two", "2 replicas", func(s *setUp) { s.replay.Replicas = pool(2, sim.H100()) }, usual},
	{"thirty-two", "32 replicas", func(s *setUp) { s.replay.Replicas = pool(32, sim.H100()) }, usual},
	{"unequal", "4 replicas, and 4 that take 1.5 times as long", func(s *setUp) {
		s.replay.Replicas = append(pool(4, sim.H100()), pool(4, sim.H100().Scale(1.5))...)
	}, usual},
	{"other-costs", "Another cost model, with limits 3 times as long", otherCosts, usual},
	{"slots", "Slow prefill and 4 slots; TTFT 10 times as long, no TPOT", fewSlots(4, true), usual},
	{"one-slot", "The same with 1 slot, which the router is not told", fewSlots(1, false), usual},
	{"no-cache", "No prefix cache, which the router is not told", func(s *setUp) { s.replay.NoCache = true }, usual},
	{"no-target", "The router is not told the target", func(s *setUp) { s.told.Target = slo.Target{} }, usual},
	{"unary", "Calls that do not stream, under an end-to-end limit", unary, usual},
	{"embeddings", "Embeddings", embeddings, usual},
	{"callers", "Ten callers, who share the queue fairly", tenCallers, []contender{leastInFlight, muster}},
	{"cap", "With the concurrency measured on one replica as the cap", measuredCap, usual},
	{"hard-cap", "With that concurrency as a cap that the operator set", func(s *setUp) {
		measuredCap(s)
		s.told.ConcurrencyMeasured = false
	}, []contender{leastInFlight, muster}},
	{"routers-no-target", "Four routers that are not told the target", func(s *setUp) { s.told.Target = slo.Target{} },
		[]contender{muster, fourRouters("Four, every 100 ms, heard 20 ms later", rules.Sharing{Period: 100 * ms, Delay: 20 * ms})}},
	{"routers-uneven", "Four routers over 6 replicas", func(s *setUp) { s.replay.Replicas = pool(6, sim.H100()) },
		[]contender{muster, fourRouters("Four, every 100 ms, heard 20 ms later", rules.Sharing{Period: 100 * ms, Delay: 20 * ms})}},
	{"routers", "Four routers", func(*setUp) {}, []contender{
		muster,
		fourRouters("Four, reporting every second, heard 250 ms later", rules.Sharing{Period: time.Second, Delay: 250 * ms}),
		fourRouters("Four, every 100 ms, with no prefix hints", rules.Sharing{Period: 100 * ms, Delay: 20 * ms, CountsOnly: true}),
		fourRouters("Four, every 100 ms, heard 20 ms later", rules.Sharing{Period: 100 * ms, Delay: 20 * ms}),
	}},
}

var usual = []contender{leastInFlight, lmetricRule, muster}

// otherCosts is an invented larger model. It differs in shape and not only in
// scale: dearer weights, cheaper attention, longer steps and less KV room.
func otherCosts(s *setUp) {
	s.replay.Replicas = pool(8, sim.Model{
		BaseMs: 25, TokenMs: 0.02, ComputeMs: 0.07, ContextMs: 6e-5, ChunkContextMs: 2e-6, ChunkSquareMs: 1e-6,
		StepTokens: 4096, MaxSequences: 128, KVTokens: 300_000, BlockTokens: 512,
	})
	s.retarget(slo.Target{TTFT: 3 * s.target.TTFT, TPOT: 3 * s.target.TPOT})
}

// fewSlots is an invented engine in the manner of llama.cpp, where most of the
// time to the first token can be the wait for a slot.
func fewSlots(slots int, told bool) func(*setUp) {
	return func(s *setUp) {
		s.replay.Replicas = pool(8, sim.Model{
			BaseMs: 10, TokenMs: 0.2, ComputeMs: 0.2, ContextMs: 1e-4, ChunkContextMs: 5e-6, ChunkSquareMs: 2.5e-6,
			StepTokens: 2048, MaxSequences: slots, KVTokens: 4 * longestPrompt, BlockTokens: 512,
		})
		s.retarget(slo.Target{TTFT: 10 * s.target.TTFT})
		s.told.MaxWait = 10 * schedule.DefaultMaxWait
		if told {
			s.slots = slots
		}
	}
}

// unary allows an answer of the 99th percentile's length the trace's limits.
func unary(s *setUp) {
	lengths := make([]int, len(s.requests))
	for i := range s.requests {
		s.requests[i].Unary, lengths[i] = true, s.requests[i].OutputTokens
	}
	s.retarget(slo.Target{E2E: s.target.TTFT + s.target.TPOT*time.Duration(slo.Percentile(lengths, 99))/2})
}

func embeddings(s *setUp) {
	for i := range s.requests {
		s.requests[i].Unary, s.requests[i].OutputTokens = true, 1
	}
}

func tenCallers(s *setUp) {
	random := rand.New(rand.NewPCG(s.replay.Seed, 4))
	for i := range s.requests {
		s.requests[i].Caller = strconv.Itoa(random.IntN(10))
	}
}
