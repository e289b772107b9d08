package workload

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"muster/internal/slo"
)

// A valueColumn is a column of a series, and which of ValueKinds it holds.
type valueColumn struct {
	index int
	kind  string
}

// notDemand matches the numeric columns of a request log.
var notDemand = regexp.MustCompile(`\b(id|index|status|code|latency|duration|elapsed|ttft|tpot|bytes|size|length|tokens?|port|turn|priority|user|time|ms|cost|temperature)\b|^$`)

// valueColumns returns the columns to sum, or none if each row is one request.
func (r *reader) valueColumns() ([]valueColumn, error) {
	if r.opt.Values == valuesRequests {
		return nil, nil
	}
	indexes, err := r.chooseValueColumns()
	if err != nil {
		return nil, err
	}
	var columns []valueColumn
	for _, i := range indexes {
		kind, err := r.kindOf(i)
		if err != nil {
			return nil, err
		}
		columns = append(columns, valueColumn{i, kind})
	}
	return columns, nil
}

func (r *reader) chooseValueColumns() (chosen []int, err error) {
	var named, unnamed, blank []int
	hasOthers := false
	for i, name := range r.table.columns {
		values, numeric := r.sampleNumbers(i)
		switch {
		case i == r.time || i == r.date || i == r.input || i == r.output:
		case kindByName(name) != "" && numeric:
			named = append(named, i)
		case kindByName(name) != "" && len(values) == 0 && isMissing(r.sample[0].cell(i)):
			blank = append(blank, i)
		case numeric && !notDemand.MatchString(strings.Join(words(name), " ")):
			unnamed = append(unnamed, i)
		case numeric:
			hasOthers = true
		}
	}
	switch {
	case slices.Equal(r.opt.ValueColumns, []string{"all"}):
		chosen = slices.Concat(named, unnamed, blank)
	case len(r.opt.ValueColumns) > 0:
		return r.namedValueColumns()
	case r.table.format == formatPrometheus:
		return []int{1}, nil
	case len(named)+len(blank) > 0:
		chosen = slices.DeleteFunc(slices.Concat(named, blank), r.describesOneRequest)
		if len(chosen) == 0 {
			r.notes.add("each row was read as one request; if %s is the demand, name it with --value-column", quote(r.table.columns[slices.Concat(named, blank)[0]]))
			return nil, nil
		}
	case r.opt.Values != "" || (r.input < 0 && r.isRegular()):
		chosen = unnamed
	}
	switch {
	case len(chosen) > 1 && len(r.opt.ValueColumns) == 0:
		var names []string
		for _, i := range chosen {
			names = append(names, r.table.columns[i])
		}
		return nil, fmt.Errorf("any of %s could be the demand; choose with --value-column, or sum them with --value-column all", listColumns(names))
	case len(chosen) == 0 && (r.opt.Values != "" || len(r.opt.ValueColumns) > 0):
		return nil, fmt.Errorf("it has no column of rates or counts; name one with --value-column, from %s", listColumns(r.table.columns))
	case len(chosen) == 0 && hasOthers && r.table.format == formatGrafana && r.isRegular():
		return nil, fmt.Errorf("it looks like a series, but none of %s seems to count requests; name the demand with --value-column, "+
			"or give --values requests if each row is one", listColumns(r.table.columns))
	case len(chosen) == 0 && r.input < 0 && r.table.format != formatAccessLog:
		r.notes.add("it has no column of rates or counts, so each row was read as one request; --value-column names such a column")
	}
	return chosen, nil
}

// ofRequests matches a count or a rate that is of requests, or says nothing else.
var ofRequests = regexp.MustCompile(`\b(reqs?|requests?|reqps|[rq]p[smh]|queries|hits|arrivals)\b|^((api|total) )?(count|cnt|n|calls|rate)$`)

// describesOneRequest tells a request log's own figure, such as message_count or
// a body's n, from a column of demand.
func (r *reader) describesOneRequest(column int) bool {
	counted := ofRequests.MatchString(strings.Join(words(r.table.columns[column]), " "))
	switch {
	case r.opt.Values != "":
		return false
	case isBody(r.sample[0].json):
		return true
	case r.input >= 0:
		return !counted || !r.isRegular()
	default:
		return !counted && r.table.format != formatGrafana && !r.isRegular()
	}
}

func (r *reader) namedValueColumns() (chosen []int, err error) {
	for _, name := range r.opt.ValueColumns {
		i, err := namedColumn(r.table.columns, "--value-column", name)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(chosen, i) {
			chosen = append(chosen, i)
		}
	}
	return chosen, nil
}

// isRegular reports whether the first rows come at equal steps, as samples do
// and requests do not.
func (r *reader) isRegular() bool {
	times, numeric := r.sampleNumbers(r.time)
	if !numeric {
		times = nil
		scratch := timeReader{order: r.times.order, zone: r.times.zone}
		for _, row := range r.sample {
			if at, err := scratch.read(row.line, strings.TrimSpace(row.cell(r.date)+" "+row.cell(r.time))); err == nil {
				times = append(times, at.Seconds())
			}
		}
	}
	between := steps(times)
	step := slo.Percentile(between, 25)
	equal, multiples := 0, 0
	for _, s := range between {
		if ratio := s / step; math.Abs(ratio-math.Round(ratio)) < 0.05 && ratio > 0.5 {
			multiples++
			if ratio < 1.5 {
				equal++
			}
		}
	}
	// A busy log with times in whole seconds is regular too, but repeats them.
	distinct := len(between)*10 >= len(times)*5
	return (step >= 5 && multiples*10 >= len(between)*9) || (distinct && equal*10 >= len(between)*8)
}

