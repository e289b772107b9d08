package serve

import (
	"fmt"
	"sync"
	"time"

	"muster/internal/record/store"
	"muster/internal/replica/pool"
)

// A replica gets at most healthBurst entries in healthWindow. The changes after
// those are summed up in one entry when the window ends.
const (
	healthBurst  = 8
	healthWindow = 10 * time.Minute
)

// healthLog writes a pool's changes of health in the thread, without letting a
// flapping replica flood it.
type healthLog struct {
	pool   string
	record func(store.Entry)

	mu      sync.Mutex
	windows map[string]*flaps // by replica
}

type flaps struct {
	since   time.Time
	changes int
	last    pool.Event
}

func newHealthLog(poolName string, record func(store.Entry)) *healthLog {
	return &healthLog{pool: poolName, record: record, windows: map[string]*flaps{}}
}

func (h *healthLog) note(event pool.Event) {
	h.sumUp(event.Time)
	h.mu.Lock()
	defer h.mu.Unlock()
	window := h.windows[event.Replica]
	if window == nil {
		window = &flaps{since: event.Time}
		h.windows[event.Replica] = window
	}
	window.changes, window.last = window.changes+1, event
	switch {
	case window.changes < healthBurst:
		h.write(event, headline(event)+".")
	case window.changes == healthBurst:
		h.write(event, fmt.Sprintf("%s. It is flapping: further changes until %s get one entry between them.",
			headline(event), window.since.Add(healthWindow).UTC().Format("15:04 UTC")))
	}
}

// sumUp closes the windows that have ended by now.
func (h *healthLog) sumUp(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, window := range h.windows {
		if now.Sub(window.since) < healthWindow {
			continue
		}
		if unwritten := window.changes - healthBurst; unwritten > 0 {
			h.write(window.last, fmt.Sprintf("%s's health changed %d more times. In the end, %s.", name, unwritten, headline(window.last)))
		}
		delete(h.windows, name)
	}
}

func (h *healthLog) write(event pool.Event, summary string) {
	h.record(store.Entry{
		Pool: h.pool, Kind: store.KindHealth, Actor: store.Muster,
		Why: event.Evidence, Summary: summary, Data: store.Encode(event),
	})
}

var eventPhrases = map[pool.EventKind]string{
	pool.EventWarmed:   "is serving",
	pool.EventEjected:  "left the rotation",
	pool.EventReturned: "is back in rotation",
	pool.EventExited:   "ended",
	pool.EventHung:     "is hung",
	pool.EventDrifted:  "is kept out",
}

func headline(event pool.Event) string { return event.Replica + " " + eventPhrases[event.Kind] }
