package pool

import (
	"errors"
	"fmt"
	"time"

	"muster/internal/config"
	"muster/internal/engine"
)

// ErrStalled interrupts the requests of a replica that has gone silent.
var ErrStalled = errors.New("the replica stopped making progress")

const (
	// prefillPatience is how many times its expected time a prefill may take.
	prefillPatience = 3
	// slowestPrefill, in prompt bytes a second, is assumed until a speed is
	// known: about a small CPU's.
	slowestPrefill  = 200
	bytesPerToken   = 4
	minPrefillBytes = 512
	// prefillOverlap is how far into a silence a request can have arrived and
	// still be its cause.
	prefillOverlap = time.Second
	// longestSilence is granted where silence proves nothing. It is also the
	// OpenAI SDKs' own timeout.
	longestSilence = 10 * time.Minute
	// hungTime is how long a silence must outlast its limit before a restart is
	// the only hope.
	hungTime = 20 * time.Second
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
	// stalledAt is when the silence passed its limit; zero if it has not.
	stalledAt time.Duration
	// stalledCalls is the number of calls that do not stream which were moved
	// with no stream as a witness.
	stalledCalls int
	hung         bool
	// probeSilent says that the health probe gets no answer either.
	probeSilent bool
}

func (r *replica) lastOutput() time.Duration {
	return max(r.quietFrom, time.Duration(r.progress.Load()))
}

func (p *Pool) judgeSilenceLocked(now time.Duration, r *replica) {
	if r.gone || r.health == HealthWarming {
		return
	}
	from := r.lastOutput()
	if r.challenged && from > r.challengedFor {
		p.endSilenceLocked(now, r, from)
	}
	if r.stalledAt != 0 {
		p.followStallLocked(now, r)
		return
	}
	base := p.stallTimeoutLocked(now)
	if now-from < base/2 || len(r.leases) == 0 && !r.challenged {
		return
	}
	if !r.challenged {
		r.challenged, r.challengedAt, r.challengedFor = true, now, from
	}
	// A stream whose next token is due is evidence enough: an engine that
	// serves newcomers and not its streams is no less stalled.
	if streams, _ := r.workInFlight(); streams == 0 {
		signal(r.challenge)
	}
	if now-from >= base && now-from >= p.silenceLimitLocked(now, r, from, base) {
		r.stalledAt = now
		p.followStallLocked(now, r)
	}
}

// moveLoneStallsLocked takes off a working replica the streams that it has
// stopped serving.
func (p *Pool) moveLoneStallsLocked(now time.Duration, r *replica) {
	limit, flowing := loneStallFactor*p.stallTimeoutLocked(now), time.Duration(r.progress.Load())
	for _, l := range r.leases {
		if l.firstToken != 0 && !l.opaque() && flowing-l.lastOutput() >= limit {
			p.deferred = append(p.deferred, func() { l.interrupt(ErrStalled) })
		}
	}
}

// followStallLocked pulls a stalled replica and moves its requests as soon as
// another can take them, and says when it has stayed hung.
func (p *Pool) followStallLocked(now time.Duration, r *replica) {
	evidence := fmt.Sprintf("no output for %v with %d requests in flight",
		config.Seconds(now-r.lastOutput()), len(r.leases))
	if r.health == HealthPassing && len(r.leases) == 0 {
		signal(r.challenge) // with no request left, nothing else can clear it
	}
	if r.health == HealthPassing && !p.suspectLocked(now, r, evidence) {
		r.reason = evidence + "; kept because no other replica is serving"
	}
	if !r.hung && now-r.stalledAt >= p.hungTimeLocked(now, r) {
		r.hung = true
		p.emitLocked(r, EventHung, evidence)
		p.announceLocked()
	}
	if len(r.leases) > 0 && (r.health != HealthPassing || r.hung && r.lifecycle != LifecycleWanted) {
		if streams, calls := r.workInFlight(); streams == 0 && !r.life.died {
			r.stalledCalls = calls
		}
		r.life.died = true
		p.interruptLocked(r, ErrStalled)
	} else if r.hung {
		p.giveUpOnHungLocked(now, r)
	}
}

// hungTimeLocked is longer when calls that show nothing are the only witnesses:
// they may have filled an engine that does not say how many it runs at once.
func (p *Pool) hungTimeLocked(now time.Duration, r *replica) time.Duration {
	if streams, calls := r.workInFlight(); streams == 0 && calls > 0 && !r.probeSilent && p.slotsLocked(r) == 0 {
		return max(hungTime, p.drainTimeoutLocked(now))
	}
	return hungTime
}

