package workload

import (
	"math"
	"math/rand/v2"
	"time"
)

// AgentName names the built-in workload of coding agents.
const AgentName = "agent"

// AgentContext is the least context in which the built-in sessions have their real lengths.
const AgentContext = 65_536

// quantiles are a distribution, as values at rising shares from 0 to 1.
type quantiles [][2]float64

// at interpolates on a logarithmic scale.
func (s quantiles) at(share float64) float64 {
	i := 1
	for i < len(s)-1 && s[i][0] < share {
		i++
	}
	return s[i-1][1] * math.Pow(s[i][1]/s[i-1][1], (share-s[i-1][0])/(s[i][0]-s[i-1][0]))
}

// These are rounded quantiles of the public Claude Code sessions that docs/evidence.md credits.
var (
	agentTurns  = quantiles{{0, 3}, {0.1, 6}, {0.25, 18}, {0.5, 46}, {0.75, 92}, {0.9, 157}, {1, 340}}
	agentFirst  = quantiles{{0, 9500}, {0.1, 15_400}, {0.25, 18_800}, {0.5, 24_300}, {0.75, 104_000}, {0.9, 255_000}, {1, 650_000}}
	agentGrowth = quantiles{{0, 70}, {0.1, 190}, {0.25, 330}, {0.5, 650}, {0.75, 1530}, {0.9, 3470}, {0.97, 7500}, {0.99, 16_000}, {1, 30_000}}
	agentAnswer = quantiles{{0, 50}, {0.1, 106}, {0.25, 139}, {0.5, 219}, {0.75, 437}, {0.9, 909}, {0.97, 1900}, {0.99, 3640}, {1, 8000}}
	agentPause  = quantiles{{0, 1}, {0.1, 4}, {0.25, 6}, {0.5, 10}, {0.75, 33}, {0.9, 159}, {0.99, 2900}, {1, 10_000}}
)

// AgentSessions generates coding agents' sessions, always the same ones. For a
// context below AgentContext every length shrinks in proportion; zero is any context.
func AgentSessions(context int) *Sessions {
	const (
		count, blockTokens = 400, 64
		systemTokens       = 14_000
		// A turn in a hundred writes its history anew, and keeps only the system prompt.
		rewrites, toolCalls = 0.01, 0.88
		// Past a long history, a turn in fifty replaces it with a summary.
		longHistory, summaries, summarized = 150_000, 0.02, 30_000
	)
	scale := 1.0
	if context > 0 {
		scale = min(float64(context)/AgentContext, 1)
	}
	tokens := func(n float64) int { return max(int(scale*n), 1) }
	random, trace := rand.New(rand.NewPCG(1, 2)), &Sessions{Name: AgentName}
	var next uint64
	for _, rank := range random.Perm(count) {
		s := Session{BlockTokens: blockTokens, SystemTokens: tokens(systemTokens)}
		t := Turn{InputTokens: tokens(agentFirst.at((float64(rank) + 0.5) / count)), Stream: true}
		for n, shared := int(agentTurns.at(random.Float64())), 0; n > 0; n-- {
			t.Blocks = following(t.Blocks, shared/blockTokens, t.InputTokens/blockTokens, &next)
			t.OutputTokens, t.CalledTool = max(tokens(agentAnswer.at(random.Float64())), 8), random.Float64() < toolCalls
			s.Turns = append(s.Turns, t)
			if shared = t.InputTokens; random.Float64() < rewrites {
				shared = s.SystemTokens
			} else if t.InputTokens > tokens(longHistory) && random.Float64() < summaries {
				shared, t.InputTokens = s.SystemTokens, tokens(summarized)
			}
			t.InputTokens += tokens(agentGrowth.at(random.Float64()))
			t.Pause = time.Duration(agentPause.at(random.Float64()) * float64(time.Second))
		}
		trace.Sessions = append(trace.Sessions, s)
	}
	return trace
}
