package autoscale

import (
	"fmt"

	"muster/internal/base/unit"
	"muster/internal/step/size/sizing"
)

// Decision is the data of an autoscale entry: the inputs, the sum and the result.
type Decision struct {
	From int `json:"from"`
	To   int `json:"to"`
	// DryRun says that the pool was left as it was.
	DryRun bool          `json:"dry_run,omitempty"`
	Reason sizing.Reason `json:"reason"`
	// Sum is the working, in words.
	Sum string `json:"sum"`
	// Error says why the pool could not be scaled.
	Error string `json:"error,omitempty"`

	// Rate is the demand over the last Window, refused requests included. It is
	// nil if that was not known.
	Rate   *unit.Rate   `json:"rate_per_s"`
	Window unit.Seconds `json:"window_s"`
	// Weight is how many measured requests each counted as, if that is not one.
	Weight float64 `json:"weight,omitempty"`
	// Planned is the highest demand of the last Hold, with any rise expected
	// within a StartUp.
	Planned unit.Rate `json:"planned_per_s"`
	// Backlog says that Planned stands for open requests, and not for arrivals.
	Backlog    bool         `json:"backlog,omitempty"`
	Hold       unit.Seconds `json:"hold_s"`
	StartUp    unit.Seconds `json:"start_up_s"`
	PerReplica unit.Rate    `json:"per_replica_per_s"`
	Base       int          `json:"base"`
	Spare      int          `json:"spare"`
	Min        int          `json:"min"`
	Max        int          `json:"max"`
	// The pool as it was.
	Serving int `json:"serving"`
	Parked  int `json:"parked,omitempty"`
	Waiting int `json:"waiting"`
}

func (d Decision) sum() string {
	sum := fmt.Sprintf("%s, the most in %s, ÷ %s a replica needs %d, plus %d spare", d.Planned.InUnitOf(d.PerReplica), d.Hold, d.PerReplica, d.Base, d.Spare)
	switch {
	case d.Reason == sizing.ByWaiting:
		sum = fmt.Sprintf("a request waits and there is no replica, so 1 plus %d spare", d.Spare)
	case d.Backlog:
		sum = fmt.Sprintf("requests that waited or were late in the last %s need %d, plus %d spare", d.Hold, d.Base, d.Spare)
	case d.Planned == 0 && d.Rate == nil:
		sum = "demand is not known yet"
	case d.Planned == 0:
		sum = fmt.Sprintf("no request in %s", d.Hold)
	case d.Weight != 0:
		sum += fmt.Sprintf("; by its work and memory, a request now counts as %s of those measured", unit.Number(d.Weight))
	}
	if d.Parked > 0 {
		sum += fmt.Sprintf(", beside %d drained by hand", d.Parked)
	}
	switch d.Reason {
	case sizing.ByMinimum:
		return fmt.Sprintf("%s; the minimum is %d", sum, d.Min)
	case sizing.ByMaximum:
		return fmt.Sprintf("%s; the maximum is %d", sum, d.Max)
	default:
		return sum
	}
}

// Summary is the decision in one sentence.
func (d Decision) Summary() string {
	switch {
	case d.Error != "":
		return fmt.Sprintf("Could not scale from %d to %d (%s): %s.", d.From, d.To, d.Sum, d.Error)
	case d.From == d.To && d.DryRun:
		return fmt.Sprintf("Demand has outgrown the range, so the pool would stay at %d (dry run): %s.", d.To, d.Sum)
	case d.From == d.To:
		return fmt.Sprintf("Demand has outgrown the range, so the pool stays at %d: %s.", d.To, d.Sum)
	case d.DryRun:
		return fmt.Sprintf("Would scale from %d to %d (dry run): %s.", d.From, d.To, d.Sum)
	default:
		return fmt.Sprintf("Scaling from %d to %d: %s.", d.From, d.To, d.Sum)
	}
}
