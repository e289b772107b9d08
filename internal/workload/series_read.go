package workload

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"muster/internal/slo"
)

// maxSeries bounds the series that are told apart by their labels.
const maxSeries = 10_000

// maxValue is far above any real count, and keeps every sum finite.
const maxValue = 1e18

// A strand is one series of a file that may hold several. Until convert, the
// rates of its samples are the file's own values.
type strand struct {
	kind    string
	pile    pile[Sample]
	samples []Sample
}

type strandKey struct {
	column int
	labels string
}

// series reads the value columns, each once for every set of labels, and sums them.
func (r *reader) series(columns []valueColumn) (*Demand, error) {
	strands, err := r.readStrands(columns)
	if err != nil {
		return nil, err
	}
	for _, s := range strands {
		s.samples = s.pile.take()
		sortSamples(s.samples)
		if before := len(s.samples); s.dropRepeats() < before {
			r.notes.add("some times appear twice in one series, and the higher value was kept")
		}
	}
	step := usualStep(strands)
	if step == 0 {
		return nil, errors.New("it has fewer than two times, so it shows no step; give more rows, or the peak with --peak")
	}
	for _, s := range strands {
		s.convert(step)
	}
	samples, summed := sumStrands(strands)
	if summed {
		r.notes.add("%d series were summed", len(strands))
	}
	start := r.start()
	for i := range samples {
		samples[i].At -= r.earliest
	}
	d := NewSeries("", start, step, samples)
	if d == nil {
		return nil, fmt.Errorf("it has no values under %s", quote(r.table.columns[columns[0].index]))
	}
	return d, nil
}

func (r *reader) readStrands(columns []valueColumn) (strands []*strand, err error) {
	labels := r.labelColumns(columns)
	byKey := map[strandKey]*strand{}
	values := make([]float64, len(columns))
	count := 0
	err = r.each(func(row row) (err error) {
		for i, column := range columns {
			if values[i], err = r.value(row, column); err != nil {
				return err
			}
		}
		at, err := r.timeOf(row)
		if err != nil {
			return err
		}
		if count += len(columns); count > MaxRows {
			return fmt.Errorf("line %d: it has more than the limit of %d values; sum the series where they come from", row.line, MaxRows)
		}
		key := strandKey{labels: joinCells(row, labels)}
		for i, column := range columns {
			key.column = column.index
			if byKey[key] == nil && len(byKey) >= maxSeries {
				key.labels = "" // text that differs in every row is a remark, not a label
			}
			if byKey[key] == nil {
				byKey[key] = &strand{kind: column.kind}
				strands = append(strands, byKey[key])
			}
			byKey[key].pile.add(Sample{at, values[i]})
		}
		return nil
	})
	return strands, err
}

// labelColumns are those that may tell one series from another in the same column.
func (r *reader) labelColumns(columns []valueColumn) (labels []int) {
	for i, name := range r.table.columns {
		isValue := slices.ContainsFunc(columns, func(c valueColumn) bool { return c.index == i })
		isName := slices.Contains([]string{"instance", "replica", "pod", "shard", "node", "status", "code", "port"}, normalName(name))
		if i != r.time && i != r.date && !isValue && (isName || !r.isNumeric(i)) {
			labels = append(labels, i)
		}
	}
	return labels
}

func joinCells(row row, columns []int) string {
	var joined strings.Builder
	for _, column := range columns {
		joined.WriteString(row.cell(column))
		joined.WriteByte(0)
	}
	return joined.String()
}

// value reads one cell of a series; a missing one is NaN.
func (r *reader) value(row row, column valueColumn) (float64, error) {
	cell := row.cell(column.index)
	number, scale, _ := cutUnit(cell)
	value, err := r.numbers.read(row.line, number, scale == 1 && column.kind == valuesCount)
	switch {
	case err != nil && isMissing(cell):
		r.notes.at(row.line, "no value, so unknown rather than zero")
		return math.NaN(), nil
	case err != nil:
		return 0, r.badCell(row, column.index, err)
	case value < 0 || value*scale > maxValue:
		return 0, r.badCell(row, column.index, errors.New("is not a possible demand"))
	default:
		return value * scale, nil
	}
}

// dropRepeats keeps the higher of samples with one time, and counts what is left.
func (s *strand) dropRepeats() int {
	s.samples = mergeSamples(s.samples, math.Max)
	return len(s.samples)
}

// mergeSamples joins sorted samples that share a time. A known value beats NaN.
func mergeSamples(samples []Sample, join func(a, b float64) float64) []Sample {
	merged := samples[:0]
	for _, s := range samples {
		switch last := len(merged) - 1; {
		case last < 0 || merged[last].At != s.At:
			merged = append(merged, s)
		case math.IsNaN(merged[last].Rate):
			merged[last] = s
		case !math.IsNaN(s.Rate):
			merged[last].Rate = join(merged[last].Rate, s.Rate)
		}
	}
	return merged
}

// usualStep is the median time between the distinct times of all series.
func usualStep(strands []*strand) time.Duration {
	const enough = 100_000
	var times []time.Duration
	for _, s := range strands {
		for _, sample := range s.samples[:min(len(s.samples), max(enough/len(strands), 100))] {
			times = append(times, sample.At)
		}
	}
	return slo.Percentile(steps(times), 50)
}

// convert turns the file's values into requests a second.
func (s *strand) convert(step time.Duration) {
	for i := range s.samples {
		sample, length := &s.samples[i], step
		hasNext := i+1 < len(s.samples) && follows(sample.At, s.samples[i+1].At, step)
		if hasNext {
			length = s.samples[i+1].At - sample.At
		}
		switch s.kind {
		case valuesPerMinute:
			sample.Rate /= 60
		case valuesPerHour:
			sample.Rate /= 3600
		case valuesCount:
			sample.Rate /= step.Seconds()
		case valuesCounter:
			// A counter that fell was reset, and what it counted before that is lost.
			if hasNext && s.samples[i+1].Rate >= sample.Rate {
				sample.Rate = (s.samples[i+1].Rate - sample.Rate) / length.Seconds()
			} else {
				sample.Rate = math.NaN()
			}
		}
	}
}

// sumStrands adds the series up at each time, and reports whether any met. One
// that is absent at a time adds nothing there, as replicas come and go.
func sumStrands(strands []*strand) (samples []Sample, summed bool) {
	if len(strands) == 1 {
		return strands[0].samples, false
	}
	for _, s := range strands {
		samples, s.samples = append(samples, s.samples...), nil
	}
	sortSamples(samples)
	before := len(samples)
	samples = mergeSamples(samples, func(a, b float64) float64 { return a + b })
	return samples, len(samples) < before
}
