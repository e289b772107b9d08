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
	"muster/internal/replica/fleet"
)

// canaryMargin is added to the time that a canary may need, to give its life.
const canaryMargin = 5 * time.Minute

// canaryLife outlasts a canary's start, its longest trial and its drain.
func canaryLife(opt DeployOptions, drainTimeout time.Duration) time.Duration {
	return opt.Timeout.Duration() + max(mostWindows*cmp.Or(opt.Canary.Duration(), DefaultCanary), probePatience) + drainTimeout + canaryMargin
}

// orchestratedTarget keeps everything of the present template but its image.
// With the same image, or none, it is a restart.
func orchestratedTarget(present fleet.Spec, opt DeployOptions) fleet.Spec {
	target := present
	target.Command, target.Image = opt.Command, cmp.Or(opt.Image, present.Image)
	if target.Image == present.Image {
		target.Revision = time.Now().UTC().Format(time.RFC3339Nano)
	}
	return target
}

func (c *Controller) planOrchestrated(d *deployment) (Plan, error) {
	declared, serving := c.declaration(), c.pool.Serving()
	plan := Plan{
		From: versionOf(declared.Spec), To: versionOf(d.target), Replicas: declared.Count, Base: c.base(),
		DrainFirst: declared.Unavailable > 0, Lowest: min(serving, declared.Count-declared.Unavailable),
	}
	if !d.opt.SkipCanary {
		plan.Steps = []string{
			"start one Pod beside the Deployment, and wait for it to serve",
			fmt.Sprintf("give it a share of the traffic and compare it with the old ones, for up to %s", cmp.Or(d.opt.Canary, unit.Seconds(DefaultCanary))),
			"drain it and delete it",
		}
	}
	plan.Steps = append(plan.Steps, fmt.Sprintf("change the template of %s, which Kubernetes rolls with at most %d unavailable", declared.Name, declared.Unavailable))
	if declared.Paused {
		return plan, invalid.Errorf("%s is paused, so it would not roll; run `kubectl rollout resume` first", declared.Name)
	}
	err := c.checkPlan(plan, serving, d.opt)
	if errors.Is(err, ErrBelowBase) {
		err = invalid.Errorf("%w: the strategy of %s lets a roll leave %d serving, and %d are needed; "+
			"lower its maxUnavailable, or accept that with --allow-below-base", ErrBelowBase, declared.Name, plan.Lowest, max(plan.Base, 1))
	}
	return plan, err
}

// tryOrchestrated judges a canary that stands outside the declared replicas,
// and removes it, since the roll may need its GPU.
func (ch *change) tryOrchestrated(ctx context.Context, d *deployment) error {
	timeout := d.opt.Timeout.Duration()
	err := ch.borrow(func(l *loan) { l.Canary = d.target })
	if err == nil {
		starting, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		err = ch.orchestrator.StartCanary(starting, d.target, canaryLife(d.opt, ch.pool.DrainTimeout()))
	}
	if err != nil {
		return err
	}
	isCanary := func(i fleet.Instance) bool { return i.Canary }
	err = ch.awaitInstances(ctx, timeout, isCanary, func(declared fleet.Declaration) (bool, error) {
		if !slices.ContainsFunc(declared.Instances, isCanary) {
			return false, errors.New("the canary's Pod was deleted")
		}
		return true, nil
	})
	if err == nil {
		err = ch.judgeCanary(ctx, d)
	}
	if err == nil {
		err = ch.dismissCanary(ctx, d.target)
	}
	return err
}

// dismissCanary drains the canary of spec, if there is one, and waits for its end.
func (ch *change) dismissCanary(ctx context.Context, spec fleet.Spec) error {
	for _, r := range where(ch.managed(), func(r replica) bool { return r.Canary && r.version == spec.Version() }) {
		ch.cause()
		if report, err := ch.drain(ctx, r.Name, ch.action, 0, ch.say); err == nil && report.TimedOut {
			ch.warn("%s of the canary outlasted the drain timeout", unit.Count(report.Interrupted, "request"))
		}
	}
	if err := ch.insist(ctx, func() error { return ch.orchestrator.StopCanary(ctx, spec) }); err != nil {
		return err
	}
	ch.endTrial()
	return ch.awaitDepartures(ctx)
}

// insist repeats a write for as long as the cluster is away, so that a restart
// of its API server does not fail a deploy that has begun.
func (ch *change) insist(ctx context.Context, write func() error) error {
	began, err := time.Now(), write()
	if errors.Is(err, fleet.ErrAway) {
		ch.say("waiting for the API server: %v", err)
	}
	for errors.Is(err, fleet.ErrAway) && time.Since(began) < ch.opt.StartTimeout && pause.For(ctx, time.Second) {
		err = write()
	}
	return err
}

// rollOrchestrated declares to, and waits until the cluster runs nothing else.
// Only the replicas that pick selects have to serve.
func (ch *change) rollOrchestrated(ctx context.Context, from, to fleet.Spec, timeout time.Duration, pick func(fleet.Instance) bool) error {
	ch.cause()
	if err := ch.insist(ctx, func() error { return ch.orchestrator.Roll(ctx, from, to) }); err != nil {
		return err
	}
	ch.say("rolling %s to %s", ch.declaration().Name, to)
	return ch.awaitInstances(ctx, timeout, func(i fleet.Instance) bool { return i.Current && pick(i) }, func(declared fleet.Declaration) (bool, error) {
		if declared.Spec.Version() != to.Version() {
			return false, fmt.Errorf("%w: %s now has %s", fleet.ErrSuperseded, declared.Name, declared.Spec)
		}
		done, err := atCount(declared)
		return done && !slices.ContainsFunc(declared.Instances, func(i fleet.Instance) bool { return !i.Current && !i.Canary }), err
	})
}

// undoOrchestrated removes the canary, and takes the new template back if it is still the declared one.
func (ch *change) undoOrchestrated(d *deployment, old fleet.Spec) error {
	if err := ch.dismissCanary(ch.leading, d.target); err != nil {
		return err
	}
	if !d.rolled || d.target.Version() == old.Version() {
		return nil
	}
	err := ch.rollOrchestrated(ch.leading, d.target, old, ch.opt.StartTimeout, ch.newInstances())
	if errors.Is(err, fleet.ErrSuperseded) {
		ch.warn("%v", err)
		return nil
	}
	return err
}

// carryOutOrchestrated is the canary and the roll of carryOut.
func (ch *change) carryOutOrchestrated(ctx context.Context, d *deployment, in intent) error {
	d.rolled = ch.declaration().Spec.Version() == d.target.Version()
	switch in.Work.Phase {
	case phaseUndoing:
		return errors.New(in.Work.Failure)
	case phaseCanary:
		if err := ch.prepareTrial(d); err != nil {
			return err
		}
		if err := ch.tryOrchestrated(ctx, d); err != nil {
			return err
		}
		ch.note(func(in *intent) { in.Work.Phase = phaseRolling })
	}
	d.rolled = true
	return ch.rollOrchestrated(ctx, in.Spec, d.target, d.opt.Timeout.Duration(), func(fleet.Instance) bool { return true })
}
