package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"muster/internal/base/unit"
	"muster/internal/traffic/table"
)

// ReadDemand reads request times (a trace or an access log) or a series (a table,
// a Grafana export, a Prometheus reply). It streams the file, and keeps 8 bytes a
// request or 16 a sample.
func ReadDemand(ctx context.Context, path string, opt ReadOptions) (*Demand, error) {
	d, err := readFile(ctx, path, opt, (*reader).demand)
	if err != nil {
		return nil, err
	}
	d.Name, d.path = filepath.Base(path), path
	return d, nil
}

func (r *reader) demand() (d *Demand, err error) {
	if r.opt.Path != "" && r.path < 0 {
		return nil, fmt.Errorf("it has no column of request paths for --path to choose by, among %s; leave --path out", listColumns(r.Columns))
	}
	if err := r.checkTimes(); err != nil {
		return nil, err
	}
	columns, err := r.valueColumns()
	switch {
	case err != nil:
		// What the question shows of the times may rest on their spelling, so that is settled first.
		err = cmp.Or(r.each(func(row table.Row) error {
			if _, err := r.timeOf(row); err != nil || r.rows < len(r.Sample) || r.cells.Doubt() != nil {
				return err
			}
			return errEnough
		}), err)
	case columns != nil:
		d, err = r.series(columns)
	default:
		d, err = r.arrivals()
	}
	if err = cmp.Or(err, r.checkRoutes(), r.checkPublishedUnit()); err != nil {
		return nil, err
	}
	d.Format, d.Notes = r.formatName(), r.Notes.List()
	return d, nil
}

func (r *reader) arrivals() (*Demand, error) {
	var times pile[time.Duration]
	err := r.each(func(row table.Row) error {
		at, err := r.timeOf(row)
		if err == nil {
			times.add(at)
		}
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case r.timed == 0:
		return nil, r.noRows()
	case r.cells.MayRepeat > 0:
		return nil, r.mayCountTwice()
	case r.earliest == r.latest:
		return nil, errors.New("all its rows have the same time, so it shows no rate; check --time-column, or give the peak with --peak")
	}
	d := &Demand{Start: r.start(), arrivals: times.take(), opt: r.opt, origin: r.earliest}
	d.hasLengths = r.input >= 0 || r.format.name == formatBodies
	slices.Sort(d.arrivals)
	for i := range d.arrivals {
		d.arrivals[i] -= r.earliest
	}
	d.Rows, d.Step = len(d.arrivals), clockTick(d.arrivals)
	if d.Step >= rollUpStep && r.format.name == "" && r.opt.Values == "" {
		return nil, r.askWhatRowsAre(d.Step, nil)
	}
	d.Gaps = silences(d.arrivals, r.opt.MaxGap)
	// The last request, like each other, stands for the time until the next.
	d.Duration = r.latest - r.earliest
	d.Duration += max(d.Step, (d.Observed()+time.Duration(d.Rows-2))/time.Duration(d.Rows-1), 1)
	if len(d.Gaps) > 0 && r.opt.MaxGap == 0 {
		r.Notes.Add("%s without a request, amid steady traffic, was taken for missing data; --max-gap sets the longest silence that is real",
			unit.Seconds(d.Duration-d.Observed()))
	}
	return d, nil
}

// silences finds where a log stopped, rather than its traffic: ten minutes or
// more in which the requests on both sides would have put a hundred.
func silences(arrivals []time.Duration, maxGap time.Duration) (gaps []Gap) {
	const shortest, expected, neighbours = 10 * time.Minute, 100, 20
	for i := 1; i < len(arrivals); i++ {
		silence := arrivals[i] - arrivals[i-1]
		isGap := silence > maxGap
		if maxGap == 0 {
			isGap = silence >= shortest && i > neighbours && i+neighbours < len(arrivals) &&
				silence/expected >= max(arrivals[i-1]-arrivals[i-1-neighbours], arrivals[i+neighbours]-arrivals[i])/neighbours
		}
		if isGap {
			gaps = append(gaps, Gap{arrivals[i-1], arrivals[i]})
		}
	}
	return gaps
}

// A pile collects millions of values without the copies that a growing slice
// leaves for the collector, which would be several times its size.
type pile[T any] struct {
	full    [][]T
	current []T
}

func (p *pile[T]) add(value T) {
	const chunk = 1 << 16
	if len(p.current) == chunk {
		p.full, p.current = append(p.full, p.current), make([]T, 0, chunk)
	}
	p.current = append(p.current, value)
}

// take returns the values and empties the pile.
func (p *pile[T]) take() []T {
	values := slices.Concat(append(p.full, p.current)...)
	*p = pile[T]{}
	return values
}
