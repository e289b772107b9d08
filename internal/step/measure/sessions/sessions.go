// Package sessions finds how many sessions a pool of modelled replicas carries,
// by playing them in a closed loop through the router's own scheduler, in virtual time.
package sessions

import (
	"context"
	"math"
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
	"muster/internal/traffic/workload"
)

const (
	// BlockTokens is how finely a replay's caches match prompts.
	BlockTokens = 256
	// Stretch is how long each run warms up, and how long it is then judged for.
	Stretch = 30 * time.Minute
	// MostSessions bounds what one replica is found to carry.
	MostSessions = 2048
	// Turns that miss even on an idle replica use up the misses that a target allows,
	// but load is always left this part of them, or no count would do.
	leastLeft = 1.0 / 3
)

// Load is sessions, the replica that serves them, and the target in its Config.
type Load struct {
	Replica sim.Model
	// Latency is what a prompt of that length waits outside the replica's steps. It may be nil.
	Latency func(inputTokens int) time.Duration
	// NoCache is for a replica that reads every prompt whole.
	NoCache  bool
	Sessions []workload.Session
	Config   schedule.Config
	// MostPerS, unless it is zero, is the most turns in a second that a replica with several sessions is believed to take.
	MostPerS float64
	// Allowance is the part of the target's misses that a count may use up. The rest is margin.
	Allowance float64
	// Misses sets the runs' length: the turns among which the target allows this many.
	Misses int
	Seed   uint64
}

// Player plays one Load on pools of any size.
type Player struct {
	Load
	Idle Idle
	// hopeless are the turns that miss even on an idle replica.
	hopeless map[*workload.Turn]bool
}

// Player prepares the load, which must have a session.
func (l Load) Player() *Player {
	l.Sessions = workload.Within(l.Sessions, 0, workload.LongestPause) // a copy
	var fresh uint64
	for i := range l.Sessions {
		for t := range l.Sessions[i].All() {
			// An engine has room for any request that it takes.
			l.Replica.KVTokens = max(l.Replica.KVTokens, t.InputTokens+t.OutputTokens+BlockTokens)
			if fresh++; l.NoCache {
				t.Blocks = []workload.BlockRun{{First: fresh, Count: 1}}
			}
		}
	}
	l.Replica.BlockTokens = BlockTokens
	p := &Player{Load: l, hopeless: map[*workload.Turn]bool{}}
	p.Idle = p.alone()
	return p
}

// Outcome is how the turns fared at one count of sessions and of replicas.
type Outcome struct {
	// Turns leaves out those that miss even on an idle replica, which Hopeless counts.
	Turns, Misses, Hopeless int
	Held                    bool
	// PerS is the turns answered in a second, and HitShare the prompt tokens that a cache had.
	PerS, HitShare float64
}

// Attainment is the share that met the target, of the turns that can.
func (o Outcome) Attainment() float64 { return 1 - float64(o.Misses)/float64(max(o.Turns, 1)) }

// Overall is the share of all turns that met it.
func (o Outcome) Overall() float64 {
	return float64(o.Turns-o.Misses) / float64(max(o.Turns+o.Hopeless, 1))
}

// Play keeps that many sessions open on a pool, of which lost replicas are killed
// as the judged stretch begins and never come back. It repeats that with other
// sessions until the verdict is plain, or it has played enough.
func (p *Player) Play(ctx context.Context, sessions, replicas, lost int) (o Outcome) {
	const leastRuns, mostRuns, mostTurns = 4, 2000, 100_000
	target := p.Config.Target
	replay := sim.SessionReplay{
		Replicas: slices.Repeat([]sim.Model{p.Replica}, replicas), Config: p.Config,
		Agents: sessions, Warmup: Stretch, Duration: Stretch, Subagents: true,
	}
	for id := range lost {
		replay.Outages = append(replay.Outages, sim.Outage{Replica: id, From: Stretch})
	}
	enough, runs := int(float64(p.Misses)/target.MissShare()), 0.0
	for ; runs < mostRuns && o.Turns < mostTurns && ctx.Err() == nil; runs++ {
		// A pool near the end of its memory does well until several long sessions meet, so few runs prove nothing.
		allowed := p.allowed(o)
		if (o.Turns >= enough || o.plain(allowed)) && (runs >= leastRuns || float64(o.Misses) > allowed && runs > 1) {
			break
		}
		replay.Seed = p.Seed<<16 + uint64(runs)
		result := replay.Run(p.Sessions)
		for _, turn := range result.Turns {
			p.judge(&o, turn)
		}
		summary := result.Summary(result.Turns)
		o.PerS, o.HitShare = o.PerS+summary.WholePerS, o.HitShare+summary.HitShare
	}
	o.PerS, o.HitShare = o.PerS/max(runs, 1), o.HitShare/max(runs, 1)
	left := replicas - lost
	tooFast := p.MostPerS > 0 && sessions > left && o.PerS > p.MostPerS*float64(left)
	o.Held = o.Turns > 0 && float64(o.Misses) <= p.allowed(o) && !tooFast
	return o
}

