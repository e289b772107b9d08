package pages

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"muster/internal/base/unit"
)

// plot is a small chart. Its text is placed in percent and its lines are
// stretched, so it fits any width without its labels shrinking.
type plot struct {
	Title string
	// Description says in words what the plot shows, for those who cannot see it.
	Description string
	X, Y        axis
	Series      []series
	// Rules are lines across the plot, such as a target.
	Rules []rule
	// Moments are changes on a time axis, newest first.
	Moments []moment
}

type moment struct {
	At    float64
	Label string
}

// axis runs from zero, or for times from the first, to just past the data.
type axis struct {
	// Unit is what the axis counts, such as "requests/min".
	Unit string
	// Scale multiplies values for display, such as 60 for a rate per minute.
	Scale float64
	// Clock says that the values are Unix seconds.
	Clock bool
	// Whole says that there are no halves of what it counts.
	Whole bool
	// Cap, if set, is the most that the axis covers. Points past it are drawn at its edge.
	Cap float64
}

func rateAxis(mostPerS float64) axis {
	switch {
	case mostPerS >= 10:
		return axis{Unit: "requests/s", Scale: 1}
	case mostPerS*60 >= 1:
		return axis{Unit: "requests/min", Scale: 60}
	}
	return axis{Unit: "requests/h", Scale: 3600}
}

func secondsAxis(most float64) axis {
	if most < 1 {
		return axis{Unit: "ms", Scale: 1000}
	}
	return axis{Unit: "seconds", Scale: 1}
}

func elapsedAxis(span time.Duration) axis {
	switch {
	case span < 5*time.Minute:
		return axis{Unit: "seconds from the start", Scale: 1}
	case span < 5*time.Hour:
		return axis{Unit: "minutes from the start", Scale: 1.0 / 60}
	}
	return axis{Unit: "hours from the start", Scale: 1.0 / 3600}
}

var clockAxis = axis{Unit: "time (UTC)", Scale: 1, Clock: true}

// mark is how a series is drawn; it is also its class in the style sheet.
type mark string

const (
	mainLine  mark = "main"  // a line with a dot at each point
	bareLine  mark = "bare"  // the same without the dots
	faintLine mark = "faint" // a thinner line behind it
	area      mark = "area"  // a line with the space under it filled
	limitLine mark = "limit" // a dashed line that the others should stay under
	rings     mark = "rings" // open dots and no line
)

type series struct {
	Name   string
	Mark   mark
	Points []point
}

// point is a value. A NaN in Y is a gap: unknown, not zero.
type point struct{ X, Y float64 }

type rule struct {
	Name string
	At   float64
	// Upright rules stand on the X axis; the others lie across the Y axis.
	Upright bool
	Tone    tone
}

// drawing is a plot laid out, in percent of its width and height.
type drawing struct {
	XTicks, YTicks []tick
	Shapes         []shape
	Lines          []ruleLine
	// Moments have no label where the one beside them leaves no room.
	Moments []tick
	// Overflows says that some point lies past the axis's cap.
	Overflows bool
}

type tick struct{ At, Label string }

type shape struct {
	Mark       mark
	Line, Fill string
	Dots       []dot
}

type dot struct {
	X, Y string
	// Beyond marks a point that lies past the axis's cap.
	Beyond bool
}

type ruleLine struct {
	X1, Y1, X2, Y2 string
	Tone           tone
}

// momentRoom is the percent of a narrow plot that a label such as #123 takes.
const momentRoom = 14

// Draw lays the plot out.
func (p plot) Draw() drawing {
	var xs, ys []float64
	for _, s := range p.Series {
		for _, at := range s.Points {
			xs, ys = append(xs, at.X), append(ys, at.Y)
		}
	}
	for _, r := range p.Rules {
		if r.Upright {
			xs = append(xs, r.At)
		} else {
			ys = append(ys, r.At)
		}
	}
	for _, m := range p.Moments {
		xs = append(xs, m.At)
	}
	x, y := p.X.over(xs), p.Y.over(ys)
	y.flipped = true
	d := drawing{XTicks: x.ticks(), YTicks: y.ticks()}
	labelled := math.Inf(1)
	for _, m := range p.Moments {
		roomy := labelled-x.share(m.At) > momentRoom
		if d.Moments = append(d.Moments, tick{x.place(m.At), when(roomy, m.Label)}); roomy {
			labelled = x.share(m.At)
		}
	}
	for _, s := range p.Series {
		drawn := s.draw(x, y)
		d.Shapes = append(d.Shapes, drawn)
		d.Overflows = d.Overflows || slices.ContainsFunc(drawn.Dots, func(at dot) bool { return at.Beyond })
	}
	for _, r := range p.Rules {
		line := ruleLine{"0%", y.place(r.At), "100%", y.place(r.At), r.Tone}
		if r.Upright {
			line = ruleLine{x.place(r.At), "0%", x.place(r.At), "100%", r.Tone}
		}
		d.Lines = append(d.Lines, line)
	}
	return d
}

