package drill

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"gonum.org/v1/gonum/stat/distuv"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
)

// luck is the most chance that a statistical finding against a pool is noise.
const luck = 0.01

// skip is the error of a scenario that cannot show anything on this pool.
type skip string

func (s skip) Error() string { return string(s) }

// clearlyUnder reports whether a pool that attains the limit would hardly ever
// miss so often. Misses that come in a clump count as one.
func clearlyUnder(a slo.Attainment, limit float64) bool {
	clump := max(a.Clumping, 1)
	return clearlyOver(math.Floor(float64(a.Misses)/clump), math.Ceil(float64(a.Requests)/clump), 1-limit) || limit == 1 && a.Misses > 0
}

// clearlyOver reports whether k of n is too many for a true share of p.
func clearlyOver(k, n, p float64) bool {
	return k > 0 && p < 1 && distuv.Beta{Alpha: k, Beta: n - k + 1}.CDF(p) < luck
}

// judgesAttainment is false where the load says nothing about the target: streams
// kept open are as heavy as the pool is fast.
func (d *drill) judgesAttainment() bool {
	return !d.Target.IsZero() && (d.Peak > 0 || d.Limits.MinAttainment > 0)
}

// settle sets the status from the reasons so far and the error that ended the
// scenario. What went wrong is never hidden behind a skip.
func (s *Scenario) settle(err error) {
	_, skipped := errors.AsType[skip](err)
	_, short := errors.AsType[unproved](err)
	switch skipped = skipped || short || errors.Is(err, fleet.ErrUnsupported); {
	case skipped && len(s.Reasons) == 0:
		s.Status, s.Reasons, s.Unproved = Skipped, []string{describe(err)}, short
	case err != nil && !skipped:
		s.Status, s.Reasons = Failed, append([]string{describe(err)}, s.Reasons...)
		known, _ := errors.AsType[blamed](err)
		s.Cause = cmp.Or(known.cause, s.Cause)
	case len(s.Reasons) > 0:
		s.Status = Failed
	default:
		s.Status = Passed
	}
}

// judge fills in the result once every request has ended.
func (t *trial) judge(err error) {
	now, r := time.Now(), &t.result
	if t.fault.IsZero() {
		t.fault, t.judgedFrom, t.undone = now, now, now
	}
	f := t.seen.tally()
	f.Hit, f.Detection, f.Redistribution, f.Recovery = r.Hit, r.Detection, r.Redistribution, r.Recovery
	if f.Redistribution > 0 {
		f.Redistribution = max(f.Redistribution, unit.Seconds(t.seen.resumed.Sub(t.fault)))
	}
	before, during, after := t.byPhase(now)
	f.Before, f.During, f.After = phaseOf(before), phaseOf(during), phaseOf(after)
	r.Figures, r.Problems, r.Took = f, t.seen.problems, unit.Seconds(now.Sub(t.began))
	for kind := range t.seen.kinds.Each() {
		r.Kinds = append(r.Kinds, kind.String())
	}
	r.Timeline.draw(t.seen, t.Target, now)

	var under slo.Attainment
	if !t.overloaded {
		under = t.attainment(t.judgedFrom, t.undone)
	}
	if t.judgeRequests(f); err == nil {
		err = t.lacking(f, before, under, after)
	}
	if t.ctx.Err() != nil {
		// The abandoned requests were the slowest, so attainment cannot be judged.
		if err = context.Cause(t.ctx); !errors.Is(err, errSuffering) {
			err = skip("the drill was stopped before it ended")
		}
	} else if t.judgesAttainment() {
		t.judgeAttainment("before the fault", before)
		t.judgeAttainment("under the fault", under)
		t.judgeAttainment("after the fault", after)
	}
	r.settle(err)
}

// byPhase counts a request that was open at the fault under "during": it says
// nothing about the pool before it.
func (t *trial) byPhase(end time.Time) (before, during, after slo.Attainment) {
	var ended, met []record
	for _, r := range t.seen.between(t.began, t.undone) {
		if r.arrived.Add(r.E2E).Before(t.fault) {
			ended = append(ended, r)
		} else {
			met = append(met, r)
		}
	}
	return t.attainmentOf(ended), t.attainmentOf(met), t.attainment(t.undone, end)
}

func phaseOf(a slo.Attainment) Phase { return Phase{Requests: a.Requests, Met: a.Requests - a.Misses} }

func (t *trial) judgeRequests(f Figures) {
	if f.Cut > 0 {
		t.failf("%s cut with no error", unit.Count(f.Cut, "stream"))
	}
	if t.planned && f.Continued > 0 {
		t.failf("%s had to move to another replica, where a drain lets them finish", unit.Count(f.Continued, "stream"))
	}
	failed := f.Failed
	if !t.overloaded {
		failed += f.Refused
	}
	if f.Ended > 0 {
		t.notef("lost %s on %s, which ended with an error event and could not be continued (%s); clients must send those again",
			unit.Count(f.Ended, "stream"), t.seen.expected.replica, t.seen.expected.why)
		if t.limits.RequireContinuation {
			failed += f.Ended
		}
	}
	if failed > t.limits.MaxFailed {
		t.failf("%s failed or refused, and the limit is %d", unit.Count(failed, "request"), t.limits.MaxFailed)
		if kinds := t.seen.failedKinds & t.sample.Continuation.Proved(); kinds != 0 {
			t.failf("among them were answers of a kind that passed its probe: %s", kinds)
		}
	}
	if f.LongestGap > t.limits.MaxGap {
		t.blame(CauseStall)
		t.failf("a stream paused for %s, and the limit is %s", f.LongestGap, t.limits.MaxGap)
	}
	// The default bounds each wait for a replica; only the operator's bounds the whole.
	if limit := cmp.Or(t.Limits.MaxRecovery, f.Recovery); f.Recovery > limit {
		t.failf("full strength took %s, and the limit is %s", f.Recovery, limit)
	}
}

func (t *trial) judgeAttainment(when string, a slo.Attainment) {
	if limit := t.limits.MinAttainment; clearlyUnder(a, limit) {
		t.blame(CauseCapacity)
		t.failf("%s, %s of %d requests met the target, clearly under the limit of %s", when, percent(a.Share()), a.Requests, percent(limit))
	}
}
