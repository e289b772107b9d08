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
