package size

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/step/measure"
	"muster/internal/step/size/sizing"
)

// Size works out the pool's size and appends it to the thread, unless it is a what-if.
func Size(ctx context.Context, thread *store.Store, o Options) (*Sizing, error) {
	o.Pool = cmp.Or(o.Pool, store.DefaultPool)
	if err := o.Prepare(ctx); err != nil {
		return nil, err
	}
	if err := o.findMeasurement(ctx, thread); err != nil {
		return nil, err
	}
	if err := o.suppose(ctx); err != nil {
		return nil, err
	}
	if o.History > 0 {
		if err := o.takeHistory(ctx, thread); err != nil {
			return nil, err
		}
	}
	s, err := work(ctx, &o)
	if err != nil || o.DryRun || s.WhatIf != "" {
		return s, err
	}
	if err := Record(ctx, thread, o, s); err != nil {
		return nil, err
	}
	return s, nil
}

// Record appends a sizing that was made as a dry run, and sets its Entry.
func Record(ctx context.Context, thread *store.Store, o Options, s *Sizing) (err error) {
	entry := store.Entry{Time: s.Date, Pool: cmp.Or(o.Pool, store.DefaultPool), Kind: store.KindSizing, Actor: o.Actor, Why: o.Why, Summary: s.Summary(), Data: store.Encode(s)}
	if s.Measurement != nil && s.Measurement.Entry != 0 {
		entry.RestsOn = []int64{s.Measurement.Entry}
	}
	if entry, err = thread.Append(ctx, entry); err != nil {
		return fmt.Errorf("the sum is %s, but it could not be recorded: %w", s.Sum, err)
	}
	s.Entry = entry.ID
	return nil
}

// findMeasurement leaves o.Measurement nil only if the operator's own figure will do.
func (o *Options) findMeasurement(ctx context.Context, thread *store.Store) (err error) {
	given, fix := o.PerReplica > 0, "--per-replica 40/min"
	if o.PeakConcurrent > 0 {
		given, fix = o.Concurrency > 0, "--concurrency 8"
	}
	if o.PeakSessions > 0 || o.asksWhatIf() {
		fix = ""
	}
	switch {
	case given && !o.UseReplay:
		o.Measurement = nil
	case o.Measurement != nil:
	case o.MeasurementEntry != 0:
		entry, err := thread.Get(ctx, o.MeasurementEntry)
		if errors.Is(err, store.ErrNotFound) {
			return invalid.Errorf("there is no entry %d; `muster log --kind measurement` lists the measurements", o.MeasurementEntry)
		} else if err != nil {
			return err
		}
		o.Measurement, err = measure.FromEntry(entry)
		return err
	default:
		if o.Measurement, err = measure.Latest(ctx, thread, o.Pool); errors.Is(err, store.ErrNotFound) {
			return o.noMeasurement(ctx, thread, fix)
		}
	}
	return err
}

func (o *Options) noMeasurement(ctx context.Context, thread *store.Store, fix string) error {
	if o.UseReplay {
		return invalid.Errorf("--use-replay needs a measurement to fit the simulator to, and pool %s has none; run `muster measure --target LIMITS -- COMMAND` first", o.Pool)
	}
	if fix == "" {
		return invalid.Errorf("pool %s has no whole measurement; run `muster measure --target LIMITS -- COMMAND` first, with --workload agent or --trace for sessions", o.Pool)
	}
	if partial, err := thread.Latest(ctx, o.Pool, store.KindMeasurement); err == nil {
		return invalid.Errorf("pool %s has only a partial measurement; run `muster measure --target LIMITS -- COMMAND` to its end, use that one with --measurement %d, or give %s",
			o.Pool, partial.ID, fix)
	}
	return invalid.Errorf("pool %s has no measurement; run `muster measure --target LIMITS -- COMMAND` first, or give what one replica carries, as in %s", o.Pool, fix)
}

