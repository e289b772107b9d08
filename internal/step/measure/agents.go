package measure

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/replica/schedule"
	"muster/internal/step/measure/model"
	"muster/internal/step/measure/sessions"
	"muster/internal/traffic/workload"
)

// SessionLimit is what goes with a measurement's count of Sessions. It comes from
// the Model, played in virtual time with the sessions' own pauses.
type SessionLimit struct {
	Binds sessions.Binding `json:"binds"`
	// Attainment is the share of all turns that meet the target at that count.
	Attainment float64 `json:"attainment"`
	// HitShare is the share of their prompts that the cache supplies.
	HitShare float64 `json:"hit_share"`
	// TurnRate is one session's.
	TurnRate unit.Rate     `json:"turns_per_s"`
	Idle     sessions.Idle `json:"idle_misses"`
	// CheckedRate is what the live check found, with a few sessions and no pauses.
	CheckedRate unit.Rate `json:"checked_per_s"`
}

// usualContext stands in for the context of an engine that does not tell it.
const usualContext = 131_072

// Traffic is a workload as the operator gives it: a Mix, or the name of a built-in one.
type Traffic struct {
	Mix workload.Mix
	// BuiltIn is workload.AgentName or empty.
	BuiltIn string
}

// IsZero reports that the operator gave no workload.
func (t Traffic) IsZero() bool { return t.Mix.IsZero() && t.BuiltIn == "" }

// OfSessions reports whether each turn waits for the answer to the last.
func (t Traffic) OfSessions() bool { return t.BuiltIn != "" || len(t.Mix.Sessions) > 0 }

// fitSessions cuts the traffic's sessions to a context, which is zero if it is not known.
func (t Traffic) fitSessions(context int) (_ workload.Mix, warnings []string, _ error) {
	trace := &workload.Sessions{Name: t.Mix.Trace, Sessions: t.Mix.Sessions, Notes: t.Mix.Notes}
	if t.BuiltIn != "" {
		context = cmp.Or(context, usualContext)
		if trace = workload.AgentSessions(context); context < workload.AgentContext {
			warnings = append(warnings, fmt.Sprintf("the engine's context of %d tokens is too short for real coding agents, so the built-in sessions were shrunk to %.2g%% of their lengths",
				context, 100*float64(context)/workload.AgentContext))
		}
	}
	all := workload.CountTurns(trace.Sessions...)
	if trace.Sessions = workload.FitSessions(trace.Sessions, roomIn(context)); len(trace.Sessions) == 0 {
		return t.Mix, nil, invalid.Errorf("every session of %s opens with more than the engine's context of %d tokens; give the engine a longer context, "+
			"or use --workload agent, which shrinks to fit", trace.Name, context)
	}
	if cut := all - workload.CountTurns(trace.Sessions...); cut > 0 && t.BuiltIn == "" {
		warnings = append(warnings, fmt.Sprintf("%.3g%% of the turns were left out, since a session ends where it outgrows the engine's context of %d tokens",
			100*float64(cut)/float64(all), context))
	}
	return workload.SessionMix(trace), warnings, nil
}

// checkMix is what the live check sends for a workload of sessions: a few of them at
// a time, with no pause. It needs turns that meet the target at light load, so it
// passes over sessions that may hold one which cannot, if that leaves enough.
func (m *Measurement) checkMix() workload.Mix {
	// Reading slows with the length, and PrefillPerS is of short prompts.
	const slowing, mostLanes = 4, 4
	limit := cmp.Or(m.Target.TTFT, m.Target.E2E, time.Hour).Seconds() * m.PrefillPerS / slowing
	all := slices.Clone(m.Mix.Sessions)
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	chosen := slices.DeleteFunc(slices.Clone(all), func(s workload.Session) bool {
		for t, reused := range s.Reused() {
			if float64(t.InputTokens-reused) > limit {
				return true
			}
		}
		return false
	})
	if 10*workload.CountTurns(chosen...) < workload.CountTurns(all...) {
		// In the longest sessions, cold turns are the rarest.
		slices.SortStableFunc(all, func(a, b workload.Session) int { return cmp.Compare(len(b.Turns), len(a.Turns)) })
		chosen = all
	}
	lanes := min(m.Engine.KVTokens/max(m.Mix.LongestPrompt(), 1), cmp.Or(m.Engine.Slots, mostLanes), mostLanes)
	return m.Mix.Interleaved(chosen, max(lanes, 1))
}

// Routing sets a scheduler up as `serve` would from this measurement, but does
// not tell it the engine's slots: with them, a fitted replica can get by with
// one fewer than the engine needs.
func (m *Measurement) Routing(policy schedule.Policy) schedule.Config {
	c := schedule.Config{Policy: policy, Target: m.Target, PrefillPerS: m.PrefillPerS, ConcurrencyMeasured: true}
	if m.Binding != "" { // If nothing missed, the engine can hold more than was seen.
		c.Concurrency = m.Concurrency
	}
	return c
}

