package drill

import (
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
)

const timelineSteps = 60

// Timeline is a scenario from its first request to its last, in equal steps.
type Timeline struct {
	Step  unit.Seconds `json:"step_s"`
	Steps []Step       `json:"steps"`
	Marks []Mark       `json:"marks,omitempty"`
}

// Step counts the load's requests that arrived in it, by what became of them.
type Step struct {
	Met int `json:"met"`
	// Late requests were whole, and missed the target.
	Late int `json:"late"`
	// Broken requests got no whole answer.
	Broken int `json:"broken"`
	// Serving is the fewest replicas in rotation.
	Serving int `json:"serving"`
}

// Mark is a moment: fault, detected, restored (to full strength) or over.
type Mark struct {
	At    unit.Seconds `json:"at_s"`
	Label string       `json:"label"`
}

// StepAt is the index of the step that holds a moment. The timeline must have steps.
func (l Timeline) StepAt(at unit.Seconds) int {
	return min(max(int(at/max(l.Step, 1)), 0), len(l.Steps)-1)
}

// draw needs observations that have ended.
func (l *Timeline) draw(seen *observations, target slo.Target, end time.Time) {
	l.Step, l.Steps = unit.Seconds(end.Sub(seen.began)/timelineSteps), make([]Step, timelineSteps)
	index := func(at time.Time) int { return l.StepAt(unit.Seconds(at.Sub(seen.began))) }
	for _, r := range seen.records {
		switch step := &l.Steps[index(r.arrived)]; {
		case target.Met(r.Sample):
			step.Met += seen.stride
		case r.Outcome == slo.Whole:
			step.Late += seen.stride
		default:
			step.Broken += seen.stride
		}
	}
	for i, level := range seen.levels {
		first := index(level.from)
		if i == 0 {
			first = -1
		} else {
			l.Steps[first].Serving = min(l.Steps[first].Serving, level.serving)
		}
		for later := first + 1; later < len(l.Steps); later++ {
			l.Steps[later].Serving = level.serving
		}
	}
}
