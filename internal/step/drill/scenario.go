package drill

import (
	"fmt"
	"slices"
	"strings"

	"muster/internal/replica/fleet"
)

// A scenario is one fault, and what must hold while it lasts. Its file registers it.
type scenario struct {
	name string
	// place orders a full drill.
	place int
	// brief puts it in the drill of `up` and `demo`.
	brief bool
	// does says, for the operator who is asked, what will be done to the pool.
	does string
	// only, if set, keeps it out of the full drill of other fleets, and aside says so to the operator.
	only  func(fleet.Traits) bool
	aside string
	// obstacle, if set, says before any load why the scenario cannot run, as a
	// skip or a failure.
	obstacle func(*drill) error
	// play injects the fault and returns once it is undone. It reports what it
	// finds through the trial; its error is a skip, or a failure that cut it short.
	play func(*trial) error
}

// scenarios are in the order of their places.
var scenarios []scenario

func register(s scenario) struct{} {
	scenarios = append(scenarios, s)
	slices.SortFunc(scenarios, func(a, b scenario) int { return a.place - b.place })
	return struct{}{}
}

// Names lists the scenarios that every full drill has, in order.
func Names() []string { return namesOf(Options{}.chosen(fleet.Traits{})) }

// AllNames also lists those that only some fleets can play.
func AllNames() []string { return namesOf(scenarios) }

func namesOf(some []scenario) (names []string) {
	for _, s := range some {
		names = append(names, s.name)
	}
	return names
}

// chosen needs checked options.
func (o Options) chosen(can fleet.Traits) (chosen []scenario) {
	for _, name := range o.Scenarios {
		chosen = append(chosen, scenarios[slices.Index(AllNames(), name)])
	}
	for _, s := range scenarios {
		if len(o.Scenarios) == 0 && (s.brief || !o.Brief) && (s.only == nil || s.only(can)) {
			chosen = append(chosen, s)
		}
	}
	return chosen
}

// Steps says what checked options will do to a pool: an indented line for each
// scenario, and then a paragraph for each that some fleets add.
func (o Options) Steps() string {
	var text strings.Builder
	for _, s := range o.chosen(fleet.Traits{}) {
		fmt.Fprintf(&text, "\n  %-14s %s", s.name, s.does)
	}
	for _, s := range scenarios {
		if s.only != nil && len(o.Scenarios) == 0 && (s.brief || !o.Brief) {
			text.WriteString("\n\n" + s.aside)
		}
	}
	return text.String()
}
