package drain

import (
	"errors"
	"fmt"

	"muster/internal/base/invalid"
	"muster/internal/record/change"
)

// Plan says what a deploy or a rollback would do, and changes nothing. If that would be
// refused for dropping under the base, Plan returns the error beside the plan.
func (c *Controller) Plan(action change.Action, opt change.DeployOptions) (Plan, error) {
	target, err := c.target(string(action), opt)
	if err != nil {
		return Plan{}, err
	}
	d := &deployment{target: target, opt: opt}
	plan, err := c.roller.plan(d)
	plan.Steps = append(plan.Steps, c.drainNotices(d)...)
	return plan, err
}

func (c *Controller) checkPlan(plan Plan, serving int, opt change.DeployOptions) error {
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
