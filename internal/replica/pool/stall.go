package pool

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"muster/internal/base/unit"
)

// ErrStalled interrupts the requests of a replica that has gone silent.
var ErrStalled = errors.New("the replica stopped making progress")

const (
	// A stalled replica is hung after startsToHung times its start-up time,
	// within these bounds: the more a restart costs, the longer a pause may be.
	startsToHung             = 4
	minHungTime, maxHungTime = 30 * time.Second, 30 * time.Minute
	// assumedStartup is for a process that was running before muster was.
	assumedStartup = 150 * time.Second
	// busyFactor lengthens the waits for a replica that uses the CPU. It may be
	// compiling a kernel, but a hung engine often spins too.
	busyFactor = 3
	// promptAnswer is how soon an engine that is merely free answers one token.
	promptAnswer = time.Second
	// loneStallFactor is how many stall limits one stream may wait while others
	// flow. An engine short of memory pauses some streams for a while on purpose.
	loneStallFactor = 12
)

// silence follows a replica that has work and shows nothing for it. Halfway to
// its limit, unless a stream is waiting for its next token, the replica is
// challenged to generate one, which tells a hung engine from calls that do not
// stream and from clients that do not read.
// Guarded by Pool.mu.
type silence struct {
	// quietFrom is when the replica last had an excuse: it was idle, or it
	// answered a challenge.
	quietFrom time.Duration
	// challenged keeps the silence running until output comes, even if every
	// client gives up meanwhile.
	challenged    bool
	challengedAt  time.Duration
	challengedFor time.Duration // the start of the silence that was challenged
	// stalledAt is when its requests began to move, and overdueAt when its last
	// excuse ran out. They differ if calls have waited too long for an excuse.
	stalledAt, overdueAt time.Duration
	// takenCalls is the number of calls that were taken away at takenAt, with no
	// stream as a witness.
	takenCalls int
	takenAt    time.Duration
	hung       bool
	// probeSilent says that the health probe gets no answer either.
	probeSilent bool
	// busy says that its processes have been using the CPU.
	busy bool
}

func (r *replica) lastOutput() time.Duration {
	return max(r.quietFrom, time.Duration(r.progress.Load()))
}

// sound reports whether r serves, and is not kept only for want of another.
func (r *replica) sound() bool { return r.routable && r.stalledAt == 0 }

func (p *Pool) judgeSilenceLocked(now time.Duration, r *replica) {
	if r.gone || r.health == HealthWarming {
		return
	}
	from := r.lastOutput()
	if r.challenged && from > r.challengedFor {
		p.endSilenceLocked(now, r, from)
	}
	base := p.stallTimeoutLocked(now)
	if !r.challenged {
		if now-from < base/2 || len(r.leases) == 0 {
			return
		}
		r.challenged, r.challengedAt, r.challengedFor = true, now, from
	}
	// A stream whose next token is due is evidence enough: an engine that
	// serves newcomers and not its streams is no less stalled.
	if streams, _ := r.workInFlight(); streams == 0 && r.health == HealthPassing {
		signal(r.challenge)
	}
	if r.overdueAt == 0 && now-from >= base && now-from >= p.silenceLimitLocked(now, r, from, base) {
		r.overdueAt = now
	}
	if r.stalledAt == 0 && (r.overdueAt != 0 || p.callsWaitTooLongLocked(now, r, from, base)) {
		r.stalledAt = now
		p.accuseLocked(r, from)
	}
	if r.stalledAt != 0 {
		p.followStallLocked(now, r)
	}
}

// followStallLocked pulls a stalled replica, moves the requests that may move,
// and says when it has stayed hung.
func (p *Pool) followStallLocked(now time.Duration, r *replica) {
	evidence := fmt.Sprintf("no output for %v with %s in flight", unit.Seconds(now-r.lastOutput()), unit.Count(len(r.leases), "request"))
	if !p.suspectLocked(now, r, evidence) {
		r.reason = evidence + "; kept because no other replica is serving"
	}
	if !r.hung && r.overdueAt != 0 && now-r.overdueAt >= p.hungTimeLocked(r) {
		r.hung = true
		p.emitLocked(r, EventHung, evidence)
		p.announceLocked()
	}
	taken := 0
	for _, l := range r.leases {
		// A process that has stopped whole is not at work on a request.
		l.suspect = l.suspect && !r.frozen()
		if p.mustLeaveLocked(now, l) {
			l.life.died = true
			taken++
			p.deferred = append(p.deferred, func() { l.interrupt(ErrStalled) })
		}
	}
	if streams, calls := r.workInFlight(); taken > 0 && r.takenAt == 0 {
		if r.takenAt = now; streams == 0 && taken == len(r.leases) {
			r.takenCalls = calls
		}
	}
}

// hungTimeLocked is how long a silence must outlast its excuses before a restart
// is the better hope.
func (p *Pool) hungTimeLocked(r *replica) time.Duration {
	startup := r.startup
	if r.PID == 0 {
		startup = 0 // muster will not kill it
	} else if r.Adopted {
		startup = cmp.Or(max(p.lastStart, p.settings.Startup), assumedStartup)
	}
	return min(r.patience(max(startsToHung*startup, minHungTime)), maxHungTime)
}

func (r *replica) patience(d time.Duration) time.Duration {
	if r.busy {
		return busyFactor * d
	}
	return d
}

// moveLoneStallsLocked takes off a working replica the streams that it has
// stopped serving.
func (p *Pool) moveLoneStallsLocked(now time.Duration, r *replica) {
	limit, flowing := loneStallFactor*p.stallTimeoutLocked(now), time.Duration(r.progress.Load())
	for _, l := range r.leases {
		if l.firstToken == 0 || l.delivering.Load() {
			continue
		}
		if !l.opaque() && flowing-l.lastOutput() >= limit || l.request.MayPause && now-l.lastOutput() >= max(limit, p.longestWaitLocked(now)) {
			p.deferred = append(p.deferred, func() { l.interrupt(ErrStalled) })
		}
	}
}

// endSilenceLocked learns from a silence that ended by itself at the given time.
func (p *Pool) endSilenceLocked(now time.Duration, r *replica, ended time.Duration) {
	streams, _ := r.workInFlight()
	switch {
	case r.takenCalls > 0 && ended-r.takenAt < promptAnswer:
		// It answered as soon as its calls were taken away: it had been full.
		p.learned.slots, r.life.wasFull = r.takenCalls, true
	case r.stalledAt == 0 && streams > 0 && ended-r.challengedAt > promptAnswer:
		p.learned.gap.add(now, gapMemory, min(ended-r.challengedFor, p.stallTimeoutLocked(now)))
	}
	if r.health == HealthPassing {
		if r.reason = ""; r.life.died { // It never left, but what was taken off it may return.
			r.life = &life{checkedAt: now}
		}
	}
	for _, l := range r.leases {
		l.suspect = false
	}
	r.silence = silence{quietFrom: r.quietFrom}
}

func (p *Pool) anySoundLocked() bool { return slices.ContainsFunc(p.replicas, (*replica).sound) }
