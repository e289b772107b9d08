package schedule

// place chooses the replica of a managed ticket in the queue, or nil if it has
// to wait. If it finds that no cache has room, it notes the ticket for the line.
func (s *Scheduler) place(t *Ticket) *replica {
	now, v := s.view.now, t.visit
	if r := t.home; v.turns >= settledTurns && r != nil && r.routable && !r.full && t.allows(r) {
		// The usual case, which spares a look at every other ledger.
		if o := s.appraise(now, v, r); o.home(v) && s.scoreOffer(t, r, o).cost < s.leastMoveCost(t) {
			return s.unlessChatting(t, r, o)
		}
	}
	var best choice
	var chosen offer
	var allowed, hasRoom bool
	free := t.slight || t.Resumed // it goes somewhere even if no cache has room
	for _, r := range s.replicas {
		if !r.routable || !t.allows(r) {
			continue
		}
		o := s.appraise(now, v, r)
		home := o.home(v)
		fits := home || o.spare >= 0 && (free || !s.othersWait())
		allowed, hasRoom = true, hasRoom || fits
		ready := r.open || t.Resumed || t.Retry && !r.full
		if !home && (!ready || !fits && !free) {
			continue
		}
		got := s.scoreOffer(t, r, o)
		if !fits {
			got.tier |= evicting
		}
		if best.consider(r, got); best.replica == r {
			chosen = o
		}
	}
	if allowed && !hasRoom && !free && !t.lacksRoom {
		t.lacksRoom, s.displaced = true, append(s.displaced, t)
	}
	if r := best.replica; r == nil && free {
		return s.borrow(t)
	} else if r == nil || r.full && !t.Resumed {
		return nil
	}
	return s.unlessChatting(t, best.replica, chosen)
}

// leastMoveCost is about the best score that a session could have away from home.
func (s *Scheduler) leastMoveCost(t *Ticket) float64 {
	return wasteWeight * s.cost.seconds(sizeOf(t.Prompt.Bytes, t.match.common)) * s.view.leastLoad
}

// scoreOffer is score, with what the prompt would evict counted as waste too.
func (s *Scheduler) scoreOffer(t *Ticket, r *replica, o offer) score {
	v := t.visit
	z := sizeOf(v.bytes, float64(o.cached))
	if z.fresh < t.size.fresh {
		t.size = z
	}
	got := s.scoreWork(t, r, z, s.evicts(s.view.now, r, z.fresh*v.tokensPerByte))
	if r.full { // it would wait for an answer there to end
		got.cost += s.decodeTime.value / max(r.load, 1) * (r.load + 1) / r.weight
	}
	// Leaving a long prompt's cache to be in time would make several others late.
	if o.home(v) && v.turns >= settledTurns {
		got.tier = 0
	}
	return got
}

// settle enters a bound ticket in its replica's ledger, and returns its prefill there.
func (s *Scheduler) settle(now float64, t *Ticket, r *replica) size {
	z, v := t.match.size(t.Prompt, r), t.visit
	if v == nil {
		r.cache.fill(z.fresh / s.bytesPerToken())
		if s.reporting(now) {
			r.unreported.ShortBytes += int(z.fresh)
		}
		if t.chat = t.Stream; t.chat {
			r.chats, s.lastChat = r.chats+1, now
		}
		return z
	}
	if t.offer = s.appraise(now, v, r); t.managed {
		z = sizeOf(v.bytes, float64(t.offer.cached))
		t.size = z
	}
	if !t.offer.home(v) && (v.follows || v.turns == 0) || t.gaveWay {
		v.since = now
	}
	s.arrive(now, v, r)
	s.logVisit(now, v)
	return z
}

// unsettle ends a bound ticket's visit.
func (s *Scheduler) unsettle(now float64, t *Ticket, usage Usage) {
	r, v := t.on, t.visit
	if t.chat {
		r.chats--
	}
	if v != nil && usage.InputTokens > 0 {
		v.tokensPerByte = float64(usage.InputTokens) / float64(v.bytes)
	}
	if t.visit = nil; v != nil {
		// A request that failed may not be cached at all.
		v.calledTool, v.left = usage.CalledTool, v.left || !usage.Whole
		s.logEnd(now, v)
		s.depart(now, v)
	}
	r.cache.fill(float64(usage.OutputTokens))
}
