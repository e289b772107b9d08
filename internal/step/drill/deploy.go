package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/replica/fleet"
	"muster/internal/step/drain"
)

// canaryPhases is the canary's window.
const canaryPhases = 2

var _ = register(scenario{
	place: 70, brief: true,
	name: "deploy", does: "replace every replica with a fresh one of the same version, by a rolling deploy",
	obstacle: needsDeploys,
	play: func(t *trial) error {
		report, err := t.roll("rolling the same version over the pool", t.Hold.Deploy)
		t.judgeDrains(report.Drains...)
		if err != nil {
			return fmt.Errorf("a deploy of the same version failed: %w", err)
		}
		if report.Canary != nil && report.Canary.Verdict == drain.NotCompared && report.Canary.Forced {
			return cmp.Or(t.awaitStrength(), error(unproved("the canary "+report.Canary.Reason)))
		}
		if report.Canary != nil && report.Canary.Forced {
			t.notef("the canary %s, so a real deploy would have been rolled back; replicas that share a CPU slow each other", report.Canary.Reason)
		}
		return t.awaitStrength()
	},
})

func needsDeploys(d *drill) error {
	_, err := d.Hold.Plan(change.DeployOptions{})
	switch {
	case errors.Is(err, drain.ErrBelowBase):
		return blamed{CauseSize, "the pool is too small: with no room for one more replica, a deploy would leave too few serving; none was begun"}
	case err != nil && !errors.Is(err, fleet.ErrUnsupported):
		return skip(describe(err))
	default:
		return err
	}
}

// roll runs a deploy with long streams open for its drains to meet. The version
// is the pool's own, so a canary that seems slower is noise, and is accepted.
func (t *trial) roll(what string, start func(context.Context, change.DeployOptions) (drain.DeployReport, error)) (drain.DeployReport, error) {
	plan, err := t.Hold.Plan(change.DeployOptions{})
	if err != nil {
		return drain.DeployReport{}, err
	}
	_, stop := t.keepLong(t.longStreams(plan.Lowest))
	defer stop()
	t.planned = true
	t.begin("%s", what)
	return start(t.ctx, change.DeployOptions{Canary: unit.Seconds(canaryPhases * t.phase()), Timeout: t.limits.MaxRecovery, Force: true})
}
