package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/replica/fleet"
)

// canaryMargin is added to the time that a canary may need, to give its life.
const canaryMargin = 5 * time.Minute

// canaryLife outlasts a canary's start, its longest trial and its drain.
func canaryLife(opt change.DeployOptions, drainTimeout time.Duration) time.Duration {
	return opt.Timeout.Duration() + max(mostWindows*cmp.Or(opt.Canary.Duration(), DefaultCanary), probePatience) + drainTimeout + canaryMargin
}

// beforeDeploy lets a deploy that could not be undone give way to this one.
func (k declared) beforeDeploy(ctx context.Context) error {
	err := k.reachCluster(ctx)
	if err == nil {
		k.endDeploy()
	}
	return err
}

// target keeps everything of the present template but its image.
// With the same image, or none, it is a restart.
func (declared) target(present fleet.Spec, opt change.DeployOptions) fleet.Spec {
	target := present
	target.Command, target.Image = opt.Command, cmp.Or(opt.Image, present.Image)
	if target.Image == present.Image {
		target.Revision = time.Now().UTC().Format(time.RFC3339Nano)
	}
	return target
}

func (k declared) plan(d *deployment) (Plan, error) {
	now, serving := k.declaration(), k.pool.Serving()
	plan := Plan{
		From: versionOf(now.Spec), To: versionOf(d.target), Replicas: now.Count, Base: k.base(),
		DrainFirst: now.Unavailable > 0, Lowest: min(serving, now.Count-now.Unavailable),
	}
	if !d.opt.SkipCanary {
		plan.Steps = []string{
			"start one Pod beside the Deployment, and wait for it to serve",
			fmt.Sprintf("give it a share of the traffic and compare it with the old ones, for up to %s", cmp.Or(d.opt.Canary, unit.Seconds(DefaultCanary))),
			"drain it and delete it",
		}
	}
	plan.Steps = append(plan.Steps, fmt.Sprintf("change the template of %s, which Kubernetes rolls with at most %d unavailable", now.Name, now.Unavailable))
	if now.Paused {
		return plan, invalid.Errorf("%s is paused, so it would not roll; run `kubectl rollout resume` first", now.Name)
	}
	err := k.checkPlan(plan, serving, d.opt)
	if errors.Is(err, ErrBelowBase) {
		err = invalid.Errorf("%w: the strategy of %s lets a roll leave %d serving, and %d are needed; "+
			"lower its maxUnavailable, or accept that with --allow-below-base", ErrBelowBase, now.Name, plan.Lowest, max(plan.Base, 1))
	}
	return plan, err
}

// tryCanary judges a canary that stands outside the declared replicas,
// and removes it, since the roll may need its GPU.
func (k declared) tryCanary(ctx context.Context, ch *turn, d *deployment) error {
	timeout := d.opt.Timeout.Duration()
	err := ch.beginTrial(d, func(r replica) bool { return r.Canary && !r.leaving && r.version == d.target.Version() }, true)
	if err == nil {
		err = k.borrow(ch, func(l *loan) { l.Canary = d.target })
	}
	if err == nil {
		starting, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		err = k.cluster.StartCanary(ch.seat.Fence(starting), d.target, canaryLife(d.opt, ch.pool.DrainTimeout()))
	}
	if err != nil {
		return err
	}
	isCanary := func(i fleet.Instance) bool { return i.Canary }
	err = k.awaitInstances(ctx, ch, timeout, isCanary, func(now fleet.Declaration) (bool, error) {
		if !slices.ContainsFunc(now.Instances, isCanary) {
			return false, errors.New("the canary's Pod was deleted")
		}
		return true, nil
	})
	if err == nil {
		err = ch.judgeCanary(ctx, d)
	}
	if err == nil {
		err = k.dismissCanary(ctx, ch, d.target)
	}
	return err
}

// dismissCanary drains the canary of spec, if there is one, and waits for its end.
func (k declared) dismissCanary(ctx context.Context, ch *turn, spec fleet.Spec) error {
	for _, r := range where(ch.managed(), func(r replica) bool { return r.Canary && r.version == spec.Version() }) {
		k.cause(ch)
		if report, err := ch.drain(ctx, r.Name, ch.action, 0, ch.say); err == nil && report.TimedOut {
			ch.warn("%s of the canary outlasted the drain timeout", unit.Count(report.Interrupted, "request"))
		}
	}
	if err := k.insist(ctx, ch, func() error { return k.cluster.StopCanary(ch.seat.Fence(ctx), spec) }); err != nil {
		return err
	}
	ch.endTrial()
	return k.awaitDepartures(ctx, ch)
}

// insist repeats a write for as long as the cluster is away, so that a restart
// of its API server does not fail a deploy that has begun.
func (k declared) insist(ctx context.Context, ch *turn, write func() error) error {
	began, err := time.Now(), write()
	if errors.Is(err, fleet.ErrAway) {
		ch.say("waiting for the API server: %v", err)
	}
	for errors.Is(err, fleet.ErrAway) && time.Since(began) < ch.opt.StartTimeout && pause.For(ctx, time.Second) {
		err = write()
	}
	return err
}

func (k declared) roll(ctx context.Context, ch *turn, d *deployment, old fleet.Spec) error {
	d.rolled = true
	return k.rollTo(ctx, ch, old, d.target, d.opt.Timeout.Duration(), func(fleet.Instance) bool { return true })
}

// rollTo declares to, and waits until the cluster runs nothing else.
// Only the replicas that pick selects have to serve.
func (k declared) rollTo(ctx context.Context, ch *turn, from, to fleet.Spec, timeout time.Duration, pick func(fleet.Instance) bool) error {
	k.cause(ch)
	if err := k.insist(ctx, ch, func() error { return k.cluster.Roll(ch.seat.Fence(ctx), from, to) }); err != nil {
		return err
	}
	ch.say("rolling %s to %s", k.declaration().Name, to)
	return k.awaitInstances(ctx, ch, timeout, func(i fleet.Instance) bool { return i.Current && pick(i) }, func(now fleet.Declaration) (bool, error) {
		if now.Spec.Version() != to.Version() {
			return false, fmt.Errorf("%w: %s now has %s", fleet.ErrSuperseded, now.Name, now.Spec)
		}
		done, err := atCount(now)
		return done && !slices.ContainsFunc(now.Instances, func(i fleet.Instance) bool { return !i.Current && !i.Canary }), err
	})
}

// rollBack removes the canary, and takes the new template back if it is still the declared one.
func (k declared) rollBack(ch *turn, d *deployment, old fleet.Spec) error {
	if err := k.dismissCanary(ch.leading, ch, d.target); err != nil {
		return err
	}
	if !d.rolled || d.target.Version() == old.Version() {
		return nil
	}
	err := k.rollTo(ch.leading, ch, d.target, old, ch.opt.StartTimeout, k.newInstances())
	if errors.Is(err, fleet.ErrSuperseded) {
		ch.warn("%v", err)
		return nil
	}
	return err
}
