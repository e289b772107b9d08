// Package schedule decides which request goes to which replica, and when.
//
// It has no lock and no clock, so the same code runs in the live router and in
// virtual time. Its owner serializes all calls, passes the time since any fixed
// start as now, and calls Dispatch after every other call and at NextWake.
package schedule

import (
	"slices"
	"time"
)

type replica struct {
	id       ReplicaID
	routable bool
	weight   float64
	inFlight int
	outside  int
	lastPick uint64
}

// Scheduler holds one pool's queue and its view of each replica's load.
type Scheduler struct {
	config   Config
	replicas []*replica
	byID     map[ReplicaID]*replica
	waiting  []*Ticket
	decided  []*Ticket
	picks    uint64
}

// New returns a scheduler with no replicas.
func New(config Config) *Scheduler {
	return &Scheduler{config: config.withDefaults(), byID: map[ReplicaID]*replica{}}
}

// Configure changes the settings, keeping the queue and all that was learned.
func (s *Scheduler) Configure(config Config) { s.config = config.withDefaults() }

// Add introduces a replica, which takes nothing until Set makes it routable.
func (s *Scheduler) Add(id ReplicaID) {
	if s.byID[id] == nil {
		s.byID[id] = &replica{id: id, weight: 1}
		s.replicas = append(s.replicas, s.byID[id])
	}
}

// Remove drops a replica. Its open tickets may still be finished.
func (s *Scheduler) Remove(id ReplicaID) {
	delete(s.byID, id)
	s.replicas = slices.DeleteFunc(s.replicas, func(r *replica) bool { return r.id == id })
}

// Set says whether a replica takes new requests, and what share of a full load
// (0 to 1) it should take while it starts slowly.
func (s *Scheduler) Set(id ReplicaID, routable bool, weight float64) {
	if r := s.byID[id]; r != nil {
		r.routable, r.weight = routable, min(max(weight, 0.05), 1)
	}
}

// Forget clears what a replica is thought to have cached, after its restart.
func (s *Scheduler) Forget(ReplicaID) {}

// Outside reports a replica's own counts, this scheduler's requests included.
func (s *Scheduler) Outside(_ time.Duration, id ReplicaID, running, waiting int) {
	if r := s.byID[id]; r != nil {
		r.outside = max(running+waiting-r.inFlight, 0)
	}
}

// Submit queues a ticket. Dispatch returns it once, unless it is cancelled.
func (s *Scheduler) Submit(now time.Duration, t *Ticket) {
	t.submitted, t.Err, t.on = now, nil, nil
	if t.Retry || t.Resumed {
		s.waiting = slices.Insert(s.waiting, 0, t)
		return
	}
	s.waiting = append(s.waiting, t)
}

// Dispatch returns every ticket that is now bound or refused. The slice is
// valid until the next Dispatch.
func (s *Scheduler) Dispatch(now time.Duration) []*Ticket {
	s.decided = s.decided[:0]
	kept, bytes := 0, int64(0)
	s.waiting = slices.DeleteFunc(s.waiting, func(t *Ticket) bool {
		switch r := s.pick(t); {
		case r != nil:
			s.picks++
			t.on, t.Replica, r.lastPick = r, r.id, s.picks
			r.inFlight++
		case now-t.submitted >= s.config.MaxWait:
			t.Err = ErrWaitedTooLong
		case !t.Retry && !t.Resumed && (kept >= s.config.MaxQueue || bytes+int64(t.BodyBytes) > s.config.MaxQueueBytes):
			t.Err = ErrQueueFull
		default:
			kept, bytes = kept+1, bytes+int64(t.BodyBytes)
			return false
		}
		s.decided = append(s.decided, t)
		return true
	})
	return s.decided
}

func (s *Scheduler) pick(t *Ticket) (best *replica) {
	var least float64
	for _, r := range s.replicas {
		full := s.config.Concurrency > 0 && r.inFlight >= s.config.Concurrency && !t.Resumed
		if !r.routable || full || t.Allow != nil && !t.Allow(r.id) {
			continue
		}
		load := float64(r.inFlight+r.outside+1) / r.weight
		if s.config.Policy == RoundRobin {
			load = 0
		}
		if best == nil || load < least || load == least && r.lastPick < best.lastPick {
			best, least = r, load
		}
	}
	return best
}

// Cancel withdraws a ticket that Dispatch has not returned.
func (s *Scheduler) Cancel(t *Ticket) {
	s.waiting = slices.DeleteFunc(s.waiting, func(w *Ticket) bool { return w == t })
}

// FirstToken says that a bound ticket's prefill is over.
func (s *Scheduler) FirstToken(time.Duration, *Ticket) {}

// Finish releases a bound ticket, however it ended. A second call does nothing.
func (s *Scheduler) Finish(_ time.Duration, t *Ticket, _ Usage) {
	if t.on != nil {
		t.on.inFlight--
		t.on = nil
	}
}

// NextWake is the time (on now's clock, not a delay) at which Dispatch must be
// called even if nothing else happens; false means that there is none.
func (s *Scheduler) NextWake(time.Duration) (at time.Duration, ok bool) {
	for _, t := range s.waiting {
		if due := t.submitted + s.config.MaxWait; !ok || due < at {
			at, ok = due, true
		}
	}
	return at, ok
}

// InFlight counts a replica's bound tickets that are not finished.
func (s *Scheduler) InFlight(id ReplicaID) int {
	if r := s.byID[id]; r != nil {
		return r.inFlight
	}
	return 0
}

// Waiting counts the tickets in the queue.
func (s *Scheduler) Waiting() int { return len(s.waiting) }

// PrefillPerS is a replica's prefill speed in tokens/s, or zero while unknown.
func (s *Scheduler) PrefillPerS(ReplicaID) float64 { return s.config.PrefillPerS }

// RetryAfter is how long a refused client should stay away: at least a second.
func (s *Scheduler) RetryAfter(now time.Duration) time.Duration {
	wait := time.Second
	for _, t := range s.waiting {
		wait = max(wait, now-t.submitted)
	}
	return wait.Round(time.Second)
}
