package schedule

import "container/heap"

// budget is the time in which a request should show its first token, or zero
// if the target does not say.
func (s *Scheduler) budget() float64 {
	ttft, e2e := seconds(s.config.Target.TTFT), seconds(s.config.Target.E2E)
	if e2e == 0 {
		return ttft
	}
	// An answer's length is not known ahead, so a typical one is allowed for.
	left := max(e2e-s.decodeTime.value, e2e/4)
	if ttft == 0 {
		return left
	}
	return min(ttft, left)
}

// horizon is the scale of time on which the scheduler plans: the budget, or
// without one a second or a few prefills.
func (s *Scheduler) horizon() float64 {
	if budget := s.budget(); budget > 0 {
		return budget
	}
	return max(1, 4*s.cost.meanTime)
}

// patience is how long a request may be passed over. The other half of the
// longest wait is left for it to be served in.
func (s *Scheduler) patience() float64 { return seconds(s.config.MaxWait) / 2 }

// work is the seconds of a typical replica that a ticket uses up: its prefill,
// or its share of the replica's places if those run out first.
func (s *Scheduler) work(t *Ticket) float64 {
	prefill := s.cost.seconds(t.size)
	if s.view.places > 0 {
		return max(prefill, (prefill+s.decodeTime.value)/float64(s.view.places))
	}
	return prefill
}

// inTime reports whether a ticket meets its deadline after some seconds of
// waiting and prefill, with room for the estimates' error.
func (s *Scheduler) inTime(t *Ticket, after float64) bool {
	return s.view.now+after+s.view.margin <= t.deadline
}

// ordered reports whether a lane is served by triage rather than in order of arrival.
func (s *Scheduler) ordered(l *lane) bool {
	overdue := s.view.now-seconds(l.tickets[0].submitted) >= s.patience()
	return s.view.holding && s.budget() > 0 && l.laneKey != urgentLane && !overdue
}

// triage marks the fewest of a lane's tickets that must yield for the others to
// meet their deadlines. This is Moore and Hodgson's rule: go through them in
// order of arrival and, whenever one would be late, move the costliest so far
// to the back. While all can make it, none yields.
func (s *Scheduler) triage(l *lane) {
	// A long lane's plan outlives a few changes, which keeps its cost per request flat.
	const changesPerPlan = 32
	v := &s.view
	if l.changes < len(l.tickets)/changesPerPlan && v.now-l.planned < v.lead {
		return
	}
	l.changes, l.planned = 0, v.now

	speed := v.speed / float64(len(s.queue.lanes))
	// A ticket starts on the first replica to come free, not on the average one.
	start := v.backlog / v.speed / 2
	kept := &s.kept
	*kept = (*kept)[:0]
	for _, t := range l.tickets {
		own := s.cost.seconds(t.size) * v.slowness
		if t.yields = !s.inTime(t, own); t.yields {
			continue // it is late even if it goes first
		}
		t.work = s.work(t)
		for len(*kept) > 0 && !t.yields && !s.inTime(t, start+own) {
			if t.yields = t.work >= (*kept)[0].work; !t.yields {
				costliest := heap.Pop(kept).(*Ticket)
				costliest.yields = true
				start -= costliest.work / speed
			}
		}
		if !t.yields {
			heap.Push(kept, t)
			start += t.work / speed
		}
	}
	clear(*kept)
}

// byWork is a heap of tickets, the costliest on top.
type byWork []*Ticket

func (h byWork) Len() int           { return len(h) }
func (h byWork) Less(i, j int) bool { return h[i].work > h[j].work }
func (h byWork) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byWork) Push(x any)        { *h = append(*h, x.(*Ticket)) }

func (h *byWork) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return t
}
