package schedule

import "time"

// MaxMemoryWait is the longest that a ticket waits for memory, unless
// Config.MaxWait is longer. It is under the ten minutes at which SDKs give up.
const MaxMemoryWait = 590 * time.Second

// Shortage is what a pool lacks for the requests that wait.
type Shortage string

// The empty Shortage means that nothing is short.
const (
	// ShortOfMemory means that sessions wait because the caches are full of others.
	ShortOfMemory Shortage = "memory"
	// ShortOfCompute means that requests wait because every replica is busy.
	ShortOfCompute Shortage = "compute"
)

// Memory is what the scheduler knows of sessions and of the replicas' caches.
type Memory struct {
	// Resident counts the sessions whose place in a cache is being kept,
	// whichever router sent them. Waiting counts those that wait here for one.
	Resident, Waiting int
	// LongestWait is how long the first of those has waited.
	LongestWait time.Duration
	// PromptTokens and CachedTokens are totals over all whole answers. The second
	// is the engines' own count where they give one, and otherwise an estimate.
	PromptTokens, CachedTokens int64
	// HitShare is the share of recent prompts' tokens that were cached. It means
	// nothing while PromptTokens is zero.
	HitShare float64
	Short    Shortage
	Replicas []ReplicaMemory
}

// ReplicaMemory is one replica's cache, in tokens.
type ReplicaMemory struct {
	ID ReplicaID
	// Room is what the cache is taken to hold, or zero while that is unknown.
	// Reported is what SetRoom said. They differ once hits and misses show otherwise.
	Room, Reported int
	// Used is the part of Room that a new session may not take.
	Used     int
	Resident int
}

// SetRoom says how many tokens a replica's KV cache holds, where its engine
// tells; zero is unknown. Hits and misses correct it.
func (s *Scheduler) SetRoom(id ReplicaID, tokens int) {
	if r := s.byID[id]; r != nil {
		r.reportedRoom = tokens
	}
}

// Memory describes sessions and caches as they are now. It needs no Dispatch after it.
func (s *Scheduler) Memory(now time.Duration) Memory {
	var m Memory
	for _, r := range s.replicas {
		m.Replicas = append(m.Replicas, ReplicaMemory{ID: r.id, Room: r.reportedRoom, Reported: r.reportedRoom})
	}
	if s.queue.count > 0 && now-s.oldest() > duration(s.horizon()/2) {
		m.Short = ShortOfCompute
	}
	return m
}
