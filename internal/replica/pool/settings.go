package pool

import (
	"cmp"
	"time"

	"muster/internal/replica/schedule"
)

const (
	// MinDrainTimeout is the least that the default drain timeout can be.
	MinDrainTimeout = 60 * time.Second
	// MinStallTimeout is the least silence for which a replica is ever pulled.
	MinStallTimeout = 5 * time.Second
	// DefaultNoReplicaWait covers a quick restart, yet fails long before a
	// client's own timeout when the pool is really down.
	DefaultNoReplicaWait = 5 * time.Second
	// maxLearnedDrainTimeout keeps one endless answer from setting the default.
	maxLearnedDrainTimeout = time.Hour
)

// Settings is what the operator and the measurement say about a pool. The zero
// value works.
type Settings struct {
	Schedule schedule.Config
	// LongestGeneration and LongestGap (between two tokens) are as measured.
	// Live traffic can raise them.
	LongestGeneration, LongestGap time.Duration
	// DrainTimeout is zero for twice the longest generation, at least MinDrainTimeout.
	DrainTimeout time.Duration
	// StallTimeout is zero for twice the longest gap, at least MinStallTimeout.
	// Time for the prefill in flight is added to either.
	StallTimeout time.Duration
	// Startup is how long a replica took to start when it was measured.
	Startup time.Duration
	// NoReplicaWait is how long a request waits while no replica could take it.
	// Zero means DefaultNoReplicaWait.
	NoReplicaWait time.Duration
	// NoContinuation ends every cut stream with an error event.
	NoContinuation bool
	// Accepted lists fingerprints that may serve although they differ from the pool's.
	Accepted []string
}

// DrainTimeout is how long a drain now waits for requests in flight.
func (p *Pool) DrainTimeout() time.Duration {
	p.mu.Lock()
	defer p.unlock()
	return p.drainTimeoutLocked(p.now())
}

func (p *Pool) drainTimeoutLocked(now time.Duration) time.Duration {
	return cmp.Or(p.settings.DrainTimeout, max(MinDrainTimeout, 2*p.longestGenerationLocked(now)))
}

func (p *Pool) longestGenerationLocked(now time.Duration) time.Duration {
	seen := min(p.learned.generation.value(now, generationMemory), maxLearnedDrainTimeout/2)
	return max(p.settings.LongestGeneration, seen)
}

func (p *Pool) stallTimeoutLocked(now time.Duration) time.Duration {
	gap := max(p.settings.LongestGap, p.learned.gap.value(now, gapMemory))
	return max(MinStallTimeout, cmp.Or(p.settings.StallTimeout, 2*gap))
}