// SessionLoad is the measurement's sessions on its Model. For a margin, the model
// is slowed by its own error, and a count may use only most of the misses allowed.
// Memory has a margin of its own, since misses rise like a cliff where it runs out.
// Where the live check found a limit that the model lacks, that limit stands.
func (m *Measurement) SessionLoad(policy schedule.Policy) sessions.Load {
	const mostSlowing, allowance, misses, room = 0.25, 0.85, 100, 0.92
	r := *m.Model
	if r.CachePerSlot { // A short session leaves the rest of its slot unused.
		r.KVTokens = min(r.KVTokens, r.Slots*(m.Mix.InputTokens+m.Mix.OutputTokens))
	}
	r.KVTokens = int(room * float64(r.KVTokens))
	var mostPerS float64
	if m.Binding == Errors || m.Binding != "" && r.Overruled {
		mostPerS = float64(m.checkedRate())
	}
	return sessions.Load{
		Replica: r.Sim(sessions.BlockTokens).Scale(1 + min(r.Error, mostSlowing)), NoCache: r.NoCache,
		Latency: func(tokens int) time.Duration {
			return seconds(max(r.Latency+r.LatencyPerToken*float64(tokens), 0) / 1000)
		},
		Sessions: m.Mix.Sessions, Config: m.Routing(policy), MostPerS: mostPerS, Allowance: allowance, Misses: misses,
	}
}

// countSessions finds how many of the mix's sessions one replica carries, and makes
// the rate that of their turns. It changes nothing if ctx ends first.
func (m *Measurement) countSessions(ctx context.Context) {
	p := m.SessionLoad("").Player()
	count, outcome := p.Carried(ctx)
	binds := p.Binds(ctx, count+1, 1)
	if ctx.Err() != nil || outcome.PerS == 0 {
		return
	}
	limit := &SessionLimit{
		Binds: binds, Attainment: significant(outcome.Overall(), 4), HitShare: significant(outcome.HitShare, 3),
		TurnRate: unit.Rate(significant(outcome.PerS/float64(max(count, 1)), 3)), Idle: p.Idle, CheckedRate: m.checkedRate(),
	}
	m.Sessions, m.SessionLimit, m.Rate = count, limit, limit.TurnRate*unit.Rate(max(count, 1))
	m.Warnings = append(m.Warnings, m.sessionDoubts()...)
}

func (m *Measurement) checkedRate() unit.Rate {
	if m.SessionLimit != nil {
		return m.SessionLimit.CheckedRate
	}
	return m.Rate
}

// sessionDoubts are the warnings that go with the count of sessions.
func (m *Measurement) sessionDoubts() (doubts []string) {
	limit := m.SessionLimit
	if text := limit.Idle.Sentence(); text != "" {
		doubts = append(doubts, text)
	}
	if m.Sessions == 0 {
		doubts = append(doubts, "even one session misses the target on a replica of its own; loosen --target, or give the engine more KV cache")
	}
	if !m.Believable() {
		doubts = append(doubts, fmt.Sprintf("the count of sessions comes from a model that is typically %.0f%% off, so it may be too high; "+
			"measure again with a longer --budget, on a machine that does nothing else", 100*m.Model.Error))
	}
	if limit.Binds == sessions.Memory && m.Model.KVSource == model.AtLeast {
		doubts = append(doubts, fmt.Sprintf("the engine does not report its KV cache and was not seen full, so the count assumes only the %d tokens that it held; "+
			"a longer --budget may find room for more sessions", m.Model.KVTokens))
	}
	if longest := m.Mix.LongestPrompt(); longest > promptReach*m.Model.LongestPrompt {
		doubts = append(doubts, fmt.Sprintf("prompts reach %d tokens, but the longest that was timed had %d, so the cost of long turns is a guess; a longer --budget times them",
			longest, m.Model.LongestPrompt))
	}
	return doubts
}

// Uncounted reports a measurement of sessions that ended before they were counted.
// Its rate is of turns with no pauses, which says nothing of how many sessions fit.
func (m *Measurement) Uncounted() bool { return len(m.Mix.Sessions) > 0 && m.SessionLimit == nil }

func (m *Measurement) sessionSummary() string {
	limit, except := m.SessionLimit, ""
	if limit.Idle.Breaks {
		except = fmt.Sprintf(", but for the %.2g%% of turns that miss it even alone", 100*limit.Idle.Share)
	}
	return fmt.Sprintf("One replica carries %s at once within %s (%s)%s; %s binds.", unit.Count(m.Sessions, "session"), m.Goal(), m.Label(), except, limit.Binds)
}

// SessionFacts says what goes with the count of sessions, or is empty.
func (m *Measurement) SessionFacts() string {
	limit := m.SessionLimit
	if limit == nil {
		return ""
	}
	return fmt.Sprintf("they send %s, of which %.1f%% meet the target, and the cache supplies %.0f%% of their prompts (the model, played with their pauses)",
		m.Rate, 100*limit.Attainment, 100*limit.HitShare)
}

// WarmMix is traffic that costs about what the measured one does, and needs no
// warm cache: for sessions, only what is new in a turn.
func (m *Measurement) WarmMix() workload.Mix {
	mix := m.Mix
	if len(mix.Sessions) == 0 {
		return mix
	}
	fresh := max(int((1-mix.PrefixShare)*float64(mix.InputTokens)), 1)
	return workload.Mix{Path: mix.Path, Dialect: mix.Dialect, InputTokens: fresh, OutputTokens: mix.OutputTokens}
}
