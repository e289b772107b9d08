// Package schedule decides which request goes to which replica, and when.
//
// It has no lock and no clock, so the same code runs in the live router and in
// virtual time. Its owner serializes all calls, passes the time since any fixed
// start as now, and calls Dispatch after every other call and at NextWake.
package schedule

import (
	"math"
	"slices"
	"time"
)

// contentionMemory is how long requests are held for fairness after two
// callers were seen one after the other.
const contentionMemory = time.Minute

// leastWeight keeps a replica at the foot of its slow start usable.
const leastWeight = 0.05

// Scheduler holds one pool's queue and its view of each replica's load.
type Scheduler struct {
	config   Config
	replicas []*replica
	byID     map[ReplicaID]*replica
	// slots gives replicas the small numbers that the index stores. A removed
	// replica keeps its slot until another takes it over.
	slots []*replica
	// queue is those that wait for a replica's time, and line those that wait for its memory.
	queue, line queue
	heldPlaces  map[turnKey]heldPlace
	lineExpires time.Duration // no ticket in the line is refused before this
	routable    int
	index       prefixIndex
	picks       uint64
	peers       peers

	lastCaller     string
	lastSubmit     float64
	contendedUntil float64

	// What has been learned.
	cost                      costModel
	recall                    recall
	sawStream                 bool
	reportsCache              bool
	promptBytes, promptTokens average // of requests whose usage was reported
	endsWithPrefill           average // the share of such calls among those that do not stream
	decodeTime                average // from the first token to the end

	// What has been learned of sessions.
	sessions    sessions
	pauses      [turnKinds]pauses
	keep        float64 // how long an idle session's place is kept just now
	longestKeep float64
	keeping     bool    // sessions of some kind come back
	passes      float64 // how many tickets may pass the line
	untilPlan   int
	visitBytes  average // of the visits that were followed
	room        float64 // the mean of those that are known
	colds       colds
	duty        duty
	hits        hits
	lastReturn  float64
	lastChat    float64
	lastForced  float64 // when a ticket was last let in with no gap for it

	// Scratch space, kept to spare allocations.
	view            outlook
	decided         []*Ticket
	displaced       []*Ticket
	claimants, gaps []*replica
	keys            []uint32
	kept            byWork
}

// New returns a scheduler with no replicas.
func New(config Config) *Scheduler {
	s := &Scheduler{
		byID: map[ReplicaID]*replica{}, slots: []*replica{nil},
		queue: queue{byKey: map[laneKey]*lane{}}, lastSubmit: math.Inf(-1),
		line: queue{byKey: map[laneKey]*lane{}}, heldPlaces: map[turnKey]heldPlace{}, lastChat: math.Inf(-1),
		sessions: sessions{byMark: map[uint32]*visit{}, byHint: map[uint64]*visit{}},
	}
	s.Configure(config)
	return s
}

// Configure changes the settings, keeping the queue and all that was learned.
func (s *Scheduler) Configure(config Config) {
	s.config = config.withDefaults()
	s.keeping = s.keeping && s.config.Policy == Work
	s.cost.start(config.PrefillPerS * s.bytesPerToken())
}

// Add introduces a replica, which takes nothing until Set makes it routable.
func (s *Scheduler) Add(id ReplicaID) {
	if s.byID[id] != nil {
		return
	}
	r := &replica{id: id, weight: 1, pace: typicalPace}
	vacant := slices.IndexFunc(s.slots, func(old *replica) bool { return old != nil && s.byID[old.id] != old })
	if vacant >= 0 {
		// Its clock runs on from the old one's, whose entries then never match.
		r.slot, r.cacheClock, s.slots[vacant] = uint16(vacant), s.slots[vacant].cacheClock, r
	} else {
		r.slot, s.slots = uint16(len(s.slots)), append(s.slots, r)
	}
	s.byID[id], s.replicas = r, append(s.replicas, r)
}

// Remove drops a replica. Its open tickets may still be finished.
func (s *Scheduler) Remove(id ReplicaID) {
	s.Forget(id)
	s.Set(id, false, 1)
	delete(s.byID, id)
	s.replicas = slices.DeleteFunc(s.replicas, func(r *replica) bool { return r.id == id })
	s.averageRooms()
}

