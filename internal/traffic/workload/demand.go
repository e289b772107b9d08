package workload

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"slices"
	"time"
)

// Demand is requests over time: either each arrival, or a series of mean rates.
// Its times count from the first row.
type Demand struct {
	// Name is the file's base name, and Format the kind of file it was.
	Name, Format string
	// Start is the time of the first row, or zero if the file's times are relative.
	Start time.Time
	// Rows counts the requests, or the series' known samples.
	Rows int
	// Step is the finest time that the data resolves: a series' step, or the
	// tick of a coarse clock. It is zero for exact arrivals.
	Step time.Duration
	// Duration is the time covered, gaps included.
	Duration time.Duration
	// Gaps are the stretches in which demand is unknown, in order.
	Gaps []Gap
	// Notes are sentences for the operator on what was assumed or left out.
	Notes []string

	arrivals []time.Duration // sorted; nil for a series
	samples  []Sample        // sorted, and all known

	// Where Trace finds the requests' lengths.
	hasLengths bool
	path       string
	opt        ReadOptions
	origin     time.Duration
}

// Gap is a stretch with no data.
type Gap struct{ From, To time.Duration }

// Peak is the busiest stretch of some length.
type Peak struct {
	// Rate is in requests a second.
	Rate float64
	// At is where the stretch starts.
	At time.Duration
	// Window is the stretch's length. It is longer than the one asked for when
	// the data is too coarse, and shorter when there is too little.
	Window time.Duration
}

// IsSeries reports whether the data holds mean rates, not single requests.
func (d *Demand) IsSeries() bool { return d.arrivals == nil }

// Observed is the time for which demand is known.
func (d *Demand) Observed() time.Duration {
	observed := d.Duration
	for _, gap := range d.Gaps {
		observed -= gap.To - gap.From
	}
	return observed
}

// Mean is the requests a second over the observed time.
func (d *Demand) Mean() float64 {
	requests := float64(len(d.arrivals))
	for i, s := range d.samples {
		requests += s.Rate * (d.sampleEnd(i) - s.At).Seconds()
	}
	return requests / d.Observed().Seconds()
}

// Peak slides a window over the data and returns the highest mean rate.
func (d *Demand) Peak(window time.Duration) Peak {
	window = min(max(window, d.Step), d.Duration)
	if d.IsSeries() {
		return d.seriesPeak(window)
	}
	peak, most, end := Peak{Window: window}, 0, 0
	for start, at := range d.arrivals {
		for end < len(d.arrivals) && d.arrivals[end] < at+window {
			end++
		}
		if end-start > most {
			most, peak.At = end-start, at
		}
	}
	peak.Rate = float64(most) / window.Seconds()
	return peak
}

// seriesPeak lets no window cross a gap. A run of samples that is shorter than
// the window counts with its own mean.
func (d *Demand) seriesPeak(window time.Duration) Peak {
	peak := Peak{Window: window}
	for first := 0; first < len(d.samples); {
		last := first
		for last+1 < len(d.samples) && d.samples[last+1].At == d.sampleEnd(last) {
			last++
		}
		from, to := d.samples[first].At, d.sampleEnd(last)
		length := min(window, to-from)
		// The highest mean has one end of its window on a sample's edge.
		for _, endsOnEdge := range []bool{false, true} {
			left, right := integral{d: d, i: first}, integral{d: d, i: first}
			for i := first; i <= last; i++ {
				start := d.samples[i].At
				if endsOnEdge {
					start = d.sampleEnd(i) - length
				}
				if start < from || start+length > to {
					continue
				}
				if rate := (right.until(start+length) - left.until(start)) / length.Seconds(); rate > peak.Rate*(1+1e-12) {
					peak.Rate, peak.At = rate, start
				}
			}
		}
		first = last + 1
	}
	// Nine digits drop what the running sums blur, which could add a replica.
	if peak.Rate > 0 {
		scale := math.Pow(10, 9-math.Ceil(math.Log10(peak.Rate)))
		peak.Rate = math.Round(peak.Rate*scale) / scale
	}
	return peak
}

// integral counts a series' requests from sample i to ever later times.
type integral struct {
	d      *Demand
	i      int
	before float64
}

func (n *integral) until(t time.Duration) float64 {
	for ; n.d.sampleEnd(n.i) < t; n.i++ {
		n.before += n.d.samples[n.i].Rate * (n.d.sampleEnd(n.i) - n.d.samples[n.i].At).Seconds()
	}
	return n.before + n.d.samples[n.i].Rate*(t-n.d.samples[n.i].At).Seconds()
}

