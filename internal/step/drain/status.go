package drain

import (
	"fmt"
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
	status := Status{Desired: c.size(c.intent), Count: c.strength(c.intent), Slots: c.traits.Slots, Differences: differences(*in, c.flags, c.traits)}
	if c.orchestrator != nil { // No flag says what the cluster declares.
		status.Orchestrator, status.Differences = c.declared.Name, nil
	}
	if status.Desired == 0 && c.orchestrator == nil && in.Spec.IsZero() { // A DNS name wants what it lists.
		status.Desired = len(where(replicas, func(r replica) bool { return !r.leaving }))
	}
	if !in.Spec.IsZero() {
		status.Version = new(versionOf(in.Spec))
	}
	if !in.Previous.IsZero() {
		status.Previous = new(versionOf(in.Previous))
	}
	if c.current != nil {
		status.Change = new(c.current.holderLocked())
	} else if in.Work.Phase != "" && !c.follows() {
		status.Troubles = append(status.Troubles, "a deploy is unfinished; deploy a version that works, or restart muster to try again")
	}
	status.Troubles = append(status.Troubles, c.flagsTroubleLocked()...)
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

// differences says where the intent is not what the flags alone would give.
func differences(in intent, flags Flags, traits fleet.Traits) []string {
	var lines []string
	if !in.Spec.IsZero() && !in.Spec.SameCommand(flags.Spec) {
		lines = append(lines, fmt.Sprintf("the command is `%s`; the settings say `%s`", in.Spec, flags.Spec))
	}
	if traits.Scales && !in.Spec.IsZero() && in.Count != flags.Replicas {
		lines = append(lines, fmt.Sprintf("the count is %d; the settings say %d", in.Count, flags.Replicas))
	}
	for _, address := range in.Addresses {
		if !slices.Contains(flags.URLs, address.URL) {
			lines = append(lines, fmt.Sprintf("%s (%s) was added; the settings do not list it", address.Name, address.URL))
		}
	}
	for _, url := range in.Flags.URLs {
		if !slices.ContainsFunc(in.Addresses, func(a fleet.Address) bool { return a.URL == url }) {
			lines = append(lines, fmt.Sprintf("%s was removed; the settings list it", url))
		}
	}
	return lines
}
