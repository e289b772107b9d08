package drill

import (
	"errors"
	"fmt"
	"sync"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
)

const (
	// Real attainment is judged over the latest realWindow requests, after every
	// realStep of them.
	realWindow = 200
	realStep   = 10
)

var errSuffering = errors.New("real traffic suffered")

// RealTraffic follows the pool's real requests during a drill, and stops the
// drill if they suffer. It is safe for concurrent use.
type RealTraffic struct {
	// Rate is the real arrivals a second, now.
	Rate func() float64

	mu           sync.Mutex
	target       slo.Target
	limits       Limits
	stop         func(error)
	seen, broken int
	latest       []slo.Sample
}

func (r *RealTraffic) guard(target slo.Target, limits Limits, stop func(error)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target, r.limits, r.stop = target, limits, stop
}

// Observe takes a real request that has ended. Leave out those that failed
// through their client's fault.
func (r *RealTraffic) Observe(s slo.Sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stop == nil {
		return
	}
	if s.Outcome != slo.Whole {
		r.countBroken(1)
	}
	r.add(s)
}

func (r *RealTraffic) add(s slo.Sample) {
	r.seen++
	r.latest = append(r.latest[max(len(r.latest)+1-realWindow, 0):], s)
	if r.broken <= r.limits.MaxFailed && r.seen%realStep == 0 {
		if a := r.target.Attain(r.latest); clearlyUnder(a, r.limits.MinAttainment) {
			r.stop(fmt.Errorf("%w: %s of the last %d real requests met the target", errSuffering, percent(a.Share()), a.Requests))
		}
	}
}

// Elsewhere takes counts of real requests that ended at another router: those
// that met the target, those that missed it, and how many of the latter got no
// whole answer.
func (r *RealTraffic) Elsewhere(met, missed, broken int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stop == nil {
		return
	}
	if broken > 0 {
		r.countBroken(broken)
	}
	// Their order is not known, so the misses are spread evenly.
	all := met + missed
	for i := range min(all, realWindow) {
		s := slo.Sample{Outcome: slo.Whole}
		if (i+1)*missed/all > i*missed/all {
			s.Outcome = slo.Failed
		}
		r.add(s)
	}
}

func (r *RealTraffic) countBroken(count int) {
	if r.broken += count; r.broken > r.limits.MaxFailed {
		r.stop(fmt.Errorf("%w: %s got no whole answer", errSuffering, unit.Count(r.broken, "real request")))
	}
}

func (r *RealTraffic) present() bool {
	r.mu.Lock()
	seen := r.seen
	r.mu.Unlock()
	return seen > 0 || r.Rate() > 0
}
