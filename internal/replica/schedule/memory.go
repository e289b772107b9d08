package schedule

import (
	"slices"
	"time"
)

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
	// Resident counts the sessions that are in a cache and were active in the last five
	// minutes, whichever router sent them. Waiting counts those that wait here for room.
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

// hits counts prompt tokens, and those that came from a cache.
type hits struct {
	prompt, cached             int64
	recentPrompt, recentCached average
}

func (h *hits) add(prompt, cached float64) {
	h.prompt, h.cached = h.prompt+int64(prompt), h.cached+int64(cached)
	h.recentPrompt.add(prompt)
	h.recentCached.add(cached)
}

// Memory describes sessions and caches as they are now. It needs no Dispatch after it.
func (s *Scheduler) Memory(now time.Duration) Memory {
	at := seconds(now)
	m := Memory{
		Waiting: s.line.count, PromptTokens: s.hits.prompt, CachedTokens: s.hits.cached,
		HitShare: s.hits.recentCached.value / max(s.hits.recentPrompt.value, 1),
	}
	s.setKeep(at)
	for _, r := range s.replicas {
		part := ReplicaMemory{
			ID: r.id, Room: int(r.cache.tokens), Reported: r.cache.reported,
			Used: int(min(s.used(at, r), r.cache.limit())), Resident: s.resident(at, r),
		}
		m.Resident, m.Replicas = m.Resident+part.Resident, append(m.Replicas, part)
	}
	if s.line.count > 0 {
		if m.LongestWait = now - s.line.oldest(); s.routable > 0 {
			m.Short = ShortOfMemory
		}
	} else if s.queue.count > 0 && now-s.queue.oldest() > duration(s.horizon()/2) {
		m.Short = ShortOfCompute
	}
	return m
}

// resident counts the sessions that are wholly in a replica's cache and may come back to it.
func (s *Scheduler) resident(now float64, r *replica) (n int) {
	const recent = 300 // seconds
	depth := 0.0
	for _, v := range slices.Backward(r.cache.visits) {
		depth += v.after + v.owned()
		isSession := v.turns > 0 || s.pauses[v.kind()].returning
		if isSession && !v.left && (v.running || depth <= r.cache.limit() && now-v.ended < recent) {
			n++
		}
	}
	return n
}
