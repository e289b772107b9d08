package schedule

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// laneKey names a lane. Urgent tickets share one, ahead of all others.
type laneKey struct {
	caller   string
	priority int
}

var urgentLane = laneKey{priority: math.MaxInt}

// lane is one caller's waiting tickets at one priority, in order of arrival.
type lane struct {
	laneKey
	queue   *queue
	tickets []*Ticket
	bytes   int64
	// served is the work that the lane was given, on the queue's clock.
	served float64
	// lastTurn is when it was last given any, or began to wait.
	lastTurn float64
	// moved is when, in the line for memory, its first ticket was last let in.
	moved float64
	// changes counts the tickets that came or went since the triage at planned.
	changes int
	planned float64
	// stuck says that no replica would take any of its tickets in this Dispatch.
	stuck bool
}

// queue holds waiting tickets. Lanes of one priority share the replicas
// equally, by start-time fair queueing.
type queue struct {
	lanes []*lane // those with tickets
	byKey map[laneKey]*lane
	spare []*lane
	count int
	since float64 // when it was last empty
	bytes int64
	// clock is what a lane has been served in a fair share. A new one starts there,
	// so that a caller can neither save up turns nor wait behind old ones.
	clock float64
}

func (q *queue) add(now float64, t *Ticket) {
	key := laneKey{t.Caller, min(t.Priority, urgentLane.priority-1)}
	if t.urgent() {
		key = urgentLane
	}
	l := q.byKey[key]
	if l == nil {
		if n := len(q.spare); n > 0 {
			l, q.spare = q.spare[n-1], q.spare[:n-1]
		} else {
			l = &lane{}
		}
		*l = lane{laneKey: key, queue: q, tickets: l.tickets, served: q.clock, lastTurn: now}
		q.byKey[key], q.lanes = l, append(q.lanes, l)
	}
	if q.count == 0 {
		q.since = now
	}
	t.lane, l.tickets = l, append(l.tickets, t)
	q.account(l, 1, t.BodyBytes)
}

func (q *queue) remove(t *Ticket) {
	const spareLanes = 16
	l := t.lane
	i := slices.Index(l.tickets, t)
	t.lane, l.tickets = nil, slices.Delete(l.tickets, i, i+1)
	q.account(l, -1, -t.BodyBytes)
	if len(l.tickets) == 0 {
		delete(q.byKey, l.laneKey)
		i = slices.Index(q.lanes, l)
		q.lanes = slices.Delete(q.lanes, i, i+1)
		if len(q.spare) < spareLanes {
			q.spare = append(q.spare, l)
		}
	}
}

func (q *queue) account(l *lane, count, bytes int) {
	q.count += count
	q.bytes += int64(bytes)
	l.bytes += int64(bytes)
	l.changes++
}

// serve charges a lane for the work that it was just given.
func (q *queue) serve(now float64, l *lane, work float64) {
	start := max(l.served, q.clock-work)
	l.served, l.lastTurn = start+work, now
	q.clock = max(q.clock+work/float64(len(q.lanes)), start)
}

// next returns the lane whose turn it is, or nil. Priority is strict, except
// that a lane with no turn since starvedSince gets one.
func (q *queue) next(starvedSince float64) *lane {
	rank := func(l *lane) int {
		if l.lastTurn <= starvedSince {
			return max(l.priority, urgentLane.priority-1)
		}
		return l.priority
	}
	var best *lane
	for _, l := range q.lanes {
		if !l.stuck && (best == nil || cmp.Or(cmp.Compare(rank(best), rank(l)), cmp.Compare(l.served, best.served)) < 0) {
			best = l
		}
	}
	return best
}

// surplus returns the ticket to refuse while the queue is past a bound, or nil:
// the newest of the lane that takes most room at the lowest priority. So a flood
// fills the queue only until another caller needs the room.
func (q *queue) surplus(maxCount int, maxBytes int64) *Ticket {
	count, bytes := q.count, q.bytes
	if count <= maxCount && bytes <= maxBytes {
		return nil
	}
	// Urgent tickets were admitted before, and take no room from those waiting.
	if urgent := q.byKey[urgentLane]; urgent != nil {
		if count, bytes = count-len(urgent.tickets), bytes-urgent.bytes; count <= maxCount && bytes <= maxBytes {
			return nil
		}
	}
	room := func(l *lane) int64 {
		if count > maxCount {
			return int64(len(l.tickets))
		}
		return l.bytes
	}
	var worst *lane
	for _, l := range q.lanes {
		if l.laneKey != urgentLane && (worst == nil || cmp.Or(cmp.Compare(l.priority, worst.priority), cmp.Compare(room(worst), room(l))) <= 0) {
			worst = l
		}
	}
	return worst.tickets[len(worst.tickets)-1]
}

// oldest is when the longest-waiting ticket was submitted.
func (q *queue) oldest() time.Duration {
	at := time.Duration(math.MaxInt64)
	for _, l := range q.lanes {
		at = min(at, l.tickets[0].submitted)
	}
	return at
}