// Curve returns the mean rate in equal steps, or NaN where it is unknown. The
// step is the one asked for, rounded up to a multiple of the data's own.
func (d *Demand) Curve(step time.Duration) (_ time.Duration, rates []float64) {
	if d.Step > 0 {
		step = (step + d.Step - 1).Truncate(d.Step)
	}
	n := int((d.Duration + step - 1) / step)
	requests, unknown := make([]float64, n), make([]float64, n)
	pour := func(into []float64, from, to time.Duration, perSecond float64) {
		for from < to {
			next := min(from.Truncate(step)+step, to)
			into[from/step] += perSecond * (next - from).Seconds()
			from = next
		}
	}
	for _, at := range d.arrivals {
		requests[at/step]++
	}
	for i, s := range d.samples {
		pour(requests, s.At, d.sampleEnd(i), s.Rate)
	}
	for _, gap := range append(slices.Clip(d.Gaps), Gap{d.Duration, time.Duration(n) * step}) {
		pour(unknown, gap.From, gap.To, 1)
	}
	for i := range requests {
		// A sliver of a step says little about its rate.
		if known := step.Seconds() - unknown[i]; known >= step.Seconds()/2 || n == 1 {
			requests[i] /= known
		} else {
			requests[i] = math.NaN()
		}
	}
	return step, requests
}

// ErrNoLengths says that the demand cannot be replayed.
var ErrNoLengths = errors.New("the demand has no token counts, or came through a pipe")

// Trace reads the file again for its requests with their lengths: all of them,
// or the busiest limit of them around the peak. A request that failed or was
// refused is still demand, and borrows another's lengths.
func (d *Demand) Trace(ctx context.Context, limit int) (*Trace, error) {
	if info, err := os.Stat(d.path); !d.hasLengths || err != nil || !info.Mode().IsRegular() {
		return nil, ErrNoLengths
	}
	count := min(limit, len(d.arrivals))
	span := func(i int) time.Duration { return d.arrivals[i+count-1] - d.arrivals[i] }
	peak, _ := slices.BinarySearch(d.arrivals, d.Peak(time.Minute).At)
	first := max(min(peak-count*3/4, len(d.arrivals)-count), 0)
	for i := first; i <= min(peak-count/4, len(d.arrivals)-count); i++ {
		if span(i) < span(first) {
			first = i
		}
	}
	from := d.origin + d.arrivals[first]
	return readTrace(ctx, d.path, d.opt, &stretch{from, from + span(first) + 1})
}

// Sample is the mean rate over one step of a series, from At.
type Sample struct {
	At time.Duration
	// Rate is in requests a second, or NaN where that is unknown.
	Rate float64
}

// NewSeries makes demand of samples that are step apart, with distinct times,
// and takes the slice over. Where a sample is absent or NaN, demand is unknown.
// It returns nil if none is known.
func NewSeries(name string, start time.Time, step time.Duration, samples []Sample) *Demand {
	samples = slices.DeleteFunc(samples, func(s Sample) bool { return math.IsNaN(s.Rate) })
	if len(samples) == 0 {
		return nil
	}
	sortSamples(samples)
	first := samples[0].At
	for i := range samples {
		samples[i].At -= first
	}
	if !start.IsZero() {
		start = start.Add(first)
	}
	d := &Demand{Name: name, Start: start, Rows: len(samples), Step: step, samples: samples}
	for i := range len(samples) - 1 {
		if end := d.sampleEnd(i); end < samples[i+1].At {
			d.Gaps = append(d.Gaps, Gap{end, samples[i+1].At})
		}
	}
	d.Duration = d.sampleEnd(len(samples) - 1)
	return d
}

func sortSamples(samples []Sample) {
	slices.SortFunc(samples, func(a, b Sample) int { return cmp.Compare(a.At, b.At) })
}

// sampleEnd is where sample i stops: at the next one, unless a gap lies between.
func (d *Demand) sampleEnd(i int) time.Duration {
	if i+1 < len(d.samples) && follows(d.samples[i].At, d.samples[i+1].At, d.Step) {
		return d.samples[i+1].At
	}
	return d.samples[i].At + d.Step
}

// follows reports whether two samples are neighbours, allowing for a late scrape.
func follows(at, next, step time.Duration) bool { return next-at <= step+step/2 }