func (s series) draw(x, y scale) shape {
	drawn := shape{Mark: s.Mark}
	var line, fill strings.Builder
	for _, run := range runs(s.Points) {
		var path strings.Builder
		for _, at := range run {
			fmt.Fprintf(&path, " %.1f,%.1f", x.share(at.X), y.share(at.Y))
			if s.Mark == mainLine || s.Mark == rings || len(run) == 1 && s.Mark != limitLine || s.Mark == bareLine && at.Y*y.Scale > y.high {
				drawn.Dots = append(drawn.Dots, dot{x.place(at.X), y.place(at.Y), at.Y*y.Scale > y.high})
			}
		}
		line.WriteString("M" + path.String())
		fmt.Fprintf(&fill, "M %.1f,100%s %.1f,100Z", x.share(run[0].X), path.String(), x.share(run[len(run)-1].X))
	}
	if s.Mark != rings {
		drawn.Line = line.String()
	}
	if s.Mark == area {
		drawn.Fill = fill.String()
	}
	return drawn
}

// runs splits points at their gaps.
func runs(points []point) (all [][]point) {
	start := 0
	for i := 0; i <= len(points); i++ {
		if i == len(points) || math.IsNaN(points[i].Y) {
			if i > start {
				all = append(all, points[start:i])
			}
			start = i + 1
		}
	}
	return all
}

// scale is an axis fitted to its data, in display units.
type scale struct {
	axis
	low, high, step float64
	flipped         bool
}

// maxTicks keeps labels apart at the width of a phone.
const maxTicks = 5

func (a axis) over(values []float64) scale {
	low, high := math.Inf(1), 0.0
	for _, v := range values {
		if !math.IsNaN(v) {
			low, high = min(low, v), max(high, v)
		}
	}
	if a.Clock {
		low = min(low, high-60)
		return scale{axis: a, low: low, high: high, step: clockStep(high - low)}
	}
	if a.Cap > 0 {
		high = min(high, a.Cap)
	}
	if high *= a.Scale * 1.05; !(high > 1e-9 && high < 1e18) {
		high = 1
	}
	step := roundStep(high / maxTicks)
	if a.Whole {
		step = max(step, 1)
	}
	return scale{axis: a, high: math.Ceil(high/step) * step, step: step}
}

// roundStep returns the first of 1, 2, 5, 10, 20... times a power of ten that reaches least.
func roundStep(least float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(least)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= least {
			return factor * power
		}
	}
	return 10 * power
}

func clockStep(span float64) float64 {
	const minute, hour, day = 60, 3600, 86400
	for _, step := range []float64{minute, 2 * minute, 5 * minute, 15 * minute, 30 * minute, hour, 2 * hour, 3 * hour, 6 * hour, 12 * hour} {
		if span/step <= maxTicks {
			return step
		}
	}
	return math.Ceil(span/maxTicks/day) * day
}

func (s scale) share(value float64) float64 {
	share := 100 * min(max((value*s.Scale-s.low)/(s.high-s.low), 0), 1)
	if s.flipped {
		return 100 - share
	}
	return share
}

func (s scale) place(value float64) string { return fmt.Sprintf("%.1f%%", s.share(value)) }

func (s scale) ticks() (all []tick) {
	for at := math.Ceil(s.low/s.step) * s.step; at <= s.high+s.step/1e6 && len(all) <= maxTicks+1; at += s.step {
		label := unit.Number(at)
		if s.Clock {
			layout := "15:04"
			if s.step >= 86400 {
				layout = "2 Jan"
			}
			label = time.Unix(int64(at), 0).UTC().Format(layout)
		}
		all = append(all, tick{s.place(at / s.Scale), label})
	}
	return all
}
