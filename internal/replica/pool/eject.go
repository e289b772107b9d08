package pool

import (
	"fmt"
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
)

const (
	// A replica is ejected at strikeLimit. A failure proved against it adds a
	// whole strike; one in mid-answer, which a request can also cause, adds less.
	strikeLimit     = 3
	midAnswerStrike = 0.5
	strikeForgiven  = 0.25
	// refusalLimit is how many requests in a row a replica may turn away as busy
	// while it takes none.
	refusalLimit = 5

	firstBackOff = 5 * time.Second
	maxBackOff   = 5 * time.Minute

	// A replica is slow when its best recent answer took slowFactor times as long
	// per token as its peers' usual one, and slowMargin more, for slowTime. A
	// replica that is only busy has some fast answers, and one of half the speed
	// gets a smaller share instead.
	slowFactor    = 3.5
	slowMargin    = 10 * time.Millisecond
	slowTime      = 3 * time.Second
	paceSamples   = 4
	paceMemory    = time.Minute
	paceMinTokens = 4
	paceMaxPrompt = 32 // prompt tokens for each one of output
	// A long prefill slows every answer beside it, whichever router sent it, and a
	// cache is filled by several in a row. Slow answers must go on for longer than that.
	longPrefillBytes = 32 << 10
	prefillsInARow   = 8
	maxSlowTime      = 2 * time.Minute
)

// record is what a replica's requests have shown of it. Guarded by Pool.mu.
type record struct {
	strikes     float64
	lastFailure string
	// refusals counts the requests that it has turned away since it last took
	// one; the first of them came at refusingSince.
	refusals      int
	refusingSince time.Duration
	// pace holds the time per output token of recent whole answers.
	pace      ring[time.Duration]
	pacedAt   time.Duration
	slowSince time.Duration
	// suspected marks an ejection on suspicion, which ends by slow start, and
	// not before backOffUntil.
	suspected    bool
	suspicions   int
	backOffUntil time.Duration
	slowStart    time.Duration
}

func (p *Pool) judgeEndingLocked(now time.Duration, l *Lease, sample slo.Sample) {
	r := l.replica
	if l.ending == Whole {
		r.served++
		r.tookAt, r.refusals = max(r.tookAt, l.started), 0
		r.progress.Store(int64(now))
		p.learned.generation.add(now, generationMemory, sample.E2E)
		p.blameEarlierLocked(now, l)
	}
	if l.life != r.life || r.gone {
		return
	}
	switch l.ending {
	case Whole:
		r.strikes = max(min(r.strikes, strikeLimit)-strikeForgiven, 0)
		r.notePace(now, sample)
	case Rejected:
		r.doubted = true // It may have lost its model, or changed its key.
	case Unreachable:
		// A refusal comes at once. A connection that timed out may only have met a
		// full backlog, so it ejects neither a replica that gives output nor the last.
		timedOut, flowing := now-l.started > promptAnswer, time.Duration(r.progress.Load()) > l.started+promptAnswer
		if !timedOut || !flowing && p.anotherServesLocked(r) {
			p.ejectDeadLocked(now, r, "could not connect: "+l.evidence)
		}
		signal(r.recheck)
	case Cut, MovedOff:
		// The probe tells a death, or a draining gate, from one broken connection.
		signal(r.recheck)
	}
	if l.firstToken != 0 && (l.ending == Cut || l.ending == Failed) {
		l.blamed = true
		p.strikeLocked(now, l, midAnswerStrike)
	}
}

func (r *replica) notePace(now time.Duration, s slo.Sample) {
	// Without a first token to go by, the prefill of a short answer or of a long
	// prompt would pass for slow decoding.
	mostlyPrefill := s.OutputTokens < 2*paceMinTokens || s.InputTokens > paceMaxPrompt*s.OutputTokens
	if s.OutputTokens < paceMinTokens || s.TPOT == 0 && mostlyPrefill {
		return
	}
	if now-r.pacedAt > paceMemory {
		r.pace = ring[time.Duration]{}
	}
	pace := s.TPOT
	if pace == 0 {
		pace = s.E2E / time.Duration(s.OutputTokens)
	}
	r.pace.add(pace)
	r.pacedAt = now
}

// blameEarlierLocked runs when a replica serves a request that others failed,
// which proves that the request was not at fault.
func (p *Pool) blameEarlierLocked(now time.Duration, served *Lease) {
	for l := served.request.Previous; l != nil; l = l.request.Previous {
		switch {
		case l.blamed:
		case l.ending == Failed || l.ending == Cut:
			p.strikeLocked(now, l, 1)
		case l.ending == Busy:
			p.noteRefusalLocked(now, l)
		}
		l.blamed = true
	}
}

