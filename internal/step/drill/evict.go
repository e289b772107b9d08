package drill

import (
	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
)

// Nobody asks the router before an eviction, so it is the gate that must keep the streams whole.
var _ = register(scenario{
	place: 20,
	name:  "evict", does: "evict one Pod, as the drain of its node would, and wait for its replacement",
	only:  func(can fleet.Traits) bool { return can.Evicts },
	aside: "On Kubernetes, evict also runs: it evicts one Pod, as the drain of its node would.",
	obstacle: func(d *drill) error {
		if !d.Fleet.Traits.Evicts {
			return skip("these replicas are not Pods, so none can be evicted")
		}
		return needsPeer(d)
	},
	play: func(t *trial) error {
		t.grace = t.Fleet.Traits.Grace
		victim, err := t.aim(true)
		if err != nil {
			return err
		}
		// The gate may hear of the eviction before the router does, and rightly turn requests away.
		earlier := t.seen.attemptsOn(victim).dropped
		t.begin("evicting %s", victim)
		drains, err := t.Hold.Evict(t.ctx, victim)
		if err != nil {
			return err
		}
		t.result.Redistribution = unit.Since(t.fault)
		t.judgeDrains(drains...)
		t.checkBase()
		if dropped := t.seen.attemptsOn(victim).dropped - earlier; dropped > 0 {
			t.failf("%s ended with %s unanswered; run its engine behind `muster gate`, with a grace period longer than any answer", victim, unit.Count(dropped, "request"))
		}
		return t.awaitStrength()
	},
})
