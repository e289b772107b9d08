package pages

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"muster/internal/base/printable"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/store"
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
	// Count is what a scale starts from or has asked for. Why is set once it has been sent.
	Count int    `json:"count"`
	Why   string `json:"why,omitempty"`
	// Risk, if set, is why the form is shown again.
	Risk string `json:"risk,omitempty"`
}

// NewChangeForm returns the empty form for a pool of status.
func NewChangeForm(action change.Action, status api.Status) ChangeForm {
	p := status.Pools[0]
	return ChangeForm{Action: action, Pool: p, Count: max(p.Desired-runningIn(&status, p.Name).byAddress(), 0)}
}

// Risk says why a scale from one count to another should be asked about again, if it should.
func Risk(p api.Pool, from, to int) string {
	left, open := p.Desired-from+to, p.Load.InFlight+p.Load.Waiting
	load := fmt.Sprintf("Demand is %s, with %s open.", p.Live.Demand.InUnitOf(cmp.Or(p.PerReplica, p.Live.Demand)), unit.Count(open, "request"))
	switch {
	case to >= from:
		return ""
	case left <= 0:
		return "With no replica, the pool answers no request. " + load
	case p.PerReplica > 0 && p.PerReplica*unit.Rate(left) < p.Live.Demand:
		return fmt.Sprintf("%s would carry %s. %s", unit.Count(left, "replica"), (p.PerReplica * unit.Rate(left)).InUnitOf(p.PerReplica), load)
	case p.Strain() != "":
		return fmt.Sprintf("The pool cannot spare a replica now: %s. %s", p.Strain(), load)
	case p.Load.Slots > 0 && open > left*p.Load.Slots/p.Serving:
		return fmt.Sprintf("%s would hold %d. %s", unit.Count(left, "replica"), left*p.Load.Slots/p.Serving, load)
	}
	return ""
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
	return fmt.Sprintf("The pool has %s, with %d serving. Each that is removed is drained first.", unit.Count(f.Pool.Desired, "replica"), f.Pool.Serving) +
		when(f.Pool.PerReplica > 0, fmt.Sprintf(" One carries %s, and demand is %s.", f.Pool.PerReplica, f.Pool.Live.Demand.InUnitOf(f.Pool.PerReplica)))
}

// Warning is set for a drain that the pool cannot afford.
func (f ChangeForm) Warning() string {
	risky := f.Action == change.Drain && f.Replica.State == pool.Serving && f.Pool.CanLoseOne != nil && !*f.Pool.CanLoseOne
	return cmp.Or(f.Risk, when(risky, "The pool cannot spare a replica now. "+lossAnswer(f.Pool).Detail))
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
	case gjson.GetBytes(c.Result, "timed_out").Bool():
		return badge{"timed out", warn}
	case gjson.GetBytes(c.Result, "drains.#(timed_out==true)").Exists():
		return badge{"a drain timed out", warn}
	case gjson.GetBytes(c.Result, "failed").Int() > 0:
		return badge{"requests failed", warn}
	}
	return badge{"done", good}
}

// Shown has the pool in each command that the change offers.
func (c Change) Shown() change.View {
	edit := func(text string) string {
		if c.Pool == "" || c.Pool == store.DefaultPool {
			return text
		}
		return printable.WithFlag(text, "--pool", c.Pool)
	}
	c.Error, _ = splitLog(c.Error)
	c.Summary, c.Error, c.Warnings = edit(c.Summary), edit(c.Error), slices.Clone(c.Warnings)
	for i, warning := range c.Warnings {
		c.Warnings[i] = edit(warning)
	}
	return c.View
}

// Log is the end of the engine's, if the change failed with one.
func (c Change) Log() string {
	_, log := splitLog(c.Error)
	return log
}