// suppose replaces the measurement by what its model says of the target and the traffic that were asked about.
func (o *Options) suppose(ctx context.Context) (err error) {
	if !o.asksWhatIf() {
		return nil
	}
	measured, asked := o.Measurement.Target, o.Target
	if asked.IsZero() {
		asked = measured
	}
	if asked.Percentile = cmp.Or(o.Target.Percentile, measured.Percentile); asked.String() != measured.String() || !o.Traffic.IsZero() {
		o.Measurement, err = o.Measurement.WhatIf(ctx, asked, o.Traffic)
	}
	return err
}

// work does everything but read and write the thread.
func work(ctx context.Context, o *Options) (*Sizing, error) {
	s := &Sizing{Date: time.Now().UTC().Truncate(time.Millisecond), Peak: o.Peak, Growth: o.Growth, PerReplica: o.PerReplica}
	if m := o.Measurement; m != nil {
		s.Measurement = &Basis{Entry: m.Entry, Date: m.Date, Target: m.Target, Label: m.Label()}
		s.PerReplica = cmp.Or(o.PerReplica, m.Rate)
		if m.Rate <= 0 {
			return nil, invalid.Errorf("the measurement in entry %d found no rate; measure again, or give --per-replica", m.Entry)
		}
		if m.Uncounted() {
			return nil, invalid.Errorf("measurement #%d ended before it counted its sessions, and its rate is of turns with no pauses; measure again", m.Entry)
		}
		if m.SessionLimit != nil && o.PeakConcurrent > 0 && o.Concurrency == 0 {
			return nil, invalid.Errorf("measurement #%d is of sessions, which hold memory between their requests too; give --peak-sessions in place of --peak-concurrent", m.Entry)
		}
		s.doubtMeasurement(m)
		if m.Confidence == measure.Supposed {
			s.WhatIf = fmt.Sprintf("%s, with %s", m.Goal(), m.Mix)
		}
	}
	if s.Warnings = append(s.Warnings, o.doubts...); o.weight != 1 {
		s.Weight = o.weight
	}
	if o.demand != nil {
		if err := s.takeDemand(o.demand, cmp.Or(o.Window, DefaultWindow)); err != nil {
			return nil, err
		}
	}
	if o.PeakSessions > 0 || o.bySessions {
		if err := s.takeSessions(o); err != nil {
			return nil, err
		}
	}
	if err := s.divide(o); err != nil {
		return nil, err
	}
	if err := s.checkByReplay(ctx, o); err != nil {
		return nil, err
	}
	if err := s.addHeadroom(o); err != nil {
		return nil, err
	}
	s.estimateWaiting(o.Measurement)
	if o.demand != nil {
		s.judgeAutoscaling(o)
	}
	if err := s.plotTargets(ctx, o); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Sizing) warn(format string, a ...any) {
	s.Warnings = append(s.Warnings, fmt.Sprintf(format, a...))
}

func (s *Sizing) doubtMeasurement(m *measure.Measurement) {
	// These rates are the model's, and no live run at them has borne them out.
	if m.SessionLimit != nil || m.Confidence == measure.Supposed {
		s.Warnings = append(s.Warnings, m.Warnings...)
	}
	if m.Confidence == measure.Partial {
		s.warn("the measurement was cut short, so its rate is rough")
	}
	if m.Binding == "" && m.SessionLimit == nil {
		s.warn("the measurement never reached a replica's limit, so fewer replicas may do; measure with a longer --budget")
	}
}

