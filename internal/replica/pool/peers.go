package pool

import "muster/internal/replica/schedule"

// Report describes this router's load for the others that serve the pool.
func (p *Pool) Report(router string) schedule.Report {
	p.mu.Lock()
	defer p.unlock()
	return p.scheduler.Report(p.now(), router, func(id schedule.ReplicaID) string { return p.byID[id].Name })
}

// Hear takes the other routers' latest reports, after a Report of its own. What
// it hears goes stale by itself.
func (p *Pool) Hear(reports []schedule.Report) {
	p.mu.Lock()
	defer p.unlock()
	now := p.now()
	p.scheduler.Hear(now, reports)
	p.dispatchLocked(now)
}
