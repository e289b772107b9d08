package drill

import (
	"slices"
	"sync"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/unit"
	"muster/internal/traffic/load"
)

const (
	slowdown = 10
	// A replica whose answers take less than noticeablySlow times as long as its
	// peers' need not be avoided.
	noticeablySlow = 2
	// slowPhases is how long the pool has to eject it. It may instead send it less.
	slowPhases = 3
	// It takes shareSample requests for each replica to tell an even share from
	// half of one. They are awaited for sharePhases, at least shareWait, and
	// twice as long as they would take one after another.
	shareSample = 15
	sharePhases = 10
	shareWait   = 30 * time.Second
)

var _ = register(scenario{
	place: 40,
	name:  "slow", does: "make one replica ten times slower, then let it run again",
	obstacle: needsProcesses,
	play: func(t *trial) error {
		victim, err := t.aim(true)
		if err != nil {
			return err
		}
		earlier := t.seen.attemptsOn(victim).whole
		t.begin("slowing %s down %d times", victim, slowdown)
		if err := t.Hold.Slow(t.ctx, victim, slowdown); err != nil {
			return err
		}
		stop := t.addStreams()
		defer stop()
		ejected := t.awaitEjection()
		if ejected {
			t.endure()
		}
		stop()
		thawed := time.Now()
		r, _ := t.Pool.Status().Replica(victim)
		t.result.Hit = r.InFlight + t.seen.attemptsOn(victim).whole - earlier
		if err := t.thaw(victim); err != nil {
			return err
		}
		// The answers that it was slow over tell where the requests went.
		t.awaitEnded(victim, thawed)
		if ejected {
			return nil
		}
		all := t.seen.between(t.judgedFrom, thawed)
		if t.judgeShare(victim, all); len(all) < shareSample*t.strength {
			return unproved("too few requests came to show whether the slow replica is avoided; a longer --phase would tell")
		}
		return nil
	},
})

// awaitEjection gives the pool its time to eject the victim. If it does not, the
// wait goes on for a phase, and until the victim's share can be judged.
func (t *trial) awaitEjection() (ejected bool) {
	phase := t.phase()
	ejected = t.detect(min(slowPhases*phase, t.limits.MaxDetection.Duration()))
	for t.judgedFrom = time.Now(); !ejected && t.ctx.Err() == nil; ejected = t.detect(time.Since(t.fault) + phase/4) {
		waited, seen := time.Since(t.judgedFrom), len(t.seen.between(t.judgedFrom, time.Now()))
		if waited >= phase && seen >= shareSample*t.strength || waited >= max(sharePhases*phase, shareWait, time.Duration(2*shareSample*t.strength)*t.seen.usual().E2E) {
			break
		}
	}
	return ejected
}

// addStreams adds to a peak that is too low to show where requests are sent.
func (t *trial) addStreams() (stop func()) {
	stopping := make(chan struct{})
	if t.Peak > 0 && float64(t.Peak)*t.phase().Seconds() < enoughRequests {
		plan := load.Plan{Streams: t.longStreams(t.strength - 1), Stop: stopping}
		t.clients.Go(func() { t.sender.Run(t.ctx, plan, t.seen.request) })
	}
	return sync.OnceFunc(func() { close(stopping) })
}

// awaitEnded gives the requests that were open at a moment the time to end.
func (t *trial) awaitEnded(victim string, at time.Time) {
	for time.Since(at) < requestsPerPhase*t.seen.usual().E2E && pause.For(t.ctx, lookEvery) {
		if r, _ := t.Pool.Status().Replica(victim); r.InFlight == 0 {
			return
		}
	}
}

// judgeShare fails a pool that goes on sending a slow replica clearly more than
// half of an even share, unless those answers still meet the target.
func (t *trial) judgeShare(victim string, all []record) {
	own := slices.DeleteFunc(slices.Clone(all), func(r record) bool { return r.replica != victim })
	peers := slices.DeleteFunc(slices.Clone(all), func(r record) bool { return r.replica == victim })
	harmless := pace(own) < noticeablySlow*pace(peers) ||
		!t.Target.IsZero() && !slices.ContainsFunc(own, func(r record) bool { return !t.Target.Met(r.Sample) })
	report := t.notef
	if !harmless && clearlyOver(float64(len(own)), float64(len(all)), 0.5/float64(t.strength)) {
		report = t.failf
	}
	if len(own) == 0 {
		report("%s stayed in rotation, and was sent none of %d requests", victim, len(all))
		return
	}
	report("%s stayed in rotation, and was sent %d of %d requests, at %s a token against %s on the others",
		victim, len(own), len(all), unit.Seconds(pace(own)), unit.Seconds(pace(peers)))
}
