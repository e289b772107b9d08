package drain

import (
	"context"

	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/replica/fleet"
)

// roller is how a pool's replicas come to be what the intent says. The changes
// in this package decide what is wanted, judge it and report it; only a roller
// knows who does the replacing. Methods named Locked need Controller.mu.
type roller interface {
	// heed returns the flags that have a say over the pool.
	heed(Flags) Flags
	// scales reports whether the count can be chosen, given the flags' or the intent's version.
	scales(fleet.Spec) bool
	// restore begins a term. It returns what an earlier muster left to finish, or nil.
	restore(context.Context, *turn) (finish func() error, err error)
	// awaitReady is AwaitReady for the leader, after restore.
	awaitReady(context.Context) error

	// resize makes edit's count and addresses the wanted ones, with the victims
	// to go first. After an error nothing has changed.
	resize(ctx context.Context, ch *turn, edit func(*intent), victims ...string) (settle, error)

	// beforeDeploy refuses a deploy that could not be carried out now.
	beforeDeploy(context.Context) error
	// target is the version that a deploy over present asks for.
	target(present fleet.Spec, opt change.DeployOptions) fleet.Spec
	plan(*deployment) (Plan, error)
	// tryCanary starts one replica of the target, and judges it. After an error the
	// trial goes on, so that the canary gets no more than its share until rollBack.
	tryCanary(context.Context, *turn, *deployment) error
	// roll returns once only the target runs, at full strength, and rollBack once old does again.
	roll(ctx context.Context, ch *turn, d *deployment, old fleet.Spec) error
	rollBack(ch *turn, d *deployment, old fleet.Spec) error

	// These three serve a Hold. release undoes what its scratch intent has changed.
	evict(ctx context.Context, ch *turn, name string) error
	awaitStrength(context.Context, *turn) error
	release(ch *turn, scratch intent) error

	// followLocked takes into the intent what others have changed.
	followLocked()
	// guestLocked returns the canary that another router is trying, if that can be told.
	guestLocked() (canary lead.Canary, known bool)
	// describeLocked completes a status.
	describeLocked(*Status)
}

// settle waits until the fleet has got that far with what the intent wants of it.
type settle func(context.Context, stage) error

type stage int

const (
	// placed is reached once the fleet has taken the count up, though replicas may still warm or drain.
	placed stage = iota
	// settled is reached once new replicas serve, and those that leave are gone.
	settled
)

// newRoller is the one place that asks what kind of fleet a pool has.
func newRoller(c *Controller) roller {
	if cluster, declares := c.fleet.(fleet.Orchestrator); declares {
		return declared{c, cluster}
	}
	return stepwise{c}
}
