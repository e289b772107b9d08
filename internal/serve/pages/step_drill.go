package pages

import (
	"cmp"
	"fmt"
	"strings"

	"muster/internal/base/printable"
	"muster/internal/record/store"
	"muster/internal/step/drill"
)

// verdict is the part of a drill.Scenario that is read of every earlier drill.
type verdict struct {
	Name    string       `json:"name"`
	Status  drill.Status `json:"status"`
	Reasons []string     `json:"reasons"`
	Cause   drill.Cause  `json:"cause"`
	Mend    string       `json:"mend"`
	Needs   int          `json:"needs_replicas"`
}

// openFailures returns the newest drill with scenarios that failed and have not passed since, and those.
func (v *survey) openFailures() (_ store.Entry, failed []verdict) {
	passed := map[string]bool{}
	type verdicts struct {
		Scenarios []verdict `json:"scenarios"`
	}
	found := newest(v, store.KindDrill, func(r *verdicts) bool {
		for _, s := range r.Scenarios {
			if passed[s.Name] = passed[s.Name] || s.Status == drill.Passed; s.Status == drill.Failed && !passed[s.Name] {
				failed = append(failed, s)
			}
		}
		return failed != nil
	})
	return found.Entry, failed
}

func (v *survey) drill() Step {
	last := newest[drill.Report](v, store.KindDrill, nil)
	if last.ID == 0 {
		return missing("The pool has not been drilled.", "muster drill")
	}
	if entry, failed := v.openFailures(); failed != nil {
		return v.failedDrill(entry, failed)
	}
	var all, ran []string
	for _, s := range last.value.Scenarios {
		if all = append(all, s.Name); s.Status != drill.Skipped {
			ran = append(ran, s.Name)
		}
	}
	step := current(last.Entry, verdictBadge(last.value.Passed).Text, strings.Join(ran, ", ")+when(last.value.Simulated, " (simulated)"))
	step.Detail = joined("; ", step.Detail, last.value.Loss())
	switch changed := max(v.deployed.ID, v.restarted.ID); {
	case !last.value.Passed:
		cause := last.value.Stopped
		for _, s := range last.value.Scenarios {
			cause = cmp.Or(cause, when(s.Status == drill.Skipped, s.Name+" was skipped, since "+strings.Join(s.Reasons, "; ")))
		}
		return step.marked(Failed, sentence(joined(": ", "The last drill did not pass", when(!v.public, cause))), joined(" ", "muster drill", when(last.value.Named, printable.Command(all))))
	case changed > last.ID:
		return step.marked(Stale, fmt.Sprintf("Not drilled since entry %d changed the version.", changed), "muster drill")
	}
	return step
}

func (v *survey) failedDrill(entry store.Entry, failed []verdict) Step {
	var names []string
	for _, s := range failed {
		names = append(names, s.Name)
	}
	first, again := failed[0], "muster drill "+printable.Command(names)
	cause := cmp.Or(append(first.Reasons, "")...)
	// The first release stored no cause, and worded this one so.
	small := first.Cause == drill.CauseSize || strings.HasPrefix(cause, "the pool is too small")
	if v.public { // A reason can quote an error, or name a host.
		cause, first.Mend = when(small, "the pool is too small"), ""
	}
	reason, mend := sentence(joined(": ", "The "+first.Name+" drill failed", cause)), again
	have, known := v.count()
	needs := cmp.Or(first.Needs, v.sized, 2)
	switch offered := printable.Offered(first.Mend); {
	case small && known && have >= needs:
		reason += fmt.Sprintf(" It now has %d replicas.", have)
	case small && (first.Mend == "" || offered != nil):
		mend = v.growCommand(needs)
	case first.Cause == drill.CauseCapacity && v.measured.ID > entry.ID:
	case first.Cause == drill.CauseCapacity:
		reason, mend = reason+" Its replicas carry less than it was sized for.", v.measuring(Step{}, "").Command
	case first.Mend != "":
		advice, _, _ := strings.Cut(first.Mend, "`")
		reason, mend = joined(" ", reason, when(advice != "", sentence(strings.TrimRight(advice, "; ")))), cmp.Or(append(offered, again)...)
	}
	step := current(entry, "failed", strings.Join(names, ", ")).marked(Failed, reason, mend)
	step.Then = when(mend != again, again)
	return step
}
