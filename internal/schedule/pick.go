package schedule

const (
	// leastCost, in seconds, is added to every estimate, so that differences too
	// small to matter leave the choice to the count in flight.
	leastCost = 0.005
	// ownWeight is how much more a request's own prefill counts than its wait:
	// waiting delays one request, while prefill takes the replica from all.
	ownWeight = 4
	// A hot prefix may load its replica to hotFactor times the least loaded
	// one, plus hotSlack requests, before it spreads to another.
	hotFactor, hotSlack = 1.25, 2
)

// score ranks a replica for one ticket: the lower tier wins, then the lower cost.
type score struct {
	tier int
	cost float64
}

// The reasons to pass a replica over, which add up to its tier.
const (
	tooLate = 1 << iota // the ticket would miss its deadline there
	crowded             // a hot prefix has piled onto it
)

// pick chooses a ticket's replica, or nil if it has to wait. A tie goes to the
// replica that was picked longest ago.
func (s *Scheduler) pick(t *Ticket) (best *replica) {
	if t.match.picks != s.picks {
		s.weigh(t)
	}
	var least score
	for _, r := range s.replicas {
		if !r.routable || r.full && !t.Resumed {
			continue
		}
		// A busy replica is worth queueing at only for its cache, and only in time.
		busy := !r.open && !t.urgent()
		if busy && t.match.of(r) == nil || t.Allow != nil && !t.Allow(r.id) {
			continue
		}
		got := s.score(t, r)
		if busy && got.tier > 0 {
			continue
		}
		if best == nil || got.tier < least.tier ||
			got.tier == least.tier && (got.cost < least.cost || got.cost == least.cost && r.lastPick < best.lastPick) {
			best, least = r, got
		}
	}
	return best
}

func (s *Scheduler) score(t *Ticket, r *replica) score {
	load := (r.load + 1) / r.weight
	switch s.config.Policy {
	case RoundRobin:
		return score{cost: -float64(s.picks-r.lastPick+1) * r.weight}
	case LeastInFlight:
		return score{cost: load}
	}
	// The product needs no rate of exchange between seconds and streams.
	delay, prefill := s.delay(r), s.prefill(t, r)
	got := score{cost: (leastCost + s.cost.latency() + delay + ownWeight*prefill) * load}
	if s.view.holding && !s.inTime(t, delay+prefill) {
		got.tier |= tooLate
	}
	if t.match.hot && load > hotFactor*s.view.leastLoad+hotSlack {
		got.tier |= crowded
	}
	return got
}

// prefill estimates the seconds that a ticket's prompt takes on r.
func (s *Scheduler) prefill(t *Ticket, r *replica) float64 {
	return s.cost.seconds(sizeOf(t.Prompt.Bytes, t.match.likely(r))) * r.pace.slowness
}

// weigh looks up what the replicas have cached of a ticket's prompt.
func (s *Scheduler) weigh(t *Ticket) {
	t.match = match{picks: s.picks}
	if s.config.Policy == Work {
		s.lookUp(t.Prompt, &t.match)
	}
	t.size = sizeOf(t.Prompt.Bytes, t.match.best())
}
