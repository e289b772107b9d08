package workload

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/traffic/table"
)

const (
	day = 24 * time.Hour
	// earliestEpoch is the least number of seconds taken for a date: the year 1995.
	earliestEpoch = 8e8
)

// timeUnits gives the unit of times that are plain numbers, by its names.
var timeUnits = map[string]time.Duration{
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"ms": time.Millisecond, "millis": time.Millisecond, "milliseconds": time.Millisecond,
	"us": time.Microsecond, "micros": time.Microsecond, "microseconds": time.Microsecond,
	"ns": time.Nanosecond, "nanos": time.Nanosecond, "nanoseconds": time.Nanosecond,
	"min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"excel": day,
}

// findTimeUnit settles what a time column of plain numbers counts, or asks.
func (r *reader) findTimeUnit() error {
	values := r.numbers(r.Sample, r.time)
	if values == nil || r.date >= 0 {
		return nil
	}
	name, least, most := append([]string{""}, words(r.Columns[r.time])...), slices.Min(values), slices.Max(values)
	r.unit = cmp.Or(timeUnits[r.opt.TimeUnit], epochUnit(slo.Percentile(values, 50)), timeUnits[name[len(name)-1]])
	if r.unitByFormat = r.unit == 0; r.unitByFormat {
		r.unit = r.publishedUnit(values)
	}
	if r.unit != 0 {
		return nil
	}
	return fmt.Errorf("its first %d times under %s run from %.12g to %.12g, in a unit that it does not name; give --time-unit s or --time-unit ms "+
		"(or us, ns, min, h; --time-unit excel reads Excel's day numbers)", len(values), r.name(r.time), least, most)
}

// epochUnit is the unit that makes a number a date from 1995 to 2096, or zero.
func epochUnit(value float64) time.Duration {
	for _, unit := range []time.Duration{time.Second, time.Millisecond, time.Microsecond, time.Nanosecond} {
		if seconds := value * unit.Seconds(); seconds >= earliestEpoch && seconds < 5*earliestEpoch {
			return unit
		}
	}
	return 0
}

// timeCell is the text of a row's time.
func (r *reader) timeCell(row table.Row) string {
	switch {
	case r.Layout == table.Log:
		return logStamp(row.Cell(0))
	case r.date >= 0:
		return row.Cell(r.date) + " " + row.Cell(r.time)
	default:
		return row.Cell(r.time)
	}
}

// readTime gives time since 1970 or, in a file of relative times, since its own zero.
func (r *reader) readTime(cells *table.Cells, row table.Row) (time.Duration, error) {
	if r.unit == 0 {
		return cells.Time(row.Line, r.timeCell(row))
	}
	value, err := cells.Number(row.Line, row.Cell(r.time), false)
	// A float64 holds an epoch time to the microsecond and no finer.
	micros := math.Round(value * (float64(r.unit) / float64(time.Microsecond)))
	switch {
	case err != nil:
		return 0, err
	case math.Abs(micros) > math.MaxInt64/2/1000:
		return 0, errors.New("is too large a time; check --time-unit")
	case r.unit == day:
		return cells.ExcelTime(row.Line, value), nil
	default:
		return time.Duration(micros) * time.Microsecond, nil
	}
}

// timeOf reads a row's time, and holds the file to MaxSpan.
func (r *reader) timeOf(row table.Row) (time.Duration, error) {
	at, err := r.readTime(r.cells, row)
	switch {
	case err == nil:
	case r.Layout == table.Log && r.timed == 0 && r.timeCell(row) == "":
		return 0, fmt.Errorf("line %d is a request with no date, as vLLM logs them; export the log with times: "+
			"kubectl logs --timestamps, docker logs --timestamps or journalctl -o short-iso-precise", row.Line)
	default:
		return 0, r.badCell(row, r.time, err)
	}
	if r.Layout == table.Log {
		at -= logLatency(row.Cell(0))
	}
	if r.timed++; r.timed == 1 {
		r.earliest, r.latest = at, at
	}
	r.earliest, r.latest = min(r.earliest, at), max(r.latest, at)
	if r.latest-r.earliest > MaxSpan && r.cells.Doubt() == nil {
		return 0, fmt.Errorf("line %d: with %s its times span %s, and the limit is %s; remove the stray row, check --time-unit, or keep a shorter stretch",
			row.Line, table.Quote(r.timeCell(row)), unit.Seconds(r.latest-r.earliest), unit.Seconds(MaxSpan))
	}
	return at, nil
}

// checkTimes refuses a file whose times cannot show demand.
func (r *reader) checkTimes() error {
	switch first := r.Sample[0]; {
	case r.time < 0:
		return fmt.Errorf("it has no column of times; name one with --time-column, from %s", listColumns(r.Columns))
	case table.LacksDate(r.timeCell(first)):
		return fmt.Errorf("line %d: %s under %s has no date; export the times with their dates (in Excel, format the column as yyyy-mm-dd hh:mm:ss.000 "+
			"before you save), or name another column with --time-column", first.Line, table.Quote(first.Cell(r.time)), r.name(r.time))
	default:
		return r.findTimeUnit()
	}
}

// mayCountTwice asks for the zone of times in an hour that may have come twice.
func (r *reader) mayCountTwice() error {
	if r.cells.MayRepeat == 0 {
		return nil
	}
	return fmt.Errorf("the time at line %d has no zone, and lies in an hour that some countries have twice as summer time ends, so two hours could count as one; "+
		"give the file's zone, such as --time-zone Europe/Berlin or --time-zone UTC", r.cells.MayRepeat)
}

// start is the date of the earliest time read, or zero if times are relative.
func (r *reader) start() time.Time {
	if r.unit != 0 && r.earliest < earliestEpoch*time.Second {
		return time.Time{}
	}
	return time.Unix(0, int64(r.earliest)).UTC()
}

// steps returns the distances between neighbouring distinct times.
func steps(times []time.Duration) (between []time.Duration) {
	times = slices.Compact(slices.Sorted(slices.Values(times)))
	for i := 1; i < len(times); i++ {
		between = append(between, times[i]-times[i-1])
	}
	return between
}

func hasFraction(values []float64) bool {
	return slices.ContainsFunc(values, func(v float64) bool { return v != math.Trunc(v) })
}
