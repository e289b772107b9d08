package telemetry

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"muster/internal/base/unit"
	"muster/internal/record/store"
)

// History keeps each pool's minutes, and the use of its keys. A *store.Store is one.
type History interface {
	AddHistory(ctx context.Context, pool, writer string, now time.Time, minutes []store.Minute, use []store.KeyUse) error
}

const (
	minuteSeconds = 60
	// maxKeys bounds the keys that are counted between two saves. Any more share one name.
	maxKeys   = 4096
	otherKeys = "(other keys)"
)

// writer tells this process's minutes from those of other routers, and of the one that it replaced.
var writer = rand.Text()

// keyUse is what each key has used since the last save.
type keyUse map[string]store.KeyUse

func (k keyUse) add(u store.KeyUse) {
	if _, known := k[u.Key]; !known && len(k) >= maxKeys {
		u.Key = otherKeys
	}
	was := k[u.Key]
	k[u.Key] = store.KeyUse{Key: u.Key, Requests: was.Requests + u.Requests, Input: was.Input + u.Input, Cached: was.Cached + u.Cached, Output: was.Output + u.Output}
}

func (r *Request) use() store.KeyUse {
	tokens := func(n int) int64 { return int64(max(n, 0)) }
	return store.KeyUse{Key: r.Caller, Requests: 1, Input: tokens(r.Sample.InputTokens), Cached: tokens(r.CachedTokens), Output: tokens(r.Sample.OutputTokens)}
}

// minutes sums up the steps in [from, to), in Unix seconds, as a Point for each minute.
func (w window) minutes(from, to int64, percent float64) (minutes []store.Minute) {
	var sum tally
	var arrivals int64
	var last *step
	flush := func() {
		if last != nil {
			// Demand is over the whole minute, so that the minutes of several processes add up.
			at := last.point(unit.Rate(arrivals)/minuteSeconds, sum.figures(percent))
			at.Time = at.Time.Truncate(time.Minute)
			minutes = append(minutes, store.Minute{Start: at.Time, Figures: store.Encode(at)})
		}
		sum, arrivals = tally{}, 0
	}
	for _, s := range w.steps {
		if s.start < from || s.start >= to {
			continue
		}
		if last != nil && s.start/minuteSeconds != last.start/minuteSeconds {
			flush()
		}
		sum.merge(&s.finished)
		arrivals, last = arrivals+s.arrived(), s
	}
	flush()
	return minutes
}

// saveHistory writes the minutes that have ended; the last call writes the current one too.
// What cannot be written is offered again, the minutes for as long as the window holds them.
func (t *Telemetry) saveHistory(ctx context.Context, last bool) {
	var failure error
	for name, p := range *t.pools.Load() {
		now := time.Now()
		to := now.Truncate(time.Minute).Unix()
		if last {
			to += minuteSeconds
		}
		p.mu.Lock()
		recent, from, percent, use := p.window.snapshot(now), p.savedUntil, p.target.Percent(), slices.Collect(maps.Values(p.use))
		clear(p.use)
		p.mu.Unlock()
		var err error
		if minutes := recent.minutes(from, to, percent); len(minutes)+len(use) > 0 {
			err = t.options.History.AddHistory(ctx, name, writer, now, minutes, use)
		}
		p.mu.Lock()
		if err == nil {
			p.savedUntil = to
		} else {
			failure = err
			for _, u := range use {
				p.use.add(u)
			}
		}
		p.mu.Unlock()
	}
	t.history.set(failure)
}

// Points reads stored minutes as one Point each. Of several routers' minutes
// it adds the demand and the counts, and takes the worst latencies.
func Points(minutes []store.Minute) (points []Point) {
	for _, m := range minutes {
		var at Point
		if json.Unmarshal(m.Figures, &at) != nil {
			continue // One that cannot be read is a gap.
		}
		if len(points) == 0 || !points[len(points)-1].Time.Equal(at.Time) {
			points = append(points, at)
			continue
		}
		sum := &points[len(points)-1]
		sum.Demand, sum.Capacity = sum.Demand+at.Demand, max(sum.Capacity, at.Capacity)
		sum.Requests, sum.Met, sum.Refused, sum.Failed = sum.Requests+at.Requests, sum.Met+at.Met, sum.Refused+at.Refused, sum.Failed+at.Failed
		if sum.HitShare == nil {
			sum.HitShare, sum.HitsEstimated = at.HitShare, at.HitsEstimated
		}
		sum.TTFT, sum.TPOT, sum.E2E = sum.TTFT.worst(at.TTFT), sum.TPOT.worst(at.TPOT), sum.E2E.worst(at.E2E)
	}
	return points
}

func (l Latency) worst(other Latency) Latency {
	return Latency{Median: max(l.Median, other.Median), Tail: max(l.Tail, other.Tail)}
}
