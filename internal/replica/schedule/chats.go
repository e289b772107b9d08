package schedule

// A long prefill holds up every token beside it, which a short answer has no
// time to make up for. So it lets the chats on its replica end first, while new
// ones go elsewhere, and it leaves them some replica.
const (
	// longPrefill is how many times the TPOT limit a prefill takes to be long.
	longPrefill = 16
	// chatMemory is for how many seconds after a chat others are expected.
	chatMemory = 30
)

func (s *Scheduler) long(prefill float64) bool {
	if limit := seconds(s.config.Target.TPOT); limit > 0 {
		return prefill > longPrefill*limit
	}
	return prefill > s.coldTime()/4
}

// unlessChatting returns r, or nil if the ticket should wait for chats to end.
func (s *Scheduler) unlessChatting(t *Ticket, r *replica, o offer) *replica {
	now := s.view.now
	prefill := s.cost.seconds(sizeOf(t.Prompt.Bytes, float64(o.cached))) * r.pace.slowness
	if now > s.lastChat+chatMemory || s.config.Target.TPOT == 0 || t.Resumed || s.routable == 1 || !s.long(prefill) {
		return r
	}
	if !t.lacksRoom && now-seconds(t.submitted) >= min(s.patience(), s.horizon()/2) {
		return r
	}
	s.view.wake = min(s.view.wake, now+s.horizon()/16)
	if r.clearingUntil < now && !r.prefillsLong(now, s.view.lead) && !s.leavesChatsRoom(r) {
		return nil
	}
	if r.clearingUntil < now {
		r.clearingSince = now
	}
	if r.clearingUntil = now + s.horizon()/8; r.chats > 0 && now-r.clearingSince < s.horizon()/2 {
		return nil
	}
	return r
}

// leavesChatsRoom reports whether a quarter of the replicas would still have no long prefill.
func (s *Scheduler) leavesChatsRoom(taken *replica) bool {
	free := 0
	for _, r := range s.replicas {
		if r != taken && r.routable && r.clearingUntil < s.view.now && !r.prefillsLong(s.view.now, s.view.lead) {
			free++
		}
	}
	return 4*free >= s.routable
}

// prefillsLong reports whether the replica is at a long prefill, from any router.
func (r *replica) prefillsLong(now, lead float64) bool {
	for _, t := range r.prefills {
		if t.long {
			return true
		}
	}
	return r.peers.busyUntil > now+2*lead
}
