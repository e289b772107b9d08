package pages

import (
	"fmt"
	"strconv"

	"muster/internal/base/unit"
	"muster/internal/step/size/autoscale"
)

func autoscaleDetail(a *autoscale.Decision) detail {
	var d detail
	switch {
	case a.Error != "":
		d.Badges = []badge{{"failed", bad}}
	case a.DryRun:
		d.Badges = []badge{{"dry run", plain}}
	case a.From != a.To:
		d.Lead = []block{{Diff: []difference{{"replicas", strconv.Itoa(a.From), strconv.Itoa(a.To)}}}}
	}
	demand := "not known"
	if a.Rate != nil {
		demand = fmt.Sprintf("%s over the last %s", a.Rate.InUnitOf(a.PerReplica), a.Window)
	}
	d.Rest = []block{facts("Inputs",
		fact{"Demand", demand},
		fact{"Planned for", fmt.Sprintf("%s: the highest of the last %s, with any rise expected in a start-up of %s", a.Planned.InUnitOf(a.PerReplica), a.Hold, a.StartUp)},
		fact{"One replica carries", a.PerReplica.String()},
		fact{"Needed", fmt.Sprintf("%d, and %d spare, within %d to %d", a.Base, a.Spare, a.Min, a.Max)},
		fact{"The pool had", fmt.Sprintf("%d serving, and %s waiting", a.Serving, unit.Count(a.Waiting, "request"))})}
	return d
}
