package engine

import "time"

const (
	// fullScrapes is how many scrapes in which requests ended must find the
	// same number running, with others waiting and room in the cache.
	fullScrapes = 6
	roomyCache  = 0.7
	// slotsKept bounds the harm of a wrong count, which the router would keep
	// the engine from ever exceeding.
	slotsKept = 10 * time.Minute
)

// slotWatch learns how many requests an engine runs at once from its load, for
// one that does not say. A long prefill also makes requests wait, but then the
// number running does not hold steady at its highest while requests come and go.
type slotWatch struct {
	most, scrapes int
	finished      float64
	until         time.Time
}

func (w *slotWatch) note(load Load, finished float64) {
	switch {
	case load.Running > w.most || finished < w.finished: // or it has restarted
		*w = slotWatch{most: load.Running}
	case load.Waiting == 0 || load.KV > roomyCache:
	case load.Running < w.most:
		w.scrapes = max(w.scrapes-1, 0) // A scrape may fall between one's end and the next one's start.
	case finished > w.finished:
		if w.scrapes++; w.scrapes >= fullScrapes {
			w.scrapes, w.until = 0, time.Now().Add(slotsKept)
		}
	}
	w.finished = finished
}

// shownSlots is zero until the engine has been seen full.
func (c *Client) shownSlots() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().After(c.slots.until) {
		return 0
	}
	return c.slots.most
}
