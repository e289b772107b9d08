package pages

import (
	"fmt"
	"slices"

	"muster/internal/base/printable"
	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/replica/pool"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
)

// lastDrain looks in deploys and changes too, which report their drains inside them.
// Of those, one that timed out speaks for all.
func (v *survey) lastDrain() artifact[drain.DrainReport] {
	last := newest(v, store.KindDrain, func(r *drain.DrainReport) bool {
		// Stopping an idle pool times nothing, and must not hide a drain that did.
		idleStop := r.Cause == drain.CauseShutdown && r.InFlight == 0
		return r.Cause != drain.CauseDrill && !idleStop
	})
	type withDrains struct {
		Drains []drain.DrainReport `json:"drains"`
	}
	for _, kind := range []store.Kind{store.KindDeploy, store.KindChange} {
		if a := newest(v, kind, func(r *withDrains) bool { return len(r.Drains) > 0 }); a.ID > last.ID {
			i := slices.IndexFunc(a.value.Drains, func(r drain.DrainReport) bool { return r.TimedOut })
			if i < 0 {
				i = len(a.value.Drains) - 1
			}
			last = artifact[drain.DrainReport]{a.Entry, a.value.Drains[i]}
		}
	}
	return last
}

func (v *survey) drain() Step {
	last := v.lastDrain()
	if last.ID == 0 {
		return missing("No drain has been timed.", "muster drill")
	}
	// A drain with nothing in flight shows nothing of a timeout that was too short, and still stands.
	if last.value.InFlight == 0 {
		busy := newest(v, store.KindDrain, func(r *drain.DrainReport) bool { return r.InFlight > 0 && r.Cause != drain.CauseDrill })
		if busy.value.TimedOut && v.drainTimeout() <= busy.value.Timeout {
			last = busy
		}
	}
	r := last.value
	step := current(last.Entry, r.Timeout.String()+" timeout", fmt.Sprintf("the last drain took %s, with %s in flight", r.Drain, unit.Count(r.InFlight, "request")))
	longest := v.measured.value.LongestGeneration
	state, reason := Failed, fmt.Sprintf("It timed out with %s still open.", unit.Count(r.Interrupted, "request"))
	switch {
	case r.TimedOut:
	case r.Timeout < longest:
		state, reason = Stale, fmt.Sprintf("The timeout is shorter than the longest generation measured, %s.", longest)
	default:
		return step
	}
	longer := max(r.LongerTimeout(), 2*longest)
	switch own := v.drainTimeout(); {
	case own > r.Timeout && own >= longest:
		if v.configuredSince(last.ID, "drain-timeout") {
			state = Stale
		}
		return step.marked(state, fmt.Sprintf("%s The pool's own timeout is %s. A drill shows whether that is enough.", reason, own), "muster drill drain")
	case v.setting("drain-timeout").Source != config.FromFlag:
		return step.marked(state, fmt.Sprintf("%s Put `drain-timeout: %s` in muster.yaml, and take it up.", reason, longer), "muster reload")
	}
	// Nothing overrides a flag while muster runs.
	reason += fmt.Sprintf(" Start muster with `--drain-timeout %s`, or with none.", longer)
	stillDrained := func(has api.Replica) bool { return has.Name == r.Replica && has.State == pool.Drained }
	if v.now == nil || v.public || !slices.ContainsFunc(v.now.replicas, stillDrained) {
		return step.marked(state, reason, "muster config")
	}
	return step.marked(state, reason+" Until then, give each drain its own time.", fmt.Sprintf("muster drain %s --timeout %s", printable.Command([]string{r.Replica}), longer))
}

// drainTimeout is the pool's own, or the least that it can be.
func (v *survey) drainTimeout() unit.Seconds {
	if v.now != nil {
		return v.now.DrainTimeout
	}
	if set, err := unit.ParseDuration(v.setting("drain-timeout").Value); err == nil && set > 0 {
		return unit.Seconds(set)
	}
	return max(unit.Seconds(pool.MinDrainTimeout), 2*v.measured.value.LongestGeneration)
}
