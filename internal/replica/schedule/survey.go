package schedule

import "math"

const (
	// leadShare is the share of the horizon that a replica may have in waiting
	// prefill and still be sent more, and also the margin kept before a deadline.
	// It must cover the estimates' error, so that an engine never runs dry; beyond
	// that, what is sent early can no longer be reordered.
	leadShare = 1.0 / 16
	// stretch is how far a measured concurrency may be exceeded; see limit.
	stretch = 2
)

// outlook is the state of the pool during one Dispatch.
type outlook struct {
	now          float64
	holding      bool
	lead, margin float64
	// open lists the replicas that can start a request now.
	open []*replica
	// speed is the sum, in typical replicas, of those that this router can count
	// on, and backlog their waiting prefill in a typical replica's seconds.
	speed, backlog float64
	// places is how many requests a replica may hold, or zero for any number.
	places                   int
	leastLoad, leastSlowness float64
	// slowness is the mean of the replicas that are counted on.
	slowness float64
	// wake is when a replica may open with no call to say so.
	wake float64
}

// holds reports whether requests wait in the router until a replica can start
// them. That pays when there is a reason to reorder them: a target, or callers
// to be fair to. Lest it idle an engine, it needs the prefill speed, and traffic
// that would show if that speed were wrong.
func (s *Scheduler) holds(now float64) bool {
	checkable := s.sawStream || s.endsWithPrefill.value > 0.5
	return s.config.Policy == Work && s.cost.known() && checkable && (s.budget() > 0 || now < s.contendedUntil)
}

// survey takes stock of every replica.
func (s *Scheduler) survey(now float64) {
	horizon, latency, writeOff := s.horizon(), s.cost.latency(), s.writeOff()
	s.view = outlook{
		now: now, holding: s.holds(now), open: s.view.open[:0],
		// A lead beyond the latency keeps prefills overlapping, which is how an
		// engine that is slow to answer but not busy gets found out.
		lead: max(horizon*leadShare, 1.25*latency), margin: horizon*leadShare + latency,
		leastLoad: math.Inf(1), leastSlowness: math.Inf(1), wake: math.Inf(1),
	}
	v, counted := &s.view, 0.0
	for _, r := range s.replicas {
		if r.open = false; !r.routable {
			continue
		}
		left, until := r.prefillLeft(now, latency, writeOff)
		r.breather.bound(now+left+horizon/4, r.inFlight)
		s.addOthers(r, left)
		if r.open = s.review(r); r.open {
			v.open = append(v.open, r)
		}
		if v.wake = min(v.wake, until); r.peers.staleAt > 0 {
			v.wake = min(v.wake, r.peers.staleAt)
		}
		v.leastLoad, v.leastSlowness = min(v.leastLoad, (r.load+1)/r.weight), min(v.leastSlowness, r.pace.rated)
		v.places = max(v.places, s.places(r))
		if !r.peers.foreign {
			counted++
			v.slowness += r.pace.slowness
			v.speed += 1 / (r.pace.slowness * (1 + r.breather.rest))
			v.backlog += r.backlog / r.pace.slowness
		}
	}
	if counted == 0 { // its homes have just left, and the next report deals new ones
		v.speed, v.slowness, counted = 1, 1, 1
	}
	v.slowness /= counted
}

// writeOff is how late a first token may be before it is no longer waited for.
// Until the speed is known nothing is late, and every prefill must be timed.
func (s *Scheduler) writeOff() float64 {
	if !s.cost.known() {
		return math.Inf(1)
	}
	return s.horizon() + s.cost.meanTime
}

// addOthers sets a replica's load from this router's own and all that it has heard.
func (s *Scheduler) addOthers(r *replica, ownBacklog float64) {
	now := s.view.now
	r.outside.expire(now)
	r.peers.expire(now)
	peers := r.peers.inFlight
	if !s.view.holding {
		// The other routers saw what this one saw, and have probably done the same
		// since. Allowing for that keeps all from filling one gap several times over.
		peers = max(peers+r.peers.routers*(r.inFlight-r.peers.ownThen), 0)
	}
	r.begun = max(r.charged-ownBacklog, 0)
	r.backlog = ownBacklog + max(r.peers.busyUntil-now, 0)
	// The engine's own count includes the other routers' requests.
	r.load = float64(r.inFlight + max(r.outside.running+r.outside.waiting, peers))
}

// review reports whether a replica can start a request now, and if it cannot,
// notes when it may.
func (s *Scheduler) review(r *replica) (open bool) {
	v := &s.view
	held, limit := r.inFlight+r.peers.inFlight, s.limit(r)
	r.full, r.lent = limit > 0 && held >= limit, false
	if r.full || !v.holding {
		return !r.full
	}
	if r.slots > 0 && held >= r.slots {
		return false
	}
	wait := r.backlog
	if !r.peers.foreign {
		wait -= v.lead
	}
	// Prefill that starts within one token's time is not worth spacing out.
	if wait = max(wait, r.breather.until-v.now-seconds(s.config.Target.TPOT)); wait > 0 {
		v.wake = min(v.wake, v.now+wait)
		return false
	}
	// A burst reaches every router at once. So another's home is used only if its
	// owner has said, lately and since this queue formed, that it has nothing waiting.
	r.lent = r.peers.foreign && r.peers.spareAt < max(s.queue.since, v.now-s.horizon()/2)
	return !r.lent
}

// limit is a replica's concurrency cap, or zero. A measured cap comes from one
// replica on its own, where chance bursts spend the target long before the
// engine is full. So it stretches while the engine shows that it has room: its
// streams are inside the TPOT limit, and the hold sees that it starts what it is sent.
func (s *Scheduler) limit(r *replica) int {
	if s.config.ConcurrencyMeasured && s.view.holding && r.breather.hasRoom() {
		return stretch * s.config.Concurrency
	}
	return s.config.Concurrency
}

// places is how many requests a replica runs at once, or zero if nothing says.
func (s *Scheduler) places(r *replica) int {
	if limit := s.limit(r); limit > 0 && (r.slots <= 0 || limit < r.slots) {
		return limit
	}
	return r.slots
}

// delay estimates how long a request sent to r now would wait to start.
func (s *Scheduler) delay(r *replica) float64 {
	unseen := r.outside.waiting
	if r.peers.foreign {
		unseen++ // what its owner may have sent since it reported
	}
	delay := r.backlog + float64(unseen)*s.cost.meanTime
	if beyond := r.load + 1 - float64(r.slots); r.slots > 0 && beyond > 0 {
		delay += beyond * s.decodeTime.value / float64(r.slots)
	}
	return delay
}