// giveUpOnHungLocked ends the requests of a hung replica that stays in rotation
// for want of another, once each has waited as long as it took to call it hung.
func (p *Pool) giveUpOnHungLocked(now time.Duration, r *replica) {
	patience := p.hungTimeLocked(now, r)
	for _, l := range r.leases {
		if now-l.started >= patience {
			p.deferred = append(p.deferred, func() { l.interrupt(ErrStalled) })
		}
	}
}

// endSilenceLocked learns from a silence that ended by itself at the given time.
func (p *Pool) endSilenceLocked(now time.Duration, r *replica, ended time.Duration) {
	streams, _ := r.workInFlight()
	switch {
	case r.stalledCalls > 0 && ended-r.stalledAt < promptAnswer:
		// It answered as soon as its calls were taken away: it had been full.
		p.learned.slots = r.stalledCalls
	case r.stalledAt == 0 && streams > 0 && ended-r.challengedAt > promptAnswer:
		p.learned.gap.add(now, gapMemory, min(ended-r.challengedFor, p.stallTimeoutLocked(now)))
	}
	if r.health == HealthPassing {
		r.reason = ""
	}
	r.silence = silence{quietFrom: r.quietFrom}
}

// workInFlight counts the streams whose next token is due, and the calls that
// show nothing while they run.
func (r *replica) workInFlight() (streams, calls int) {
	for _, l := range r.leases {
		if l.opaque() {
			calls++
		} else if l.firstToken != 0 {
			streams++
		}
	}
	return streams, calls
}

func (l *Lease) opaque() bool {
	return !l.request.Stream || l.request.MayPause || l.delivering.Load()
}

// silenceLimitLocked is how long a silence that began at from may last.
func (p *Pool) silenceLimitLocked(now time.Duration, r *replica, from, base time.Duration) time.Duration {
	prefill, stalledBefore := 0, false
	for _, l := range r.leases {
		if l.firstToken == 0 && l.started <= from+prefillOverlap {
			prefill += l.request.Prompt.Bytes
		}
		was := l.request.Previous
		stalledBefore = stalledBefore || l.opaque() && was != nil && was.evidence == ErrStalled.Error()
	}
	limit := base + min(time.Duration(float64(prefill)/p.patientPrefillLocked()*float64(time.Second)), longestSilence)

	// With every slot taken by work that shows nothing, the challenge is only
	// waiting its turn. A call that has stalled one replica already may be just
	// such work.
	streams, calls := r.workInFlight()
	slots := p.slotsLocked(r)
	if streams > 0 || !stalledBefore && (slots == 0 || calls+r.outside < slots) {
		return limit
	}
	if r.probeSilent {
		return max(limit, p.drainTimeoutLocked(now))
	}
	return max(limit, longestSilence, 2*p.longestGenerationLocked(now))
}

// slotsLocked is how many requests the engine runs at once; zero if it is not
// known to have a limit.
func (p *Pool) slotsLocked(r *replica) int {
	switch {
	case r.identity.Slots > 0:
		return r.identity.Slots
	case r.identity.Kind == engine.Ollama:
		return 1 // its default, and it does not show its setting
	default:
		return p.learned.slots
	}
}

// patientPrefillLocked is a speed, in prompt bytes a second, that a working
// engine is sure to beat.
func (p *Pool) patientPrefillLocked() float64 {
	if measured := p.settings.Schedule.PrefillPerS; measured > 0 {
		return measured * bytesPerToken / prefillPatience
	}
	seen := p.learned.prefill.len()
	if seen == 0 {
		return slowestPrefill
	}
	speed := p.learned.prefill.percentile(10) / prefillPatience
	return speed * min(float64(seen)/paceSamples, 1) // the fewer seen, the more patient
}

// learnPrefillLocked leaves out what was cached, or a run of warm prompts would
// make the next cold one look like a hang.
func (p *Pool) learnPrefillLocked(l *Lease) {
	if bytes, took := l.ticket.UncachedBytes(), l.firstToken-l.started; bytes >= minPrefillBytes && took > 0 && l.request.Stream {
		p.learned.prefill.add(float64(bytes) / took.Seconds())
	}
}