// divide sets the base, and starts the sum.
func (s *Sizing) divide(o *Options) error {
	demand, each := float64(s.Peak), float64(s.PerReplica)
	demandText, eachText := s.Peak.InUnitOf(s.PerReplica), s.PerReplica.String()
	if o.PeakConcurrent > 0 {
		s.PeakConcurrent, s.Concurrency = o.PeakConcurrent, o.Concurrency
		if s.Concurrency == 0 {
			s.Concurrency = max(o.Measurement.Concurrency, 1)
		}
		demand, each = float64(s.PeakConcurrent), float64(s.Concurrency)
		demandText, eachText = fmt.Sprintf("%d in flight", s.PeakConcurrent), fmt.Sprint(s.Concurrency)
		s.Peak = s.PerReplica * unit.Rate(demand/each)
	}
	if s.PeakSessions > 0 {
		demand, each = float64(s.PeakSessions), float64(s.Sessions)
		demandText, eachText = unit.Count(s.PeakSessions, "session"), fmt.Sprint(s.Sessions)
	}
	s.Sum = "A peak of " + demandText
	if s.Growth > 0 {
		demand *= 1 + s.Growth
		s.Sum += fmt.Sprintf(", grown by %s,", Percent(s.Growth))
	}
	if s.Base = max(sizing.Needed(demand, each), 1); s.Base >= sizing.MaxReplicas {
		return invalid.Errorf("%s ÷ %s a replica is a million replicas or more; check the units of both", demandText, eachText)
	}
	s.Sum += fmt.Sprintf(" ÷ %s a replica = %s", eachText, roundedUp(demand/each, s.Base))
	return nil
}

// withHeadroom takes the largest of the counts that the spares, the zones and
// the chance each call for, since one idle replica serves all three.
func (s *Sizing) withHeadroom(base int, o *Options) (replicas int, reason string) {
	replicas = base + o.Spare
	if r := s.SessionReplay; r != nil && r.Covered > r.Base+o.Spare {
		replicas, reason = base+r.Covered-r.Base, " to cover a lost replica's cold sessions"
	}
	if o.Zones > 1 {
		if n := sizing.SurvivingZone(base, o.Zones); n >= replicas {
			replicas, reason = n, fmt.Sprintf(" to survive the loss of one of %d zones", o.Zones)
		}
	}
	if o.MinChance > 0 {
		if n := sizing.TotalForChance(base, o.Availability, o.MinChance); n > replicas {
			replicas, reason = n, fmt.Sprintf(" to have enough %s of the time", Percent(o.MinChance))
		}
	}
	return replicas, reason
}

func (s *Sizing) addHeadroom(o *Options) error {
	replicas, reason := s.withHeadroom(s.Base, o)
	if o.MinChance > 0 && replicas >= sizing.MaxReplicas {
		return invalid.Errorf("at an availability of %s, no pool has enough replicas %s of the time", Percent(o.Availability), Percent(o.MinChance))
	}
	s.Replicas, s.SpareAsked, s.Zones = replicas, o.Spare, o.Zones
	s.Spare = s.Replicas - s.Base
	if s.Spare == 0 {
		s.Sum += ", with no spare: " + unit.Count(s.Replicas, "replica")
	} else {
		s.Sum += fmt.Sprintf(", plus %s%s = %s", unit.Count(s.Spare, "spare"), reason, unit.Count(s.Replicas, "replica"))
	}
	if s.Availability = o.Availability; s.Availability > 0 {
		s.ChanceOfEnough = sizing.ChanceOfEnough(s.Base, s.Replicas, s.Availability)
		if o.MinChance == 0 && s.ChanceOfEnough < s.Availability {
			s.warn("the pool has enough replicas only %s of the time, less often than one replica is up; add --spare, or set --min-chance",
				Percent(s.ChanceOfEnough))
		}
	}
	s.Cost, s.MonthlyCost = o.Cost, o.Cost*float64(s.Replicas)*sizing.HoursPerMonth
	return nil
}

// estimateWaiting treats each replica as its measured concurrency in slots,
// which is where the router starts to hold requests back.
func (s *Sizing) estimateWaiting(m *measure.Measurement) {
	if m == nil || len(m.Curve) == 0 || m.Concurrency == 0 || s.PeakConcurrent > 0 || m.SessionLimit != nil {
		return
	}
	distance := func(p measure.Point) float64 { return math.Abs(float64(p.Rate - m.Rate)) }
	near := slices.MinFunc(m.Curve, func(a, b measure.Point) int { return cmp.Compare(distance(a), distance(b)) })
	load := float64(s.PlannedPeak()) * near.E2E.Median.Duration().Seconds()
	s.ChanceOfWaiting = new(sizing.ErlangC(s.Base*m.Concurrency, load))
}
