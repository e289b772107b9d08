package fleet

import (
	"context"
	"encoding/json"
)

// Shared is a Fleet that keeps a record of what runs where, which the routers
// of a pool must have in common. Call its methods one at a time, after Synced.
// A nil record leaves the fleet with what it knows.
type Shared interface {
	Fleet
	// Follow reports the replicas as the leader's record has them. The fleet
	// then starts and stops nothing, and must not be given an Apply.
	Follow(record json.RawMessage) error
	// Lead is Follow, after which the fleet acts again until the seat is lost.
	Lead(record json.RawMessage, seat Seat) error
}

// Seat is a router's right to act on the replicas.
type Seat interface {
	// Context ends when the seat is lost, and before the context of Run does.
	Context() context.Context
	// Err is asked before each action.
	Err() error
	// Keep stores the record for the other routers. It fails only if the seat is lost.
	Keep(record json.RawMessage) error
}

// Custodian is a Fleet whose replicas only one process of a router may tend. In the
// others it reports them as that one records them in the state folder, and does
// nothing else. Call its methods one at a time, while Run runs.
type Custodian interface {
	Fleet
	// Take returns once this process has adopted the replicas, or ctx has ended.
	Take(ctx context.Context)
	// Yield returns once it has ceased to act on them.
	Yield()
}
