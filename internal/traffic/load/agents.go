package load

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/slo"
	"muster/internal/traffic/workload"
)

const (
	// resendAfter is how long an agent stays away after a refusal.
	resendAfter = 2 * time.Second
	// agentBlockTokens is how finely prompts share what their trace's did.
	agentBlockTokens = 16
)

// Agents is a closed loop: each agent plays one session after another, and sends
// a turn only when the last is answered and its pause is over. Subagents are left
// out, and the time that they took is a pause.
type Agents struct {
	// Sessions are dealt round and round, in an order that Seed fixes. There must be one at least.
	Sessions []workload.Session
	Seed     uint64
	// Count is how many are open at once. They start evenly over Ramp.
	Count int
	Ramp  time.Duration
	// Midway starts each agent at any turn of its first session, so that the
	// prompts have their usual lengths from the start.
	Midway bool
	// Speed divides every pause, for replicas that run that much faster. Zero means 1.
	Speed float64
	// SharedTokens is the length of a system prompt that all sessions share.
	SharedTokens int
}

// Turn is one turn of an agent. A refused one is sent again, and its clock keeps running.
type Turn struct {
	Result
	Agent, Refusals int
}

// Play runs agents until ctx ends. report gets each turn as it ends, one call at a
// time; those still open at the end come with the fault Abandoned. The Sender's own
// mix gives only the route and the dialect. No prompt is that of an earlier run.
func (s *Sender) Play(ctx context.Context, plan Agents, report func(Turn)) {
	mix := workload.TraceMix(&workload.Trace{BlockTokens: agentBlockTokens})
	mix.Path, mix.Dialect = s.options.Mix.Path, s.options.Mix.Dialect
	g := &agentRun{Agents: plan, sender: s, report: report, order: rand.New(rand.NewPCG(plan.Seed, 1)).Perm(len(plan.Sessions))}
	g.Speed = cmp.Or(g.Speed, 1)
	g.dealt.Store(int64(plan.Count))
	text := rand.Uint64() // the same for all, so that equal blocks are equal words
	var agents sync.WaitGroup
	for agent := range plan.Count {
		agents.Go(func() { g.work(ctx, agent, workload.NewPrompts(mix, s.options.Model, text)) })
	}
	agents.Wait()
}

type agentRun struct {
	Agents
	sender *Sender
	order  []int
	dealt  atomic.Int64

	reporting sync.Mutex
	report    func(Turn)
}

func (g *agentRun) work(ctx context.Context, agent int, prompts *workload.Prompts) {
	if !pause.For(ctx, g.Ramp*time.Duration(agent)/time.Duration(g.Count)) {
		return
	}
	var blocks []uint64
	for deal := agent; ; deal = int(g.dealt.Add(1)) - 1 {
		session, from := &g.Sessions[g.order[deal%len(g.order)]], 0
		if g.Midway && deal == agent {
			from = rand.New(rand.NewPCG(g.Seed, uint64(agent)+2)).IntN(len(session.Turns))
		}
		for i := from; i < len(session.Turns); i++ {
			turn := &session.Turns[i]
			blocks = session.AppendBlocks(blocks[:0], turn, agentBlockTokens, uint64(deal), g.SharedTokens)
			request := prompts.For(workload.Request{InputTokens: turn.InputTokens, OutputTokens: turn.OutputTokens, Blocks: blocks})
			if (deal != agent || i != from) && !g.pause(ctx, turn.Pause) || !g.send(ctx, agent, request) {
				return
			}
		}
	}
}

func (g *agentRun) pause(ctx context.Context, d time.Duration) bool {
	return pause.For(ctx, time.Duration(float64(d)/g.Speed))
}

// send plays one turn, and reports whether the run goes on.
func (g *agentRun) send(ctx context.Context, agent int, request workload.Request) bool {
	turn := Turn{Agent: agent}
	for planned := time.Now(); ; turn.Refusals++ {
		if turn.Result = g.sender.Send(ctx, request, planned, nil); turn.Outcome != slo.Refused {
			break
		}
		g.pause(ctx, resendAfter) // If the run ends meanwhile, Send says so.
	}
	g.reporting.Lock()
	g.report(turn)
	g.reporting.Unlock()
	return turn.Outcome == slo.Whole || pause.For(ctx, failurePause)
}
