package pool

import (
	"math"
	"time"

	"muster/internal/base/unit"
	"muster/internal/replica/engine"
	"muster/internal/replica/schedule"
)

const (
	// CallPatience is how long a call that does not stream may wait for memory. It can
	// be sent no keep-alive, and Node's fetch gives up after 300 s without a header.
	CallPatience = 280 * time.Second
	// hitMemory is the age at which an engine's hits and misses count for 1/e.
	hitMemory = 2 * time.Minute
)

// Cache is the KV cache of one replica, or of all that serve.
type Cache struct {
	// Room is what it is taken to hold, or zero while that is not known. Used is the
	// part that a new session may not take.
	Room int `json:"room_tokens"`
	Used int `json:"used_tokens"`
	// Resident counts the sessions whose place in it is being kept, whichever router sent them.
	Resident int `json:"sessions_resident"`
	// HitShare is the share of recent prompts' tokens that were found in it. It is nil
	// with no such prompt, and for a replica whose engine does not count them.
	HitShare *float64 `json:"hit_share"`
}

// Caches is a pool's caches together, and who waits for them.
type Caches struct {
	Cache
	// HitsEstimated says that no engine counts hits, so that HitShare is the router's guess.
	HitsEstimated bool `json:"hits_estimated,omitempty"`
	// Waiting counts the sessions that wait for room, the first of them for LongestWait.
	Waiting     int          `json:"sessions_waiting"`
	LongestWait unit.Seconds `json:"longest_wait_s"`
	// ShortOf is what the requests that wait lack, if anything.
	ShortOf schedule.Shortage `json:"short_of,omitempty"`
}

// hits follows an engine's own counters. They are the only count that vLLM gives
// by default, and they include what other routers sent. Guarded by Pool.mu.
type hits struct {
	last           engine.Load
	at             time.Duration
	prompt, cached float64
}

func (h *hits) note(now time.Duration, load engine.Load) {
	h.prompt, h.cached = h.recent(now)
	if h.at != 0 && load.PromptTokens >= h.last.PromptTokens && load.CachedTokens >= h.last.CachedTokens { // or it has restarted
		h.prompt += float64(load.PromptTokens - h.last.PromptTokens)
		h.cached += float64(load.CachedTokens - h.last.CachedTokens)
	}
	h.last, h.at = load, now
}

func (h *hits) recent(now time.Duration) (prompt, cached float64) {
	left := math.Exp(-float64(now-h.at) / float64(hitMemory))
	return h.prompt * left, h.cached * left
}

func hitShare(prompt, cached float64) *float64 {
	const leastTokens = 100 // more than the pool's own probes come to
	if prompt < leastTokens {
		return nil
	}
	return new(min(cached/prompt, 1))
}

// describeCachesLocked fills in the caches of a status that lists p.replicas.
func (p *Pool) describeCachesLocked(now time.Duration, s *Status) {
	memory := p.scheduler.Memory(now)
	s.Caches = Caches{Cache: Cache{Resident: memory.Resident}, Waiting: memory.Waiting, LongestWait: unit.Seconds(memory.LongestWait), ShortOf: memory.Short}
	byID := make(map[schedule.ReplicaID]schedule.ReplicaMemory, len(memory.Replicas))
	for _, m := range memory.Replicas {
		byID[m.ID] = m
	}
	var prompts, found float64
	counted := false
	for i, r := range p.replicas {
		m := byID[r.id]
		prompt, cached := r.hits.recent(now)
		s.Replicas[i].Cache = Cache{Room: m.Room, Used: m.Used, Resident: m.Resident, HitShare: hitShare(prompt, cached)}
		if prompts, found, counted = prompts+prompt, found+cached, counted || r.hits.last.PromptTokens > 0; r.routable {
			s.Caches.Room, s.Caches.Used = s.Caches.Room+m.Room, s.Caches.Used+m.Used
		}
	}
	if counted {
		s.Caches.HitShare = hitShare(prompts, found)
	} else if memory.PromptTokens > 0 {
		s.Caches.HitShare, s.Caches.HitsEstimated = &memory.HitShare, !p.learned.toldOfHits
	}
}

// tellLimitsLocked gives the scheduler what a replica has said of its size.
func (p *Pool) tellLimitsLocked(r *replica) {
	p.scheduler.SetSlots(r.id, r.identity.Slots)
	p.scheduler.SetRoom(r.id, r.identity.KVTokens)
}
