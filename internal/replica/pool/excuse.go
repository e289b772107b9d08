package pool

import (
	"slices"
	"time"
)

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
	// toolSilence is granted to an engine that may be full of tool calls which
	// it holds back, and frozenSilence to a full one whose probe is silent too.
	toolSilence, frozenSilence = time.Minute, 30 * time.Second
	// callPatience is how long a call waits on a silent replica, whatever the
	// excuse, before it is tried on another.
	callPatience = 45 * time.Second
)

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

func (l *Lease) stalled() bool { return l != nil && l.evidence == ErrStalled.Error() }

// frozen reports a replica whose whole process, or machine, seems to have
// stopped. The silence of a probe that waits for a token adds nothing.
func (r *replica) frozen() bool {
	return r.probeSilent && !r.busy && !r.identity.Kind.Traits().ProbeGenerates
}

// silenceLimitLocked is how long a silence that began at from may last.
func (p *Pool) silenceLimitLocked(now time.Duration, r *replica, from, base time.Duration) time.Duration {
	slots, speed := p.slotsLocked(r), p.patientPrefillLocked()
	queues := slots > 0 && len(r.leases)+r.outside >= slots
	prefill, stalledBefore, tools := 0, false, false
	for _, l := range r.leases {
		if l.started <= from+prefillOverlap && (l.unread(from, speed) || queues && l.firstToken == 0) {
			prefill += l.request.Prompt.Bytes
		}
		stalledBefore = stalledBefore || l.opaque() && l.request.Previous.stalled()
		tools = tools || l.request.Stream && l.request.MayPause
	}
	limit := base + readingTime(prefill, speed)

	// With every slot taken by work that shows nothing, the challenge is only
	// waiting its turn. A call that has stalled one replica already may be just
	// such work.
	streams, calls := r.workInFlight()
	roomy := slots > 0 && calls+r.outside < slots || slots == 0 && calls+r.outside < p.learned.width
	switch longest := 2 * p.longestGenerationLocked(now); {
	case streams > 0 || roomy || calls == 0 && slots == 0:
		return limit
	case slots == 0 && !stalledBefore && (!tools || r.frozen()):
		return limit // Moving its calls will show whether it was full.
	case r.frozen():
		return max(limit, frozenSilence, longest)
	case slots == 0 && !stalledBefore:
		return max(limit, min(max(r.patience(toolSilence), longest), longestSilence))
	default:
		return max(limit, p.longestWaitLocked(now))
	}
}

func (p *Pool) longestWaitLocked(now time.Duration) time.Duration {
	return max(longestSilence, 2*p.longestGenerationLocked(now))
}

// callsWaitTooLongLocked ends the wait of calls that have somewhere else to go.
// If the silence was innocent, they lose that much time once.
func (p *Pool) callsWaitTooLongLocked(now time.Duration, r *replica, from, base time.Duration) bool {
	return now-from >= max(callPatience, base, 2*p.longestGenerationLocked(now)) &&
		slices.ContainsFunc(r.leases, func(l *Lease) bool { return l.firstCall() && p.hasRefugeLocked(l) })
}

// firstCall reports a call that does not stream and has not been moved for a stall.
func (l *Lease) firstCall() bool { return !l.request.Stream && !l.request.Previous.stalled() }

// unread reports whether the engine may not have got through the prompt at the
// given time. A call never says, so it has had its time at some point.
func (l *Lease) unread(at time.Duration, speed float64) bool {
	return l.firstToken == 0 && (l.request.Stream || at <= l.started+prefillOverlap+readingTime(l.request.Prompt.Bytes, speed))
}

func readingTime(bytes int, speed float64) time.Duration {
	return time.Duration(min(float64(bytes)/speed, longestSilence.Seconds()) * float64(time.Second))
}

// slotsLocked is how many requests the engine runs at once; zero if it is not
// known to have a limit.
func (p *Pool) slotsLocked(r *replica) int {
	switch {
	case r.identity.Slots > 0:
		return r.identity.Slots
	case r.identity.Kind.Traits().Slots > 0:
		return max(r.identity.Kind.Traits().Slots, p.learned.width)
	case p.learned.slots >= p.learned.width:
		return p.learned.slots
	default:
		return 0
	}
}

// learnWidthLocked counts the streams that have run side by side since before
// the last review. One that has only just begun may have taken another's slot.
func (p *Pool) learnWidthLocked(now time.Duration, r *replica) {
	flowing := 0
	for _, l := range r.leases {
		if l.firstToken != 0 && l.firstToken < now-reviewInterval && l.lastOutput() > now-reviewInterval/2 {
			flowing++
		}
	}
	p.learned.width = max(p.learned.width, flowing)
}

// patientPrefillLocked is a speed, in prompt bytes a second, that a working
// engine is sure to beat. The fewer prompts seen, the more patient it is.
func (p *Pool) patientPrefillLocked() float64 {
	if measured := p.settings.Schedule.PrefillPerS; measured > 0 {
		return measured * bytesPerToken / prefillPatience
	}
	sure := func(seen *ring[float64], percent float64) float64 {
		return seen.percentile(percent) / prefillPatience * min(float64(seen.len())/paceSamples, 1)
	}
	switch {
	case p.learned.prefill.len() > 0:
		return sure(&p.learned.prefill, 10)
	case p.learned.calls.len() > 0:
		return max(sure(&p.learned.calls, 50), slowestPrefill)
	default:
		return slowestPrefill
	}
}

// learnPrefillLocked leaves out what was cached, or a run of warm prompts would
// make the next cold one look like a hang.
func (p *Pool) learnPrefillLocked(l *Lease, into *ring[float64], readBy time.Duration) {
	if bytes, took := l.ticket.UncachedBytes(), readBy-l.started; bytes >= minPrefillBytes && took > 0 {
		if into.add(float64(bytes) / took.Seconds()); bytes >= longPrefillBytes {
			p.learned.longPrefill.add(readBy, gapMemory, took)
		}
	}
}
