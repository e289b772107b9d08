package drill

import (
	"errors"
	"fmt"

	"muster/internal/step/drain"
)

var _ = register(scenario{
	place: 80,
	name:  "bad-deploy", does: "deploy a version that passes its probes and fails every request, and see it rolled back",
	obstacle: needsDeploys,
	play: func(t *trial) error {
		report, err := t.roll("deploying a version that fails every request", t.Hold.DeployBad)
		switch {
		case err == nil:
			return errors.New("the bad version was not rolled back")
		case !errors.Is(err, drain.ErrRolledBack):
			return err
		case report.Canary == nil:
			return fmt.Errorf("the canary never served, so it was not judged: %w", err)
		}
		t.judgeDrains(report.Drains...)
		canary := report.Canary
		t.result.Replica, t.result.Hit, t.result.Detection = canary.Replica, canary.New.Errors, canary.Took
		if limit := t.Limits.MaxDetection; limit > 0 && canary.Took > limit {
			t.failf("the bad version served for %s, and the limit is %s", canary.Took, limit)
		}
		return t.awaitStrength()
	},
})
