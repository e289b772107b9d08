package schedule

import "math"

// leadShare is the share of the horizon that a replica may have in waiting
// prefill and still be sent more, and also the margin kept before a deadline.
// It must cover the estimates' error, so that an engine never runs dry; beyond
// that, what is sent early can no longer be reordered.
const leadShare = 1.0 / 16

// outlook is the state of the pool during one Dispatch.
type outlook struct {
	now          float64
	holding      bool
	lead, margin float64
	// open counts the replicas that can start a request now.
	open, routable int
	// speed is the routable replicas' sum in typical replicas, and backlog
	// their waiting prefill in a typical replica's seconds.
	speed, backlog float64
	// places is how many requests a replica may hold, or zero for any number.
	places    int
	leastLoad float64
	// wake is when a replica may open with no call to say so.
	wake float64
}

// holds reports whether requests wait in the router until a replica can start
// them. That pays when there is a reason to reorder them: a target, or callers
// to be fair to. It needs the prefill speed, lest it idle an engine.
func (s *Scheduler) holds(now float64) bool {
	return s.config.Policy == Work && s.cost.known() && (s.budget() > 0 || now < s.contendedUntil)
}

// survey takes stock of every replica.
func (s *Scheduler) survey(now float64) {
	horizon, latency := s.horizon(), s.cost.latency()
	s.view = outlook{
		now: now, holding: s.holds(now), leastLoad: math.Inf(1), wake: math.Inf(1),
		lead: max(horizon*leadShare, latency), margin: horizon*leadShare + latency,
		places: s.config.Concurrency,
	}
	v := &s.view
	for _, r := range s.replicas {
		if r.open = false; !r.routable {
			continue
		}
		var until float64
		r.backlog, until = r.prefillLeft(now, latency, horizon)
		r.breather.bound(now+r.backlog+horizon/4, r.inFlight)
		outside := r.outside.fresh(now)
		r.load, r.queued = float64(r.inFlight)+outside.running+outside.waiting, outside.waiting
		s.review(r)

		speed := 1 / r.pace.slowness
		v.routable++
		v.speed += speed / (1 + r.breather.rest)
		v.backlog += r.backlog * speed
		v.leastLoad = min(v.leastLoad, (r.load+1)/r.weight)
		v.wake = min(v.wake, until)
		if r.slots > 0 && (v.places <= 0 || r.slots < v.places) {
			v.places = r.slots
		}
	}
}

// review decides whether a replica is open, and if not, when it may be.
func (s *Scheduler) review(r *replica) {
	v := &s.view
	if r.open {
		v.open--
	}
	r.full = s.config.Concurrency > 0 && r.inFlight >= s.config.Concurrency
	// Prefill that starts within one token's time is not worth spacing out.
	wait := max(r.backlog-v.lead, r.breather.until-v.now-seconds(s.config.Target.TPOT))
	switch r.open = false; {
	case r.full, v.holding && r.slots > 0 && r.inFlight >= r.slots: // until a Finish
	case v.holding && wait > 0:
		v.wake = min(v.wake, v.now+wait)
	default:
		r.open = true
		v.open++
	}
}

// delay estimates how long a request sent to r now would wait to start.
func (s *Scheduler) delay(r *replica) float64 {
	delay := r.backlog + r.queued*s.cost.meanTime
	if beyond := r.load + 1 - float64(r.slots); r.slots > 0 && beyond > 0 {
		delay += beyond * s.decodeTime.value / float64(r.slots)
	}
	return delay
}
