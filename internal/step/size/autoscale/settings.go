// Package autoscale makes a pool follow its demand, by the policy that the size
// step replays.
package autoscale

import (
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/step/size/sizing"
)

// Settings is what the operator and the artifacts say. With the zero Range, a
// loop does nothing.
type Settings struct {
	Range  Range
	DryRun bool
	// Fixed says that muster cannot start or stop a replica more, as when all are given by URL.
	Fixed bool
	// PerReplica is the operator's figure, else the measurement's.
	PerReplica unit.Rate
	// Weight is how many of those requests one of the present traffic counts as. Zero means one.
	Weight float64
	Spare  int
	// StartUp is the measurement's start-up time, if it has one. A longer one seen
	// live replaces it.
	StartUp time.Duration
	// Hold is how long a peak keeps its replicas; zero derives it from the start-up time.
	Hold time.Duration
	// RestsOn lists the entries that PerReplica came from.
	RestsOn []int64
}

// Check refuses to autoscale without knowing what a replica carries, or a way to start one.
func (s Settings) Check() error {
	if s.Range.Enabled() && s.PerReplica <= 0 {
		return invalid.Errorf("--autoscale needs to know what one replica carries; run `muster measure --target LIMITS -- COMMAND` first, or give --per-replica, such as 40/min")
	}
	if s.Range.Enabled() && s.Fixed && !s.DryRun {
		return invalid.Errorf("--autoscale cannot add or remove replicas that are given by URL or DNS name; give their command after --, " +
			"or add --autoscale-dry-run and let another autoscaler follow the metric muster_desired_replicas")
	}
	return nil
}

// policy leaves parked replicas their places in the range.
func (s Settings) policy(startUp time.Duration, parked int) sizing.Policy {
	return sizing.Policy{
		PerReplica: float64(s.PerReplica), Spare: s.Spare, StartUp: startUp, Hold: s.Hold,
		Min: max(s.Range.Min-parked, 0), Max: max(s.Range.Max-parked, 0),
	}
}

// Range bounds an autoscaled pool. The zero Range means autoscaling is off.
type Range struct{ Min, Max int }

// Enabled reports whether the operator gave a range.
func (r Range) Enabled() bool { return r.Max > 0 }
