package pool

import (
	"time"

	"muster/internal/base/slo"
)

// How long a seen maximum counts: between one and two of these.
const (
	generationMemory = 24 * time.Hour
	gapMemory        = 10 * time.Minute
)

// learned is what live traffic has shown about the pool's engine.
type learned struct {
	generation recentMax
	gap        recentMax
	// longPrefill is the time to the first output after longPrefillBytes that were not cached.
	longPrefill recentMax
	// prefill holds uncached prompt bytes per second of TTFT. Queueing lowers a value and
	// a cache that muster does not know of raises it, so only a low quantile is used.
	prefill ring[float64]
	// calls is the same for calls that do not stream, whose whole time has to count.
	calls ring[float64]
	// width is the most streams that one replica has been seen to run at once.
	width int
	// slots is how many calls it took to keep a probe waiting on a replica that
	// proved to be well; zero until that happens.
	slots int
	// toldOfHits is set once an answer has counted cached tokens.
	toldOfHits bool
	// vouched has the replicas that the last process found sound, until each has been heard.
	vouched map[string]provedReplica
}

// recentMax is a maximum that forgets.
type recentMax struct {
	current, previous, since time.Duration
}

func (m *recentMax) add(now, memory, value time.Duration) {
	if now-m.since >= memory {
		m.previous, m.current, m.since = m.current, 0, now
	}
	m.current = max(m.current, value)
}

func (m *recentMax) value(now, memory time.Duration) time.Duration {
	switch age := now - m.since; {
	case age >= 2*memory:
		return 0
	case age >= memory:
		return m.current
	default:
		return max(m.current, m.previous)
	}
}

const ringSize = 16

// ring keeps the last ringSize values.
type ring[T ~int64 | ~float64] struct {
	values [ringSize]T
	added  int
}

func (r *ring[T]) add(value T) {
	r.values[r.added%ringSize] = value
	r.added++
}

func (r *ring[T]) len() int { return min(r.added, ringSize) }

func (r *ring[T]) percentile(percent float64) T {
	return slo.Percentile(r.values[:r.len()], percent)
}

// bestOfLast is the least of the last n values, of which there must be n.
func (r *ring[T]) bestOfLast(n int) T {
	best := r.values[(r.added-1)%ringSize]
	for back := 2; back <= n; back++ {
		best = min(best, r.values[(r.added-back)%ringSize])
	}
	return best
}
