package pool

import (
	"context"
	"slices"
	"time"
)

const (
	// maxFailures is how many failed attempts end a request. Refused connections
	// and moves off a draining replica are not failures.
	maxFailures = 4
	// maxAttempts bounds the attempts of every kind.
	maxAttempts = 32
	// maxDeaths keeps a request that crashes engines from taking the whole pool.
	maxDeaths = 2
	// verdictWait bounds the wait to learn whether a replica died.
	verdictWait = time.Second

	maxRetryTokens        = 100
	retryTokensPerRequest = 0.2
	retryTokensPerSecond  = 1
)

// retryBudget keeps retries after a request's first to a fifth of the traffic,
// so that a sick pool is not sent every request several times.
type retryBudget struct {
	tokens   float64
	refilled time.Duration
}

func (b *retryBudget) earn() { b.tokens = min(b.tokens+retryTokensPerRequest, maxRetryTokens) }

func (b *retryBudget) spend(now time.Duration) bool {
	b.tokens = min(b.tokens+(now-b.refilled).Seconds()*retryTokensPerSecond, maxRetryTokens)
	b.refilled = now
	if b.tokens < 1 {
		return false
	}
	b.tokens--
	return true
}

// history sums up a request's released attempts.
type history struct {
	attempts, failures, deaths int
	// undecided counts cuts whose replica has not been probed since.
	undecided int
}

// undecidedLocked reports a cut that may yet prove to have been a death.
func (l *Lease) undecidedLocked() bool {
	return l.ending == Cut && !l.life.died && l.life.checkedAt <= l.released
}

func historyLocked(last *Lease) (h history) {
	for l := last; l != nil; l = l.request.Previous {
		h.attempts++
		if l.ending.failure() {
			h.failures++
		}
		if l.ending == Cut && l.life.died && (!l.stalled() || l.accused()) {
			h.deaths++
		}
		if l.undecidedLocked() {
			h.undecided++
		}
	}
	return h
}

func (p *Pool) admitRetryLocked(now time.Duration, l *Lease) Reason {
	was := l.request.Previous
	switch h := historyLocked(was); {
	case h.deaths >= maxDeaths:
		return KilledReplicas
	case h.failures >= maxFailures || h.attempts >= maxAttempts:
		return TooManyAttempts
	case !p.worthWaitingLocked(l):
		return l.strandedReason()
	case h.failures > 1 && was.ending.failure() && !p.retries.spend(now):
		return NoRetryBudget
	}
	return ""
}

// worthWaitingLocked reports whether a replica fits the retry now, or may soon.
// An engine's error is better passed on at once than held for a replica that is
// not serving.
func (p *Pool) worthWaitingLocked(l *Lease) bool {
	if p.anyServingFitsLocked(l) {
		return true
	}
	was := l.request.Previous
	if was.ending == Failed || was.ending == Busy {
		return false
	}
	comesBack := was.ending == Unreachable || was.ending == Cut && was.life.died || was.undecidedLocked()
	// One that is hung is drained only to be restarted.
	return comesBack && (was.replica.lifecycle == LifecycleWanted || was.stalled()) || slices.ContainsFunc(p.replicas, func(r *replica) bool {
		return r.lifecycle == LifecycleWanted && r.health == HealthWarming && l.fits(r)
	})
}

// awaitVerdict holds a request that has been cut twice until probes show whether
// those were deaths or only broken connections. No other retry waits.
func (p *Pool) awaitVerdict(ctx context.Context, was *Lease) {
	if was.ending != Cut || was.request.Previous == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, verdictWait)
	defer cancel()
	// Without a verdict in time, the request gets the benefit of the doubt.
	_ = p.await(ctx, func() bool {
		h := historyLocked(was)
		return h.deaths >= maxDeaths || h.deaths+h.undecided < maxDeaths
	})
}
