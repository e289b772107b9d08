package drill

import (
	"slices"
	"time"

	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/replica/pool"
)

var _ = register(scenario{
	place: 10, brief: true,
	name: "kill", does: "kill one replica with no warning, and wait for its replacement",
	obstacle: needsFaults,
	play: func(t *trial) error {
		t.grace = t.Fleet.Traits.Grace
		victim, countHits, err := t.strike("killing", t.Hold.Kill)
		if err != nil {
			return err
		}
		defer countHits()
		if err := t.awaitLoss(); err != nil {
			return err
		}
		if err := t.awaitStrength(); err != nil {
			return err
		}
		return t.prolongLoss(victim)
	},
})

// prolongLoss keeps a replacement out until the loss can be judged. A replica that
// restarts in a moment would otherwise hide that the others cannot carry the peak.
func (t *trial) prolongLoss(victim string) error {
	status, seen := t.Pool.Status(), t.attainment(t.judgedFrom, time.Now())
	_, found := status.Replica(victim)
	if brief := found && t.judgesAttainment() && time.Since(t.fault) < t.phase(); !brief && seen.Requests >= fewestRequests && !t.inDoubt(seen) {
		return nil
	}
	if !found { // Its replacement has another name.
		i := slices.IndexFunc(status.Replicas, func(r pool.ReplicaStatus) bool { return r.State == pool.Serving && r.Since.After(t.fault) })
		if i < 0 {
			return nil
		}
		victim = status.Replicas[i].Name
	}
	t.say("that was too quick to test the headroom, so %s is drained for a while", victim)
	if _, err := t.Hold.Drain(t.ctx, victim, change.DrainOptions{}); err != nil {
		return err
	}
	drained := time.Now()
	t.observe(drained, enoughRequests)
	t.observe(t.judgedFrom, 0)
	t.notef("%s was back so soon that it was then kept drained for %s, to test the headroom", victim, unit.Since(drained))
	_, err := t.Hold.Resume(t.ctx, victim)
	return err
}
