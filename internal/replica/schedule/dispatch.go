package schedule

import (
	"math"
	"slices"
	"time"
)

// Dispatch returns every ticket that is now bound or refused. The slice is
// valid until the next Dispatch.
func (s *Scheduler) Dispatch(now time.Duration) []*Ticket {
	clear(s.decided)
	s.decided = s.decided[:0]
	if s.Waiting() == 0 {
		return nil
	}
	s.survey(seconds(now))
	s.expirePeers(seconds(now))
	s.setKeep(seconds(now))
	for _, l := range s.queue.lanes {
		l.stuck = false
	}
	for {
		l := s.queue.next(s.view.now - s.patience())
		if l == nil || len(s.view.open) == 0 && l.laneKey != urgentLane {
			break
		}
		if !s.serve(l) {
			l.stuck = true
		}
	}
	s.admit()
	s.enforceBounds(now)
	return s.decided
}

// serve binds the first of a lane's tickets that any replica will take.
func (s *Scheduler) serve(l *lane) bool {
	ordered := s.ordered(l)
	if ordered {
		s.triage(l)
	}
	for _, yielded := range [...]bool{false, true} {
		for _, t := range l.tickets {
			if (ordered && t.yields) != yielded {
				continue
			}
			if r := s.pick(t); r != nil {
				s.bind(t, r)
				return true
			}
		}
	}
	return false
}

// bind gives a ticket to a replica, and charges both the replica and the caller.
func (s *Scheduler) bind(t *Ticket, r *replica) {
	now := s.view.now
	s.picks++
	t.Replica, t.on, t.bound, r.lastPick = r.id, r, now, s.picks
	z := s.settle(now, t, r)
	t.charge, t.cached = s.cost.seconds(z)*r.pace.slowness, float64(t.Prompt.Bytes)-z.fresh
	t.long = t.managed && s.long(t.charge)
	s.spend(now, t.charge)
	if t.signals = t.Stream || s.endsWithPrefill.value > 0.5; !t.signals {
		// Nothing will say if the estimate is far too long, as it is for an image.
		t.charge = min(t.charge, s.horizon())
	}
	t.shared = r.peers.foreign || r.peers.busyUntil > now
	t.firstToken = now + r.backlog + t.charge
	r.charge(now, t)
	if s.config.Policy == Work && len(t.Prompt.Blocks) > 0 {
		s.keys = checkpoints(s.keys[:0], t.Prompt)
		r.age(z.fresh)
		s.index.record(s.keys, r, uint32(s.picks), len(s.replicas))
		s.logSent(now, r, s.keys, z.fresh)
	}

	r.backlog, r.load = r.backlog+t.charge, r.load+1
	s.view.backlog += t.charge / r.pace.slowness
	if r.open && !s.review(r) {
		r.open = false
		s.view.open = slices.DeleteFunc(s.view.open, func(open *replica) bool { return open == r })
	} else if !r.open {
		s.review(r) // it may have become full
	}
	q := t.lane.queue
	q.serve(now, t.lane, leastCost+s.cost.latency()+s.work(t))
	q.remove(t)
	s.decided = append(s.decided, t)
}

func (s *Scheduler) refuse(t *Ticket, err error) {
	s.withdraw(t)
	t.Err, s.decided = err, append(s.decided, t)
}

// enforceBounds refuses what the queue has no time or no room for.
func (s *Scheduler) enforceBounds(now time.Duration) {
	for i := len(s.queue.lanes) - 1; i >= 0; i-- {
		for l := s.queue.lanes[i]; len(l.tickets) > 0 && now-l.tickets[0].submitted >= s.config.MaxWait; {
			s.refuse(l.tickets[0], ErrWaitedTooLong)
		}
	}
	if now >= s.lineExpires {
		s.expireLine(now)
	}
	for {
		// The line may take three quarters of the queue, and always leaves chats the rest.
		count, bytes := s.config.MaxQueue, s.config.MaxQueueBytes
		t := s.line.surplus(count-count/4, bytes-bytes/4)
		if t == nil {
			t = s.queue.surplus(max(count-s.line.count, count/4), max(bytes-s.line.bytes, bytes/4))
		}
		if t == nil {
			return
		}
		s.refuse(t, ErrQueueFull)
	}
}

// NextWake is the time (on now's clock, not a delay) at which Dispatch must be
// called even if nothing else happens; false means that there is none.
func (s *Scheduler) NextWake(now time.Duration) (time.Duration, bool) {
	if s.Waiting() == 0 {
		return 0, false
	}
	at := time.Duration(math.MaxInt64)
	if s.line.count > 0 {
		at = s.lineExpires
	}
	if s.queue.count > 0 {
		at = min(at, s.queue.oldest()+s.config.MaxWait)
	}
	if s.view.wake < seconds(at) {
		// The extra millisecond keeps rounding from waking it just too early.
		at = min(at, duration(s.view.wake)+time.Millisecond)
	}
	return max(at, now), true
}
