package pool

import "time"

// maxPendingEvents bounds the events that wait for Notify; more are dropped,
// though still counted in Counts.
const maxPendingEvents = 1024

// EventKind names a change of a replica's health.
type EventKind string

// The changes that Notify hears.
const (
	EventWarmed   EventKind = "warmed"   // passed its warm-up for the first time
	EventEjected  EventKind = "ejected"  // left the rotation
	EventReturned EventKind = "returned" // passed again after an ejection
	EventExited   EventKind = "exited"   // its process ended undrained
	EventHung     EventKind = "hung"     // has stayed silent for so long that only a restart will help
	EventDrifted  EventKind = "drifted"  // differs from its pool, and is kept out
)

// Event is one change of a replica's health, with its evidence.
type Event struct {
	Time     time.Time `json:"time"`
	Replica  string    `json:"replica"`
	Kind     EventKind `json:"kind"`
	Evidence string    `json:"evidence"`
}

func (p *Pool) emitLocked(r *replica, kind EventKind, evidence string) {
	select {
	case p.events <- Event{Time: time.Now(), Replica: r.Name, Kind: kind, Evidence: evidence}:
	default:
	}
}

func (p *Pool) deliver(event Event) {
	if p.notify != nil {
		p.notify(event)
	}
}
