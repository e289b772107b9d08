package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"math"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/bench/rig"
	"muster/internal/base/slo"
	"muster/internal/replica/engine"
	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

const (
	agentReplicas = 4
	agentContext  = 131_072
	longestPause  = 5 * time.Minute
	// A run's first part fills the caches, and is not counted.
	warmUpShare = 0.25
	// muster's bars, at twice the sessions that fit: against the best peer, and
	// against its own turns with just those that fit.
	leastOverPeers, leastOfItsOwn = 1.5, 0.8
)

var agentTarget = slo.Target{TTFT: 10 * time.Second, TPOT: 100 * time.Millisecond}

func readAgents(folder string) ([]workload.Session, error) {
	trace, err := workload.ReadSessions(filepath.Join(folder, "agent-sessions.jsonl.gz"))
	if err != nil {
		return nil, err
	}
	return workload.Within(trace.Sessions, agentContext, longestPause), nil
}

// thatFit is how many sessions of the turns' mean length the caches hold.
func thatFit(sessions []workload.Session, kvTokens int) int {
	var tokens, turns float64
	for _, s := range sessions {
		for _, t := range s.Turns {
			tokens, turns = tokens+float64(t.InputTokens+t.OutputTokens), turns+1
		}
	}
	return int(math.Round(float64(kvTokens) * turns / tokens))
}

// agentRouters has the gateways only in their cache-aware policies. HAProxy stands for least load.
func (s *settings) agentRouters(musterFlags ...string) []rig.Setup {
	all := append([]rig.Setup{{Name: rig.Muster, Flags: musterFlags}, {Name: rig.HAProxy}}, rig.Gateways...)
	return slices.DeleteFunc(all, func(setup rig.Setup) bool {
		return !rig.Chosen(s.routers, setup.Name) || setup.Policy != "" && setup.Policy != "cache_aware"
	})
}

// A shift is one router's run with one count of agents.
type shift struct {
	rig.Setup
	plan load.Agents
	// turns ended after the warm-up, or were open at the end.
	turns []load.Turn
	// counted is what the engines themselves counted after the warm-up.
	counted engine.Load
	err     error
}

// play starts a cold router before the engines, and runs the agents for that long.
func (f *shift) play(ctx context.Context, g *rig.Rig, engines rig.Replicas, options load.Options, length time.Duration) error {
	f.Replicas = engines.Addresses()
	router, err := g.StartRouter(ctx, f.Setup)
	if err != nil {
		return err
	}
	defer router.Close()
	options.URL = router.URL()
	sender := load.New(options)
	defer sender.Close()
	playing, stop := context.WithTimeout(ctx, length)
	defer stop()
	warmUp := time.Duration(warmUpShare * float64(length))
	from := time.Now().Add(warmUp)
	f.plan.Ramp, f.plan.Midway = warmUp/3, true
	var before engine.Load
	var counting errgroup.Group
	counting.Go(func() (err error) {
		if err = rig.Sleep(ctx, warmUp); err == nil {
			before, err = countersOf(ctx, engines)
		}
		return err
	})
	sender.Play(playing, f.plan, func(turn load.Turn) {
		if turn.Ended().After(from) {
			f.turns = append(f.turns, turn)
		}
	})
	after, err := countersOf(ctx, engines)
	err = cmp.Or(counting.Wait(), err)
	f.counted = engine.Load{PromptTokens: after.PromptTokens - before.PromptTokens, CachedTokens: after.CachedTokens - before.CachedTokens}
	return err
}

func countersOf(ctx context.Context, engines rig.Replicas) (sum engine.Load, err error) {
	for _, p := range engines {
		client := engine.NewClient(p.URL(), engine.Options{})
		var one engine.Load
		if _, err = client.Identify(ctx); err == nil {
			one, err = client.Load(ctx)
		}
		if client.Close(); err != nil {
			return sum, err
		}
		sum.PromptTokens, sum.CachedTokens = sum.PromptTokens+one.PromptTokens, sum.CachedTokens+one.CachedTokens
	}
	return sum, nil
}

func (f *shift) count(counts func(load.Turn) bool) (n int) {
	for _, turn := range f.turns {
		if counts(turn) {
			n++
		}
	}
	return n
}

func answered(t load.Turn) bool { return t.Outcome == slo.Whole }

func failed(t load.Turn) bool { return !answered(t) && t.Fault != load.Abandoned }

func (f *shift) hitShare() float64 {
	return float64(f.counted.CachedTokens) / float64(max(f.counted.PromptTokens, 1))
}