// allowed is how many misses load may have caused.
func (p *Player) allowed(o Outcome) float64 {
	all := p.Config.Target.MissShare() * float64(o.Turns+o.Hopeless)
	return p.Allowance * max(all-float64(o.Hopeless), leastLeft*all)
}

// plain reports a count of misses too far from those allowed to be luck, though misses come in clumps.
func (o Outcome) plain(allowed float64) bool {
	const deviations, clump = 3, 4
	return math.Abs(float64(o.Misses)-allowed) > deviations*math.Sqrt(clump*max(allowed, float64(o.Misses), 1))
}

func (p *Player) judge(o *Outcome, turn sim.Played) {
	target := p.Config.Target
	// One that the run's end caught is a miss only if it was late already.
	if late := (slo.Sample{TTFT: turn.Wait, E2E: turn.Wait}); turn.Outcome == "" && !target.Exceeds(late, slo.TTFT) && !target.Exceeds(late, slo.E2E) {
		return
	}
	if p.hopeless[turn.Turn] {
		o.Hopeless++
	} else if o.Turns++; !target.Met(p.delayed(turn.Sample)) {
		o.Misses++
	}
}

func (p *Player) delayed(s slo.Sample) slo.Sample {
	if p.Latency != nil {
		latency := p.Latency(s.InputTokens)
		s.TTFT, s.E2E = s.TTFT+latency, s.E2E+latency
	}
	return s
}

// Binding names what a replica runs short of first.
type Binding string

// The two things that sessions need.
const (
	Memory  Binding = "memory"
	Compute Binding = "compute"
)

// Binds says why a count does not hold: Memory if ample KV room would mend half of the misses or more.
func (p *Player) Binds(ctx context.Context, sessions, replicas int) Binding {
	roomy := *p
	roomy.Replica.KVTokens *= 16
	if 2*(1-roomy.Play(ctx, sessions, replicas, 0).Attainment()) < 1-p.Play(ctx, sessions, replicas, 0).Attainment() {
		return Memory
	}
	return Compute
}

// Carried is the most sessions that one replica holds alone, which may be none.
// The outcome is at that count, or at one session.
func (p *Player) Carried(ctx context.Context) (int, Outcome) {
	played := map[int]Outcome{}
	tooMany := firstTrue(2, 1, MostSessions, func(n int) bool {
		played[n] = p.Play(ctx, n, 1, 0)
		return !played[n].Held
	})
	return tooMany - 1, played[max(tooMany-1, 1)]
}

// Needed is the fewest replicas, from least to most, that hold the sessions when
// lost of them are killed. It starts at guess. If none holds, the outcome at most says so.
func (p *Player) Needed(ctx context.Context, sessions, lost, guess, least, most int) (int, Outcome) {
	played := map[int]Outcome{}
	count := min(firstTrue(guess, least, most, func(n int) bool {
		played[n] = p.Play(ctx, sessions, n, lost)
		return played[n].Held
	}), most)
	return count, played[count]
}

// firstTrue finds where a test turns true, in strides that double from guess, and
// then by halving. It gives most+1 if it never does. It has tested both sides of that edge.
func firstTrue(guess, least, most int, test func(int) bool) int {
	below, at := least-1, most+1
	n := min(max(guess, least), most)
	for stride := max(n/4, 1); at-below > 1; stride *= 2 {
		if test(n) {
			at = n
		} else {
			below = n
		}
		switch {
		case at > most:
			n = min(below+stride, most)
		case below < least:
			n = max(at-stride, (at+below+1)/2)
		default:
			n = (below + at) / 2
		}
	}
	return at
}
