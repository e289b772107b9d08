package drill

import (
	"time"

	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/step/drain"
)

const (
	// shortDrain is a timeout that a long stream outlasts on any engine.
	shortDrain = unit.Seconds(20 * time.Millisecond)
	// drainOverrun is how long after its timeout a drain may still be letting go.
	drainOverrun = unit.Seconds(time.Second)
)

var _ = register(scenario{
	place: 60,
	name:  "drain-timeout", does: "drain one replica with a timeout that its requests outlast, then resume it",
	obstacle: needsPeer,
	play: func(t *trial) error {
		victim, err := t.aimToLose(false)
		if err != nil {
			return err
		}
		t.begin("draining %s with a timeout of %s", victim, shortDrain)
		report, err := t.Hold.Drain(t.ctx, victim, change.DrainOptions{Timeout: shortDrain, Cause: drain.CauseDrill})
		if err != nil {
			return err
		}
		t.result.Hit, t.result.Redistribution = report.Interrupted, unit.Since(t.fault)
		if report.Interrupted == 0 && report.Drain > shortDrain+drainOverrun {
			t.failf("the drain of %s ignored its timeout of %s, and waited %s", victim, shortDrain, report.Drain)
		}
		return t.stayDrained(victim)
	},
})
