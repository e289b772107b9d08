package drill

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/replica/pool"
)

// Report is the artifact of the drill step, and the data of its entry.
type Report struct {
	// Passed is set if the drill ran to its end, no scenario failed or was left
	// unproved, and all that were named passed, or with none named, most.
	Passed bool `json:"passed"`
	// Summary is one sentence with the figures, as in the thread.
	Summary   string     `json:"summary"`
	Scenarios []Scenario `json:"scenarios"`
	// Named says that the operator chose the scenarios.
	Named bool `json:"named,omitempty"`
	// Stopped says why the drill ended early, if it did.
	Stopped  string   `json:"stopped,omitempty"`
	Warnings []string `json:"warnings,omitempty"`

	// Entry is its id in the thread. It is not part of the stored data.
	Entry     int64        `json:"entry,omitempty"`
	Pool      string       `json:"pool"`
	Date      time.Time    `json:"date"`
	Took      unit.Seconds `json:"took_s"`
	Simulated bool         `json:"simulated"`
	Replicas  int          `json:"replicas"`
	// Rate is what real traffic was topped up to. With none, Streams were kept open.
	Rate     unit.Rate  `json:"rate_per_s,omitempty"`
	Streams  int        `json:"streams,omitempty"`
	Workload string     `json:"workload"`
	Target   slo.Target `json:"target,omitzero"`
	// Kinds says of each kind of answer whether the pool had proved that it is continued.
	Kinds []pool.KindStatus `json:"kinds,omitempty"`
	// Limits are those in force, defaults included.
	Limits Limits `json:"limits"`
}

// Status is a scenario's verdict.
type Status string

