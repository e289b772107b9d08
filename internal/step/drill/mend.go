package drill

import (
	"cmp"
	"fmt"
	"slices"

	"muster/internal/base/printable"
	"muster/internal/step/drain"
)

// Cause is the kind of a scenario's failure, which decides its mend.
type Cause string

// The causes. A failure with none is a replica's own, or muster's.
const (
	CauseSize         Cause = "size"
	CauseCapacity     Cause = "capacity"
	CauseDrainTimeout Cause = "drain-timeout"
	CauseStall        Cause = "stall"
)

// blame notes the cause of a failure. The first one stands, since the rest often follow from it.
func (t *trial) blame(cause Cause) { t.result.Cause = cmp.Or(t.result.Cause, cause) }

// blamed is the error of a scenario that knows its cause.
type blamed struct {
	cause Cause
	text  string
}

func (b blamed) Error() string { return b.text }

// advise gives a failed scenario its mend.
func (d *drill) advise(s *Scenario) {
	if s.Status != Failed {
		return
	}
	if s.Cause == CauseCapacity && d.strength <= d.Base {
		s.Cause = CauseSize // Its replicas may well carry what was measured.
	}
	name := cmp.Or(s.Replica, d.sample.Name)
	if !slices.ContainsFunc(d.Fleet.Replicas, func(r drain.ReplicaStatus) bool { return r.Name == name }) {
		name = d.sample.Name
	}
	owned := slices.ContainsFunc(d.Fleet.Replicas, func(r drain.ReplicaStatus) bool { return r.Name == name && r.Owned })
	name = printable.Command([]string{name})
	switch s.Cause {
	case CauseSize:
		s.Needs = max(d.Base, d.strength) + 1
		s.Mend = d.grow(s.Needs)
	case CauseCapacity:
		s.Mend = fmt.Sprintf("its replicas carry less than it was sized for; `muster measure --replica %s` finds what one does now", d.survivor())
	case CauseDrainTimeout:
		s.Mend = "raise the setting drain-timeout above the longest answer; `muster config` shows where it is set"
	case CauseStall:
		s.Mend = "lower the setting stall-timeout, the silence after which a replica's requests move; `muster config` shows where it is set"
	default:
		if s.Mend = "`muster log --kind health` shows what became of the replicas"; owned {
			s.Mend = fmt.Sprintf("`muster logs %s` shows what the engine wrote", name)
		}
	}
}

// grow says how to bring the pool to that many replicas.
func (d *drill) grow(replicas int) string {
	count := d.Fleet.Count + replicas - d.strength
	switch {
	case !d.Fleet.Traits.Scales || d.Fleet.Count == 0:
		return fmt.Sprintf("it needs %d replicas; start more, and give each to `muster add URL`", replicas)
	case d.Fleet.Slots > 0 && count > d.Fleet.Slots:
		return fmt.Sprintf("it needs %d replicas, and its GPUs hold %d; give the setting gpus more devices", replicas, d.Fleet.Slots)
	default:
		return fmt.Sprintf("`muster scale %d` gives it a spare", count)
	}
}

// survivor names a replica that the pool still has, as a word of a command.
func (d *drill) survivor() string {
	if replicas := d.Pool.Status().Replicas; len(replicas) > 0 {
		return printable.Command([]string{replicas[0].Name})
	}
	return "NAME"
}
