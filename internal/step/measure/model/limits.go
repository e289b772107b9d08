package model

import (
	"cmp"
	"math"
	"slices"

	"muster/internal/replica/sim"
)

// limits are the capacities that a replica may have, given what it was seen to hold.
type limits struct {
	Known
	slots                  []int // the likeliest first
	mostHeld, longestInput int
}

// plainly is how much worse a fit must be without a limit for the limit to count as found.
const plainly = 1.1

func (f *fitter) limits(known Known) limits {
	l := limits{Known: known}
	type change struct {
		at              float64
		running, tokens int
	}
	var changes []change
	var inFlight int
	for _, o := range f.seen {
		if o.Began {
			l.longestInput, inFlight = max(l.longestInput, o.Input), max(inFlight, o.Found+1)
		}
		if o.streamed() && o.E2E > o.TTFT {
			// The client may see one answer begin just before it sees the last one end.
			changes = append(changes, change{o.At + o.TTFT, 1, o.Input + o.Output}, change{o.At + o.E2E - o.TPOT(o.Request)/2, -1, -o.Input - o.Output})
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	var running, tokens int
	spent := []float64{0} // the time at each count running
	for i, c := range changes {
		if i > 0 {
			spent[running] += c.at - changes[i-1].at
		}
		if running, tokens = running+c.running, tokens+c.tokens; running == len(spent) {
			spent = append(spent, 0)
		}
		l.mostHeld = max(l.mostHeld, tokens)
	}
	if most := mostRunning(spent); most > 0 {
		l.slots = []int{most, max(most-1, 1), max(most-2, 1), max(most, known.Slots), most}
		return l
	}
	// Answers in one piece do not show when they ran.
	l.slots = []int{cmp.Or(known.Slots, inFlight)}
	for count := inFlight * 2 / 3; count > 1; count = count * 2 / 3 {
		l.slots = append(l.slots, count)
	}
	l.slots = append(l.slots, 1)
	return l
}

// mostRunning is the highest count, unless time piles up just below it. That is
// a full replica, and the moments above it come from a client that read late.
func mostRunning(spent []float64) int {
	const late, rare = 2, 0.05
	top, above := len(spent)-1, 0.0
	for n := top - 1; n >= max(top-late, 1); n-- {
		if above += spent[n+1]; above < rare*spent[n] && spent[n] > spent[n-1] {
			return n
		}
	}
	return top
}

// first is a replica with those costs and the likeliest limits. What the cache
// was seen to keep outranks the engine's word, which leaves out any offloading.
func (l limits) first(costs Costs, stepTokens int) Replica {
	r := Replica{Costs: costs, StepTokens: stepTokens, Slots: l.slots[0], NoCache: l.NoCache, CachePerSlot: l.CachePerSlot, LongestPrompt: l.longestInput, Slowdown: 1, mostHeld: l.mostHeld}
	switch {
	case l.CacheFull:
		r.KVTokens, r.KVSource = l.Cache, Measured
	case l.KVTokens > 0 && l.KVTokens >= l.Cache:
		r.KVTokens, r.KVSource = l.KVTokens, Reported
	default:
		r.KVTokens, r.KVSource = max(l.Cache, l.mostHeld, l.longestInput), AtLeast
	}
	return r
}

// choose gives r the limits that suit its costs best.
func (f *fitter) choose(r Replica, l limits) Replica {
	r.StepTokens = f.stepTokens(r)
	least := f.loss(r)
	try := func(other Replica, better float64) {
		if other == r {
			return
		}
		if loss := f.loss(other); loss*better < least {
			r, least = other, loss
		}
	}
	for _, slots := range l.slots {
		other := r
		other.Slots = slots
		try(other, 1.01)
	}
	if l.mostHeld > 0 {
		full := r
		full.KVTokens, full.KVSource = l.mostHeld, Measured
		try(full, plainly)
	}
	return r
}

// stepTokens is the size of chunk that would hold up an answer for as long as a long prompt did.
func (f *fitter) stepTokens(r Replica) int {
	i := slices.IndexFunc(f.seen, func(o Observation) bool { return o.Gap > 0 })
	if i < 0 {
		return r.StepTokens
	}
	o, costs := f.seen[i], r.Sim(0)
	best, least := 0, math.Inf(1)
	for size := 128; size < 2*max(o.Input, 128); size *= 2 {
		var longest float64
		for read := 0; read < o.Input; read += size {
			work := sim.Decoding(1, 0)
			work.AddChunk(min(size, o.Input-read), read)
			longest = max(longest, costs.StepMs(work))
		}
		if off := math.Abs(math.Log(longest / o.Gap)); off < least {
			best, least = size, off
		}
	}
	if best >= o.Input { // it was read whole, and so may any other be
		return max(best, r.LongestPrompt, defaultStepTokens)
	}
	return best
}

// name says how r's slots are known.
func (f *fitter) name(r Replica, l limits) Replica {
	roomier := r
	roomier.Slots *= 2
	// Only a few probes may have had to wait, so here they count in full.
	var worse float64
	without := f.differences(roomier, nil)
	for j, d := range f.differences(r, nil) {
		worse += huber(without[j]) - huber(d)
	}
	full := worse > huber(1)
	switch {
	case l.Slots > 0 && (l.Slots == r.Slots || !full && l.Slots > r.Slots):
		r.Slots, r.SlotsSource = l.Slots, Reported
	case full:
		r.SlotsSource = Measured
	default:
		r.SlotsSource = AtLeast
	}
	return r
}
