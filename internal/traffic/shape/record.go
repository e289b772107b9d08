package shape

import (
	"slices"
	"strconv"
	"time"

	"muster/internal/traffic/workload"
)

// Record is a pool's shape over some time, as a store has kept it.
type Record struct {
	Pool string
	// Minutes are those with traffic, oldest first, summed over the routers.
	Minutes []Minute
	// Runs are in the order in which each writer wrote them.
	Runs []Run
}

// The lengths of the blocks that a Record's sessions and its trace are told in.
const (
	sessionBlockTokens = 64
	traceBlockTokens   = 256
)

// A linked is a turn with the earlier one that it shares its start with, if that is in the record.
type linked struct {
	Turn
	earlier *linked
	blocks  []workload.BlockRun
	session int
}

func (r Record) link() (turns []*linked) {
	type place struct {
		writer string
		n      int64
	}
	at := map[place]*linked{}
	for _, run := range r.Runs {
		for i, turn := range run.Turns {
			n := run.First + int64(i)
			t := &linked{Turn: turn, earlier: at[place{run.Writer, n - int64(turn.Back)}]}
			at[place{run.Writer, n}], turns = t, append(turns, t)
		}
	}
	return turns
}

// name gives a turn the leading blocks of from, as far as it shares them, and then
// new ones from the id next on. It returns the next id that is free.
func (t *linked) name(from *linked, blockTokens int, next uint64) uint64 {
	whole, named := t.InputTokens/blockTokens, 0
	if from != nil {
		for _, run := range from.blocks {
			if run.Count = min(run.Count, min(t.SharedTokens/blockTokens, whole)-named); run.Count > 0 {
				t.blocks, named = append(t.blocks, run), named+run.Count
			}
		}
	}
	if whole > named {
		t.blocks = append(t.blocks, workload.BlockRun{First: next, Count: whole - named})
	}
	return next + uint64(max(whole-named, 0))
}

// Trace gives the turns as requests at their own times, sharing what they shared.
// Where an hour had more than TurnsPerHour, the rest of it is a gap.
func (r Record) Trace() *workload.Trace {
	trace := &workload.Trace{Name: r.name(), Format: "muster's record", BlockTokens: traceBlockTokens, Timed: true, Notes: r.notes()}
	turns, next := r.link(), uint64(1)
	for _, t := range turns {
		next = t.name(t.earlier, traceBlockTokens, next)
	}
	slices.SortStableFunc(turns, func(a, b *linked) int { return a.Arrived.Compare(b.Arrived) })
	for _, t := range turns {
		request := workload.Request{At: t.Arrived.Sub(turns[0].Arrived), InputTokens: t.InputTokens, OutputTokens: t.OutputTokens}
		for _, run := range t.blocks {
			for i := range uint64(run.Count) {
				request.Blocks = append(request.Blocks, run.First+i)
			}
		}
		trace.Requests = append(trace.Requests, request)
	}
	return trace
}

// Sessions gives the turns as conversations. A request that nothing followed is a
// session of one turn, and so is a subagent a session of its own.
func (r Record) Sessions() *workload.Sessions {
	var sessions []workload.Session
	next := uint64(1)
	for _, t := range r.link() {
		var last *linked
		var pause time.Duration
		if t.Continues && t.earlier != nil {
			last, t.session = t.earlier, t.earlier.session
			pause = max(t.Arrived.Sub(last.Arrived)-last.Took, 0)
		} else {
			t.session = len(sessions)
			sessions = append(sessions, workload.Session{ID: strconv.Itoa(t.session + 1), BlockTokens: sessionBlockTokens})
			if !t.Continues {
				sessions[t.session].SystemTokens = t.SharedTokens
			}
		}
		next = t.name(last, sessionBlockTokens, next)
		sessions[t.session].Turns = append(sessions[t.session].Turns, workload.Turn{
			Pause: pause, InputTokens: t.InputTokens, OutputTokens: t.OutputTokens, Stream: t.Stream, Blocks: t.blocks,
		})
	}
	return &workload.Sessions{Name: r.name(), Sessions: sessions, Notes: r.notes()}
}

// OfAgents reports whether the traffic is mostly long sessions, which need memory more than work.
func (r Record) OfAgents() bool {
	const longPrompt, fewTurns = 8192, 20
	var all, inSessions, turns int
	for _, run := range r.Runs {
		for _, t := range run.Turns {
			if all += t.InputTokens; t.Continues && t.InputTokens >= longPrompt {
				inSessions, turns = inSessions+t.InputTokens, turns+1
			}
		}
	}
	return turns >= fewTurns && 3*inSessions >= 2*all
}

// Mix is the traffic to measure with: sessions for agents, and otherwise single requests.
// It is zero if no turn was kept.
func (r Record) Mix() workload.Mix {
	if r.OfAgents() {
		return workload.SessionMix(r.Sessions())
	}
	if trace := r.Trace(); len(trace.Requests) > 0 {
		return workload.TraceMix(trace)
	}
	return workload.Mix{}
}

// PeakSessions is the most that were open at once, as a mean over the window.
func (r Record) PeakSessions(window time.Duration) (peak float64) {
	window = max(window.Truncate(time.Minute), time.Minute)
	open, first := time.Duration(0), 0
	for _, m := range r.Minutes {
		for open += m.SessionTime; m.Start.Sub(r.Minutes[first].Start) >= window; first++ {
			open -= r.Minutes[first].SessionTime
		}
		peak = max(peak, float64(open)/float64(window))
	}
	return peak
}

func (r Record) name() string { return "the traffic of pool " + r.Pool }

func (r Record) notes() []string {
	var all, kept int64
	for _, m := range r.Minutes {
		all += m.Requests
	}
	for _, run := range r.Runs {
		kept += int64(len(run.Turns))
	}
	if kept >= all {
		return nil
	}
	return []string{"it holds " + strconv.FormatInt(kept, 10) + " of the " + strconv.FormatInt(all, 10) + " requests of that time"}
}
