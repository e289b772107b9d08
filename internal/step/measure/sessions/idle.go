package sessions

import (
	"fmt"
	"math"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/replica/sim"
)

// Idle describes the turns that miss the target with a replica to themselves and
// all of their session's earlier turns in its cache. No count of replicas helps them.
type Idle struct {
	// Share is of all turns. With none, the rest is zero.
	Share float64 `json:"share"`
	// Breaks says that they are too many for a pool to hold the target over all turns.
	Breaks bool `json:"breaks_target,omitempty"`
	// Limit is the one that most of them break. The median one reads NewTokens that
	// no cache could have had, and takes Takes by that limit.
	Limit     slo.Limit    `json:"limit,omitempty"`
	NewTokens int          `json:"new_tokens,omitempty"`
	Takes     unit.Seconds `json:"takes_s,omitempty"`
	// Reachable is the target, loosened until every turn meets it when alone.
	Reachable slo.Target `json:"reachable,omitzero"`
}

// Sentence tells the operator the cause and the way out. It is empty if every turn can meet the target.
func (i Idle) Sentence() string {
	if i.Share == 0 {
		return ""
	}
	consequence := "They count among the misses that the target allows"
	if i.Breaks {
		consequence = "No count of replicas holds the target over all turns, so it is held for the others"
	}
	return fmt.Sprintf("%.2g%% of turns miss the target even on an idle replica: a typical one has %d tokens that no cache holds, and its %s is %s. %s; every turn could meet %s",
		100*i.Share, i.NewTokens, i.Limit, i.Takes, consequence, i.Reachable)
}

// alone times every turn on an idle replica, and notes the hopeless ones.
func (p *Player) alone() Idle {
	target, all := p.Config.Target, 0
	took, fresh := map[slo.Limit][]time.Duration{}, map[slo.Limit][]int{}
	for i := range p.Sessions {
		for t, reused := range p.Sessions[i].Reused() {
			all++
			sample := p.delayed(Alone(p.Replica, t.InputTokens, reused, t.OutputTokens))
			for _, limit := range slo.Limits {
				if target.Exceeds(sample, limit) {
					p.hopeless[t] = true
					took[limit], fresh[limit] = append(took[limit], sample.Of(limit)), append(fresh[limit], t.InputTokens-reused)
				}
			}
		}
	}
	if len(p.hopeless) == 0 {
		return Idle{}
	}
	idle := Idle{Share: float64(len(p.hopeless)) / float64(all), Reachable: target}
	idle.Breaks = idle.Share > (1-leastLeft)*target.MissShare()
	for limit, field := range map[slo.Limit]*time.Duration{slo.TTFT: &idle.Reachable.TTFT, slo.TPOT: &idle.Reachable.TPOT, slo.E2E: &idle.Reachable.E2E} {
		if len(took[limit]) > 0 {
			*field = roundUp(slo.Percentile(took[limit], 100))
		}
	}
	for _, limit := range slo.Limits {
		if len(took[limit]) > len(took[idle.Limit]) {
			idle.Limit = limit
		}
	}
	idle.NewTokens, idle.Takes = slo.Percentile(fresh[idle.Limit], 50), unit.Seconds(slo.Percentile(took[idle.Limit], 50))
	return idle
}

// roundUp keeps two digits.
func roundUp(d time.Duration) time.Duration {
	step := time.Duration(math.Pow10(max(int(math.Log10(float64(d)))-1, 0)))
	return d.Truncate(step) + step
}

// Alone is how a request fares on an idle replica whose cache holds the start of its prompt.
func Alone(m sim.Model, input, cached, output int) slo.Sample {
	var ttft float64
	for read := max(min(cached, input-1), 0); read < input; read += max(m.StepTokens, 1) {
		var work sim.Work
		work.AddChunk(min(max(m.StepTokens, 1), input-read), read)
		ttft += m.StepMs(work)
	}
	s := slo.Sample{Outcome: slo.Whole, InputTokens: input, OutputTokens: output, TTFT: time.Duration(ttft * float64(time.Millisecond))}
	if output > 1 {
		s.TPOT = time.Duration(m.StepMs(sim.Decoding(1, input+output/2)) * float64(time.Millisecond))
	}
	s.E2E = s.TTFT + s.TPOT*time.Duration(max(output-1, 0))
	return s
}
