package autoscale

import (
	"sync"
	"time"
)

// meter counts arrivals by the second, for a little more than the longest window.
type meter struct {
	started time.Time

	mu      sync.Mutex
	seconds [64]struct{ second, count int64 }
}

func (m *meter) second(now time.Time) int64 { return int64(now.Sub(m.started) / time.Second) }

func (m *meter) add(now time.Time) {
	second := m.second(now)
	m.mu.Lock()
	defer m.mu.Unlock()
	slot := &m.seconds[second%int64(len(m.seconds))]
	if slot.second != second {
		slot.second, slot.count = second, 0
	}
	slot.count++
}

// rate is the mean over the last whole seconds. It is unknown until the meter
// has run for a window.
func (m *meter) rate(now time.Time, window time.Duration) (perSecond float64, known bool) {
	end := m.second(now)
	start := end - int64(window/time.Second)
	m.mu.Lock()
	defer m.mu.Unlock()
	var count int64
	for _, slot := range m.seconds {
		if slot.second >= start && slot.second < end {
			count += slot.count
		}
	}
	return float64(count) / window.Seconds(), start >= 0
}
