package drill

import (
	"errors"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
)

var _ = register(scenario{
	place: 100,
	name:  "cold", does: "add one replica that has to load and warm up, then remove one",
	obstacle: func(d *drill) error {
		switch {
		case d.Fleet.Count == 0:
			return skip("muster does not start these replicas, so it cannot add one")
		case d.Fleet.Traits.InPlace:
			return skip("these replicas have fixed addresses, so muster cannot add one")
		case d.Fleet.Slots > 0 && d.Fleet.Count >= d.Fleet.Slots:
			return skip("no GPU is free for one more replica")
		default:
			return nil
		}
	},
	play: func(t *trial) error {
		t.begin("adding a replica")
		grown, err := t.Hold.Scale(t.ctx, t.Fleet.Count+1)
		if err == nil && len(grown.Started) > 0 {
			t.restored()
			t.judgeNewcomer(grown.Started[0].Replica)
		} else if errors.Is(err, fleet.ErrDoesNotFit) || invalid.Is(err) {
			err = skip(describe(err))
		}
		shrunk, undoErr := t.Hold.Scale(t.ctx, t.Fleet.Count)
		hit := t.result.Hit
		t.judgeDrains(shrunk.Drains...)
		if t.result.Hit = hit; err != nil {
			return err
		}
		return undoErr
	},
})

// judgeNewcomer checks that a new replica is sent nothing before it can answer,
// and that it then takes work.
func (t *trial) judgeNewcomer(name string) {
	t.result.Replica = name
	joined := time.Now()
	_, stop := t.keepLong(t.longStreams(t.strength + 1))
	defer stop()
	t.observe(joined, enoughRequests)
	for t.seen.attemptsOn(name) == (attemptCount{}) && time.Since(joined) < mostPhases*max(t.phase(), longStreamTime) && pause.For(t.ctx, lookEvery) {
	}
	seen := t.seen.attemptsOn(name)
	if t.result.Hit = seen.whole + seen.broken; seen.broken > 0 {
		t.failf("%s was sent %s that it could not answer", name, unit.Count(seen.broken, "request"))
	}
}
