package size

import (
	"cmp"
	"context"
	"fmt"
	"sort"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/step/measure"
	"muster/internal/step/size/sizing"
	"muster/internal/traffic/shape"
	"muster/internal/traffic/workload"
)

// sessionWindow is the time over which open sessions are averaged, since a turn counts only when it ends.
const sessionWindow = shape.LongestPause

// Past is the part of a store that holds the demand curve, and what that traffic took.
type Past interface {
	Demand(ctx context.Context, pool string, from, to time.Time) ([]store.Bucket, error)
	Work(ctx context.Context, pool string, from, to time.Time) ([]shape.Minute, error)
}

// A history is the demand that a pool's routers have seen.
type history struct {
	buckets []store.Bucket
	minutes []shape.Minute
}

func readHistory(ctx context.Context, past Past, pool string, since time.Time) (h history, err error) {
	if h.buckets, err = past.Demand(ctx, pool, since, time.Time{}); err != nil || len(h.buckets) == 0 {
		return h, err
	}
	h.minutes, err = past.Work(ctx, pool, since.Truncate(time.Minute), h.buckets[len(h.buckets)-1].Start.Add(time.Hour))
	return h, err
}

// around sums the minutes from reach before a time's own to reach after it.
func (h history) around(at time.Time, reach time.Duration) (sum shape.Minute) {
	at = at.Truncate(time.Minute)
	first := sort.Search(len(h.minutes), func(i int) bool { return !h.minutes[i].Start.Before(at.Add(-reach)) })
	for i := first; i < len(h.minutes) && !h.minutes[i].Start.After(at.Add(reach)); i++ {
		sum.Add(h.minutes[i])
	}
	return sum
}

func (h history) series(rate func(store.Bucket) float64) *workload.Demand {
	samples := make([]workload.Sample, len(h.buckets))
	for i, b := range h.buckets {
		samples[i] = workload.Sample{At: b.Start.Sub(h.buckets[0].Start), Rate: rate(b)}
	}
	d := workload.NewSeries("history", h.buckets[0].Start.UTC(), store.DemandStep, samples)
	d.Format = "muster's own"
	return d
}

// weighed is the arrivals, each counted as the measured requests that it is worth.
// mean is that weight over them all. m may be nil.
func (h history) weighed(m *measure.Measurement) (_ *workload.Demand, mean float64) {
	var minute time.Time
	var weight, arrivals, weights float64
	d := h.series(func(b store.Bucket) float64 {
		if start := b.Start.Truncate(time.Minute); !start.Equal(minute) {
			minute, weight = start, m.Weight(h.around(start, 2*time.Minute))
		}
		arrivals, weights = arrivals+float64(b.Arrivals), weights+weight*float64(b.Arrivals)
		return weight * float64(b.Arrivals) / store.DemandStep.Seconds()
	})
	return d, cmp.Or(weights, 1) / cmp.Or(arrivals, 1)
}

// sessions is those that were open, as the turns that they send at the usual pace.
func (h history) sessions(turnRate unit.Rate) *workload.Demand {
	return h.series(func(b store.Bucket) float64 { return h.around(b.Start, 0).Sessions() * float64(turnRate) })
}

// takeHistory sets the demand from the pool's own record. Agents' traffic is sized by
// its own sessions, played on the measurement's model, if that reaches so far.
func (o *Options) takeHistory(ctx context.Context, thread *store.Store) error {
	since := time.Now().Add(-o.History)
	h, err := readHistory(ctx, thread, o.Pool, since)
	if err != nil {
		return err
	}
	if len(h.buckets) == 0 {
		return invalid.Errorf("pool %s has no history of demand since %s; `muster serve` records it, so until it has, give --peak or --demand",
			o.Pool, since.UTC().Format(time.DateTime))
	}
	if !o.Traffic.IsZero() { // The operator asks what the same arrivals of other requests would take.
		o.demand, _ = h.weighed(nil)
		return nil
	}
	if o.Measurement != nil && o.PerReplica == 0 {
		record, err := thread.Shape(ctx, o.Pool, since.Truncate(time.Minute), time.Now().Add(time.Hour))
		if err != nil {
			return err
		}
		if record.OfAgents() {
			switch m, err := o.Measurement.WhatIf(ctx, slo.Target{}, measure.Traffic{Mix: record.Mix()}); {
			case err == nil:
				m.Confidence, m.Concurrency = o.Measurement.Confidence, o.Measurement.Concurrency
				o.Measurement, o.demand, o.bySessions, o.Window = m, h.sessions(m.SessionLimit.TurnRate), true, cmp.Or(o.Window, sessionWindow)
				o.demand.Notes = append(o.demand.Notes, fmt.Sprintf("the pool serves agents, so demand is its open sessions, at %s each: %s", m.SessionLimit.TurnRate, m.Mix))
				return nil
			case !invalid.Is(err):
				return err
			}
			o.doubts = append(o.doubts, "the pool serves agents' sessions, which the measurement cannot speak for, so this count is rough; run `muster measure --history 7d --replica NAME`, and size again")
		}
	}
	if o.demand, o.weight = h.weighed(o.Measurement); o.weight != 1 {
		o.demand.Notes = append(o.demand.Notes, fmt.Sprintf("by the work and memory that they took, its requests count on average as %s of those measured", unit.Number(o.weight)))
	}
	return nil
}

// Outgrown returns the highest demand since a time, and whether the sizing's
// base no longer carries it. The window is the sizing's own. Nothing before the
// sizing was made counts. m weighs the requests, and may be nil.
func (s *Sizing) Outgrown(ctx context.Context, past Past, m *measure.Measurement, pool string, since time.Time) (peak unit.Rate, outgrown bool, err error) {
	if since.Before(s.Date) {
		since = s.Date
	}
	h, err := readHistory(ctx, past, pool, since)
	if err != nil || len(h.buckets) == 0 {
		return 0, false, err
	}
	if s.Measurement == nil {
		m = nil // The operator's own rate is in the operator's own requests.
	}
	var d *workload.Demand
	window := DefaultWindow
	if s.PeakSessions > 0 {
		d, window = h.sessions(s.Peak/unit.Rate(s.PeakSessions)), sessionWindow
	} else {
		d, _ = h.weighed(m)
	}
	if s.Demand != nil {
		window = s.Demand.Window.Duration()
	}
	if d.Observed() < window {
		return 0, false, nil
	}
	peak = unit.Rate(d.Peak(window).Rate)
	return peak, s.PerReplica > 0 && sizing.Needed(float64(peak), float64(s.Capacity())/float64(s.Base)) > s.Base, nil
}
