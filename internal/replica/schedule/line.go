package schedule

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// MaxMemoryWait is the longest that a ticket waits for memory, unless
// Config.MaxWait is longer. It is under the ten minutes at which SDKs give up.
const MaxMemoryWait = 590 * time.Second

// join puts a ticket in the line for memory.
func (s *Scheduler) join(now float64, t *Ticket) {
	if last := s.sessions.before(t.visit); last != nil && t.visit.follows && !t.Retry {
		last.left = true
	}
	if held, ok := s.heldPlaces[t.turnKey()]; ok && now < held.until {
		t.began, t.place = held.began, min(t.place, held.place)
		delete(s.heldPlaces, t.turnKey())
	}
	t.lacksRoom, s.lineExpires = true, min(s.lineExpires, s.memoryDeadline(t))
	s.line.add(now, t)
	l := t.lane.tickets
	for i := len(l) - 1; i > 0 && l[i-1].place > t.place; i-- {
		l[i], l[i-1] = l[i-1], t
	}
}

// heldPlace is the place in the line of a turn that was refused or given up.
type heldPlace struct{ began, place, until float64 }

// turnKey is the same each time that a caller sends one turn.
type turnKey struct {
	caller string
	tail   uint64
}

func (t *Ticket) turnKey() turnKey { return turnKey{t.Caller, t.visit.tail} }

// holdPlace lets a turn that comes again soon go on from where it was, so that
// a client with little patience does not starve.
func (s *Scheduler) holdPlace(t *Ticket) {
	const life, most = 60, 4096
	now := s.view.now
	if len(s.heldPlaces) >= most {
		// The half that have waited least go, so a flood of refusals costs no older turn its place.
		maps.DeleteFunc(s.heldPlaces, func(_ turnKey, p heldPlace) bool { return p.until <= now })
		byAge := slices.SortedFunc(maps.Keys(s.heldPlaces), func(a, b turnKey) int {
			return cmp.Compare(s.heldPlaces[a].began, s.heldPlaces[b].began)
		})
		for _, key := range byAge[min(len(byAge), most/2):] {
			delete(s.heldPlaces, key)
		}
	}
	s.heldPlaces[t.turnKey()] = heldPlace{t.began, t.place, now + life}
}

// memoryDeadline is when a ticket in the line is refused.
func (s *Scheduler) memoryDeadline(t *Ticket) time.Duration {
	limit := MaxMemoryWait
	if t.Patience > 0 {
		limit = min(limit, t.Patience)
	}
	return t.submitted + max(limit, s.config.MaxWait)
}

// expireLine refuses the tickets that have waited for memory as long as they may.
func (s *Scheduler) expireLine(now time.Duration) {
	s.lineExpires = math.MaxInt64
	for _, l := range slices.Backward(s.line.lanes) {
		for _, t := range slices.Backward(l.tickets) {
			if at := s.memoryDeadline(t); at <= now {
				s.refuse(t, ErrWaitedTooLong)
			} else {
				s.lineExpires = min(s.lineExpires, at)
			}
		}
	}
}

// othersWait reports whether any session waits for memory, at any router.
func (s *Scheduler) othersWait() bool { return s.line.count > 0 || s.peers.line.waiting }