// noteRefusalLocked suspects a replica that only turns requests away. It would
// otherwise look the idlest, and be tried first for ever.
func (p *Pool) noteRefusalLocked(now time.Duration, l *Lease) {
	r := l.replica
	if l.life != r.life || r.tookAt > l.started {
		return
	}
	if r.refusals++; r.refusals == 1 {
		r.refusingSince = l.started
	}
	working := slices.ContainsFunc(r.leases, func(held *Lease) bool { return held.firstToken != 0 || held.started < r.refusingSince })
	if r.refusals >= refusalLimit && !working {
		p.suspectLocked(now, r, fmt.Sprintf("it turned away %d requests in a row that other replicas then served, last with: %s", r.refusals, l.evidence))
	}
}

func (p *Pool) strikeLocked(now time.Duration, l *Lease, weight float64) {
	r := l.replica
	if l.life != r.life {
		return
	}
	r.strikes, r.lastFailure = r.strikes+weight, l.evidence
	// The many cuts of one death are the probe's to report, so cuts are judged
	// only once it has passed.
	if l.ending != Cut {
		p.judgeStrikesLocked(now, r)
	} else if r.strikes >= strikeLimit {
		signal(r.recheck)
	}
}

func (p *Pool) judgeStrikesLocked(now time.Duration, r *replica) {
	if r.strikes >= strikeLimit {
		p.suspectLocked(now, r, "it keeps failing requests, last with: "+r.lastFailure)
	}
}

// ejectDeadLocked takes out a replica that certainly cannot serve. It comes
// back as soon as it passes.
func (p *Pool) ejectDeadLocked(now time.Duration, r *replica, evidence string) {
	r.life.died, r.warmed = true, false
	p.ejectLocked(now, r, evidence)
}

// suspectLocked takes out a replica that seems ill, unless it is the last one
// serving: a doubtful replica is better than none.
func (p *Pool) suspectLocked(now time.Duration, r *replica, evidence string) bool {
	if r.health != HealthPassing {
		return true
	}
	if !p.anotherServesLocked(r) {
		return false
	}
	if now-r.changedAt > maxBackOff {
		r.suspicions = 0
	}
	r.suspected, r.backOffUntil = true, now+min(firstBackOff<<min(r.suspicions, 10), maxBackOff)
	r.suspicions++
	p.ejectLocked(now, r, evidence)
	return true
}

// anotherServesLocked reports whether the pool would still serve without r.
func (p *Pool) anotherServesLocked(r *replica) bool {
	return slices.ContainsFunc(p.replicas, func(other *replica) bool { return other != r && other.sound() })
}

func (p *Pool) ejectLocked(now time.Duration, r *replica, evidence string) {
	if r.health != HealthPassing {
		p.announceLocked() // a retry may be waiting for this verdict
		return
	}
	r.health, r.reason, r.changedAt = HealthFailing, evidence, now
	if r.lifecycle != LifecycleDrained { // One that is being stopped refuses its probe too.
		p.counts.Ejections++
		p.emitLocked(r, EventEjected, evidence)
	}
	p.changedLocked(now, r)
	signal(r.recheck)
}

// judgeSpeedLocked ejects a replica that is far slower than its peers.
func (p *Pool) judgeSpeedLocked(now time.Duration) {
	var paced []*replica
	usual := map[string][]time.Duration{} // by version: a deploy judges the rest
	for _, r := range p.replicas {
		if r.routable && r.Name != p.canary.name && r.pace.len() >= paceSamples && now-r.pacedAt <= paceMemory {
			paced, usual[r.Version] = append(paced, r), append(usual[r.Version], r.pace.percentile(50))
		} else {
			r.slowSince = 0
		}
	}
	lasting := min(prefillsInARow*p.learned.longPrefill.value(now, gapMemory), maxSlowTime)
	for _, r := range paced {
		// The lower median: of two replicas, the slow one is held against the other.
		peers := slo.Percentile(usual[r.Version], 50)
		best := r.pace.bestOfLast(paceSamples)
		switch {
		case float64(best) < slowFactor*float64(peers) || best < peers+slowMargin:
			r.slowSince = 0
		case r.slowSince == 0:
			r.slowSince = now
		case now-r.slowSince >= slowTime && (lasting == 0 || r.pacedAt-r.slowSince >= lasting):
			p.suspectLocked(now, r, fmt.Sprintf("its last %d answers took at least %v a token, against %v on its peers",
				paceSamples, unit.Seconds(best), unit.Seconds(peers)))
		}
	}
}
