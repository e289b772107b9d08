package drill

import (
	"slices"
	"time"

	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/step/drain"
)

var _ = register(scenario{
	place: 50,
	name:  "drain", does: "drain one replica under load, then resume it",
	obstacle: needsPeer,
	play: func(t *trial) error {
		victim, err := t.aim(false)
		if err != nil {
			return err
		}
		t.planned = true
		t.begin("draining %s", victim)
		report, err := t.Hold.Drain(t.ctx, victim, change.DrainOptions{})
		if err != nil {
			return err
		}
		t.result.Redistribution = unit.Since(t.fault)
		t.judgeDrains(report)
		t.checkBase()
		return t.stayDrained(victim)
	},
})

// judgeDrains fails drains that did not let their requests finish, even if the
// router then continued those elsewhere.
func (t *trial) judgeDrains(drains ...drain.DrainReport) {
	for _, d := range drains {
		if t.result.Hit += d.InFlight; d.Interrupted > 0 {
			t.blame(CauseDrainTimeout)
			t.failf("%s did not drain: %d of %s outlasted the drain timeout of %s", d.Replica, d.Interrupted, unit.Count(d.InFlight, "request"), d.Timeout)
		}
	}
}

// stayDrained checks for a phase that a drained replica is sent nothing, and resumes it.
func (t *trial) stayDrained(victim string) error {
	drained := time.Now()
	if r, _ := t.Pool.Status().Replica(victim); r.InFlight > 0 {
		t.failf("%s still held %s when its drain returned", victim, unit.Count(r.InFlight, "request"))
	}
	t.observe(drained, enoughRequests)
	strays := slices.DeleteFunc(t.seen.between(drained, time.Now()), func(r record) bool { return r.replica != victim })
	if len(strays) > 0 {
		t.failf("%s was sent %s after it had drained", victim, unit.Count(len(strays), "request"))
	}
	if _, err := t.Hold.Resume(t.ctx, victim); err != nil {
		return err
	}
	return t.awaitStrength()
}
