package drill

import (
	"context"
	"slices"

	"muster/internal/base/unit"
	"muster/internal/step/drain"
)

// evicter is a Hold that can evict, as *drain.Hold can.
type evicter interface {
	Evict(ctx context.Context, name string) ([]drain.DrainReport, error)
}

// evict is a tenth scenario, for Pods. Nobody asks the router first, so it is
// the gate that must keep the streams whole.
var evict = scenario{
	name: "evict", does: "evict one Pod, as the drain of its node would, and wait for its replacement",
	obstacle: func(d *drill) error {
		if _, can := d.Hold.(evicter); !can || d.Fleet.Orchestrator == "" {
			return skip("these replicas are not Pods, so none can be evicted")
		}
		return needsPeer(d)
	},
	play: func(t *trial) error {
		victim, err := t.aim(true)
		if err != nil {
			return err
		}
		// The gate may hear of the eviction before the router does, and rightly turn requests away.
		earlier := t.seen.attemptsOn(victim).dropped
		t.begin("evicting %s", victim)
		drains, err := t.Hold.(evicter).Evict(t.ctx, victim)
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
}

// ForPods returns the options for a pool on Kubernetes, whose full drill also evicts.
func (o Options) ForPods() Options {
	if len(o.Scenarios) == 0 && !o.Brief {
		o.Scenarios = slices.Insert(Names(), 1, evict.name)
	}
	return o
}

// find also knows the scenario that only some pools can play.
func find(name string) (scenario, bool) {
	all := append(scenarios(), evict)
	if i := slices.IndexFunc(all, func(s scenario) bool { return s.name == name }); i >= 0 {
		return all[i], true
	}
	return scenario{}, false
}
