package pages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"muster/internal/base/printable"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/step/drain"
	"muster/internal/step/drill"
	"muster/internal/step/measure"
	"muster/internal/step/size"
)

// survey judges one pool's steps, for the length of one request. It keeps the
// errors of its reads, so that each rule reads as a rule.
type survey struct {
	ctx    context.Context
	thread store.Thread
	pool   string
	err    error

	measured   artifact[measure.Measurement]
	configured artifact[config.InForce]
	// inForce is the measurement that the configuration rests on, or nil.
	inForce *measure.Measurement
	// deployed is the last deploy that changed the version.
	deployed artifact[drain.DeployReport]
	// restarted is the last configuration that changed the command.
	restarted artifact[config.InForce]
}

func newSurvey(ctx context.Context, thread store.Thread, pool string) *survey {
	v := &survey{ctx: ctx, thread: thread, pool: pool}
	v.configured = newest[config.InForce](v, store.KindConfiguration, nil)
	v.inForce = v.measurementAmong(v.configured.RestsOn...)
	v.measured = newest(v, store.KindMeasurement, func(m *measure.Measurement) bool { return m.Confidence != measure.Partial && !v.isTrial(m) })
	v.deployed = newest(v, store.KindDeploy, func(r *drain.DeployReport) bool { return r.Result == drain.Deployed && r.From.ID != r.To.ID })
	v.restarted = newest(v, store.KindConfiguration, func(l *config.InForce) bool {
		return slices.ContainsFunc(l.Changes, func(c config.Change) bool { return c.Key == "command" && c.From != "" })
	})
	return v
}

// measurementAmong returns the first of the entries that can be read as a measurement, or nil.
func (v *survey) measurementAmong(entries ...int64) *measure.Measurement {
	for _, id := range entries {
		if entry, err := v.thread.Get(v.ctx, id); err == nil && entry.RedactedBy == 0 {
			if m, err := measure.FromEntry(entry); err == nil {
				return m
			}
		}
	}
	return nil
}

// isTrial reports whether m is of another command or model than the measurement in force, and of no replica of the pool.
func (v *survey) isTrial(m *measure.Measurement) bool {
	if m == nil || v.inForce == nil || m.Replica != "" {
		return false
	}
	// The public form has only a command's version.
	sameCommand := m.Version == "" || v.inForce.Version == "" || m.Version == v.inForce.Version || len(m.Command) > 0 && slices.Equal(m.Command, v.inForce.Command)
	return !sameCommand || m.Engine.Model != v.inForce.Engine.Model
}

// setting is a value in force, or the zero Value.
func (v *survey) setting(key string) config.Value {
	for _, s := range v.configured.value.Settings {
		if s.Key == key && (s.Pool == "" || s.Pool == v.pool) {
			return s
		}
	}
	return config.Value{}
}

func withPool(command, pool string) string {
	flags, tail, hasTail := strings.Cut(command, " -- ")
	return flags + " --pool " + printable.Command([]string{pool}) + when(hasTail, " -- "+tail)
}

func (v *survey) measure() Step {
	if v.measured.ID == 0 {
		return missing("No replica has been measured.", v.measureCommand(cmp.Or(v.setting("target").Value, "TARGET")))
	}
	m := &v.measured.value
	engine := m.Engine
	engine.Model = when(engine.Model != "" && !m.Simulated, path.Base(engine.Model))
	step := current(v.measured.Entry, m.Rate.String(), joined(", ", fmt.Sprintf("per replica, within %s (%s)", m.Goal(), m.Label()), when(engine.Model != "", engine.String())))
	if by := v.otherVersion(); by != 0 {
		return step.marked(Stale, fmt.Sprintf("Measured on another version than the one that entry %d put in force.", by), v.measureCommand(""))
	}
	if target, err := slo.ParseTarget(v.setting("target").Value); err == nil && v.configured.ID > v.measured.ID && !sameLimits(target, m.Target) {
		return step.marked(Stale, fmt.Sprintf("Measured for another target than %s, which is now in force.", target), v.measureCommand(target.String()))
	}
	return step
}

func sameLimits(a, b slo.Target) bool {
	a.Percentile, b.Percentile = 0, 0
	return a == b
}

// measureCommand names a target only where `measure` would not find the right one.
func (v *survey) measureCommand(target string) string {
	flag := when(target != "", " --target "+target)
	if v.configured.ID != 0 {
		return "muster measure --replica NAME" + flag
	}
	return "muster measure" + flag + " -- COMMAND"
}

// otherVersion returns the entry by which the pool came to run something other
// than what was measured, or 0. A rollback to the measured version is no such entry.
func (v *survey) otherVersion() int64 {
	m := &v.measured.value
	last, same := v.deployed.ID, m.Version == v.deployed.value.To.ID
	if v.restarted.ID > last {
		last, same = v.restarted.ID, printable.Command(m.Command) == v.setting("command").Value
	}
	if same || last < v.measured.ID {
		return 0
	}
	return last
}

