package workload

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/prometheus/common/model"

	"muster/internal/traffic/table"
)

// A measure says what a series' values are: one of ValueKinds, or none if that
// is not known. Per is what to divide them by to get that kind.
type measure struct {
	kind string
	per  float64
}

const requestNoun = `(reqs?|requests?|queries|calls|hits|arrivals|invocations)`

// someRate is the kind of a column that holds demand, but does not say per what.
const someRate = "rate"

var inSeconds = regexp.MustCompile(` (s|secs?|seconds)$`)

// valueNames gives the kind of a column by its name, in spaced's form. The first match counts.
var valueNames = []struct {
	pattern *regexp.Regexp
	kind    string
}{
	{regexp.MustCompile(`\b(tokens?|bytes|errors?|failed|latency|retry|retries|hit|limit|cache|tool|word|thousands?|k)\b`), ""},
	{regexp.MustCompile(`\b[rq]pm\b|\b(` + requestNoun + `|rate|count)( per| 1 per)? (m|min|minute)$`), valuesPerMinute},
	{regexp.MustCompile(`\b[rq]ph\b|\b(` + requestNoun + `|rate|count)( per| 1 per)? (h|hr|hour)$`), valuesPerHour},
	{regexp.MustCompile(`\b([rq]ps|reqps)\b|\b(` + requestNoun + `|rate|count)( per| 1 per)? (s|sec|second)$`), valuesPerSecond},
	{regexp.MustCompile(`^((request|arrival) )?rate$`), someRate},
	{regexp.MustCompile(`^((n|num|number of|total|api|model) )*` + requestNoun + `( count| total)?$|^(count|cnt|n|doc count|count of records)$`), valuesCount},
}

var (
	labelSet = regexp.MustCompile(`\{.*\}`)
	// grouping is the part of a query that only adds series up.
	grouping = regexp.MustCompile(`\s*\b(by|without)\s*\([^()]*\)|\s`)
	// promQuery is the rate or increase of one metric, perhaps summed, with a factor on either side.
	promQuery = regexp.MustCompile(`^(?:([\d.]+)\*)?(?:sum\(|\()*(i?rate|increase)\(([\w:]+)\[([\w$]+)\]\)+(?:([*/])([\d.]+)\)*)?$`)
	// requestCounter matches the metrics that rise by one for each request.
	requestCounter = regexp.MustCompile(`^[\w:]*((requests?(_success|_count)?|responses|_rq)_total|(request|e2e|time_to_first_token)\w*_count)$`)
	inFlightMetric = regexp.MustCompile(`\b(running|waiting|processing|deferred|in flight|inflight|concurrent|concurrency)\b`)
	bucketLabel    = regexp.MustCompile(`\ble"?\s*[=:]\s*"?[\d.]`)
)

// isPartialBucket reports whether labels name a histogram's bucket other than
// the last, which holds them all.
func isPartialBucket(labels string) bool { return bucketLabel.MatchString(labels) }

// measureByName says what a column of that name holds, if that is certainly demand.
func measureByName(column string) measure {
	const longestName = 1000
	bare := labelSet.ReplaceAllString(column[:min(len(column), longestName)], "")
	if query := promQuery.FindStringSubmatch(grouping.ReplaceAllString(bare, "")); query != nil {
		return queryMeasure(query)
	}
	name := spaced(strings.ReplaceAll(bare, "/", " per "))
	for _, known := range valueNames {
		if known.pattern.MatchString(name) && (known.kind != "" || !requestCounter.MatchString(bare)) && !strings.ContainsAny(bare, "*:") {
			return measure{known.kind, 1}
		}
	}
	// A table's own "request_count" was settled above; a metric has a prefix.
	if requestCounter.MatchString(bare) && strings.Count(bare, "_")+strings.Count(bare, ":") > 1 {
		return measure{valuesCounter, 1}
	}
	return measure{per: 1}
}