// Set says whether a replica takes new requests, and what share of a full load
// (0 to 1) it should take while it starts slowly.
func (s *Scheduler) Set(id ReplicaID, routable bool, weight float64) {
	if r := s.byID[id]; r != nil {
		if routable && !r.routable {
			s.routable++
		} else if r.routable && !routable {
			s.routable--
		}
		r.routable, r.weight = routable, min(max(weight, leastWeight), 1)
	}
}

// SetSlots says how many requests a replica's engine runs at once, where it
// tells (llama.cpp does); zero is unknown. While requests are being held, those
// beyond it wait in the router, where they can still go to another replica.
func (s *Scheduler) SetSlots(id ReplicaID, slots int) {
	if r := s.byID[id]; r != nil {
		r.slots = slots
	}
}

// Forget clears what was learned of a replica, after its restart.
func (s *Scheduler) Forget(id ReplicaID) {
	if r := s.byID[id]; r != nil {
		r.cacheSpan, r.pace, r.breather, r.outside = 0, typicalPace, breather{}, outsideLoad{}
		s.empty(r)
		s.picks++ // so that waiting tickets look their prompts up again
	}
}

// Submit queues a ticket. Dispatch returns it once, unless it is cancelled.
func (s *Scheduler) Submit(now time.Duration, t *Ticket) {
	at := seconds(now)
	if t.Caller != s.lastCaller && at-s.lastSubmit < seconds(contentionMemory) {
		s.contendedUntil = at + seconds(contentionMemory)
	}
	s.lastCaller, s.lastSubmit, s.sawStream = t.Caller, at, s.sawStream || t.Stream

	t.Err, t.on, t.yields, t.timed, t.lacksRoom, t.chat = nil, nil, false, false, false, false
	t.submitted, t.deadline = now, seconds(t.Arrived)+s.horizon()
	s.weigh(t)
	s.expirePeers(at)
	if s.recognise(at, t) {
		s.join(at, t)
	} else {
		s.queue.add(at, t)
	}
}

// Cancel withdraws a ticket that Dispatch has not returned, and ignores any other.
func (s *Scheduler) Cancel(t *Ticket) {
	if t.lane != nil {
		s.withdraw(t)
	}
}

// withdraw takes a ticket that will not be bound from where it waits.
func (s *Scheduler) withdraw(t *Ticket) {
	if t.lane.queue.remove(t); t.lacksRoom {
		s.holdPlace(t)
	}
	if t.visit != nil {
		s.sessions.recycle(t.visit)
		t.visit = nil
	}
}

// FirstToken says that a bound ticket's prefill is over.
func (s *Scheduler) FirstToken(now time.Duration, t *Ticket) {
	if t.on != nil && t.Stream {
		t.firstToken = seconds(now)
		s.timePrefill(t.firstToken, t)
	}
}

// Finish releases a bound ticket, however it ended. A second call does nothing.
func (s *Scheduler) Finish(now time.Duration, t *Ticket, usage Usage) {
	if t.on == nil {
		return
	}
	if usage.Whole {
		s.learnFromEnd(seconds(now), t, usage)
	}
	s.unsettle(seconds(now), t, usage)
	t.on.release(seconds(now), t)
	t.on = nil
}

// InFlight counts a replica's bound tickets that are not finished.
func (s *Scheduler) InFlight(id ReplicaID) int {
	if r := s.byID[id]; r != nil {
		return r.inFlight
	}
	return 0
}

// Waiting counts the tickets that wait, for a replica's time or for its memory.
func (s *Scheduler) Waiting() int { return s.queue.count + s.line.count }

// PrefillPerS is a replica's prefill speed in tokens/s on prompts of the usual
// length, or zero while it is unknown.
func (s *Scheduler) PrefillPerS(id ReplicaID) float64 {
	r := s.byID[id]
	if r == nil || s.cost.samples < enoughSamples {
		return s.config.PrefillPerS
	}
	bytes := int(s.cost.meanFresh) + 1
	took := s.cost.seconds(sizeOf(bytes, 0)) * r.pace.slowness
	if took <= 0 {
		return s.config.PrefillPerS
	}
	return float64(bytes) / s.bytesPerToken() / took
}

// RetryAfter is how long a refused client should stay away: as long as the
// queue's oldest request has waited, in whole seconds and at least one.
func (s *Scheduler) RetryAfter(now time.Duration) time.Duration {
	if s.queue.count == 0 {
		return time.Second
	}
	return max(now-s.queue.oldest(), time.Second).Round(time.Second)
}

func seconds(d time.Duration) float64  { return float64(d) / float64(time.Second) }
func duration(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
