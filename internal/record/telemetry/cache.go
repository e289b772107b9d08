package telemetry

import (
	"cmp"
	"math"
)

// CacheState is the KV cache of a replica or of a pool, in tokens. Room is zero,
// and HitShare nil, if it is not known.
type CacheState struct {
	Room, Used, Resident int
	HitShare             *float64
}

func (s series) caches(p PoolState) {
	s.gauge("sessions_resident", "Sessions that are cached and were active in the last five minutes, whichever router sent them.", float64(p.Cache.Resident))
	s.gauge("sessions_waiting", "Sessions that wait for room in a cache, at any router.", float64(p.SessionsWaiting))
	s.gauge("session_wait_seconds", "How long the first session that waits in this router has waited.", p.LongestSessionWait.Seconds())
	for _, resource := range []string{"memory", "compute"} {
		s.with("resource", resource).answer("short_of", "1 if requests wait for lack of this resource, KV memory or compute; 0 if not.", new(p.ShortOf == resource))
	}
	s.gauge("cache_hit_ratio", "Share of recent prompts' tokens that were cached, by the engines' counts or else estimated; NaN if there were none.", *cmp.Or(p.Cache.HitShare, new(math.NaN())))
	for _, r := range p.Replicas {
		s := s.with("replica", r.Name)
		s.gauge("replica_sessions", "Sessions resident on the replica.", float64(r.Cache.Resident))
		if r.Cache.Room > 0 {
			s.gauge("kv_room_tokens", "Tokens that the replica's cache is taken to hold; absent if that is not known.", float64(r.Cache.Room))
			s.gauge("kv_used_tokens", "Tokens of that room which a new session may not take.", float64(r.Cache.Used))
		}
	}
}
