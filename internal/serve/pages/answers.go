package pages

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"muster/internal/base/unit"
	"muster/internal/serve/api"
)

// answer is one of the operator's three questions.
type answer struct {
	Question, Figure, Detail string
	Tone                     tone
	// Command, and Then after it, mend a bad answer or find out one that is not known.
	Command, Then string
}

func (r *running) answers() []answer {
	room, loss := headroomAnswer(r.Pool), lossAnswer(r.Pool)
	switch {
	case r.PerReplica > 0 || r.Serving == 0:
	case slices.ContainsFunc(r.Warnings, func(w string) bool { return strings.Contains(w, "until `muster reload`") }):
		room.Command = "muster reload" // A measurement waits for it.
	default:
		mend := r.measuring(Step{Reason: room.Detail}, cmp.Or(when(r.Target.IsZero(), exampleTarget), r.Target.String()), false)
		room.Detail, room.Command, room.Then = mend.Reason, mend.Command, mend.Then
	}
	if loss.Tone == bad {
		loss.Command = r.toSpare()
	}
	return []answer{targetAnswer(r.Pool), room, loss}
}

func yesOrNo(a answer, yes bool) answer {
	if a.Figure, a.Tone = "No", bad; yes {
		a.Figure, a.Tone = "Yes", good
	}
	return a
}

func targetAnswer(p api.Pool) answer {
	a := answer{Question: "Inside its target?", Figure: "Unknown", Tone: plain}
	limits := p.Target
	limits.Percentile = 0
	if p.Target.IsZero() {
		a.Detail = "The pool has no target. Measuring it gives it one."
		return a
	}
	a.Detail = fmt.Sprintf("The target is %s at p%g, with %s.", limits, p.Target.Percent(), p.Attainment())
	if p.InsideTarget == nil {
		return a
	}
	return yesOrNo(a, *p.InsideTarget)
}

func headroomAnswer(p api.Pool) answer {
	a := answer{Question: "How much headroom?", Figure: "Unknown", Tone: plain}
	switch {
	case p.Serving == 0:
		a.Figure, a.Tone, a.Detail = "None", bad, "No replica is serving."
	case p.Headroom == nil:
		a.Detail = fmt.Sprintf("Demand is %s, and no replica has been measured.", p.Live.Demand)
	default:
		a.Detail = fmt.Sprintf("Demand is %s, against a capacity of %d × %s = %s.", p.Live.Demand.InUnitOf(p.PerReplica), p.Serving, p.PerReplica, p.Capacity.InUnitOf(p.PerReplica))
		a.Figure, a.Tone = fmt.Sprintf("%.0f%%", *p.Headroom*100), good
		if p.Load.Slots > 0 {
			a.Detail += fmt.Sprintf(" %d of %d slots are taken.", p.Load.InFlight, p.Load.Slots)
		}
		switch strain := p.Strain(); {
		case *p.Headroom <= 0 && p.Live.Demand <= p.Capacity:
			a.Figure, a.Tone, a.Detail = "None", bad, a.Detail+when(strain != "", " "+capital(strain)+".")
		case *p.Headroom < 0:
			a.Figure, a.Tone = fmt.Sprintf("%.0f%% over", -*p.Headroom*100), bad
		case *p.Headroom < 0.1 || p.InsideTarget != nil && !*p.InsideTarget:
			a.Tone = warn
		}
	}
	return a
}

func lossAnswer(p api.Pool) answer {
	a := answer{Question: "Could it lose a replica now?", Figure: "Unknown", Tone: plain}
	switch {
	case p.CanLoseOne == nil:
		a.Detail = fmt.Sprintf("%s would be left, and what one carries has not been measured.", unit.Count(p.Serving-1, "replica"))
		return a
	case p.Serving < 2:
		a.Detail = "No replica would be left serving."
	case p.Strain() != "":
		a.Detail = capital(p.Strain()) + "."
	default:
		a.Detail = fmt.Sprintf("%s would be left to carry %s, for a demand of %s.", unit.Count(p.Serving-1, "replica"),
			(p.Capacity - p.PerReplica).InUnitOf(p.PerReplica), p.Live.Demand.InUnitOf(p.PerReplica))
	}
	return yesOrNo(a, *p.CanLoseOne)
}
