package drain

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/replica/pool"
)

// Plan says what Deploy would do, and changes nothing. If Deploy would refuse
// to drop under the base, Plan returns that error beside the plan.
func (c *Controller) Plan(opt DeployOptions) (Plan, error) { return c.planAs("deploy", opt) }

// PlanRollback is Plan for Rollback.
func (c *Controller) PlanRollback(opt DeployOptions) (Plan, error) { return c.planAs("rollback", opt) }

func (c *Controller) planAs(action string, opt DeployOptions) (Plan, error) {
	target, err := c.target(action, opt)
	if err != nil {
		return Plan{}, err
	}
	return c.plan(&deployment{target: target, opt: opt})
}

// plan plays the roll's own moves on a copy of the pool.
func (c *Controller) plan(d *deployment) (Plan, error) {
	if c.orchestrator != nil {
		return c.planOrchestrated(d)
	}
	in, all, serving := c.wanted(), c.managed(), c.pool.Serving()
	plan := Plan{From: versionOf(in.Spec), To: versionOf(d.target), Replicas: c.strength(in), Lowest: serving, Base: c.base()}
	fresh, old := where(all, d.isNew), where(all, d.isOld)
	atFirst, canary := serving, !d.opt.SkipCanary
	slots := c.slots(in)
	var vacated replica
	for {
		next := nextMove(fresh, old, plan.Replicas, slots)
		if next == (move{}) {
			break
		}
		if next.retire != "" {
			plan.DrainFirst = plan.DrainFirst || len(fresh)+len(old) <= plan.Replicas
			vacated = where(all, named(next.retire))[0]
			fresh, old = slices.DeleteFunc(fresh, named(next.retire)), slices.DeleteFunc(old, named(next.retire))
			if vacated.serving() {
				serving--
			}
			plan.Lowest = min(plan.Lowest, serving)
			plan.Steps = append(plan.Steps, fmt.Sprintf("drain %s and stop it (%d serving)", next.retire, serving))
			continue
		}
		started := replica{status: pool.ReplicaStatus{State: pool.Serving}}
		step := "start a new replica"
		if c.traits.InPlace && vacated.Name != "" {
			step = "start the new version on " + vacated.Name
		}
		if vacated.drained && (c.traits.InPlace || len(vacated.GPUs) > 0) {
			step += ", which stays drained"
		} else {
			serving++
			step += fmt.Sprintf(" and wait for it to serve (%d serving)", serving)
		}
		fresh, plan.Steps = append(fresh, started), append(plan.Steps, step)
		if canary {
			canary = false
			plan.Steps = append(plan.Steps, fmt.Sprintf("give it a share of the traffic and compare it with the old ones, for up to %s",
				cmp.Or(d.opt.Canary, unit.Seconds(DefaultCanary))))
		}
	}
	return plan, c.checkPlan(plan, atFirst, d.opt)
}

func (c *Controller) checkPlan(plan Plan, serving int, opt DeployOptions) error {
	if plan.Replicas == 0 && !opt.SkipCanary {
		return invalid.Errorf("pool %s has no replica to try a version on; scale it up first, or add --skip-canary", c.pool.Name())
	}
	if !plan.DrainFirst || opt.AllowBelowBase || plan.Lowest >= min(serving, max(plan.Base, 1)) {
		return nil
	}
	drop := "leave no replica serving"
	if plan.Lowest > 0 {
		drop = fmt.Sprintf("leave %d serving, under the sized base of %d", plan.Lowest, plan.Base)
	}
	return invalid.Errorf("%w: there is no room to start a replica before draining one, and draining first would %s; "+
		"add capacity, or accept that with --allow-below-base", ErrBelowBase, drop)
}

// ErrBelowBase is wrapped by the refusal of a deploy that would leave too few replicas serving.
var ErrBelowBase = errors.New("too few replicas would serve")
