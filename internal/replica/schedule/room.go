package schedule

import "math"

// room is how many tokens a replica's cache holds. It starts from what the
// engine reports, and hits and misses correct it: an engine that offloads to
// host memory holds more than it says, and many say nothing.
type room struct {
	reported int
	tokens   float64 // zero while unknown
	// proven is the deepest recent hit. A prompt can miss for reasons of its own,
	// such as a template that rewrites it, so a miss must first wear this down.
	proven float64
}

func (m *room) limit() float64 {
	if m.tokens == 0 {
		return math.Inf(1)
	}
	return m.tokens
}

// hit takes a prefix that was still cached this deep.
func (m *room) hit(depth float64) {
	if m.proven = max(m.proven, depth); m.tokens > 0 && depth > m.tokens {
		m.tokens = depth + (depth-m.tokens)/4 // the end is probably farther still
	}
}

// miss takes a prefix that was gone from this depth on.
func (m *room) miss(depth float64) {
	// One miss moves the room only part of the way, and the first leaves it a wide margin.
	const wear, step, margin = 0.95, 0.25, 1.5
	if depth < m.proven {
		m.proven *= wear
	}
	if depth = max(depth, m.proven, 1); m.tokens == 0 {
		m.tokens = margin * depth
	} else if depth < m.tokens {
		m.tokens *= math.Pow(max(depth/m.tokens, 0.25), step)
	}
}

// SetRoom says how many tokens a replica's KV cache holds, where its engine
// tells; zero is unknown. Hits and misses correct it.
func (s *Scheduler) SetRoom(id ReplicaID, tokens int) {
	if r := s.byID[id]; r != nil && r.cache.reported != max(tokens, 0) {
		r.cache.room = room{reported: max(tokens, 0), tokens: float64(max(tokens, 0))}
		s.averageRooms()
	}
}

// averageRooms sets the pool's typical room.
func (s *Scheduler) averageRooms() {
	var sum, known float64
	for _, r := range s.replicas {
		if r.cache.tokens > 0 && (r.routable || s.routable == 0) {
			sum, known = sum+r.cache.tokens, known+1
		}
	}
	s.room = sum / max(known, 1)
}

// telling reports whether a hit or a miss would be plain to see.
func (o offer) telling(v *visit) bool { return 2*(o.sent-o.certain) > v.bytes }

// judgeRoom learns from how many bytes of a bound ticket's prompt were cached.
func (s *Scheduler) judgeRoom(t *Ticket, cached float64) {
	const whole, far = 0.9, 8
	o, v := t.offer, t.visit
	if v.on == nil || !o.telling(v) {
		return
	}
	own := float64(o.sent - o.certain)
	got := min(max(cached-float64(o.certain), 0), own)
	depth, sure := o.depth+got*v.tokensPerByte, max(v.on.cache.proven, v.tokens())
	switch {
	case got >= whole*own:
		v.on.cache.hit(depth)
	case o.cached > o.certain && depth > far*sure:
		// A pool that thrashes misses only at the depth of its queues, which says little
		// of where the cache ends. So the room is sought halfway to what is sure.
		v.on.cache.miss(math.Sqrt(depth * sure))
	default:
		v.on.cache.miss(depth)
	}
	s.averageRooms()
}

// colds is what prompts took that were surely not cached. It shows a miss without
// the cost model, which unnoticed misses would teach that all time is latency.
type colds struct{ took, bytes average }

// plain is the seconds from which a prefill is beyond a busy host's noise.
const plain = 0.5

// nearlyAsSlow reports whether a prefill took too long to prove a hit, whatever the cost model says.
func (c *colds) nearlyAsSlow(o offer, bytes int, took float64) bool {
	ratio := float64(bytes) / max(c.bytes.value, 1)
	return c.took.count > 0 && 10*o.sent > 9*bytes && took > max(plain, 0.5*c.took.value*ratio)
}

// asSlow reports whether a prompt that was nearly all sent before took about as long as a new one.
func (c *colds) asSlow(o offer, bytes int, took float64) bool {
	ratio := float64(bytes) / max(c.bytes.value, 1)
	return c.took.count > 0 && 10*(o.sent-o.certain) > 8*bytes && took > max(plain, 0.75*c.took.value*ratio*max(ratio, 1))
}

// timeHit tells from a prefill's time how many bytes of a visit were cached, and
// whether that is exact enough to learn costs from.
func (s *Scheduler) timeHit(t *Ticket, took float64) (cached float64, exact bool) {
	const near = 0.25
	o := t.offer
	cold := s.cost.seconds(sizeOf(t.Prompt.Bytes, float64(o.certain))) * t.on.pace.slowness
	warm := s.cost.seconds(sizeOf(t.Prompt.Bytes, float64(o.sent))) * t.on.pace.slowness
	if 4*o.sent < t.Prompt.Bytes {
		s.colds.took.add(took)
		s.colds.bytes.add(float64(t.Prompt.Bytes))
	}
	switch lost := (took - s.cost.latency() - warm) / (cold - warm); {
	case s.colds.asSlow(o, t.Prompt.Bytes, took):
		cached, exact = float64(o.certain), true
	case !s.cost.known() || cold-warm < cold/3+2*s.cost.latency():
		return float64(o.cached), true // too small a difference to see
	case lost < near && !s.reportsCache && s.colds.nearlyAsSlow(o, t.Prompt.Bytes, took):
		return float64(o.cached), false
	case lost < near:
		cached, exact = float64(o.sent), o.cached == o.sent
	case lost > 1-near:
		cached, exact = float64(o.certain), true
	default:
		cached = float64(o.sent) - lost*float64(o.sent-o.certain)
	}
	if !s.reportsCache {
		s.judgeRoom(t, cached)
	}
	return cached, exact
}
