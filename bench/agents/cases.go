package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"muster/bench/rules"
	"muster/internal/base/slo"
	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
	"muster/internal/traffic/workload"
)

const (
	contextTokens = 131_072
	longestPause  = 300 * time.Second
	warmup        = 15 * time.Minute
)

// setUp is one run but for its router.
type setUp struct {
	sim.SessionReplay
	sessions []workload.Session
}

func standard(sessions []workload.Session, agents int, seed uint64) setUp {
	return setUp{sessions: workload.Within(sessions, contextTokens, longestPause), SessionReplay: sim.SessionReplay{
		Replicas: pool(8, sim.H100()), Agents: agents, Warmup: warmup, Duration: time.Hour, Seed: seed,
		Config: schedule.Config{Target: slo.Target{TTFT: 10 * time.Second, TPOT: 100 * time.Millisecond}},
	}}
}

func pool(n int, m sim.Model) []sim.Model { return slices.Repeat([]sim.Model{m}, n) }

// contender is one way to route.
type contender struct {
	name   string
	isPeer bool
	router func(setUp) sim.SessionRouter
}

var (
	muster = contender{"muster", false, func(s setUp) sim.SessionRouter { return sim.NewScheduler(s.Config, len(s.Replicas)) }}
	usual  = []contender{
		{"Least in flight", true, func(s setUp) sim.SessionRouter {
			return sim.NewScheduler(schedule.Config{Policy: schedule.LeastInFlight}, len(s.Replicas))
		}},
		{"LMetric", true, func(s setUp) sim.SessionRouter { return rules.LMetric(s.Replicas) }},
		{"SGLang's rule", true, func(s setUp) sim.SessionRouter { return rules.SGLang(s.Replicas) }},
		muster,
	}
	fourRouters = contender{"Four of muster", false, func(s setUp) sim.SessionRouter {
		return rules.Several(4, rules.Sharing{Period: 100 * time.Millisecond, Delay: 20 * time.Millisecond}, s.Config, len(s.Replicas), s.Seed)
	}}
	untold = contender{"muster, with no target", false, func(s setUp) sim.SessionRouter {
		return sim.NewScheduler(schedule.Config{}, len(s.Replicas))
	}}
)

// benchCase is a change to the standard set-up, and the routers compared on it.
type benchCase struct {
	name, title string
	agents      []int
	contenders  []contender
	change      func(*setUp)
}

var (
	counts   = []int{24, 40, 64, 96, 160}
	quarters = []int{6, 10, 16, 24, 40}
	onlyOurs = []contender{muster}
)

var cases = []benchCase{
	{"standard", "8 replicas", []int{24, 32, 40, 48, 56, 64, 80, 96, 128, 160}, usual, func(*setUp) {}},
	{"subagents", "With subagents, in a third of the sessions played", counts, usual, subagents},
	{"two", "2 replicas", quarters, usual, func(s *setUp) { s.Replicas = pool(2, sim.H100()) }},
	{"thirty-two", "32 replicas", []int{96, 160, 256, 384, 640}, usual, func(s *setUp) { s.Replicas = pool(32, sim.H100()) }},
	{"quarter", "A quarter of the cache, with sessions cut at 98,304 tokens", []int{6, 10, 16, 24, 40, 64, 96}, usual, quarterCache},
	{"unreported", "Engines report neither their cache's size nor its hits", counts, onlyOurs, func(s *setUp) {
		s.Room, s.HideHits = func(sim.Model) int { return 0 }, true
	}},
	{"understated", "Engines report a third of what they hold", counts, onlyOurs, func(s *setUp) {
		s.Room = func(m sim.Model) int { return m.KVTokens / 3 }
	}},
	{"chats", "With 4 short chats a second, under the same target", counts, usual, chats},
	{"routers", "Four routers, reporting every 100 ms and heard 20 ms later", counts, []contender{muster, fourRouters}, func(*setUp) {}},
	{"no-target", "The router is not told the target", counts, []contender{untold}, func(*setUp) {}},
	{"shared", "All sessions open with the same 12,288 tokens", counts, usual, func(s *setUp) { s.SharedTokens = 12_288 }},
	{"no-pauses", "Agents that pause for at most 2 s", counts, usual, func(s *setUp) {
		s.sessions = workload.Within(s.sessions, 0, 2*time.Second)
	}},
	{"unary", "Calls that do not stream, under e2e=30s", counts, usual, func(s *setUp) {
		s.Unary, s.Config.Target = true, slo.Target{E2E: 30 * time.Second}
	}},
	{"loss", "The 10 minutes after 2 of 8 replicas are lost", counts, usual, func(s *setUp) {
		s.Duration, s.Outages = 10*time.Minute, []sim.Outage{{Replica: 0, From: warmup}, {Replica: 1, From: warmup}}
	}},
	{"deploy", "The 16 minutes in which each replica in turn is drained and replaced", counts, usual, deploy},
}

// subagents repeats the few sessions that have any.
func subagents(s *setUp) {
	with := slices.DeleteFunc(slices.Clone(s.sessions), func(session workload.Session) bool {
		return !slices.ContainsFunc(session.Turns, func(t workload.Turn) bool { return len(t.Subagents) > 0 })
	})
	if s.Subagents, s.Hints = true, true; len(with) > 0 {
		s.sessions = append(s.sessions, slices.Repeat(with, len(s.sessions)/2/len(with))...)
	}
}

// quarterCache also shortens the context, since an engine must have room for one whole prompt.
func quarterCache(s *setUp) {
	m := sim.H100()
	m.KVTokens /= 4
	s.Replicas, s.sessions = pool(8, m), workload.Within(s.sessions, contextTokens*3/4, 0)
}

// chats adds Poisson arrivals with log-normal lengths: medians of 1,000 and 130
// tokens and 99th percentiles of about 4,000 and 600, like azure-conv's.
func chats(s *setUp) {
	const perS = 4
	random := rand.New(rand.NewPCG(s.Seed, 6))
	length := func(median, spread float64) int { return 1 + int(median*math.Exp(spread*random.NormFloat64())) }
	for at := time.Duration(0); at < s.Warmup+s.Duration; at += time.Duration(random.ExpFloat64() / perS * float64(time.Second)) {
		chat := sim.ReplayRequest{At: at, InputTokens: length(1000, 0.6), OutputTokens: length(130, 0.66)}
		for range chat.InputTokens/s.Replicas[0].BlockTokens + 1 {
			chat.Blocks = append(chat.Blocks, random.Uint64())
		}
		s.Chats = append(s.Chats, chat)
	}
}

func deploy(s *setUp) {
	const each = 2 * time.Minute
	s.Duration = each * time.Duration(len(s.Replicas))
	for i := range s.Replicas {
		from := warmup + each*time.Duration(i)
		s.Outages = append(s.Outages, sim.Outage{Replica: i, From: from, Until: from + each - time.Second, Drained: true})
	}
}
