package drain

import (
	"maps"
	"slices"

	"muster/internal/replica/fleet"
)

// Status returns what is wanted of the pool, and the change under way.
func (c *Controller) Status() Status {
	replicas := c.snapshot()
	c.mu.Lock()
	defer c.mu.Unlock()
	in := c.operatorsLocked()
	status := Status{Desired: c.size(c.intent), Count: c.strength(c.intent), Slots: c.traits.Slots, Traits: c.traits}
	c.roller.describeLocked(&status)
	if !in.Spec.IsZero() {
		status.Version = new(versionOf(in.Spec))
	}
	if !in.Previous.IsZero() {
		status.Previous = new(versionOf(in.Previous))
	}
	if c.current != nil {
		status.Change = new(c.current.holderLocked())
	} else if in.Work.Phase != "" && c.Leads() {
		status.Troubles = append(status.Troubles, "a deploy is unfinished; deploy a version that works, or restart muster to try again")
	}
	status.Troubles = append(status.Troubles, c.flagsTroubleLocked()...)
	for _, name := range slices.Sorted(maps.Keys(c.unfiled)) {
		if c.unfiled[name].filed == "" {
			status.Troubles = append(status.Troubles, unfiledTrouble(name))
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(c.troubles)) {
		if trouble := c.troubles[topic]; trouble != "" {
			status.Troubles = append(status.Troubles, trouble)
		}
	}
	for _, r := range replicas {
		shown := ReplicaStatus{
			Name: r.Name, Version: r.version, Managed: r.Managed, Owned: r.Owned, Adopted: r.Adopted,
			GPUs: r.GPUs, Restarts: r.restarts + r.Restarts, StartUp: r.status.Startup, Leaving: r.leaving,
		}
		if r.down {
			shown.Down = r.lastDeath.Evidence
		}
		status.Replicas = append(status.Replicas, shown)
	}
	return status
}

// Spec returns what the pool's replicas are started from, secrets included.
func (c *Controller) Spec() fleet.Spec {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.operatorsLocked().Spec
}
