package drill

import (
	"fmt"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/traffic/load"
)

const (
	// No scenario passes on fewer than fewestRequests under its fault, or after it.
	fewestRequests = 5
	// A phase that is under the limit, but not clearly, goes on to see doubtRequests.
	doubtRequests = 30
	// pacedRequests is how many sendPaced aims to fit in a phase.
	pacedRequests = 10
)

// unproved is the error of a scenario that ran, and showed too little for a
// verdict. It is tried again, and a drill that ends with one has not passed.
type unproved string

func (u unproved) Error() string { return string(u) }

const errMissed = unproved("the fault hit no request")

// topUp is the rate that real traffic leaves to the drill. If one request at a
// time comes to more than that, it is zero and every is the time between those.
func (t *trial) topUp() (rate float64, every time.Duration) {
	rate, every = max(float64(t.Peak)-t.Real.Rate(), 0), t.phase()/pacedRequests
	if rate*max(every, t.seen.usual().E2E).Seconds() < 1 {
		return 0, every
	}
	return rate, 0
}

// sendPaced stands in for a rate that is too low to show anything. It sends one
// request at a time, and only into free room, so that the drill causes no miss
// that the pool's own traffic would not meet.
func (t *trial) sendPaced() {
	for next := time.Now(); pause.For(t.ctx, max(time.Until(next), 0)); {
		select {
		case <-t.enough:
			return
		default:
		}
		next = time.Now().Add(lookEvery)
		if _, every := t.topUp(); every > 0 && t.hasRoom() {
			next = time.Now().Add(min(every, time.Second))
			t.sender.Run(t.ctx, load.Plan{Streams: 1, Requests: 1}, t.seen.request)
		}
	}
}

func (t *trial) hasRoom() bool {
	status := t.Pool.Status()
	return t.Concurrency == 0 || status.InFlight+status.Waiting < max(status.Serving, 1)*t.Concurrency
}

// inDoubt reports attainment that is under the limit, by so little that it may be noise.
func (t *trial) inDoubt(a slo.Attainment) bool {
	return t.judgesAttainment() && a.Misses > 0 && a.Share() < t.limits.MinAttainment-1e-9 && !clearlyUnder(a, t.limits.MinAttainment)
}

// observe lets the load run for a phase that began at from. It goes on for a
// second phase to see the requests wanted, and for longer while it has too few
// for a verdict.
func (t *trial) observe(from time.Time, wanted int) {
	phase := t.phase()
	patience := mostPhases*phase + doubtRequests*t.seen.usual().E2E + t.limits.MaxGap.Duration()
	for wait := time.Until(from.Add(phase)); pause.For(t.ctx, max(wait, 0)); wait = min(phase/10, time.Second) {
		a, lasted := t.attainment(from, time.Now()), time.Since(from)
		switch {
		case lasted >= patience:
			return
		case a.Requests < min(wanted, fewestRequests):
		case a.Requests < wanted && lasted < 2*phase:
		case t.inDoubt(a) && (lasted < mostPhases*phase || a.Requests < doubtRequests):
		default:
			return
		}
	}
}

// lacking says what a scenario that found nothing wrong still needs for a pass.
func (t *trial) lacking(f Figures, before, under, after slo.Attainment) error {
	// Long streams count here, since the drill cannot make a deploy last longer.
	met := f.Requests - t.endedBefore - after.Requests
	switch {
	case f.Hit == 0:
		return errMissed
	case t.cutsStreams && f.Continued+f.Broken() == 0:
		return unproved("the fault met no stream in mid-answer")
	case f.During.Requests == 0 || met < fewestRequests || after.Requests < fewestRequests:
		return unproved(fmt.Sprintf("too few requests: %d under the fault and %d after it, where a pass needs %d of each; a longer --phase would tell",
			f.During.Requests, after.Requests, fewestRequests))
	}
	for _, a := range []slo.Attainment{before, under, after} {
		if t.inDoubt(a) {
			return unproved(fmt.Sprintf("in one phase %s of %s met the target: under the limit of %s, but too few to be sure; a longer --phase would tell",
				percent(a.Share()), unit.Count(a.Requests, "request"), percent(t.limits.MinAttainment)))
		}
	}
	return nil
}