// The verdicts. A skipped scenario has proved nothing.
const (
	Passed  Status = "passed"
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// Scenario is what one fault showed.
type Scenario struct {
	Name   string `json:"name"`
	Passed bool   `json:"passed"`
	Status Status `json:"status"`
	// Unproved marks one that was skipped because it showed too little, and not
	// because this pool cannot play it.
	Unproved bool `json:"unproved,omitempty"`
	// Reasons say why it failed or was skipped.
	Reasons []string `json:"reasons,omitempty"`
	// A failed one has a Mend: what to do, with its command in backquotes. Where
	// the Cause is its size, the pool Needs that many replicas.
	Cause Cause  `json:"cause,omitempty"`
	Mend  string `json:"mend,omitempty"`
	Needs int    `json:"needs_replicas,omitempty"`
	// Notes are findings that the operator should see, and that fail nothing.
	Notes []string `json:"notes,omitempty"`
	// Replica is the one that the fault was aimed at, if it was one.
	Replica string       `json:"replica,omitempty"`
	Took    unit.Seconds `json:"took_s"`
	Figures
	// Kinds names the kinds of answer, beside plain text, that its load had.
	Kinds []string `json:"kinds,omitempty"`
	// Problems lists the requests that got no whole answer, up to a bound.
	Problems []Problem `json:"problems,omitempty"`
	Timeline Timeline  `json:"timeline,omitzero"`
	// Previous is the latest earlier drill that ran this scenario.
	Previous *Earlier `json:"previous,omitempty"`
}

// Figures are a scenario's numbers. The counts are of the drill's own requests,
// as their clients saw them.
type Figures struct {
	Requests int `json:"requests"`
	// Hit counts the requests, real ones too, that the fault met.
	Hit     int `json:"hit"`
	Failed  int `json:"failed"`
	Cut     int `json:"cut"`
	Refused int `json:"refused"`
	// Ended streams were on the lost replica, could not be continued on this
	// engine, and ended with an error event. They are not in Failed.
	Ended      int          `json:"ended_with_error"`
	Continued  int          `json:"continued"`
	LongestGap unit.Seconds `json:"longest_gap_s"`

	// The times count from the fault, and are zero where they do not apply: until
	// the pool acted on it, until the requests that it held up were moving again,
	// and until the pool was at full strength.
	Detection      unit.Seconds `json:"detection_s,omitempty"`
	Redistribution unit.Seconds `json:"redistribution_s,omitempty"`
	Recovery       unit.Seconds `json:"recovery_s,omitempty"`

	// During has every request that was open while the fault lasted.
	Before Phase `json:"before"`
	During Phase `json:"during"`
	After  Phase `json:"after"`
}

// Phase is attainment over a stretch of time. With no target, a whole answer meets it.
type Phase struct {
	Requests int `json:"requests"`
	Met      int `json:"met"`
}

// String gives the share that met the target, or "-" with no requests.
func (p Phase) String() string {
	if p.Requests == 0 {
		return "-"
	}
	return percent(float64(p.Met) / float64(p.Requests))
}

// Problem is one request that got no whole answer.
type Problem struct {
	// At is its end, from the start of the scenario.
	At      unit.Seconds `json:"at_s"`
	Outcome slo.Outcome  `json:"outcome"`
	Replica string       `json:"replica,omitempty"`
	Request string       `json:"request_id,omitempty"`
	Error   string       `json:"error"`
	// Kinds is what its answer held or was asked to, beside plain text.
	Kinds string `json:"kinds,omitempty"`
}

func (p Problem) String() string {
	where := cmp.Or(p.Replica, "no replica")
	if p.Kinds != "" {
		where += " (" + p.Kinds + ")"
	}
	return fmt.Sprintf("at %s, %s on %s: %s", p.At, p.Outcome, where, p.Error)
}

// Earlier is a scenario's result in an earlier drill.
type Earlier struct {
	Entry  int64     `json:"entry"`
	Date   time.Time `json:"date"`
	Status Status    `json:"status"`
	Figures
}

// Broken counts the requests that got no whole answer, for any reason.
func (f Figures) Broken() int { return f.Failed + f.Cut + f.Refused + f.Ended }

// Comparison sets the scenario beside its previous run, or is empty.
func (s Scenario) Comparison() string {
	was := s.Previous
	if was == nil || s.Requests == 0 {
		return ""
	}
	parts := []string{fmt.Sprintf("not whole %d → %d", was.Broken(), s.Broken())}
	for _, t := range []struct {
		name      string
		then, now unit.Seconds
	}{{"longest gap", was.LongestGap, s.LongestGap}, {"detection", was.Detection, s.Detection}, {"full strength", was.Recovery, s.Recovery}} {
		if t.then > 0 && t.now > 0 {
			parts = append(parts, fmt.Sprintf("%s %s → %s", t.name, t.then, t.now))
		}
	}
	parts = append(parts, fmt.Sprintf("attainment during %s → %s", was.During, s.During))
	return fmt.Sprintf("against #%d, which %s: %s", was.Entry, was.Status, strings.Join(parts, ", "))
}

// Columns heads the table whose rows come from Scenario.Row.
func Columns() []string {
	return []string{"scenario", "verdict", "requests", "failed", "cut", "refused", "continued", "gap", "detected", "moved", "restored", "before/during/after"}
}

// Row gives the scenario's figures under Columns. Streams that ended with an
// error are shown among the failed, since that is what their clients saw.
func (s Scenario) Row() []string {
	row := []string{s.Name, string(s.Status)}
	if s.Requests == 0 {
		return append(row, slices.Repeat([]string{"-"}, len(Columns())-len(row))...)
	}
	for _, n := range []int{s.Requests, s.Failed + s.Ended, s.Cut, s.Refused, s.Continued} {
		row = append(row, strconv.Itoa(n))
	}
	for _, t := range []unit.Seconds{s.LongestGap, s.Detection, s.Redistribution, s.Recovery} {
		if row = append(row, t.String()); t == 0 {
			row[len(row)-1] = "-"
		}
	}
	return append(row, fmt.Sprintf("%s/%s/%s", s.Before, s.During, s.After))
}

// Load says what the pool was carrying.
func (r *Report) Load() string {
	text := fmt.Sprintf("%s kept open", unit.Count(r.Streams, "stream"))
	if r.Rate > 0 {
		text = "traffic topped up to " + r.Rate.String()
	}
	replica := "replica"
	if r.Simulated {
		replica = "simulated replica"
	}
	if text = fmt.Sprintf("%s, %s (%s)", unit.Count(r.Replicas, replica), text, r.Workload); !r.Target.IsZero() {
		text += ", target " + r.Target.String()
	}
	return text
}

// ErrNotPassed is wrapped by the error that comes with a report that did not pass.
var ErrNotPassed = errors.New("the drill did not pass")

// Err is nil if the drill passed.
func (r *Report) Err() error {
	if r.Passed {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrNotPassed, r.cause())
}

func (r *Report) with(status Status) []Scenario {
	return slices.DeleteFunc(slices.Clone(r.Scenarios), func(s Scenario) bool { return s.Status != status })
}

// cause is the first reason why the drill does not pass, or empty.
func (r *Report) cause() string {
	if r.Stopped != "" {
		return "it was stopped: " + r.Stopped
	}
	if failed := r.with(Failed); len(failed) > 0 {
		return strings.TrimSuffix(failed[0].Name+": "+failed[0].Reasons[0]+"; "+failed[0].Mend, "; ")
	}
	skipped := r.with(Skipped)
	for _, s := range skipped {
		if s.Unproved || r.Named {
			return s.Name + " proved nothing: " + s.Reasons[0]
		}
	}
	if 2*len(skipped) < len(r.Scenarios) {
		return ""
	}
	return fmt.Sprintf("%d of %d scenarios could not run (%s: %s); to drill only the others, name them",
		len(skipped), len(r.Scenarios), skipped[0].Name, skipped[0].Reasons[0])
}

// conclude sets the verdict and the summary from the scenarios.
func (r *Report) conclude() {
	r.Passed = r.cause() == ""
	var parts []string
	for _, status := range []Status{Failed, Passed, Skipped} {
		var names []string
		for _, s := range r.with(status) {
			names = append(names, s.Name)
		}
		if len(names) > 0 {
			parts = append(parts, strings.Join(names, ", ")+" "+string(status))
		}
	}
	var all Figures
	for _, s := range r.Scenarios {
		all.Requests, all.Continued, all.LongestGap = all.Requests+s.Requests, all.Continued+s.Continued, max(all.LongestGap, s.LongestGap)
		all.Failed, all.Cut, all.Refused = all.Failed+s.Failed+s.Ended, all.Cut+s.Cut, all.Refused+s.Refused
	}
	label := ""
	if r.Simulated {
		label = " (simulated)"
	}
	verdict := "passed"
	if !r.Passed {
		verdict = "did not pass"
	}
	if loss := r.Loss(); loss != "" {
		label += map[bool]string{true: ", but ", false: ", and "}[r.Passed] + loss
	}
	r.Summary = fmt.Sprintf("The drill %s%s: %s.", verdict, label, strings.Join(parts, "; "))
	if all.Requests > 0 {
		r.Summary += fmt.Sprintf(" Of %s, %d failed, %d cut, %d refused, %d continued; longest gap %s.",
			unit.Count(all.Requests, "request"), all.Failed, all.Cut, all.Refused, all.Continued, all.LongestGap)
	}
	var kinds []string
	for _, k := range r.Kinds {
		if slices.ContainsFunc(r.Scenarios, func(s Scenario) bool { return slices.Contains(s.Kinds, k.Kind) }) {
			kinds = append(kinds, k.Kind)
		}
	}
	if len(kinds) > 0 {
		r.Summary += " The load had " + strings.Join(kinds, ", ") + "."
	}
	if r.Stopped != "" {
		r.Summary += " It was stopped: " + r.Stopped + "."
	} else if !r.Passed && len(r.with(Failed)) == 0 {
		r.Summary += " It lacks evidence: " + r.cause() + "."
	}
}

// percent rounds down, so that one miss in a thousand is not shown as 100%.
func percent(share float64) string { return fmt.Sprintf("%d%%", int(100*share+1e-9)) }
