package workload

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/traffic/table"
)

var (
	// ofOneRequest matches the names of figures that a single request has.
	ofOneRequest = regexp.MustCompile(`\b(id|index|status|code|latency|duration|elapsed|ttft|tpot|bytes|size|length|tokens?|port|turn|priority|user|time|ms|cost|spend|temperature|` +
		`(message|retry|tool|image)s? (count|calls))\b|^$`)
	// ofRequestLog matches the names of columns that only a log of requests has.
	ofRequestLog = regexp.MustCompile(`\b((request|req|trace) id|remote addr|client ip|user agent)$`)
)

// rollUpStep is a step of times that suggests sums over it, whatever the columns are.
const rollUpStep = 30 * time.Second

// valueColumns returns a series' columns to sum, or none if each row is one
// request. It asks unless the names and the times agree on which it is.
func (r *reader) valueColumns() ([]int, error) {
	var named, others, figures []int
	isLog := r.path >= 0
	for i, name := range r.Columns {
		isLog = isLog || ofRequestLog.MatchString(spaced(name))
		numeric, isDemand := r.isNumeric(i), r.measureOf(i).kind != ""
		switch {
		case i == r.time || i == r.date || i == r.input || i == r.output:
		case isDemand && (numeric || !slices.ContainsFunc(r.Sample, func(row table.Row) bool { return !table.IsMissing(row.Cell(i)) })):
			named = append(named, i)
		case numeric && !ofOneRequest.MatchString(spaced(name)):
			others = append(others, i)
		case numeric:
			figures = append(figures, i)
		}
	}
	step, fine := r.rhythm()
	hasRequests := isLog || r.input >= 0
	switch given := r.opt.ValueColumns; {
	case r.opt.Values == valuesRequests:
		return nil, nil
	case slices.Equal(given, []string{"all"}):
		return r.allOf(slices.Concat(named, others))
	case len(given) > 0:
		return r.givenValueColumns()
	case r.Layout == table.Prometheus:
		return []int{1}, nil
	case r.opt.Values != "" && named == nil:
		return r.oneOf(others)
	case r.opt.Values != "":
		return r.oneOf(named)
	case r.format.name != "", hasRequests && step == 0 && fine:
		return nil, nil
	case named != nil && !isLog && (step > 0 || (!hasRequests && r.measureOf(named[0]).kind != valuesCount)):
		return r.oneOf(named)
	case named == nil && step < rollUpStep && (isLog || others == nil) && (hasRequests || step < 5*time.Second || figures == nil):
		if text := max(r.column("log"), r.column("message"), r.column("msg"), r.column("line")); text >= 0 && !hasRequests {
			return nil, fmt.Errorf("it looks like a log, but its first rows show no request under %s; cut them off, or give --values requests if each row is one", r.name(text))
		}
		return nil, nil
	}
	return nil, r.askWhatRowsAre(step, slices.Concat(named, others, figures))
}

func (r *reader) askWhatRowsAre(step time.Duration, numeric []int) error {
	seen := "its times are under " + r.name(r.time)
	if step > 0 {
		seen += fmt.Sprintf(", %s apart", unit.Seconds(step))
	}
	if len(numeric) > 0 {
		seen += ", and it has numbers under " + r.listOf(numeric)
	}
	return fmt.Errorf("%s, so a row could be one request or stand for many; give --values requests, "+
		"or name the column that counts requests with --value-column and say what it holds with --values", seen)
}

func (r *reader) oneOf(columns []int) ([]int, error) {
	if len(columns) > 1 {
		return nil, fmt.Errorf("any of %s could be the demand; choose with --value-column, or sum them with --value-column all", r.listOf(columns))
	}
	return r.allOf(columns)
}

// allOf leaves out the columns that would count the others' requests again.
func (r *reader) allOf(columns []int) ([]int, error) {
	if len(columns) == 0 {
		return nil, fmt.Errorf("it has no column of rates or counts; name one with --value-column, from %s", listColumns(r.Columns))
	}
	parts := slices.DeleteFunc(slices.Clone(columns), func(i int) bool {
		return isPartialBucket(r.Columns[i]) || slices.Contains([]string{"total", "sum", "all"}, spaced(r.Columns[i]))
	})
	if len(parts) == 0 || len(parts) == len(columns) {
		return columns, nil
	}
	r.Notes.Add("totals and a histogram's lower buckets were left out of the sum, which is of %s", r.listOf(parts))
	return parts, nil
}

func (r *reader) givenValueColumns() (chosen []int, err error) {
	for _, name := range r.opt.ValueColumns {
		i, err := r.namedColumn("--value-column", name)
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, i)
	}
	return slices.Compact(slices.Sorted(slices.Values(chosen))), nil
}

// rhythm returns the step of the first rows if they come at equal ones, as samples
// do and requests do not, and whether their clock is finer than a second.
func (r *reader) rhythm() (step time.Duration, fine bool) {
	var times []time.Duration
	cells := r.Cells(r.cells.Spelling)
	for _, row := range r.Sample {
		if at, err := r.readTime(cells, row); err == nil {
			times, fine = append(times, at), fine || at%time.Second != 0
		}
	}
	between := steps(times)
	step = slo.Percentile(between, 10)
	equal, multiples := 0, 0
	for _, s := range between {
		if ratio := float64(s) / float64(step); math.Abs(ratio-math.Round(ratio)) < 0.05 && ratio > 0.5 {
			multiples++
			if ratio < 1.5 {
				equal++
			}
		}
	}
	if step >= 5*time.Second && step*5 >= slo.Percentile(between, 50)*4 {
		multiples = len(between) // a job that runs a little late each time
	}
	// A busy log with times in whole seconds has equal steps too, but repeats its times.
	distinct := (len(between)+1)*4 >= len(times)*3
	if (step >= 5*time.Second && multiples*10 >= len(between)*9) || (distinct && step >= time.Second && equal*10 >= len(between)*8) {
		return step, fine
	}
	return 0, fine
}
