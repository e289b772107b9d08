package drill

import (
	"context"
	"fmt"
	"time"

	"muster/internal/base/unit"
	"muster/internal/replica/pool"
)

// begin notes that the fault is about to be injected.
func (t *trial) begin(format string, a ...any) {
	t.fault = time.Now()
	t.judgedFrom, t.endedBefore = t.fault, t.seen.tally().Requests
	t.mark("fault")
	t.say(format, a...)
}

// strike aims a fault that stops a replica from working. countHits records how
// many requests have been taken off it since.
func (t *trial) strike(doing string, fault func(context.Context, string) error) (victim string, countHits func(), err error) {
	if victim, err = t.aimToLose(true); err != nil {
		return "", nil, err
	}
	earlier := t.seen.attemptsOn(victim).broken
	t.begin("%s %s", doing, victim)
	return victim, func() { t.result.Hit = t.seen.attemptsOn(victim).broken - earlier }, fault(t.ctx, victim)
}

// detect waits for the pool to take the victim out of rotation, and reports whether it did.
func (t *trial) detect(limit time.Duration) bool {
	at, err := t.await(limit, func(status pool.Status) bool {
		r, found := status.Replica(t.result.Replica)
		// A replica that is back already has changed since the fault.
		return !found || r.State != pool.Serving || r.Since.After(t.fault)
	})
	if err != nil {
		return false
	}
	t.result.Detection, t.judgedFrom = at, time.Now()
	t.mark("detected")
	t.say("%s left the rotation after %s", t.result.Replica, at)
	return true
}

// awaitLoss times the pool's answer to a replica that has stopped working.
func (t *trial) awaitLoss() error {
	victim, limit := t.result.Replica, t.limits.MaxDetection
	if !t.detect(limit.Duration()) {
		return blamed{CauseStall, fmt.Sprintf("%s was still in rotation after %s", victim, limit)}
	}
	at, err := t.await(t.limits.MaxGap.Duration(), func(status pool.Status) bool {
		r, _ := status.Replica(victim)
		return r.InFlight == 0 || r.State == pool.Serving
	})
	if err != nil {
		return fmt.Errorf("%s still held requests after %s", victim, t.limits.MaxGap)
	}
	t.result.Redistribution = at
	t.checkBase()
	return nil
}

// checkBase fails a pool that is under its sized base with one replica out. A
// slight overload can take far longer than a phase to show in attainment.
func (t *trial) checkBase() {
	if left := t.strength - 1; left < t.Base {
		t.blame(CauseSize)
		t.failf("the pool is too small: losing one replica leaves %d, and %s needs %d", left, t.Peak, t.Base)
	}
}

// awaitStrength times the return to full strength.
func (t *trial) awaitStrength() error {
	ctx, cancel := context.WithTimeout(t.ctx, t.limits.MaxRecovery.Duration())
	defer cancel()
	err := t.Hold.AwaitStrength(ctx)
	if err == nil {
		err = t.Pool.Await(ctx, func(status pool.Status) bool { return status.Serving >= t.strength })
	}
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("the pool was not back at full strength after %s", t.limits.MaxRecovery)
	case err != nil:
		return fmt.Errorf("the pool did not return to full strength: %w", err)
	}
	t.restored()
	return nil
}

func (t *trial) restored() {
	t.result.Recovery = unit.Since(t.fault)
	t.mark("restored")
	t.say("at full strength %s after the fault", t.result.Recovery)
}

// await waits until limit after the fault, and returns how long after it done held.
func (t *trial) await(limit time.Duration, done func(pool.Status) bool) (unit.Seconds, error) {
	ctx, cancel := context.WithDeadline(t.ctx, t.fault.Add(limit))
	defer cancel()
	err := t.Pool.Await(ctx, done)
	return unit.Since(t.fault), err
}
