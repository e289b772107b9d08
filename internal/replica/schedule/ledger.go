package schedule

import (
	"math"
	"slices"
)

const (
	// A ledger remembers visits until remembered times the room has been used since,
	// so that a hit can show a cache to be larger than was thought. One whose next turn
	// may come soon is remembered anyway, or a pool that thrashes would never see a session.
	remembered, maxVisits = 4, 512
	// Until sessions are seen it keeps few idle ones, since every long prompt walks it.
	watchedVisits = 96
	// fullShare is how much of the room is given out. Sessions grow into the rest.
	fullShare = 0.96
	// widestShare is the most room that one prompt has to wait for.
	widestShare = 0.9
	// homeShare is how much of a session a replica must still have to be its home.
	homeShare = 0.75
)

// ledger follows one replica's KV cache as vLLM keeps it: running requests and
// idle prefixes share the room, and the prefix that has been idle longest goes
// first, from its tail. So a prefix is cached for as long as its depth, the
// tokens used since, leaves room for it.
type ledger struct {
	// visits are in order of last use, the running ones last.
	visits []*visit
	room
	// yieldedAt is when a session here last gave way to one that waited.
	yieldedAt float64
}

// offer is what one replica's cache means to one prompt.
type offer struct {
	// sent is the bytes of the prompt that the replica was sent, cached those that
	// it should still have, and certain those that other visits keep fresh.
	sent, cached, certain int
	// depth is the tokens used since the visit that has all of sent.
	depth float64
	// spare is the tokens left once the prompt is in, beside all that is kept. If
	// it is negative, the prompt would evict a session whose place is being kept.
	spare float64
}

// home reports whether the replica has most of a session's last turn.
func (o offer) home(v *visit) bool {
	return 2*o.sent > v.bytes && float64(o.cached) >= homeShare*float64(o.sent)
}

// guards reports whether a replica's room limits what it is sent. A cache that
// cannot hold half a prompt is no cache, and says nothing of what can run.
func (s *Scheduler) guards(r *replica) bool {
	return s.keeping && 2*r.cache.tokens*s.bytesPerToken() > s.visitBytes.value
}

// keeps reports whether a visit's place may not be taken.
func (s *Scheduler) keeps(now float64, v *visit) bool {
	return v.running || !v.left && s.pauses[v.kind()].returning && now-v.ended < s.keep
}

// used is the depth of the oldest visit that is kept. Everything newer counts,
// kept or not, since the engine would evict that visit before any of it.
func (s *Scheduler) used(now float64, r *replica) (used float64) {
	depth, room := 0.0, r.cache.limit()
	for _, x := range slices.Backward(r.cache.visits) {
		if depth += x.after; depth >= room && !x.running {
			break
		}
		if depth += x.owned(); s.keeps(now, x) {
			used = depth
		}
	}
	return used
}

// appraise works out what v would find at a replica, and what it would leave.
func (s *Scheduler) appraise(now float64, v *visit, r *replica) (o offer) {
	var depth, used float64
	var within int // the bytes of v that are counted in used
	room := r.cache.limit()
	for _, x := range slices.Backward(r.cache.visits) {
		depth += x.after
		if shared := x.sharedWith(v); shared > o.sent {
			o.certain, o.sent, o.depth = o.cached, shared, depth
			if left := (room - depth) / x.tokensPerByte; x.running {
				o.cached = shared
			} else if left > 0 {
				o.cached = max(o.cached, int(min(float64(shared), float64(x.from)+left)))
			}
		}
		evicted := depth >= room && !x.running
		if depth += x.owned(); !evicted && s.keeps(now, x) {
			used, within = depth, o.cached
		}
	}
	if o.spare = math.Inf(1); s.guards(r) {
		o.spare = fullShare*room - used - min(float64(v.bytes-within)*v.tokensPerByte, widestShare*room)
	}
	return o
}

// evicts is the seconds of prefill that others are likely to lose if some new
// tokens go to a replica. The longer a session has been idle, the less it counts.
func (s *Scheduler) evicts(now float64, r *replica, tokens float64) (lost float64) {
	depth, room := 0.0, r.cache.limit()
	for _, x := range slices.Backward(r.cache.visits) {
		if depth += x.after; depth >= room {
			break
		}
		had, keeps := min(x.owned(), room-depth), min(x.owned(), max(room-depth-tokens, 0))
		if depth += x.owned(); keeps < had && !x.left {
			chance := s.pauses[x.kind()].soon * s.longestKeep / (s.longestKeep + max(now-x.ended, 0))
			if x.running {
				chance = 1
			}
			lost += chance * s.cost.seconds(sizeOf(x.from+int(had/x.tokensPerByte), float64(x.from)+keeps/x.tokensPerByte))
		}
	}
	return lost
}

// arrive enters a visit that has been sent to a replica.
func (s *Scheduler) arrive(now float64, v *visit, r *replica) {
	if last := s.sessions.before(v); last != nil && v.follows {
		last.left = true
	}
	v.on, v.running = r, true
	s.refresh(now, v, len(r.cache.visits))
	s.sessions.enter(v)
}

// depart makes a running visit the newest idle one.
func (s *Scheduler) depart(now float64, v *visit) {
	if v.running, v.ended = false, now; v.on == nil { // its replica has been emptied
		s.sessions.recycle(v)
		return
	}
	c := &v.on.cache
	i := slices.Index(c.visits, v)
	c.visits = slices.Delete(c.visits, i, i+1)
	s.refresh(now, v, c.idle())
}

// refresh inserts v, and takes from the other visits what it shares with them.
// It drops those that have nothing left, or are long gone.
func (s *Scheduler) refresh(now float64, v *visit, at int) {
	c := &v.on.cache
	c.visits, v.from = slices.Insert(c.visits, at, v), 0
	depth, horizon, most := 0.0, remembered*c.limit(), watchedVisits
	if s.keeping {
		most = maxVisits
	}
	for i, x := range slices.Backward(c.visits) {
		if x != v && x.running && !v.running {
			v.from = max(v.from, v.sharedWith(x))
		} else if x != v {
			x.from = max(x.from, x.sharedWith(v))
		}
		longGone := depth > horizon && (x.answered || now-x.ended > soonSeconds)
		if x != v && !x.running && (x.from == x.bytes || longGone || i == 0 && c.idle() > most) {
			s.drop(now, c, i)
		} else {
			depth += x.after + x.owned()
		}
	}
}

func (s *Scheduler) drop(now float64, c *ledger, i int) {
	x := c.visits[i]
	if c.visits = slices.Delete(c.visits, i, i+1); i > 0 {
		c.visits[i-1].after += x.after
	}
	s.sessions.leave(x)
	if x.on = nil; x.running && x.router == "" {
		return // its ticket still has it
	}
	if !x.answered && !x.running {
		s.pauses[x.kind()].lose(now - x.ended)
	}
	s.sessions.recycle(x)
}

// empty forgets all that a replica had cached.
func (s *Scheduler) empty(r *replica) {
	for i := len(r.cache.visits) - 1; i >= 0; i-- {
		r.cache.visits[i].answered = true // so that it says nothing of pauses
		s.drop(0, &r.cache, i)
	}
}

// idle counts the visits that are not running.
func (c *ledger) idle() int {
	n := len(c.visits)
	for n > 0 && c.visits[n-1].running {
		n--
	}
	return n
}

// fill counts tokens that belong to no visit.
func (c *ledger) fill(tokens float64) {
	if n := c.idle(); n > 0 {
		c.visits[n-1].after += tokens
	}
}
