package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
	"muster/internal/traffic/workload"
)

// invented is sessions of 60,000 to 110,000 tokens that pause for 8 s, and one time in eight for 100 s.
func invented() (sessions []workload.Session) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 40 {
		s := workload.Session{BlockTokens: 64}
		for tokens := 60_000 + random.IntN(20_000); tokens < 110_000; tokens += 1000 {
			pause := time.Duration(random.ExpFloat64() * float64(8*time.Second))
			if random.IntN(8) == 0 {
				pause = 100 * time.Second
			}
			s.Turns = append(s.Turns, workload.Turn{
				Pause: pause, InputTokens: tokens, OutputTokens: 100 + random.IntN(400), Blocks: []workload.BlockRun{{First: 1, Count: tokens / 64}},
			})
		}
		sessions = append(sessions, s)
	}
	return sessions
}

// overloaded has three times the agents that four replicas' caches hold.
func overloaded(who contender, change func(*setUp)) sim.SessionResult {
	s := standard(invented(), 60, 0)
	s.Replicas, s.Warmup, s.Duration = pool(4, sim.H100()), 10*time.Minute, 15*time.Minute
	change(&s)
	s.Router = who.router(s)
	return s.Run(s.sessions)
}

func turnsOf(r sim.SessionResult) sim.SessionSummary { return r.Summary(r.Turns) }

func unchanged(*setUp) {}

func TestMusterStaysLevelWhereThePeersCollapse(t *testing.T) {
	fitting := turnsOf(overloaded(usual[2], func(s *setUp) { s.Agents = 20 }))
	if peer := turnsOf(overloaded(usual[2], unchanged)); peer.GoodPerS > fitting.GoodPerS/4 {
		t.Fatalf("SGLang's rule keeps %.2f of %.2f turns a second, so this is no overload", peer.GoodPerS, fitting.GoodPerS)
	}
	for why, c := range map[string]struct {
		who    contender
		change func(*setUp)
	}{
		"as it is":          {muster, unchanged},
		"with four routers": {fourRouters, unchanged},
		"with no target":    {untold, unchanged},
		"told nothing":      {muster, func(s *setUp) { s.Room, s.HideHits = func(sim.Model) int { return 0 }, true }},
		"told too much":     {muster, func(s *setUp) { s.Room = func(m sim.Model) int { return 3 * m.KVTokens } }},
		"told too little":   {muster, func(s *setUp) { s.Room = func(m sim.Model) int { return m.KVTokens / 2 } }},
	} {
		got := turnsOf(overloaded(c.who, c.change))
		if t.Logf("%s: %+v, beside %.2f", why, got, fitting.GoodPerS); got.GoodPerS < 0.85*fitting.GoodPerS || got.LongestWait >= schedule.MaxMemoryWait {
			t.Errorf("%s, that is too few or too long", why)
		}
	}
}

func TestChatsStayInsideTheirTargetBesideTooManyAgents(t *testing.T) {
	r := overloaded(muster, chats)
	if got := r.Summary(r.Chats); len(r.Chats) < 3000 || got.MissShare > 0.01 || turnsOf(r).GoodPerS < 0.5 {
		t.Errorf("chats: %+v; turns: %+v", got, turnsOf(r))
	}
}

func TestSharesAndPrioritiesHoldAndNobodyStarves(t *testing.T) {
	for priority, least := range []float64{0.38, 0.62} {
		// A quarter of the agents are the small caller's, and none ever pauses for long.
		r := overloaded(muster, func(s *setUp) {
			s.sessions = workload.Within(s.sessions, 0, 2*time.Second)
			s.Caller = func(agent int) (string, int) {
				if agent < 15 {
					return "small", priority
				}
				return "large", 0
			}
		})
		turns, small := make([]int, 60), 0.0
		for _, p := range r.Turns {
			if p.Outcome != "" && p.Agent < 15 {
				small++
			}
			if p.Outcome != "" {
				turns[p.Agent]++
			}
		}
		share := small / float64(len(r.Turns))
		if t.Logf("priority %d: the small caller has %.2f of %v", priority, share, turns); share < least || priority == 0 && share > 0.62 || slices.Min(turns) == 0 {
			t.Error("that is not fair")
		}
	}
}

func TestNobodyWaitsForACacheThatKeepsNothing(t *testing.T) {
	noCache := func(s *setUp) {
		s.Agents, s.Duration = 12, time.Hour
		s.Replicas[1].BlockTokens, s.Replicas[2].BlockTokens, s.Replicas[3].BlockTokens = 0, 0, 0
		s.Outages = []sim.Outage{{Replica: 0}}
	}
	peer, got := turnsOf(overloaded(usual[0], noCache)), turnsOf(overloaded(muster, noCache))
	if got.HitShare > 0 || got.WholePerS < 0.95*peer.WholePerS || got.LongestWait > time.Minute {
		t.Errorf("muster: %+v; least in flight: %+v", got, peer)
	}
}

func TestCommandReadsSessionsAndNamesBadInput(t *testing.T) {
	var text strings.Builder
	for range 2 {
		fmt.Fprintln(&text, `{"requests":[{"in":640,"out":5,"think_time":200,"hash_runs":[[1,10]]}]}`)
	}
	path := filepath.Join(t.TempDir(), "sessions.jsonl")
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := run([]string{"-seeds=1", "-only=two", path}, &out); err != nil || !strings.Contains(out.String(), "| muster | 0.03 ± 0.00 | 0.05 ± 0.00 |") {
		t.Errorf("%v, with\n%s", err, &out)
	}
	for cause, args := range map[string][]string{"SESSIONS": nil, "no .json file": {t.TempDir()}, "choose from": {"-only=best", path}} {
		if err := run(args, &out); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gave %v", args, err)
		}
	}
}
