// Package share is one router's share of a pool's traffic, as it tells the other routers.
package share

import "time"

// Report is what a router tells the others that serve the same pool. It holds
// counts and hashes, never text.
type Report struct {
	Router string `json:"router"`
	// Serial tells a router's report from its previous one.
	Serial uint64 `json:"serial"`
	// Waiting counts the requests in its queue.
	Waiting  int             `json:"waiting"`
	Replicas []ReplicaReport `json:"replicas"`
	// Line is nil unless sessions wait there for memory.
	Line *Line `json:"line,omitempty"`
	// Passive marks a process that takes no new requests, around a restart. The carrier sets it.
	Passive bool `json:"-"`
	// Age is how old the report is when it is heard; the carrier sets it.
	Age time.Duration `json:"-"`
}

// ReplicaReport is one router's part in one replica's load.
type ReplicaReport struct {
	Name     string `json:"name"`
	InFlight int    `json:"in_flight"`
	// Prefill is the estimated prefill that has yet to be done.
	Prefill float64 `json:"prefill_s"`
	// Prefixes and NewBytes are what was sent since the previous report. They
	// are hints, which may be lost.
	Prefixes []uint32 `json:"prefixes,omitempty"`
	NewBytes int      `json:"new_bytes,omitempty"`
	// Visits are the long prompts that were sent lately, and Running the serials of
	// all that are not yet answered. ShortBytes is the new text of the others.
	Visits  []Visit  `json:"visits,omitempty"`
	Running []uint64 `json:"running,omitempty"`
	// CalledTools are the serials of those answered with a tool call since the previous report.
	CalledTools []uint64 `json:"called_tools,omitempty"`
	ShortBytes  int      `json:"short_bytes,omitempty"`
}

// Line is how many sessions wait for memory at a router, and the first of them.
type Line struct {
	Count    int     `json:"count"`
	Wait     float64 `json:"wait_s"`
	Priority int     `json:"priority,omitempty"`
}

// Visit is one turn of a session, by the hashes of its prompt.
type Visit struct {
	// Serial counts a router's visits.
	Serial     uint64   `json:"serial"`
	Keys       []uint32 `json:"keys"`
	Bytes      int      `json:"bytes"`
	BlockBytes int      `json:"block_bytes"`
	Tokens     int      `json:"tokens"`
	// Tail is the hash of the block at TailAt, and Hint that of the client's name for the session.
	Tail   uint64 `json:"tail"`
	TailAt int    `json:"tail_at"`
	Hint   uint64 `json:"hint,omitempty"`
	// Turns counts the session's earlier turns, and Inherited the keys shared with the
	// last of them. Follows says that this is the next turn, and not a fork.
	Turns     int  `json:"turns,omitempty"`
	Inherited int  `json:"inherited,omitempty"`
	Follows   bool `json:"follows,omitempty"`
	// Stay is how long the session has had its place in a cache.
	Stay float64 `json:"stay_s,omitempty"`
}

// InFlightOn counts the router's requests on a replica.
func (r Report) InFlightOn(replica string) int {
	for _, part := range r.Replicas {
		if part.Name == replica {
			return part.InFlight
		}
	}
	return 0
}
