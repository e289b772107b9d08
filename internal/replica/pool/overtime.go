package pool

import (
	"context"
	"slices"
	"time"
)

// MaxOvertime is how long past its default timeout a drain waits for answers
// that it would otherwise cut.
const MaxOvertime = time.Hour

const overtimeReportInterval = time.Minute

// DrainOvertime is how long a drain that is given timeout may go on after it. A
// timeout that the operator set, here or for the pool, is kept to.
func (p *Pool) DrainOvertime(timeout time.Duration) time.Duration {
	p.mu.Lock()
	defer p.unlock()
	return p.drainOvertimeLocked(timeout)
}

func (p *Pool) drainOvertimeLocked(timeout time.Duration) time.Duration {
	if timeout != 0 || p.settings.DrainTimeout != 0 {
		return 0
	}
	return MaxOvertime
}

// workOvertime takes off r each request that can go on elsewhere or has stopped
// flowing, and waits until deadline for the others. It adds those that it takes to taken.
func (p *Pool) workOvertime(ctx context.Context, r *replica, deadline time.Duration, taken map[*Lease]bool, progress func(DrainProgress)) {
	shown, shownAt := 0, time.Duration(0)
	for ctx.Err() == nil && p.now() < deadline {
		p.mu.Lock()
		now, kept := p.now(), 0
		for _, l := range r.leases {
			switch {
			case taken[l] || r.lifecycle == LifecycleWanted:
			case p.flowsLocked(now, l) && !p.hasRefugeLocked(l):
				kept++
			default:
				taken[l] = true
				p.deferred = append(p.deferred, func() { l.interrupt(ErrDrainTimeout) })
			}
		}
		p.unlock()
		if kept == 0 {
			return
		}
		if progress != nil && (kept != shown || now-shownAt >= overtimeReportInterval) {
			shown, shownAt = kept, now
			progress(DrainProgress{Replica: r.Name, InFlight: kept, Left: deadline - now, Overtime: true})
		}
		step, cancel := context.WithTimeout(ctx, min(deadline-now, time.Second))
		_ = p.await(step, func() bool { // it looks again either way
			return r.lifecycle == LifecycleWanted || !slices.ContainsFunc(r.leases, func(l *Lease) bool { return !taken[l] })
		})
		cancel()
	}
}

// flowsLocked reports whether a healthy replica is still working on the request.
func (p *Pool) flowsLocked(now time.Duration, l *Lease) bool {
	if r := l.replica; r.gone || r.hung || r.health != HealthPassing || r.stalledAt != 0 {
		return false
	}
	if l.firstToken == 0 || l.request.MayPause { // Its silence proves little.
		return now-max(l.started, l.lastOutput()) < longestSilence
	}
	return now-l.lastOutput() < max(holdTime, p.stallTimeoutLocked(now))
}
