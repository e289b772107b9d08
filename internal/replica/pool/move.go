package pool

import (
	"cmp"
	"slices"
	"time"
)

const (
	// holdTime is the silence through which a request that cannot move waits for
	// its replica to recover. It waits holdGrace past any excuse for the silence.
	holdTime, holdGrace = 50 * time.Second, 10 * time.Second
	// arrivalSlack allows for the time that output takes to reach the router.
	arrivalSlack = 20 * time.Millisecond
)

// accuseLocked marks the requests that may have stalled r: those that it was
// about to begin when it fell silent at from. Engines pause at a request's
// start, to compile a kernel or to build a grammar. Plain text is not above
// suspicion, since a prompt's length alone can call for a new kernel.
func (p *Pool) accuseLocked(r *replica, from time.Duration) {
	streams, calls := r.workInFlight()
	if slots := p.slotsLocked(r); streams == 0 && slots > 0 && calls+r.outside >= slots {
		return // It may only be full.
	}
	speed := p.patientPrefillLocked()
	stopped := r.stoppedBy(from, speed)
	fresh := func(l *Lease) bool { return l.started <= stopped && !l.request.Resumed && l.unread(from, speed) }
	// The likeliest explanation clears the other requests.
	for _, explains := range []func(*Lease) bool{
		func(l *Lease) bool { return fresh(l) && l.accusedBefore() },
		fresh,
		func(l *Lease) bool { return l.started <= stopped && l.request.Previous.stalled() },
	} {
		suspects := slices.DeleteFunc(slices.Clone(r.leases), func(l *Lease) bool { return !explains(l) })
		for _, l := range suspects {
			l.suspect, l.alone = true, len(suspects) == 1
		}
		if len(suspects) > 0 {
			return
		}
	}
}

// stoppedBy is the latest that r can have stopped, in a silence that began at
// from: when it first missed a token, or else left a challenge unanswered.
func (r *replica) stoppedBy(from time.Duration, prefillSpeed float64) time.Duration {
	stopped, unread := r.challengedAt+prefillOverlap, 0
	for _, l := range slices.SortedFunc(slices.Values(r.leases), func(a, b *Lease) int { return cmp.Compare(a.started, b.started) }) {
		if l.unread(from, prefillSpeed) {
			unread += l.request.Prompt.Bytes
		}
		switch gap := time.Duration(l.longestGap.Load()); {
		case l.opaque():
		case gap > 0:
			stopped = min(stopped, from+2*gap+arrivalSlack)
		case l.firstToken != 0:
			stopped = min(stopped, from+prefillOverlap)
		default: // Its first token was due once the prompts up to its own had been read.
			stopped = min(stopped, max(from, l.started)+prefillOverlap+readingTime(unread, prefillSpeed))
		}
	}
	return stopped
}

// accused reports an attempt that may have stalled its replica.
func (l *Lease) accused() bool { return l.suspect && !l.life.wasFull }

// accusedBefore reports whether an earlier attempt may have stalled a replica,
// and none has given output since.
func (l *Lease) accusedBefore() bool {
	for was := l.request.Previous; was != nil; was = was.request.Previous {
		if was.accused() {
			return true
		} else if was.firstToken != 0 {
			break
		}
	}
	return false
}

// reserveLocked is the replica that no suspect is given to, so that one serves
// on however many suspects there are.
func (p *Pool) reserveLocked() *replica {
	for _, r := range slices.Backward(p.replicas) {
		if r.sound() {
			return r
		}
	}
	return nil
}

// mustLeaveLocked says whether to take a request off its stalled replica now.
// One that would be lost by it stays for a while, since the engine may only be busy.
func (p *Pool) mustLeaveLocked(now time.Duration, l *Lease) bool {
	r := l.replica
	switch {
	case r.overdueAt == 0:
		return l.firstCall() && p.hasRefugeLocked(l)
	case r.hung && r.lifecycle != LifecycleWanted:
		return true
	case r.health != HealthPassing && (r.frozen() || p.hasRefugeLocked(l)):
		return true
	}
	since := max(l.started, r.challengedFor)
	if !l.opaque() && l.firstToken != 0 {
		since = l.lastOutput()
	}
	return now-since >= r.patience(holdTime) && now-r.overdueAt >= holdGrace
}

// hasRefugeLocked reports whether another replica could carry the request on.
func (p *Pool) hasRefugeLocked(l *Lease) bool {
	if l.anchored.Load() || l.suspect && l.accusedBefore() {
		return false
	}
	next := Lease{pool: p, request: Request{Model: l.request.Model, Previous: l, Resumed: l.request.Resumed || l.firstToken != 0}}
	return slices.ContainsFunc(p.replicas, func(r *replica) bool { return r != l.replica && r.sound() && next.fits(r) })
}

// Anchor says whether the answer so far could not be continued elsewhere, and
// would end in an error if it were moved. It takes no lock.
func (l *Lease) Anchor(anchored bool) { l.anchored.Store(anchored) }

// strandedReason is why a request that no serving replica fits is refused.
func (l *Lease) strandedReason() Reason {
	if was := l.request.Previous; was != nil && was.accused() && was.alone {
		return StalledReplica
	}
	return NoOtherReplica
}
