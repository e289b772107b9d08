package sessions

import (
	"math"
	"strings"
	"testing"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
	"muster/internal/traffic/workload"
)

// steady is sessions of 100 turns that open at that length, and grow a little.
func steady(tokens int, pause time.Duration) (sessions []workload.Session) {
	for n := range 7 {
		s := workload.Session{BlockTokens: 64}
		for i := range 100 {
			input := tokens + 8*i
			s.Turns = append(s.Turns, workload.Turn{
				Pause: pause + time.Duration((n+7*i)%10)*pause/10, InputTokens: input, OutputTokens: 100, Blocks: []workload.BlockRun{{Count: input / 64}},
			})
		}
		sessions = append(sessions, s)
	}
	return sessions
}

func load(m sim.Model, sessions []workload.Session, target slo.Target) Load {
	return Load{Replica: m, Sessions: sessions, Config: schedule.Config{Target: target}, Allowance: 1, Misses: 30}
}

func TestMemoryOrComputeBinds(t *testing.T) {
	target := slo.Target{TTFT: 400 * time.Millisecond, Percentile: 90}
	cramped, oneSlot := sim.H100(), sim.H100()
	cramped.KVTokens, oneSlot.MaxSequences = 110_000, 1
	p := load(cramped, steady(20_000, time.Minute), target).Player()
	if n, _ := p.Carried(t.Context()); n < 4 || n > 6 || p.Binds(t.Context(), n+1, 1) != Memory {
		t.Errorf("room for five sessions carries %d, and %s binds", n, p.Binds(t.Context(), n+1, 1))
	}
	p = load(oneSlot, steady(1000, 20*time.Second), target).Player()
	if n, _ := p.Carried(t.Context()); n < 3 || n > 15 || p.Binds(t.Context(), n+1, 1) != Compute {
		t.Errorf("one slot carries %d, and %s binds", n, p.Binds(t.Context(), n+1, 1))
	}
}

func TestTurnsThatMissAloneAreToldAndAreNoHits(t *testing.T) {
	l := load(sim.H100(), steady(100_000, time.Minute), slo.Target{TTFT: 10 * time.Second})
	p := l.Player()
	if idle := p.Idle; idle.Share != 0.01 || !idle.Breaks || idle.NewTokens != 100_000 || !strings.Contains(idle.Sentence(), "ttft=12s") {
		t.Errorf("got %+v: %s", idle, idle.Sentence())
	}
	if o := p.Play(t.Context(), 1, 1, 0); !o.Held || o.Misses != 0 || o.Hopeless != 0 && o.Overall() == 1 {
		t.Errorf("one session alone: %+v", o)
	}
	if l.Config.Target = p.Idle.Reachable; l.Player().Idle.Share != 0 {
		t.Errorf("%s is not reachable", l.Config.Target)
	}
	l.Config.Target, l.NoCache = p.Config.Target, true
	if idle := l.Player().Idle; idle.Share != 1 {
		t.Errorf("with no cache, every turn is cold, but got %+v", idle)
	}
}

func TestFirstTrueFindsTheEdgeFromAnyGuess(t *testing.T) {
	for edge := 1; edge <= 41; edge++ {
		for guess := range 45 {
			tried := map[int]bool{}
			got := firstTrue(guess, 1, 40, func(n int) bool { tried[n] = true; return n >= edge })
			if got != edge || !tried[min(edge, 40)] || !tried[max(edge-1, 1)] || float64(len(tried)) > 2*math.Log2(40)+2 {
				t.Fatalf("edge %d from %d: got %d after %v", edge, guess, got, tried)
			}
		}
	}
}