// queryMeasure takes promQuery's matches.
func queryMeasure(query []string) measure {
	before, _ := strconv.ParseFloat(cmp.Or(query[1], "1"), 64) // zero if it is no number
	after, _ := strconv.ParseFloat(cmp.Or(query[6], "1"), 64)
	if query[5] == "/" {
		after = 1 / after
	}
	per := before * after
	if query[2] == "increase" {
		window, _ := model.ParseDuration(query[4])
		per *= float64(window) / 1e9
	}
	if !requestCounter.MatchString(query[3]) || per < 1/maxValue || !(per < maxValue) {
		return measure{per: 1}
	}
	return measure{valuesPerSecond, per}
}

// measureOf goes by the unit in a column's cells, or else by its name.
func (r *reader) measureOf(column int) measure {
	for _, row := range r.Sample {
		if _, _, kind := cutUnit(row.Cell(column)); kind != "" {
			return measure{kind, 1}
		}
	}
	if name := r.Columns[column]; r.Layout == table.Prometheus && requestCounter.MatchString(name) {
		return measure{valuesCounter, 1}
	}
	return measureByName(r.Columns[column])
}

// settleMeasure says what a value column holds, or asks.
func (r *reader) settleMeasure(column int, labels []int) (measure, error) {
	first := joinCells(r.Sample[0], labels)
	m, name := r.measureOf(column), labelSet.ReplaceAllString(r.Columns[column], "")
	var values []float64 // those of the first series
	cells := r.Cells(r.cells.Spelling)
	for _, row := range r.Sample {
		number, scale, _ := cutUnit(row.Cell(column))
		if value, err := cells.Number(row.Line, number, scale == 1 && m.kind == valuesCount); err == nil && joinCells(row, labels) == first {
			values = append(values, math.Round(value*scale*1e6)/1e6)
		}
	}
	switch {
	case r.opt.Values != "":
		return measure{r.opt.Values, 1}, nil
	case inFlightMetric.MatchString(spaced(name)):
		return m, fmt.Errorf("%s counts requests in flight, not arrivals; give its highest value as --peak-concurrent, "+
			"or export a rate of requests (--values reads it as demand all the same)", r.name(column))
	case m.kind == "" && r.Layout == table.Prometheus && name != "value":
		return m, fmt.Errorf("%s does not count requests, as far as muster knows; query a counter of them or its rate (--values reads it as demand all the same)", r.name(column))
	case m.kind == someRate && inSeconds.MatchString(spaced(r.Columns[r.time])): // the file names one unit of time
		return measure{valuesPerSecond, 1}, nil
	case m.kind == someRate:
		return m, fmt.Errorf("%s does not name its unit; give --values per-second, per-minute or per-hour", r.name(column))
	case m.kind == valuesCount && (hasFraction(values) || isClimbing(values)):
	case m.kind != "":
		return m, nil
	}
	return m, fmt.Errorf("the values under %s, which start %.6g, could be a rate, a count in each step or a running total; give --values with one of %s",
		r.name(column), values[:min(len(values), 3)], strings.Join(ValueKinds()[1:], ", "))
}

// isClimbing reports whether values rise as a running total's do, with rare resets at most.
func isClimbing(values []float64) bool {
	rises, falls := 0, 0
	for i := 1; i < len(values); i++ {
		if values[i] > values[i-1] {
			rises++
		} else if values[i] < values[i-1] {
			falls++
		}
	}
	return (rises >= 3 && falls*20 <= rises) || (falls >= 4 && rises*20 <= falls) // the newest row may be first
}

// formatted matches a value as Grafana shows it, such as "1.2K req/s".
var formatted = regexp.MustCompile(`^(.*\d)\s*([KkM]|Mil)?\s*((?:req|ops|c|evt)/(?:s|m|min)|[rq]p[sm]|reqps|opm)?$`)

// cutUnit parts a number from its multiplier and its unit, if it has them.
func cutUnit(cell string) (number string, scale float64, kind string) {
	const longest = 40
	if cell == "" || cell[len(cell)-1] <= '9' || len(cell) > longest {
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
