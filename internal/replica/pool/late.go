package pool

import (
	"time"

	"muster/internal/base/slo"
)

// Late counts the real requests, waiting or in flight, that have already missed the target.
func (p *Pool) Late(target slo.Target) (late int64) {
	p.mu.Lock()
	defer p.unlock()
	wall, now := time.Now(), p.now()
	count := func(l *Lease) {
		silent := time.Duration(-1)
		switch {
		case l.request.Synthetic:
			return
		case !l.request.Stream: // Its client sees nothing until the end.
		case l.firstToken != 0 && !l.request.MayPause && !l.delivering.Load():
			silent = max(now-l.lastOutput(), 0)
		case l.firstToken != 0 || l.request.Resumed:
			silent = 0
		}
		if target.Overdue(wall.Sub(l.request.Arrived), silent) {
			late++
		}
	}
	for _, l := range p.waiting {
		count(l)
	}
	for _, r := range p.replicas {
		for _, l := range r.leases {
			count(l)
		}
	}
	return late
}
