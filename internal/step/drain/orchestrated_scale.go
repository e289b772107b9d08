package drain

import (
	"context"
	"fmt"
	"slices"

	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
)

// setCount writes the count. If it falls, the victims go first, then the cheapest to lose.
func (ch *change) setCount(ctx context.Context, replicas int, victims ...string) error {
	others := cheapestFirst(where(ch.managed(), func(r replica) bool { return !r.Canary && !slices.Contains(victims, r.Name) }))
	victims = append(victims, names(others[:max(len(others)-replicas, 0)])...)
	if len(victims) > 0 {
		ch.cause()
	}
	if err := ch.borrow(func(l *loan) { l.To = replicas }); err != nil {
		return err
	}
	return ch.orchestrator.Scale(ctx, replicas, victims)
}

// resizeOrchestrated is Resize. It does not wait, since the count is declared
// at once, however long the cluster takes to find room.
func (ch *change) resizeOrchestrated(ctx context.Context, replicas int) error {
	if err := ch.reachCluster(ctx); err != nil {
		return err
	}
	return ch.setCount(ctx, replicas)
}

// scaleOrchestrated leaves the count as it was asked for even if new replicas
// fail: the cluster goes on trying, and may be adding a machine for them.
func (ch *change) scaleOrchestrated(ctx context.Context, from func(count int) int, victims ...string) (ChangeReport, error) {
	if err := ch.reachCluster(ctx); err != nil {
		return ChangeReport{}, err
	}
	before, isNew := ch.declaration(), ch.newInstances()
	replicas := from(before.Count)
	if err := ch.setCount(ctx, replicas, victims...); err != nil {
		return ChangeReport{}, err
	}
	if base := ch.base(); replicas < before.Count && replicas < base {
		ch.warn("the pool is now under its sized base of %d", base)
	}
	err := ch.awaitInstances(ctx, ch.opt.StartTimeout, func(i fleet.Instance) bool { return isNew(i) && !i.Canary }, atCount)
	after := ch.declaration()
	if after.Count != replicas {
		ch.warn("someone else has since set the count to %d", after.Count)
	} else if err != nil {
		ch.warn("%s still asks for %d; `muster scale %d` takes that back", after.Name, replicas, before.Count)
	}
	done := fmt.Sprintf("Scaled from %d to %s", before.Count, unit.Count(replicas, "replica"))
	for _, victim := range victims {
		done = "Removed " + victim
		if err == nil && slices.ContainsFunc(after.Instances, func(i fleet.Instance) bool { return i.Name == victim }) {
			err = fmt.Errorf("the count is now %d, but Kubernetes ended another Pod, as it does when one is not Ready; %s is still there", after.Count, victim)
		}
	}
	return ch.finish(before.Count, done, err)
}
