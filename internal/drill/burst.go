package drill

import (
	"cmp"
	"slices"
	"time"

	"muster/internal/config"
	"muster/internal/load"
)

const (
	// A burst comes at burstFactor times the pool's capacity, and has at most
	// maxBurst requests.
	burstFactor = 3
	maxBurst    = 2000
)

var burst = scenario{
	name: "burst", does: "send three times what the pool can carry, for one phase",
	obstacle: func(d *drill) error {
		switch {
		case d.PerReplica == 0 && d.Concurrency == 0:
			return skip("the pool's capacity is not known; run `muster measure` first")
		case d.Real.present() && !slices.Contains(d.Scenarios, "burst"):
			return skip("real requests would wait behind the burst; `muster drill burst` runs it all the same")
		default:
			return nil
		}
	},
	play: func(t *trial) error {
		ejections := t.Pool.Status().Counts.Ejections
		t.overloaded = true
		plan := load.Plan{Rate: burstFactor * float64(t.strength) * float64(t.PerReplica), Duration: t.phase(), Requests: maxBurst}
		if plan.Rate > 0 {
			t.begin("sending %s more", config.Rate(plan.Rate))
		} else {
			wave := min(burstFactor*t.strength*t.Concurrency, maxBurst)
			plan = load.Plan{Streams: wave, Requests: wave}
			t.begin("sending %d more requests at once", wave)
		}
		t.sender.Run(t.ctx, plan, t.seen.request)
		t.judgeBurst()
		if ejected := t.Pool.Status().Counts.Ejections - ejections; ejected > 0 {
			t.failf("the overload took a replica out of rotation %s", count(int(ejected), "time"))
		}
		return t.awaitStrength()
	},
}

// judgeBurst counts the burst as a hit only if the pool was past its capacity.
func (t *trial) judgeBurst() {
	during, queue, refused := t.seen.between(t.fault, time.Now()), t.seen.longestQueue(), t.seen.tally().Refused
	if cmp.Or(queue, refused) > 0 || pace(during) >= noticeablySlow*pace(t.seen.between(t.began, t.fault)) {
		t.result.Hit = len(during)
		t.notef("up to %d waited in the router, and %d were refused", queue, refused)
	}
}
