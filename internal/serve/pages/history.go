package pages

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/record/telemetry"
	"muster/internal/serve/api"
)

// listedChanges bounds the list under the plots, and listedKeys the table of keys.
const listedChanges, listedKeys = 6, 12

// past is a pool's plots, with the changes that are marked on them.
type past struct {
	// Hours says that they show the stored minutes, and HasHours that those reach further back than the last steps.
	Hours, HasHours bool
	Plots           []plot
	Changes         []card
}

// timeline is points in time, oldest first, with a step between neighbours.
type timeline struct {
	points []telemetry.Point
	step   time.Duration
}

func (d Dashboard) pastOf(p api.Pool, record Record, u *rateUnit) past {
	h := timeline{p.Live.History, telemetry.Step}
	var view past
	view.HasHours = len(record.Minutes) > 0 && (len(h.points) == 0 || h.points[0].Time.Sub(record.Minutes[0].Time) > 2*time.Minute)
	if view.Hours = view.HasHours && !d.Recent; view.Hours {
		h = timeline{record.Minutes, time.Minute}
	}
	if !h.has(func(at telemetry.Point) bool { return at.Demand > 0 || at.Requests > 0 }) {
		return view
	}
	view.Plots = []plot{h.demandPlot(p)}
	for _, limit := range slo.Limits {
		if p.Target.Of(limit) > 0 || p.Target.IsZero() && limit == slo.TTFT {
			view.Plots = append(view.Plots, h.latencyPlot(p, limit))
		}
	}
	if h.has(func(at telemetry.Point) bool { return at.HitShare != nil }) {
		view.Plots = append(view.Plots, h.cachePlot())
	}
	var marks []moment
	for _, e := range record.Changes {
		if e.Time.Before(h.points[0].Time) {
			break
		}
		marks = append(marks, moment{At: float64(e.Time.Unix()), Label: fmt.Sprintf("#%d", e.ID)})
		if len(view.Changes) < listedChanges {
			view.Changes = append(view.Changes, card{Entry: e}.restated(u))
			if last := &view.Changes[len(view.Changes)-1]; d.namesPool(p.Name) {
				last.namePool()
			}
		}
	}
	for i := range view.Plots {
		view.Plots[i].Moments = marks
		u.restatePlot(&view.Plots[i])
	}
	return view
}

func (h timeline) has(test func(telemetry.Point) bool) bool {
	return slices.ContainsFunc(h.points, test)
}

// series leaves a gap where no router was watching, and where value is NaN.
func (h timeline) series(name string, m mark, value func(telemetry.Point) float64) series {
	s := series{Name: name, Mark: m}
	for i, at := range h.points {
		if i > 0 && at.Time.Sub(h.points[i-1].Time) > h.step {
			s.Points = append(s.Points, point{float64(at.Time.Unix()), math.NaN()})
		}
		s.Points = append(s.Points, point{float64(at.Time.Unix()), value(at)})
	}
	return s
}

// stepped holds each value until the next, for a figure that changes all at once.
func (s series) stepped() series {
	points := s.Points
	s.Points = nil
	for i, at := range points {
		if i > 0 && points[i-1].Y != at.Y && !math.IsNaN(points[i-1].Y+at.Y) {
			s.Points = append(s.Points, point{at.X, points[i-1].Y})
		}
		s.Points = append(s.Points, at)
	}
	return s
}

// orGap is for a figure whose zero means that there is none.
func orGap(value float64) float64 { return cmp.Or(value, math.NaN()) }

