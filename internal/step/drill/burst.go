package drill

import (
	"fmt"
	"slices"
	"time"

	"muster/internal/base/unit"
	"muster/internal/traffic/load"
)

const (
	// A burst begins at burstFactor times the pool's capacity, and grows by that
	// factor until the pool is overloaded, or maxBurst requests have been sent.
	burstFactor = 3
	maxBurst    = 2000
)

var _ = register(scenario{
	place: 90,
	name:  "burst", does: "send three times what the pool can carry, and more until requests have to wait",
	obstacle: func(d *drill) error {
		switch {
		case d.PerReplica == 0 && d.Concurrency == 0:
			return skip("the pool's capacity is not known; run `muster measure --replica NAME` first")
		case d.Real.present() && !slices.Contains(d.Scenarios, "burst"):
			return skip("real requests would wait behind the burst; `muster drill burst` runs it all the same")
		default:
			return nil
		}
	},
	play: func(t *trial) error {
		ejections := t.Pool.Status().Counts.Ejections
		t.overloaded = true
		t.begin("sending a burst")
		sent := 0
		for factor := burstFactor; t.result.Hit == 0 && sent < maxBurst && t.ctx.Err() == nil; factor *= burstFactor {
			sent += t.sendWave(factor*t.strength, maxBurst-sent)
		}
		if ejected := t.Pool.Status().Counts.Ejections - ejections; ejected > 0 {
			t.failf("the overload took a replica out of rotation %s", unit.Count(int(ejected), "time"))
		}
		if err := t.awaitStrength(); err != nil || t.result.Hit > 0 {
			return err
		}
		return skip(fmt.Sprintf("a burst of %d requests, the most that a drill sends, did not overload the pool", sent))
	},
})

// sendWave sends the load of that many replicas, in no more than most requests,
// and waits for the answers. It is a hit if the pool was past its capacity.
func (t *trial) sendWave(replicas, most int) (sent int) {
	plan := load.Plan{Rate: float64(replicas) * float64(t.PerReplica), Duration: t.phase(), Requests: most}
	if plan.Rate > 0 {
		t.say("%s on top of the load", unit.Rate(plan.Rate))
	} else {
		wave := min(replicas*t.Concurrency, most)
		plan = load.Plan{Streams: wave, Requests: wave}
		t.say("%d requests at once on top of the load", wave)
	}
	began := time.Now()
	t.sender.Run(t.ctx, plan, func(r load.Result) {
		sent++
		t.seen.request(r)
	})
	seen, queue := t.seen.tally(), t.seen.longestQueue()
	usual := pace(t.seen.between(t.began, t.fault))
	if queue > 0 || seen.Broken() > 0 || usual > 0 && pace(t.seen.between(began, time.Now())) >= noticeablySlow*usual {
		t.result.Hit = sent
		if queue == 0 && seen.Refused == 0 {
			t.notef("the router held nothing back, so the requests waited inside the engines")
		} else {
			t.notef("up to %d requests waited in the router, and %d were refused", queue, seen.Refused)
		}
	}
	return sent
}
