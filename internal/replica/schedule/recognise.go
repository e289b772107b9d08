package schedule

// turn is what the scheduler knows of a ticket whose prompt is a visit.
type turn struct {
	visit *visit
	// managed says that the ticket is placed by the ledgers and not by the index.
	managed bool
	// home is the replica that had most of its prompt when it came, and elsewhere
	// the most bytes that any other had.
	home      *replica
	elsewhere int
	// slight marks a first turn so short that it never waits for memory.
	slight bool
	// gaveWay says that its session has had its turn in the cache.
	gaveWay bool
	// began is when the turn began to wait. place orders its caller's line: it is
	// that less any head start, which gives it no claim on other callers' places.
	began, place float64
	// offer is that of the replica that it is bound to.
	offer offer
}

// recognise finds a ticket's session, and reports whether it must join the line for memory.
func (s *Scheduler) recognise(now float64, t *Ticket) (waits bool) {
	v := s.describe(t)
	if t.turn = (turn{visit: v, began: now, place: now}); v == nil {
		return false
	}
	last := s.sessions.before(v)
	if last != nil {
		if v.descend(last, t.Prompt.Blocks); v.follows {
			s.returns(now, last)
		}
	}
	// A subagent, or a session that has been compacted, works on its parent's turn.
	if kin := s.sessions.byHint[v.hint]; kin != nil && !v.follows && v.bytes < kin.bytes {
		v.turns, v.since = max(v.turns, kin.turns), kin.since
		t.place -= s.quantum()
	}
	s.plan(now)
	s.setKeep(now)
	t.slight = !v.follows && v.tokens() < s.room*slightShare
	if t.managed = s.keeping && (v.turns > 0 || !t.slight || s.pauses[firstTurn].returning || s.pauses[toolTurn].returning); !t.managed {
		return false
	}

	var best offer
	if last != nil && last.on.routable && t.allows(last.on) {
		t.home, best = last.on, s.appraise(now, v, last.on)
	}
	fits, none := false, false
	if !best.home(v) || v.turns < settledTurns {
		fits, none = s.lookAround(now, t, &best)
	}
	t.size = sizeOf(v.bytes, float64(best.cached))
	switch {
	case t.Resumed || t.slight:
		return false
	case best.home(v):
		if t.gaveWay = v.follows && s.owesTurn(now, t); t.gaveWay {
			last.left, t.home.cache.yieldedAt = true, now
		}
		return t.gaveWay
	default:
		return !none && (!fits || s.othersWait())
	}
}

const (
	// settledTurns is after how many turns a session is taken to be at one replica only.
	settledTurns = 3
	// slightShare is the share of a cache under which a first turn may be a chat.
	slightShare = 1.0 / 16
)

// lookAround finds the replica with most of a ticket's prompt, and reports
// whether any has room for it. With none to go to, it is not memory that is short.
func (s *Scheduler) lookAround(now float64, t *Ticket, best *offer) (fits, none bool) {
	none = true
	for _, r := range s.replicas {
		if !r.routable || !t.allows(r) {
			continue
		}
		o := s.appraise(now, t.visit, r)
		if fits, none = fits || o.spare >= 0, false; o.cached > best.cached {
			t.elsewhere, t.home, *best = best.cached, r, o
		} else if r != t.home {
			t.elsewhere = max(t.elsewhere, o.cached)
		}
	}
	return fits, none
}
