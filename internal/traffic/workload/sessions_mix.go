package workload

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"
)

// LongestPause is the most of a pause for which a session counts as open.
const LongestPause = 5 * time.Minute

// All yields every turn of the session, each after those of its subagents.
func (s *Session) All() iter.Seq[*Turn] {
	return func(yield func(*Turn) bool) { walk(s.Turns, yield) }
}

func walk(turns []Turn, yield func(*Turn) bool) bool {
	for i := range turns {
		for _, sub := range turns[i].Subagents {
			if !walk(sub, yield) {
				return false
			}
		}
		if !yield(&turns[i]) {
			return false
		}
	}
	return true
}

// CountTurns counts those of subagents too.
func CountTurns(sessions ...Session) (count int) {
	for i := range sessions {
		for range sessions[i].All() {
			count++
		}
	}
	return count
}

// Reused yields every turn with the tokens at its start that an earlier one of the session had.
func (s *Session) Reused() iter.Seq2[*Turn, int] {
	return func(yield func(*Turn, int) bool) {
		var earlier []*Turn
		for t := range s.All() {
			_, blocks := nearest(earlier, t)
			if earlier = append(earlier, t); !yield(t, min(blocks*s.BlockTokens, t.InputTokens)) {
				return
			}
		}
	}
}

// nearest finds the recent turn with which t shares the most blocks, counted from the last.
func nearest(earlier []*Turn, t *Turn) (back, blocks int) {
	const lookBack = 256
	for n := 1; n <= min(len(earlier), lookBack); n++ {
		if common := commonBlocks(earlier[len(earlier)-n].Blocks, t.Blocks); common > blocks {
			back, blocks = n, common
		}
	}
	return back, blocks
}

func commonBlocks(a, b []BlockRun) (common int) {
	for inA, inB := 0, 0; len(a) > 0 && len(b) > 0 && a[0].First+uint64(inA) == b[0].First+uint64(inB); {
		n := min(a[0].Count-inA, b[0].Count-inB)
		common, inA, inB = common+n, inA+n, inB+n
		if inA == a[0].Count {
			a, inA = a[1:], 0
		}
		if inB == b[0].Count {
			b, inB = b[1:], 0
		}
	}
	return common
}

// following names a prompt of whole blocks that starts with up to shared of from's.
// The rest are new, from the id next on, which it advances.
func following(from []BlockRun, shared, whole int, next *uint64) (runs []BlockRun) {
	named := 0
	for _, run := range from {
		if run.Count = min(run.Count, min(shared, whole)-named); run.Count > 0 {
			runs, named = append(runs, run), named+run.Count
		}
	}
	fresh := BlockRun{First: *next, Count: whole - named}
	*next += uint64(fresh.Count)
	if n := len(runs) - 1; n >= 0 && runs[n].First+uint64(runs[n].Count) == fresh.First {
		runs[n].Count += fresh.Count
	} else if fresh.Count > 0 {
		runs = append(runs, fresh)
	}
	return runs
}

// SessionMix is the traffic of a trace of sessions.
func SessionMix(trace *Sessions) Mix {
	var requests []Request
	var shared, total float64
	for i := range trace.Sessions {
		for t, reused := range trace.Sessions[i].Reused() {
			requests = append(requests, Request{InputTokens: t.InputTokens, OutputTokens: t.OutputTokens})
			shared, total = shared+float64(reused), total+float64(t.InputTokens)
		}
	}
	m := SampledMix(trace.Name, requests)
	m.PrefixShare, m.Notes, m.Sessions = math.Round(1000*shared/max(total, 1))/1000, trace.Notes, trace.Sessions
	return m
}

// Interleaved returns the mix, sending the turns of these sessions with no pause:
// lanes of them at a time, in rotation. The first lane has a start on the others,
// so that the first few requests are not all cold.
func (m Mix) Interleaved(sessions []Session, lanes int) Mix {
	const blockTokens, mostBlocks, start = 64, 1 << 22, 5
	type lane struct {
		session int
		turns   []*Turn
	}
	open, dealt, blocks := make([]lane, lanes), 0, 0
	m.requests, m.blockTokens = nil, blockTokens
	for step := 0; blocks < mostBlocks; step++ {
		l := &open[max(step-start, 0)%lanes]
		if len(l.turns) == 0 {
			if dealt == len(sessions) && step >= start+lanes || dealt >= len(sessions)+lanes {
				break
			}
			*l = lane{dealt, slices.Collect(sessions[dealt%len(sessions)].All())}
			dealt++
		}
		t := l.turns[0]
		ids := sessions[l.session%len(sessions)].AppendBlocks(nil, t, blockTokens, uint64(l.session), 0)
		m.requests = append(m.requests, Request{InputTokens: t.InputTokens, OutputTokens: t.OutputTokens, Blocks: ids})
		l.turns, blocks = l.turns[1:], blocks+len(ids)+1
	}
	return m
}

// FitSessions ends each session before its first turn that a context of that many
// tokens would refuse, shortens answers that would overflow it, and cuts long pauses.
func FitSessions(sessions []Session, context int) []Session {
	fitted := Within(sessions, max(context-1, 1), LongestPause)
	for i := range fitted {
		for t := range fitted[i].All() {
			t.OutputTokens = max(min(t.OutputTokens, context-t.InputTokens), 1)
		}
	}
	return fitted
}

// sample returns sessions with about that many turns, and never over twice as many, drawn evenly
// by the length of their first prompts, since cold starts weigh most.
func sample(sessions []Session, turns int) []Session {
	total := CountTurns(sessions...)
	if total <= turns {
		return sessions
	}
	sorted := slices.Clone(sessions)
	slices.SortStableFunc(sorted, func(a, b Session) int { return cmp.Compare(a.Turns[0].InputTokens, b.Turns[0].InputTokens) })
	kept := make([]Session, max(len(sorted)*turns/total, 1))
	for i := range kept {
		kept[i] = sorted[(2*i+1)*len(sorted)/(2*len(kept))]
	}
	// The draw may hit on the longest sessions, which are then cut.
	for most := turns; most == turns || most > 0 && CountTurns(kept...) > 2*turns; most /= 2 {
		for i := range kept {
			left := most
			kept[i].Turns = firstTurns(kept[i].Turns, &left)
		}
	}
	return kept
}

// firstTurns copies turns, with their subagents', until none is left to take.
func firstTurns(turns []Turn, left *int) (kept []Turn) {
	for _, t := range turns {
		if *left == 0 {
			break
		}
		*left--
		subagents := t.Subagents
		t.Subagents = nil
		for _, sub := range subagents {
			if sub = firstTurns(sub, left); len(sub) > 0 {
				t.Subagents = append(t.Subagents, sub)
			}
		}
		kept = append(kept, t)
	}
	return kept
}
