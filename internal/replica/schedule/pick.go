package schedule

import (
	"math"
	"slices"
)

const (
	// leastCost is the smallest difference, in seconds, that is worth a choice.
	leastCost = 0.005
	// wasteWeight is how much more prefill counts when another replica's cache
	// would have spared it: a wait delays one request, while wasted work takes
	// capacity from all. The rate carried hardly moves between 6 and 12.
	wasteWeight = 8
	// A hot prefix may load its replica to hotFactor times the least loaded
	// one, plus hotSlack requests, before it spreads to another.
	hotFactor, hotSlack = 1.25, 2
	// retryRounds is after how many rounds of the pool an idle replica is tried
	// again, however slow it was.
	retryRounds = 4
)

// score ranks a replica for one ticket: the lower tier wins, then the lower cost.
type score struct {
	tier int
	cost float64
}

// The reasons to pass a replica over, which add up to its tier.
const (
	tooLate  = 1 << iota // the ticket would miss its deadline there
	crowded              // a hot prefix has piled onto it
	clearing             // a long prefill is about to start there
	evicting             // the ticket would evict a session whose place is kept
)

// choice is the best replica so far. A tie goes to the one picked longest ago.
type choice struct {
	replica *replica
	score
}

func (c *choice) consider(r *replica, got score) {
	if c.replica == nil || got.tier < c.tier ||
		got.tier == c.tier && (got.cost < c.cost || got.cost == c.cost && r.lastPick < c.replica.lastPick) {
		c.replica, c.score = r, got
	}
}

func (t *Ticket) allows(r *replica) bool { return t.Allow == nil || t.Allow(r.id) }

// pick chooses a ticket's replica, or nil if it has to wait.
func (s *Scheduler) pick(t *Ticket) *replica {
	if t.managed {
		return s.place(t)
	}
	if t.urgent() {
		return s.best(t, s.replicas, func(r *replica) bool { return r.routable && (t.Resumed || !r.full) }).replica
	}
	best := s.best(t, s.view.open, nil)
	if best.replica == nil {
		return s.borrow(t)
	}
	// A busy replica is worth queueing at only for its cache, and only in time.
	for _, c := range t.match.claims {
		if r := c.replica; r != nil && r.routable && !r.open && !r.full && t.allows(r) {
			if got := s.score(t, r); got.tier == 0 {
				best.consider(r, got)
			}
		}
	}
	return best.replica
}

// best scores those of the replicas that the ticket allows and that pass the
// filter, if there is one.
func (s *Scheduler) best(t *Ticket, replicas []*replica, filter func(*replica) bool) (best choice) {
	for _, r := range replicas {
		if (filter == nil || filter(r)) && t.allows(r) {
			if t.match.picks != s.picks && !t.managed {
				s.weigh(t)
			}
			best.consider(r, s.score(t, r))
		}
	}
	return best
}

// borrow places a ticket that may go to none of this router's own replicas,
// and so would otherwise wait for as long as another router is busy.
func (s *Scheduler) borrow(t *Ticket) *replica {
	if len(s.peers.heard) == 0 || slices.ContainsFunc(s.replicas, func(r *replica) bool {
		return r.routable && !r.peers.foreign && t.allows(r)
	}) {
		return nil
	}
	return s.best(t, s.replicas, func(r *replica) bool { return r.routable && r.lent }).replica
}

func (s *Scheduler) score(t *Ticket, r *replica) score {
	load := (r.load + 1) / r.weight
	switch s.config.Policy {
	case RoundRobin:
		return score{cost: -float64(s.picks-r.lastPick+1) * r.weight}
	case LeastInFlight:
		return score{cost: load}
	}
	got := s.scoreWork(t, r, t.match.size(t.Prompt, r), 0)
	if r.clearingUntil > s.view.now {
		got.tier |= clearing
	}
	return got
}

// scoreWork scores a prefill of some size, which would evict some seconds of others'.
func (s *Scheduler) scoreWork(t *Ticket, r *replica, z size, evicted float64) score {
	load := (r.load + 1) / r.weight
	typical, delay := s.cost.seconds(z), s.delay(r)
	rated := r.pace.rated
	if r.inFlight == 0 && s.picks-r.lastPick > uint64(retryRounds*len(s.replicas)) {
		rated = s.view.leastSlowness
	}
	own := leastCost * math.Ceil(typical*rated/leastCost+0.5)
	// The nanosecond a byte sends a tie to the cache where prefill seems free.
	waste := (typical-s.cost.seconds(t.size)+evicted)*rated + 1e-9*(z.fresh-t.size.fresh)
	// Prefill that has begun counts in full: the stream that it starts has no
	// time in hand yet, and another prefill right behind it would cost its TPOT.
	// Multiplying by the load needs no rate of exchange between seconds and streams.
	got := score{cost: (s.cost.latency() + delay + r.begun + own + wasteWeight*waste) * load}
	if s.view.holding && !s.inTime(t, delay+typical*r.pace.slowness) {
		got.tier |= tooLate
	}
	if t.match.hot && load > hotFactor*s.view.leastLoad+hotSlack {
		got.tier |= crowded
	}
	return got
}

// weigh looks up what the replicas have cached of a ticket's prompt.
func (s *Scheduler) weigh(t *Ticket) {
	t.match = match{picks: s.picks}
	if s.config.Policy == Work {
		s.lookUp(t.Prompt, &t.match)
	}
	t.size = sizeOf(t.Prompt.Bytes, t.match.best())
}
