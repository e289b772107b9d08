package schedule

import (
	"cmp"
	"math"
	"slices"
)

const (
	// lookAhead is how many of a lane's tickets are tried for a gap in a cache.
	lookAhead = 32
	// A line is long once its first has waited for longColds cold prefills' time.
	// Then the widest gaps are saved for its first savedFor tickets, and each that
	// is let in earns passShare of a pass for one that is still in time, or at ease a whole one.
	longColds, savedFor   = 9, 3
	passShare, mostPasses = 1.0 / 3, 3
	// stalledQuanta is for how many quanta a lane may stand still before its first is let in anyway.
	stalledQuanta = 1.5
)

// admit gives the gaps in the caches to the tickets in the line.
func (s *Scheduler) admit() {
	now := s.view.now
	for _, t := range s.displaced {
		if t.lane != nil {
			s.queue.remove(t)
			s.join(now, t)
		}
	}
	clear(s.displaced)
	if s.displaced = s.displaced[:0]; s.line.count == 0 {
		return
	}
	// Places come free as time passes, with no call to say so.
	s.view.wake = min(s.view.wake, now+min(max(s.longestKeep/32, leastCost), 1))
	s.gaps = s.gaps[:0]
	for _, r := range s.replicas {
		if r.routable && !r.peers.othersAdmit {
			// Past the widest share it is wide enough for any prompt.
			if r.gap = fullShare*r.cache.limit() - s.used(now, r); r.gap >= widestShare*r.cache.limit() || !s.guards(r) {
				r.gap = math.Inf(1)
			}
			s.gaps = append(s.gaps, r)
		}
	}
	for _, l := range s.line.lanes {
		l.stuck = false
	}
	s.letPass()
	for len(s.gaps) > 0 {
		l := s.nextInLine(now)
		if l == nil {
			return
		}
		l.stuck = !s.admitFrom(l)
	}
}

// letPass gives a gap to a ticket that can still meet its target, ahead of those
// that no longer can. Once the line is long, that is done for only a share of the gaps.
func (s *Scheduler) letPass() {
	now, first := s.view.now, s.firstInLine(s.view.now)
	wait := now - first.own.place
	rationed := max(wait, s.peers.line.wait) > longColds*s.coldTime()
	if s.budget() == 0 || rationed && s.passes < 1 || wait > seconds(MaxMemoryWait)*0.9 {
		return
	}
	for _, l := range s.line.lanes {
		for _, t := range slices.Backward(l.tickets) {
			if t.deadline < now || l.priority < first.priority {
				break
			}
			if t.gaveWay || !s.inTime(t, s.cost.seconds(t.size)) {
				continue
			}
			if r, _ := s.gapFor(t); r != nil {
				s.bind(t, r)
				s.gaps, s.passes = slices.DeleteFunc(s.gaps, func(gap *replica) bool { return gap == r }), max(s.passes-1, 0)
				return
			}
		}
	}
}

// admitFrom binds the first of a lane's tickets that fits anywhere. A later one
// may pass, but not into the gap that is being saved for one that has waited long.
func (s *Scheduler) admitFrom(l *lane) bool {
	now, tried := s.view.now, 0
	roomiest := slices.MaxFunc(s.gaps, func(a, b *replica) int { return cmp.Compare(a.gap, b.gap) })
	for i, t := range l.tickets {
		// Those that are tied to other replicas must not hide the rest from an idle one.
		if tried == lookAhead {
			break
		} else if t.allows(roomiest) {
			tried++
		}
		if t.gaveWay && i > 0 && now-seconds(t.submitted) < 2*s.longestKeep {
			continue
		}
		r, widest := s.gapFor(t)
		if r == nil && i == 0 && widest != nil && !widest.full && s.stalled(l) {
			r, s.lastForced = widest, now
		}
		if r != nil {
			if i == 0 {
				l.moved = now
			}
			s.bind(t, r)
			widest, s.passes = r, min(s.passes+passShare+(1-passShare)*s.ease(), mostPasses)
		}
		if r != nil || now-t.place > longColds*s.coldTime() && i < savedFor {
			s.gaps = slices.DeleteFunc(s.gaps, func(gap *replica) bool { return gap == widest })
		}
		if r != nil || len(s.gaps) == 0 {
			return r != nil
		}
	}
	return false
}

// stalled reports whether a lane's first must be let in though it evicts a kept
// place. Only sessions give way, so other traffic could keep the caches full for ever.
func (s *Scheduler) stalled(l *lane) bool {
	return s.view.now-max(l.tickets[0].began, l.moved, s.lastForced) > stalledQuanta*max(s.quantum(), soonSeconds)
}

// gapFor returns the replica that can take a ticket from the line now, or else
// the one that is nearest to it. A replica takes one long prefill at a time.
func (s *Scheduler) gapFor(t *Ticket) (r, widest *replica) {
	now, v := s.view.now, t.visit
	overdue := now-seconds(t.submitted) >= s.patience()
	var best choice
	var chosen offer
	for _, r := range s.gaps {
		if !t.allows(r) {
			continue
		}
		if widest == nil || r.gap > widest.gap {
			widest = r
		}
		ready := r.open || overdue && !r.full || r.lent
		if !ready || r != t.home && r.gap < float64(v.bytes-t.elsewhere)*v.tokensPerByte || r.prefillsLong(now, s.view.lead) {
			continue
		}
		if o := s.appraise(now, v, r); o.spare >= 0 {
			// The tightest gap leaves the wider ones to longer prompts. An old home
			// counts too, since a hit there is how a larger cache shows itself.
			got := score{cost: min(o.spare, r.cache.tokens) - float64(2*o.cached+o.sent/2)*v.tokensPerByte}
			if best.consider(r, got); best.replica == r {
				chosen = o
			}
		}
	}
	if best.replica == nil {
		return nil, widest
	}
	return s.unlessChatting(t, best.replica, chosen), best.replica
}