func (h timeline) demandPlot(p api.Pool) plot {
	drawn := plot{
		Title: "Demand against capacity", X: clockAxis, Y: rateAxis(float64(cmp.Or(p.PerReplica, p.Live.Demand))),
		Series:      []series{h.series("demand", area, func(at telemetry.Point) float64 { return float64(at.Demand) })},
		Description: fmt.Sprintf("Demand over time. It is now %s, and the capacity is %s.", p.Live.Demand, cmp.Or(ifSet(p.Capacity), "not known")),
	}
	if h.has(func(at telemetry.Point) bool { return at.Capacity > 0 }) {
		known := false // Before it is known a zero is a gap, and after that an outage.
		drawn.Series = append(drawn.Series, h.series("capacity", limitLine, func(at telemetry.Point) float64 {
			if known = known || at.Capacity > 0; !known {
				return math.NaN()
			}
			return float64(at.Capacity)
		}).stepped())
	}
	if p.Capacity > p.PerReplica {
		drawn.Rules = []rule{{Name: "now, with one lost", At: float64(p.Capacity - p.PerReplica), Tone: warn}}
	}
	return drawn
}

func (h timeline) latencyPlot(p api.Pool, limit slo.Limit) plot {
	of := func(f telemetry.Figures) telemetry.Latency {
		return map[slo.Limit]telemetry.Latency{slo.TTFT: f.TTFT, slo.TPOT: f.TPOT, slo.E2E: f.E2E}[limit]
	}
	target := unit.Seconds(p.Target.Of(limit))
	most := target
	for _, at := range h.points {
		most = max(most, of(at.Figures).Tail)
	}
	tail := h.series(fmt.Sprintf("p%g", p.Live.Percentile), bareLine, func(at telemetry.Point) float64 { return orGap(of(at.Figures).Tail.Duration().Seconds()) })
	median := h.series("median", faintLine, func(at telemetry.Point) float64 { return orGap(of(at.Figures).Median.Duration().Seconds()) })
	drawn := plot{
		Title: limitNames[limit], X: clockAxis, Y: secondsAxis(most.Duration().Seconds()), Series: []series{median, tail},
		Description: fmt.Sprintf("%s over time. Its median is now %s, and %s is %s.", limitNames[limit], of(p.Live.Figures).Median, tail.Name, of(p.Live.Figures).Tail),
	}
	if target > 0 {
		drawn.Rules = []rule{{Name: "target " + target.String(), At: target.Duration().Seconds(), Tone: bad}}
		// One bad minute must not flatten the rest of the hours.
		drawn.Y.Cap = 4 * target.Duration().Seconds()
	}
	return drawn
}

func (h timeline) cachePlot() plot {
	var latest float64
	hits := h.series("found in the cache", area, func(at telemetry.Point) float64 {
		if at.HitShare == nil {
			return math.NaN()
		}
		latest = *at.HitShare
		return latest
	})
	return plot{
		Title: "Cache hits" + when(h.has(func(at telemetry.Point) bool { return at.HitsEstimated }), ", estimated"),
		X:     clockAxis, Y: axis{Unit: "% of prompt tokens", Scale: 100, Cap: 0.95}, Series: []series{hits},
		Description: fmt.Sprintf("Cache hits over time. At the last count, %s of the prompts' tokens were cached.", percent(latest)),
	}
}

// useTable sums the keys that are not listed in one row.
func useTable(use []store.KeyUse) *table {
	var all int64
	for _, u := range use {
		all += u.Input + u.Output
	}
	if len(use) > listedKeys {
		rest := store.KeyUse{Key: fmt.Sprintf("%d other keys", len(use)-listedKeys+1)}
		for _, u := range use[listedKeys-1:] {
			rest.Requests, rest.Input, rest.Cached, rest.Output = rest.Requests+u.Requests, rest.Input+u.Input, rest.Cached+u.Cached, rest.Output+u.Output
		}
		use = append(use[:listedKeys-1:listedKeys-1], rest)
	}
	t := &table{Header: []string{"Key", "Share", "Requests", "Tokens in", "Of them cached", "Tokens out"}}
	for _, u := range use {
		share := percent(math.Round(1000*float64(u.Input+u.Output)/float64(max(all, 1))) / 1000)
		t.Rows = append(t.Rows, []string{u.Key, share, grouped(u.Requests), grouped(u.Input), cmp.Or(when(u.Cached == 0, "-"), grouped(u.Cached)), grouped(u.Output)})
	}
	return t
}

// grouped writes 1234567 as 1,234,567.
func grouped(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}