func (v *survey) size() Step {
	last := newest(v, store.KindSizing, func(s *size.Sizing) bool {
		if s.Measurement == nil || s.Date.Before(v.configured.Time) && v.inForce != nil && s.Measurement.Entry <= v.inForce.Entry {
			return true // It may have given the count, and is then stale at worst.
		}
		return !v.isTrial(v.measurementAmong(s.Measurement.Entry))
	})
	if last.ID == 0 {
		return missing("The pool has not been sized.", "muster size --peak RATE")
	}
	s := &last.value
	peak, again := s.Peak.InUnitOf(cmp.Or(s.PerReplica, s.Peak)), "muster size --peak "+s.Peak.Exact()
	if s.PeakConcurrent > 0 {
		peak, again = fmt.Sprintf("%d in flight", s.PeakConcurrent), fmt.Sprintf("muster size --peak-concurrent %d", s.PeakConcurrent)
	}
	step := current(last.Entry, unit.Count(s.Replicas, "replica"), fmt.Sprintf("%d for a peak of %s, and %d spare", s.Base, peak, s.Spare))
	// The sizing's own choices go with the command, which would otherwise drop them.
	choices := when(s.Spare != 1 && s.Zones == 0, fmt.Sprintf(" --spare %d", s.Spare)) +
		when(s.Zones > 0, fmt.Sprintf(" --zones %d", s.Zones)) + when(s.Growth > 0, " --growth "+percent(s.Growth))

	seen, at, err := v.thread.PeakDemand(v.ctx, v.pool, last.Time, sizingWindow(s).Duration())
	v.err = errors.Join(v.err, err)
	switch {
	case s.Capacity() > 0 && unit.Rate(seen) > max(s.Capacity(), s.PlannedPeak()):
		return step.marked(Stale,
			fmt.Sprintf("Demand has grown: it reached %s on %s, past the %s that the pool carries without its spares.", unit.Rate(seen).InUnitOf(s.Capacity()), date(at), s.Capacity()),
			"muster size --peak "+unit.Rate(seen).String()+choices+when(v.measured.ID == 0, " --per-replica "+s.PerReplica.Exact()))
	case v.measured.ID > last.ID:
		return step.marked(Stale, fmt.Sprintf("Sized before measurement #%d.", v.measured.ID), again+choices)
	}
	return step
}

func (v *survey) route() Step {
	if v.configured.ID == 0 {
		return missing("The pool has not been served.", "muster serve -- COMMAND")
	}
	policy, concurrency := v.setting("policy").Value, v.setting("concurrency").Value
	step := current(v.configured.Entry, cmp.Or(when(policy == "work", "least work"), strings.ReplaceAll(policy, "-", " "), "configured"), joined(", ",
		when(concurrency != "" && concurrency != "0", "up to "+concurrency+" in flight on a replica"),
		when(v.setting("target").Value != "", "target "+v.setting("target").Value),
		when(v.setting("max-wait").Value != "", "waits of at most "+v.setting("max-wait").Value)))
	for _, s := range v.configured.value.Settings {
		if strings.HasPrefix(s.Where, string(store.KindMeasurement)) && s.Entry != 0 && s.Entry < v.measured.ID {
			return step.marked(Stale, fmt.Sprintf("Its %s comes from measurement #%d, and #%d is newer.", s.Key, s.Entry, v.measured.ID), "muster reload")
		}
	}
	return step
}

// lastDrain looks in deploys and changes too, which report their drains inside them.
// Of those, one that timed out speaks for all.
func (v *survey) lastDrain() artifact[drain.DrainReport] {
	last := newest(v, store.KindDrain, func(r *drain.DrainReport) bool {
		// Stopping an idle pool times nothing, and must not hide a drain that did.
		idleStop := r.Cause == drain.CauseShutdown && r.InFlight == 0
		return r.Cause != drain.CauseDrill && !idleStop
	})
	type withDrains struct {
		Drains []drain.DrainReport `json:"drains"`
	}
	for _, kind := range []store.Kind{store.KindDeploy, store.KindChange} {
		if a := newest(v, kind, func(r *withDrains) bool { return len(r.Drains) > 0 }); a.ID > last.ID {
			i := slices.IndexFunc(a.value.Drains, func(r drain.DrainReport) bool { return r.TimedOut })
			if i < 0 {
				i = len(a.value.Drains) - 1
			}
			last = artifact[drain.DrainReport]{a.Entry, a.value.Drains[i]}
		}
	}
	return last
}

func (v *survey) drain() Step {
	last := v.lastDrain()
	if last.ID == 0 {
		return missing("No drain has been timed.", "muster drill")
	}
	r := last.value
	step := current(last.Entry, r.Timeout.String()+" timeout", fmt.Sprintf("the last drain took %s, with %s in flight", r.Drain, unit.Count(r.InFlight, "request")))
	longest := v.measured.value.LongestGeneration
	longer := "muster serve --drain-timeout " + (2 * max(r.Timeout, longest)).String()
	switch {
	case r.TimedOut:
		return step.marked(Failed, fmt.Sprintf("It timed out with %s still open.", unit.Count(r.Interrupted, "request")), longer)
	case r.Timeout < longest:
		return step.marked(Stale, fmt.Sprintf("The timeout is shorter than the longest generation measured, %s.", longest), longer)
	}
	return step
}

func (v *survey) drill() Step {
	last := newest[drill.Report](v, store.KindDrill, nil)
	if last.ID == 0 {
		return missing("The pool has not been drilled.", "muster drill")
	}
	var ran, failed []string
	for _, s := range last.value.Scenarios {
		if s.Status != drill.Skipped {
			ran = append(ran, s.Name)
		}
		if s.Status == drill.Failed {
			failed = append(failed, s.Name)
		}
	}
	step := current(last.Entry, verdictBadge(last.value.Passed).Text, strings.Join(ran, ", ")+when(last.value.Simulated, " (simulated)"))
	step.Detail = joined("; ", step.Detail, last.value.Loss())
	changed := max(v.deployed.ID, v.restarted.ID)
	switch {
	case !last.value.Passed:
		return step.marked(Failed, joined(": ", cmp.Or(when(failed != nil, "The last drill failed"), "The last drill did not pass"), strings.Join(failed, ", "))+".", "muster drill")
	case changed > last.ID:
		return step.marked(Stale, fmt.Sprintf("Not drilled since entry %d changed the version.", changed), "muster drill")
	}
	return step
}