// kindOf says what a value column holds, or asks.
func (r *reader) kindOf(column int) (string, error) {
	name := r.table.columns[column]
	values := r.firstSeries(column)
	kind := kindByName(name)
	for _, row := range r.sample {
		if _, _, unitKind := cutUnit(row.cell(column)); unitKind != "" {
			kind = unitKind
			break
		}
	}
	if r.table.format == formatPrometheus && (strings.HasSuffix(name, "_total") || strings.HasSuffix(name, "_count")) {
		kind = valuesCounter
	}
	isCount := kind == valuesCount && !strings.Contains(name, "increase")
	switch {
	case r.opt.Values != "":
		return r.opt.Values, nil
	case inFlightMetric.MatchString(metricWords(name)):
		return "", fmt.Errorf("%s counts requests in flight, not arrivals; give its highest value as --peak-concurrent, "+
			"or export a rate of requests (--values reads it as demand all the same)", quote(name))
	case otherMetric.MatchString(metricWords(name)) && r.table.format == formatPrometheus && !strings.HasSuffix(name, "_count"):
		return "", fmt.Errorf("%s does not count requests; query a counter of them or its rate (--values reads it as demand all the same)", quote(name))
	case isCount && isClimbing(values) && strings.Contains(strings.ToLower(name), "total"):
		r.notes.add("%s keeps rising, so it was read as a running total; --values count says otherwise", quote(name))
		return valuesCounter, nil
	case isCount && !hasFraction(values):
		r.notes.add("%s was read as the requests in each step; --values says otherwise", quote(name))
		return kind, nil
	case kind != "" && !isCount:
		return kind, nil
	case isClimbing(values) && !hasFraction(values):
	case hasFraction(values) || r.table.format == formatPrometheus || r.table.format == formatGrafana:
		r.notes.add("%s was read as requests a second; --values says otherwise", quote(name))
		return valuesPerSecond, nil
	}
	return "", fmt.Errorf("%s could be a rate, a count in each step or a running total; give --values with one of %s",
		quote(cmp.Or(name, "its unnamed column")), strings.Join(ValueKinds(), ", "))
}

// Engines' metrics that are easily exported in place of demand.
var (
	inFlightMetric = regexp.MustCompile(`\b(running|waiting|processing|deferred|in flight|inflight|concurrent|concurrency)\b`)
	otherMetric    = regexp.MustCompile(`\b(tokens|bytes|seconds)\b`)
	labelSet       = regexp.MustCompile(`\{.*\}`)
)

// metricWords is a series' name in words, without its labels.
func metricWords(name string) string {
	return strings.Join(words(labelSet.ReplaceAllString(name, " ")), " ")
}

// firstSeries is a column's first numbers, of one series where labels tell several apart.
func (r *reader) firstSeries(column int) []float64 {
	labels, one := r.labelColumns([]valueColumn{{index: column}}), *r
	first := joinCells(r.sample[0], labels)
	one.sample = slices.DeleteFunc(slices.Clone(r.sample), func(row row) bool { return joinCells(row, labels) != first })
	if len(one.sample) <= longRise {
		one.sample = r.sample
	}
	values, _ := one.sampleNumbers(column)
	return values
}

// longRise is more rises in a row than demand makes.
const longRise = 15

// isClimbing reports whether values rise as a counter's do, with rare resets at most.
func isClimbing(values []float64) bool {
	const longRun = 30
	rises, falls := 0, 0
	for i := 1; i < len(values); i++ {
		switch {
		case values[i] > values[i-1]:
			rises++
		case values[i] < values[i-1]:
			falls++
		}
	}
	return len(values) >= longRun && rises >= longRise && falls*longRun <= rises
}

// formatted matches a value as Grafana shows it, such as "1.2K req/s".
var formatted = regexp.MustCompile(`^(.*\d)\s*([KkM]|Mil)?\s*((?:req|ops|c|evt)/(?:s|m|min)|[rq]p[sm]|reqps|opm)?$`)

// cutUnit parts a number from its multiplier and its unit, if it has them.
func cutUnit(cell string) (number string, scale float64, kind string) {
	if cell == "" || isDigit(cell[len(cell)-1]) {
		return cell, 1, ""
	}
	parts := formatted.FindStringSubmatch(cell)
	if parts == nil {
		return cell, 1, ""
	}
	scale = map[string]float64{"": 1, "K": 1e3, "k": 1e3, "M": 1e6, "Mil": 1e6}[parts[2]]
	switch {
	case strings.HasSuffix(parts[3], "s"):
		kind = valuesPerSecond
	case parts[3] != "":
		kind = valuesPerMinute
	}
	return parts[1], scale, kind
}
