package pages

import (
	"fmt"

	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/replica/pool"
	"muster/internal/serve/api"
)

// ChangeForm asks for a change's reason, and says what the change will do. It
// is a page of its own because the dashboard's refresh would wipe a form.
type ChangeForm struct {
	Action change.Action `json:"action"`
	Pool   api.Pool      `json:"pool"`
	// Replica is zero for a scale.
	Replica api.Replica `json:"replica,omitzero"`
}

func (f ChangeForm) heading() (string, string) {
	if f.Action == change.Scale {
		return "change-form", "Scale pool " + f.Pool.Name
	}
	return "change-form", capital(string(f.Action)) + " " + f.Replica.Name
}

// Effect says what the change does.
func (f ChangeForm) Effect() string {
	switch f.Action {
	case change.Drain:
		return fmt.Sprintf("It gets no new requests, and the %s in flight may take up to %s to finish. It then stays up, out of rotation, until it is resumed.",
			unit.Count(f.Replica.InFlight, "request"), f.Pool.DrainTimeout)
	case change.Resume:
		return "It returns to the rotation once it passes its probe."
	}
	return fmt.Sprintf("The pool has %s, of which %d serve. Each that is removed is drained first.", unit.Count(f.Pool.Desired, "replica"), f.Pool.Serving) +
		when(f.Pool.PerReplica > 0, fmt.Sprintf(" One carries %s, and demand is %s.", f.Pool.PerReplica, f.Pool.Live.Demand.InUnitOf(f.Pool.PerReplica)))
}

// Warning is set for a drain that the pool cannot afford.
func (f ChangeForm) Warning() string {
	risky := f.Action == change.Drain && f.Replica.State == pool.Serving && f.Pool.CanLoseOne != nil && !*f.Pool.CanLoseOne
	return when(risky, "The pool cannot spare a replica now. "+lossAnswer(f.Pool).Detail)
}

// MaxReplicas bounds the form's count.
func (ChangeForm) MaxReplicas() int { return unit.MaxReplicas }

// Change is the page that follows a change to its end.
type Change struct{ change.View }

func (c Change) heading() (string, string) { return "change", capital(c.What) }

// Live makes the page refresh itself.
func (c Change) Live() bool { return !c.Done }

// Badge is how the change stands.
func (c Change) Badge() badge {
	switch {
	case !c.Done:
		return badge{"under way", warn}
	case c.Error != "":
		return badge{"failed", bad}
	}
	return badge{"done", good}
}
