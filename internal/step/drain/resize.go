package drain

import (
	"context"
	"fmt"

	"muster/internal/base/invalid"
)

// Resize is Scale for the autoscaler, which must be free to grow the pool again
// while replicas still warm or drain. It returns once the new ones exist and
// the leaving ones take no request. Only its drains leave entries.
func (c *Controller) Resize(ctx context.Context, by By, replicas int) error {
	ctx, ch, err := c.begin(ctx, by, "scale", fmt.Sprintf("scale to %d", replicas))
	if err != nil {
		return err
	}
	defer ch.end()
	if c.orchestrator != nil {
		return ch.resizeOrchestrated(ctx, replicas)
	}
	spec := ch.wanted().Spec
	if !ch.traits.Scales || spec.IsZero() {
		return invalid.Errorf("pool %s cannot be scaled, because muster does not choose how many replicas it has", ch.pool.Name())
	}
	if err := ch.checkCount(replicas); err != nil {
		return err
	}
	if err := ch.commit(func(in *intent) { in.Count = replicas }); err != nil {
		return err
	}
	want := ch.resized(spec, ch.strength(ch.wanted()), nil)
	if err := ch.fleet.Apply(ctx, want); err != nil {
		return err
	}
	// A replica may have to wait for its GPU, but the loop must not wait for ever.
	ctx, cancel := context.WithTimeout(ctx, ch.opt.StartTimeout)
	defer cancel()
	return ch.await(ctx, func(all []replica) (bool, error) {
		return hasShape(where(all, func(r replica) bool { return !r.leaving }), want), nil
	})
}
