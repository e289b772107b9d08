package workload

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"muster/internal/base/slo"
	"muster/internal/traffic/table"
)

// maxSeries bounds the series that are told apart by their labels.
const maxSeries = 100_000

// maxValue is far above any real count, and keeps every sum finite.
const maxValue = 1e18

var (
	// numericLabel matches the names of labels that may be numbers.
	numericLabel = regexp.MustCompile(`\b(id|instance|replica|pod|shard|node|status|code|port|gpu|engine|worker|user|tenant|le|quantile)$`)
	// kindLabel matches those of labels whose series are different things, not parts of one.
	kindLabel = regexp.MustCompile(`^(metric( name)?|measure(ment)?|field|stat|statistic|quantile|le)$`)
)

// A strand is one series of a file that may hold several. Until convert, the
// rates of its samples are the file's own values.
type strand struct {
	kind    string
	pile    pile[Sample]
	samples []Sample
}

// series reads the value columns, each once for every set of labels, and sums them.
func (r *reader) series(columns []int) (*Demand, error) {
	strands, err := r.readStrands(columns)
	if err != nil {
		return nil, err
	}
	for _, s := range strands {
		s.samples = s.pile.take()
		sortSamples(s.samples)
		if err := r.dropRepeats(s); err != nil {
			return nil, err
		}
	}
	step := usualStep(strands)
	if step == 0 {
		return nil, errors.New("it has fewer than two times, so it shows no step; give more rows, or the peak with --peak")
	}
	for _, s := range strands {
		s.convert(step)
	}
	if len(strands) > 1 {
		r.Notes.Add("%d series were summed", len(strands))
	}
	d := NewSeries("", r.start(), step, sumStrands(strands, r.earliest, step))
	if d == nil {
		return nil, fmt.Errorf("it has no values under %s", r.name(columns[0]))
	}
	return d, nil
}

func (r *reader) readStrands(columns []int) (strands []*strand, err error) {
	labels, err := r.labelColumns(columns)
	measures, values := make([]measure, len(columns)), make([]float64, len(columns))
	for i := 0; i < len(columns) && err == nil; i++ {
		measures[i], err = r.settleMeasure(columns[i], labels)
	}
	if err != nil {
		return nil, err
	}
	byLabels, count := map[string][]*strand{}, 0
	err = r.each(func(row table.Row) (err error) {
		key := joinCells(row, labels)
		own, known := byLabels[key]
		if count += len(columns); count > table.MaxRows || len(strands) > maxSeries {
			return fmt.Errorf("line %d: it has more than the limit of %d values or %d series; sum the series where they come from", row.Line, table.MaxRows, maxSeries)
		}
		if !known && isPartialBucket(key) {
			return leaveOut("a histogram's lower buckets")
		}
		for i, column := range columns {
			if values[i], err = r.value(row, column, measures[i]); err != nil {
				return err
			}
		}
		at, err := r.timeOf(row)
		if err != nil {
			return err
		}
		if !known {
			for _, m := range measures {
				own = append(own, &strand{kind: m.kind})
			}
			byLabels[key], strands = own, append(strands, own...)
		}
		for i, s := range own {
			s.pile.add(Sample{at, values[i]})
		}
		return nil
	})
	if err == nil && len(strands) == 0 {
		err = r.noRows()
	}
	return strands, err
}

// labelColumns are those that tell one series from another in the same column.
func (r *reader) labelColumns(columns []int) (labels []int, _ error) {
	for i, name := range r.Columns {
		if i == r.time || i == r.date || slices.Contains(columns, i) || (r.isNumeric(i) && !numericLabel.MatchString(spaced(name))) {
			continue
		}
		other := slices.IndexFunc(r.Sample, func(row table.Row) bool { return row.Cell(i) != r.Sample[0].Cell(i) })
		if other >= 0 && kindLabel.MatchString(spaced(name)) && r.opt.Values == "" {
			return nil, fmt.Errorf("it has series of both %s and %s under %s; keep the one that counts requests, or give --values to sum them",
				table.Quote(r.Sample[0].Cell(i)), table.Quote(r.Sample[other].Cell(i)), r.name(i))
		}
		// A column that is new in every row, such as the end of its step, is no label.
		distinct := map[string]bool{}
		for _, row := range r.Sample {
			distinct[row.Cell(i)] = true
		}
		if len(distinct) < len(r.Sample) || r.timeCell(r.Sample[0]) == r.timeCell(r.Sample[min(1, len(r.Sample)-1)]) {
			labels = append(labels, i)
		}
	}
	return labels, nil
}

