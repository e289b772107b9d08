package schedule

import "math"

// quantum is how long a session keeps its place while others wait. Each change
// costs one cold prefill, so it is long enough for that to be small beside it.
func (s *Scheduler) quantum() float64 {
	const colds, keeps, mostSeconds = 30, 4, 240
	return min(max(colds*s.coldTime(), keeps*s.longestKeep), mostSeconds)
}

// owesTurn reports whether a resident session must give way to one that waits.
// Most never have to, since they pause for long enough to lose their place.
func (s *Scheduler) owesTurn(now float64, t *Ticket) bool {
	first := s.firstInLine(now)
	if other := s.peers.line; other.waiting && (!first.waiting || other.priority > first.priority || other.priority == first.priority && other.wait > first.wait) {
		first = other
	}
	if !first.waiting || first.own != nil && !first.own.allows(t.home) || t.urgent() || now-t.home.cache.yieldedAt < s.coldTime()+s.decodeTime.value {
		return false
	}
	if own := first.own; own != nil && own.Caller == t.Caller && own.Priority == t.Priority {
		first.wait = now - own.place
	}
	stay, quantum := now-t.visit.since, s.quantum()
	// Turns get shorter as the wait nears its bound.
	haste := max(1-ramp(first.wait/seconds(MaxMemoryWait), 0.6, 1), 0.125)
	switch {
	case first.priority > t.Priority:
		return first.wait > s.coldTime() && stay > quantum/8
	case first.priority < t.Priority:
		return s.starves(now, first.priority, first.wait) && stay > quantum*haste
	}
	// A caller with the larger share gives way sooner, and one with the smaller not at all.
	if first.own != nil && first.own.Caller != t.Caller {
		mine := s.held(now, func(v *visit) bool { return v.caller == t.Caller })
		if theirs := s.held(now, func(v *visit) bool { return v.caller == first.own.Caller }); mine <= theirs {
			return false
		} else if mine > theirs+2*t.visit.tokens() {
			quantum /= 4
		}
	}
	return first.wait > quantum && stay > quantum*haste
}

// starves reports whether a ticket goes ahead of higher priorities: it has waited
// long, and its priority and those below hold under a quarter of what is kept.
func (s *Scheduler) starves(now float64, priority int, wait float64) bool {
	return wait > s.quantum() &&
		3*s.held(now, func(v *visit) bool { return v.priority <= priority }) < s.held(now, func(v *visit) bool { return v.priority > priority })
}

// nextInLine returns the lane whose turn it is, or nil.
func (s *Scheduler) nextInLine(now float64) *lane {
	top := math.MinInt
	for _, l := range s.line.lanes {
		top = max(top, l.priority)
	}
	for _, l := range s.line.lanes {
		if l.lastTurn = now; l.priority < top && s.starves(now, l.priority, now-l.tickets[0].began) {
			l.lastTurn = math.Inf(-1)
		}
	}
	return s.line.next(math.Inf(-1))
}

// lineHead is the ticket that is next in a router's line.
type lineHead struct {
	waiting  bool
	own      *Ticket // if it waits at this router
	wait     float64
	priority int
}

func (s *Scheduler) firstInLine(now float64) lineHead {
	for _, l := range s.line.lanes {
		l.stuck = false
	}
	l := s.nextInLine(now)
	if l == nil {
		return lineHead{}
	}
	t := l.tickets[0]
	return lineHead{waiting: true, own: t, wait: now - t.began, priority: t.Priority}
}

// held is the tokens that are kept for some of the sessions that this router sent.
func (s *Scheduler) held(now float64, counts func(*visit) bool) (tokens float64) {
	for _, r := range s.replicas {
		for _, v := range r.cache.visits {
			if v.router == "" && s.keeps(now, v) && counts(v) {
				tokens += v.owned()
			}
		}
	}
	return tokens
}