// cells are a row's last: turns answered and failed, the hits, and the times to a
// first token multiplied by speed. Those include the turns still waiting at the end.
func (f *shift) cells(speed float64) []string {
	if i := slices.IndexFunc(f.turns, failed); i >= 0 {
		log.Printf("%s: the first turn that failed: %s", f.Label(), f.turns[i].Error)
	}
	var times []time.Duration
	for _, turn := range f.turns {
		times = append(times, time.Duration(float64(turn.TTFT)*speed))
	}
	return []string{
		fmt.Sprint(f.count(answered)), fmt.Sprint(f.count(failed)), fmt.Sprintf("%.0f%%", 100*f.hitShare()),
		rig.Time(slo.Percentile(times, 50)), rig.Time(slo.Percentile(times, 99)), rig.Time(slo.Percentile(times, 100)),
	}
}

var shiftColumns = []string{"Turns answered", "Failed", "Prompt tokens from the cache", "TTFT, median", "p99", "Worst"}

// playAgents runs replicas, pauses, the target and --max-wait all faster by one factor.
func (s *settings) playAgents(ctx context.Context, g *rig.Rig, folder string) error {
	sessions, err := readAgents(folder)
	if err != nil {
		return err
	}
	command, err := g.SimCommand("--speed", fmt.Sprint(s.speed), "--tokens-per-chunk", "16", "--context-length", fmt.Sprint(3*agentContext))
	if err != nil {
		return err
	}
	faster := func(d time.Duration) time.Duration { return time.Duration(float64(d) / s.speed) }
	goal := slo.Target{TTFT: faster(agentTarget.TTFT), TPOT: faster(agentTarget.TPOT)}
	fit := thatFit(sessions, agentReplicas*sim.H100().KVTokens)
	var shifts []*shift
	var playing errgroup.Group
	playing.SetLimit(s.parallel)
	for _, count := range []int{fit, 2 * fit} {
		for _, setup := range s.agentRouters("--target", goal.String(), "--max-wait", faster(schedule.DefaultMaxWait).String()) {
			f := &shift{Setup: setup, plan: load.Agents{Sessions: sessions, Seed: s.seed, Count: count, Speed: s.speed}}
			shifts = append(shifts, f)
			playing.Go(func() error {
				log.Printf("%d agents: %s", count, f.Label())
				var engines rig.Replicas
				if engines, f.err = g.StartReplicas(ctx, agentReplicas, command); f.err == nil {
					defer engines.Kill()
					f.err = f.play(ctx, g, engines, load.Options{Model: "sim"}, s.length)
				}
				return ctx.Err()
			})
		}
	}
	if err := playing.Wait(); err != nil {
		return err
	}
	fmt.Printf("%d sessions fit in %d replicas. Each row counts %s of simulated time, and gives times at the replicas' real pace.\n",
		fit, agentReplicas, rig.Time(time.Duration((1-warmUpShare)*s.speed*float64(s.length))))
	judgeAgents(g, shifts, goal, fit, s.speed)
	return nil
}

func judgeAgents(g *rig.Rig, shifts []*shift, goal slo.Target, fit int, speed float64) {
	table := rig.Table{append([]string{"Agents", "Router", "Turns inside the target"}, shiftColumns...)}
	ours, best, peers := map[int]int{}, 0, 0
	for _, f := range shifts {
		if f.err != nil {
			log.Printf("%s: %v", f.Label(), f.err)
			table.Add(fmt.Sprint(f.plan.Count), f.Label(), rig.NotRun(f.err))
			continue
		}
		good := f.count(func(t load.Turn) bool { return goal.Met(t.Sample) })
		table.Add(append([]string{fmt.Sprint(f.plan.Count), f.Label(), fmt.Sprint(good)}, f.cells(speed)...)...)
		if f.Name == rig.Muster {
			ours[f.plan.Count] = good
		} else if f.plan.Count > fit {
			best, peers = max(best, good), peers+1
		}
	}
	table.Print()
	if len(ours) < 2 || peers == 0 {
		fmt.Println("The bars need muster and a peer, and were not judged.")
		return
	}
	crowded := float64(ours[2*fit])
	g.Judge(crowded > 0 && crowded >= leastOverPeers*float64(best), "with %d agents muster finished %v turns inside the target, and the best peer %d (at least %v times as many)", 2*fit, crowded, best, leastOverPeers)
	g.Judge(crowded >= leastOfItsOwn*float64(ours[fit]), "with %d agents it finished %d (at least %v of that)", fit, ours[fit], leastOfItsOwn)
}