func joinCells(row table.Row, columns []int) string {
	var joined strings.Builder
	for _, column := range columns {
		joined.WriteString(row.Cell(column))
		joined.WriteByte(0)
	}
	return joined.String()
}

// value reads one cell of a series; a missing one is NaN.
func (r *reader) value(row table.Row, column int, m measure) (float64, error) {
	cell := row.Cell(column)
	number, scale, _ := cutUnit(cell)
	value, err := r.cells.Number(row.Line, number, scale == 1 && m.kind == valuesCount && r.opt.Values == "")
	switch value = value * scale / m.per; {
	case err != nil && table.IsMissing(cell):
		r.Notes.LeaveOut(row.Line, "having no value")
		return math.NaN(), nil
	case err != nil:
		return 0, r.badCell(row, column, err)
	case value < 0 || value > maxValue:
		return 0, r.badCell(row, column, errors.New("is not a possible demand"))
	default:
		return value, nil
	}
}

// dropRepeats keeps one of the samples that overlapping exports both have.
func (r *reader) dropRepeats(s *strand) error {
	before, differ := len(s.samples), false
	s.samples = mergeSamples(s.samples, func(a, b float64) float64 {
		differ = differ || a != b
		return max(a, b)
	})
	switch {
	case len(s.samples) == before:
	case r.cells.MayRepeat > 0:
		return r.mayCountTwice()
	case differ && !r.opt.SkipBadRows:
		return errors.New("one series has different values for the same time; if they are parts of the demand, add a column of text that names the part; " +
			"give --values requests if each row is one request, or --skip-bad-rows to keep the higher value")
	default:
		r.Notes.Add("rows that repeat a time of their series were left out, and the higher value was kept")
	}
	return nil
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

// usualStep is the time between neighbouring samples of a series. Exports leave
// out empty steps, so it is the median of the shortest ones.
func usualStep(strands []*strand) time.Duration {
	const enough = 100_000
	var between []time.Duration
	for _, s := range strands {
		for i := 1; i < min(len(s.samples), max(enough/len(strands), 100)); i++ {
			between = append(between, s.samples[i].At-s.samples[i-1].At)
		}
	}
	short := slo.Percentile(between, 10)
	return slo.Percentile(slices.DeleteFunc(between, func(step time.Duration) bool { return !follows(0, step, short) }), 50)
}

// convert turns the file's values into requests a second.
func (s *strand) convert(step time.Duration) {
	for i := range s.samples {
		switch sample := &s.samples[i]; s.kind {
		case valuesPerMinute:
			sample.Rate /= 60
		case valuesPerHour:
			sample.Rate /= 3600
		case valuesCount:
			sample.Rate /= step.Seconds()
		case valuesCounter:
			// A counter that fell was reset, and what it counted before that is lost.
			if next := s.samples[min(i+1, len(s.samples)-1)]; next.At > sample.At && follows(sample.At, next.At, step) && next.Rate >= sample.Rate {
				sample.Rate = (next.Rate - sample.Rate) / (next.At - sample.At).Seconds()
			} else {
				sample.Rate = math.NaN()
			}
		}
	}
}

// sumStrands adds the series up in each step from the origin, since replicas are
// scraped at different moments. One that is absent from a step adds nothing there.
func sumStrands(strands []*strand, origin, step time.Duration) (sum []Sample) {
	for _, s := range strands {
		for i := range s.samples {
			s.samples[i].At -= origin
		}
		if len(strands) == 1 {
			return s.samples
		}
		for i := range s.samples {
			s.samples[i].At = (s.samples[i].At + step/20).Truncate(step)
		}
		sum, s.samples = append(sum, mergeSamples(s.samples, math.Max)...), nil
	}
	sortSamples(sum)
	return mergeSamples(sum, func(a, b float64) float64 { return a + b })
}
