package measure

import "math"

// aim is a multiple of the share of misses that the target allows, kept modest
// for a target that allows many.
func (s *Search) aim(times float64) float64 {
	return min(times*s.target.MissShare(), s.target.MissShare()+0.15)
}

// steer chooses the next block's rate: one at which misses are common enough
// to count, but near enough to the target's for the chain to reach it.
func (s *Search) steer(rate float64, block int) (next, estimate float64) {
	_, c := s.evidence(rate)
	if c == nil {
		return rate, 0
	}
	floor := c.floor(rate)
	if floor > highFloor {
		floor = 0 // lighten the load until it is plain whether load is the cause
	}
	at := func(times float64) float64 { return c.rateAt(floor+s.aim(times), rate) }
	estimate, next = at(1), at(3)
	// Where misses grow slowly with load, as on a single slot, each one says
	// little about the rate, so more of them are needed.
	if estimate > 0 && next > estimate {
		steepness := math.Log(3) / math.Log(next/estimate)
		next = at(min(max(10/steepness, 3), 10))
	}
	down, up := 0.8, 1.1
	if block < searchBlocks/4 {
		down, up = 0.6, 1.25
	}
	// The chain never looks far beyond the counts that it has seen, so only
	// misses may hold the rate down.
	if s.calm(s.stretches[len(s.stretches)-1]) {
		next = up * rate
	} else if s.recentMisses(2) == 0 {
		next = max(next, 1.04*rate)
	}
	return min(max(next, down*rate), up*rate), estimate
}

// recentMisses counts the known misses of the latest stretches.
func (s *Search) recentMisses(stretches int) int {
	return s.misses(s.records[s.stretches[max(len(s.stretches)-stretches, 0)].from:])
}

// calm reports whether a block was plainly below the limit: nothing missed, and
// either nothing came near to, or far more has been in flight without harm.
func (s *Search) calm(b *stretch) bool {
	records := s.records[b.from:b.to]
	if s.misses(s.records[max(b.from-s.inFlight, 0):]) > 0 {
		return false
	}
	var whole, busiest int
	var strain float64
	for _, r := range records {
		if busiest = max(busiest, r.Found+1); isWhole(r) {
			whole, strain = whole+1, max(strain, s.target.Strain(r.Sample))
		}
	}
	return 3*busiest < 2*s.concurrency() || strain < 0.5 && 2*whole >= len(records)
}
