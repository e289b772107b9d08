package size

import (
	"math"
	"slices"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/step/size/sizing"
	"muster/internal/traffic/workload"
)

// maxPlotPoints bounds the curve that a sizing keeps.
const maxPlotPoints = 480

// Demand describes the data that a peak was found in.
type Demand struct {
	// Source is the file's base name, or "history".
	Source string `json:"source"`
	Format string `json:"format"`
	// Series is false when each of Rows is one request.
	Series bool `json:"series"`
	Rows   int  `json:"rows"`
	// Start is zero for a file whose times are relative.
	Start    time.Time    `json:"start,omitzero"`
	Duration unit.Seconds `json:"duration_s"`
	// Gaps counts the stretches with no data, and Unknown is their length in all.
	Gaps    int          `json:"gaps"`
	Unknown unit.Seconds `json:"unknown_s"`
	// Step is the finest time that the data resolves; zero is exact.
	Step unit.Seconds `json:"step_s"`
	Mean unit.Rate    `json:"mean_per_s"`
	// Window is the one that the sum's peak was averaged over.
	Window unit.Seconds `json:"window_s"`
	// Peaks is the peak at several windows, shortest first.
	Peaks []WindowPeak `json:"peaks"`
	Curve Plot         `json:"curve"`
	// Notes say what the reader assumed or left out.
	Notes []string `json:"notes,omitempty"`
}

// WindowPeak is the peak at one window, and the base that it would need.
type WindowPeak struct {
	Window unit.Seconds `json:"window_s"`
	// TooCoarse says that the data cannot show this window; the rest is then zero.
	TooCoarse bool      `json:"too_coarse,omitempty"`
	Rate      unit.Rate `json:"rate_per_s"`
	// At is where the window starts, counted from the demand's start.
	At   unit.Seconds `json:"at_s"`
	Base int          `json:"base"`
}

// Plot is demand over time, small enough to store and draw.
type Plot struct {
	Step unit.Seconds `json:"step_s"`
	// Rates has the highest window's mean in each step, or nil where demand is unknown.
	Rates []*float64 `json:"rates_per_s"`
}

// takeDemand sets the peak from data.
func (s *Sizing) takeDemand(d *workload.Demand, window time.Duration) error {
	peak := d.Peak(window)
	if s.Peak = unit.Rate(peak.Rate); s.Peak == 0 {
		return invalid.Errorf("%s shows no request at all, so it has no peak; give other data, or --peak", d.Name)
	}
	s.Demand = &Demand{
		Source: d.Name, Format: d.Format, Series: d.IsSeries(), Rows: d.Rows, Notes: d.Notes,
		Start: d.Start, Duration: unit.Seconds(d.Duration), Step: unit.Seconds(d.Step),
		Gaps: len(d.Gaps), Unknown: unit.Seconds(d.Duration - d.Observed()),
		Mean: unit.Rate(d.Mean()), Window: unit.Seconds(peak.Window), Curve: plot(d, peak.Window),
	}
	windows := []time.Duration{10 * time.Second, time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour}
	windows = slices.DeleteFunc(windows, func(w time.Duration) bool { return w > d.Duration })
	for _, w := range slices.Compact(slices.Sorted(slices.Values(append(windows, peak.Window)))) {
		row := WindowPeak{Window: unit.Seconds(w), TooCoarse: w < d.Step}
		if !row.TooCoarse {
			p := d.Peak(w)
			row.Rate, row.At = unit.Rate(p.Rate), unit.Seconds(p.At)
			row.Base = sizing.Needed(p.Rate*(1+s.Growth), float64(s.PerReplica))
		}
		s.Demand.Peaks = append(s.Demand.Peaks, row)
	}
	s.doubtDemand(window)
	return nil
}

func (s *Sizing) doubtDemand(asked time.Duration) {
	d, window := s.Demand, unit.Seconds(asked)
	switch {
	case d.Window > window:
		s.warn("the data is too coarse for a window of %s: its steps are %s, so the peak is a mean over that and hides any shorter burst", window, d.Step)
	case d.Window < window-window/20:
		s.warn("the data covers only %s, less than the window of %s, so the peak is its mean", d.Duration, window)
	case !d.Series && d.Step*10 > window:
		s.warn("the data's clock ticks only every %s, so a window of %s can catch one tick too many", d.Step, window)
	}
	if d.Unknown > d.Duration/20 {
		s.warn("demand is unknown for %s of the time, so a higher peak may be missing", Percent(float64(d.Unknown)/float64(d.Duration)))
	}
}

func plot(d *workload.Demand, window time.Duration) Plot {
	// Steps are windows, unless that would draw only a few of them or take millions.
	step, curve := d.Curve(max(min(window, d.Duration/30), d.Duration/1_000_000, time.Second))
	group := (len(curve) + maxPlotPoints - 1) / maxPlotPoints
	p := Plot{Step: unit.Seconds(step * time.Duration(group))}
	for rates := range slices.Chunk(curve, group) {
		var highest *float64
		for _, rate := range rates {
			if !math.IsNaN(rate) && (highest == nil || rate > *highest) {
				highest = new(math.Round(rate*1e4) / 1e4)
			}
		}
		p.Rates = append(p.Rates, highest)
	}
	return p
}
