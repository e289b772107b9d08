package pages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"muster/internal/base/printable"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/step/drain"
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
	// public says that the words must hold no error, command or private name.
	public bool
	// now is nil unless the pool is being served.
	now *running
	// sized is the sizing's count, once that step has been judged.
	sized int

	measured   artifact[measure.Measurement]
	configured artifact[config.InForce]
	// inForce is the measurement that the configuration rests on, or nil.
	inForce *measure.Measurement
	// deployed is the last deploy that changed the version.
	deployed artifact[drain.DeployReport]
	// restarted is the last configuration that changed the command.
	restarted artifact[config.InForce]
}

// survey reads the full form even for the public, since the marks depend on
// commands, which the public form hides. Only the words go out, filtered.
func (r Reader) survey(ctx context.Context, pool string) *survey {
	v := &survey{ctx: ctx, thread: r.Store.Thread, pool: pool, public: r.Public, now: runningIn(r.Status, pool)}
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

// configuredSince reports whether a setting has changed after an entry.
func (v *survey) configuredSince(entry int64, key string) bool {
	return v.configured.ID > entry && entry < newest(v, store.KindConfiguration, func(l *config.InForce) bool {
		return slices.ContainsFunc(l.Changes, func(c config.Change) bool { return c.Key == key })
	}).ID
}

func (v *survey) measure() Step {
	if v.measured.ID == 0 {
		target := v.setting("target").Value
		return v.measuring(missing("No replica has been measured."+when(target == "", " Give the latency that you need as its target."), ""), cmp.Or(target, exampleTarget))
	}
	m := &v.measured.value
	engine := m.Engine
	engine.Model = when(engine.Model != "" && !m.Simulated, path.Base(engine.Model))
	step := current(v.measured.Entry, m.Rate.String(), joined(", ", fmt.Sprintf("per replica, within %s (%s)", m.Goal(), m.Label()), when(engine.Model != "", engine.String())))
	if by := v.otherVersion(); by != 0 {
		return v.measuring(step.marked(Stale, fmt.Sprintf("Measured on another version than the one that entry %d put in force.", by), ""), "")
	}
	if target, err := slo.ParseTarget(v.setting("target").Value); err == nil && v.configured.ID > v.measured.ID && !sameLimits(target, m.Target) {
		return v.measuring(step.marked(Stale, fmt.Sprintf("Measured for another target than %s, which is now in force.", target), ""), target.String())
	}
	return step
}

func sameLimits(a, b slo.Target) bool {
	a.Percentile, b.Percentile = 0, 0
	return a == b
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
		return v.unsized()
	}
	s := &last.value
	v.sized = s.Replicas
	peak, again := s.Peak.InUnitOf(cmp.Or(s.PerReplica, s.Peak)), "muster size --peak "+s.Peak.Exact()
	if s.PeakConcurrent > 0 {
		peak, again = fmt.Sprintf("%d in flight", s.PeakConcurrent), fmt.Sprintf("muster size --peak-concurrent %d", s.PeakConcurrent)
	} else if s.PeakSessions > 0 {
		peak, again = s.InItsTerms(s.Peak), fmt.Sprintf("muster size --peak-sessions %d", s.PeakSessions)
	}
	step := current(last.Entry, unit.Count(s.Replicas, "replica"), fmt.Sprintf("%d for a peak of %s, and %d spare", s.Base, peak, s.Spare))
	// The sizing's own choices go with the command, which would otherwise drop them.
	choices := when(s.Spare != 1 && s.Zones == 0, fmt.Sprintf(" --spare %d", s.Spare)) +
		when(s.Zones > 0, fmt.Sprintf(" --zones %d", s.Zones)) + when(s.Growth > 0, " --growth "+percent(s.Growth))

	seen, at, err := v.thread.PeakDemand(v.ctx, v.pool, last.Time, sizingWindow(s).Duration())
	v.err = errors.Join(v.err, err)
	switch {
	// Arrivals alone say nothing of sessions, or of weighed requests. The pool's warnings speak for those.
	case s.PeakSessions == 0 && s.Weight == 0 && s.Capacity() > 0 && unit.Rate(seen) > max(s.Capacity(), s.PlannedPeak()):
		return step.marked(Stale,
			fmt.Sprintf("Demand has grown: it reached %s on %s, past the %s that the pool carries without its spares.", unit.Rate(seen).InUnitOf(s.Capacity()), date(at), s.Capacity()),
			"muster size --peak "+unit.Rate(seen).String()+choices+when(v.measured.ID == 0, " --per-replica "+s.PerReplica.Exact()))
	case v.measured.ID > last.ID:
		return step.marked(Stale, fmt.Sprintf("Sized before measurement #%d.", v.measured.ID), again+choices)
	}
	switch have, known := v.count(); {
	case known && have < s.Replicas:
		return step.marked(Stale, fmt.Sprintf("The pool has only %d.", have), v.growCommand(s.Replicas))
	case known && have > s.Replicas:
		step.Detail += fmt.Sprintf("; the pool has %d", have)
	}
	return step
}

func (v *survey) unsized() Step {
	seen, _, err := v.thread.PeakDemand(v.ctx, v.pool, time.Now().AddDate(0, 0, -7), time.Minute)
	v.err = errors.Join(v.err, err)
	reason := "The pool has not been sized." + when(v.measured.ID == 0, " Measure it first.")
	return missing(reason, cmp.Or(when(seen > 0, "muster size --history 7d"), "muster size --peak RATE"))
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
