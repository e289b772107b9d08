package workload

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	dayFirst   = "dmy"
	monthFirst = "mdy"
	day        = 24 * time.Hour
)

var errNotTime = errors.New("is not a date and time, such as 2024-01-31T09:30:00Z")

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

// A timeReader turns a column's cells into time since 1970 or, in a file of
// relative times, since the file's own zero.
type timeReader struct {
	// unit is zero when times are written as dates.
	unit    time.Duration
	numbers *numberReader
	order   convention
	// zone is for times that name none; nil takes them as written.
	zone *time.Location
	// dates remembers midnights, since parsing a date costs more than the rest of a row.
	dates    map[string]time.Duration
	previous time.Duration
	// zoneless says that the last time read named no zone, and none was given.
	zoneless bool
}

func (r *timeReader) read(line int, cell string) (time.Duration, error) {
	if r.unit != 0 {
		return r.readNumber(line, cell)
	}
	date, rest, hasClock := cutClock(cell)
	midnight, err := r.readDate(line, date)
	if err != nil {
		return 0, err
	}
	var clock time.Duration
	if hasClock {
		if clock, rest, err = readClock(rest); err != nil {
			return 0, err
		}
	}
	offset, named := readOffset(rest)
	switch {
	case named:
		r.zoneless = false
		return midnight + clock - offset, nil
	case rest != "" && (r.zone == nil || hasDigit(rest)):
		return 0, errors.New("names a zone that is not an offset; give --time-zone, such as America/New_York")
	default:
		return r.inZone(midnight + clock), nil
	}
}

func (r *timeReader) readNumber(line int, cell string) (time.Duration, error) {
	const excelDayOf1970 = 25569
	value, err := r.numbers.read(line, cell, false)
	if err != nil {
		return 0, err
	}
	if r.unit == day {
		value = math.Round((value-excelDayOf1970)*float64(day/time.Millisecond)) / float64(day/time.Millisecond)
	}
	// A float64 holds an epoch time to the microsecond and no finer.
	micros := math.Round(value * (float64(r.unit) / float64(time.Microsecond)))
	if math.Abs(micros) > math.MaxInt64/2/1000 {
		return 0, errors.New("is too large a time; check --time-unit")
	}
	at := time.Duration(micros) * time.Microsecond
	if r.unit == day {
		at = r.inZone(at)
	}
	return at, nil
}

// inZone places a local time. Of the two readings of the hour that repeats in
// autumn, it takes the one nearer the row before.
func (r *timeReader) inZone(local time.Duration) time.Duration {
	if r.zoneless = r.zone == nil; r.zoneless {
		return local
	}
	offsetAt := func(at time.Duration) time.Duration {
		_, seconds := time.Unix(0, int64(at)).In(r.zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	early, late := local-offsetAt(local-day), local-offsetAt(local+day)
	earlyFits, lateFits := early+offsetAt(early) == local, late+offsetAt(late) == local
	if lateFits && (!earlyFits || (late-r.previous).Abs() <= (early-r.previous).Abs()) {
		early = late
	}
	r.previous = early
	return early
}

// cutClock parts a date from the time of day and zone that follow it.
func cutClock(cell string) (date, clock string, ok bool) {
	for i := 1; i+2 < len(cell); i++ {
		if cell[i] != ':' || !isDigit(cell[i-1]) || !isDigit(cell[i+1]) {
			continue
		}
		start := i
		for start > 0 && isDigit(cell[start-1]) {
			start--
		}
		if i-start <= 2 { // not the year of 16/Nov/2023:18:15:46
			return strings.TrimRight(cell[:start], "Tt ,:_"), cell[start:], true
		}
	}
	return cell, "", false
}

// readClock reads 18:15, 18:15:46.68 or 6:15:46 PM, and returns what follows.
func readClock(text string) (clock time.Duration, rest string, err error) {
	for i, field := range []struct {
		unit  time.Duration
		limit int64
	}{{time.Hour, 24}, {time.Minute, 59}, {time.Second, 60}} {
		if i > 0 {
			if !strings.HasPrefix(text, ":") {
				break
			}
			text = text[1:]
		}
		var digits string
		digits, text = cutDigits(text)
		value, ok := plainDigits(digits)
		if !ok || value > field.limit {
			return 0, "", errNotTime
		}
		clock += time.Duration(value) * field.unit
	}
	if len(text) > 1 && (text[0] == '.' || text[0] == ',') {
		var digits string
		digits, text = cutDigits(text[1:])
		for i, unit := 0, time.Second/10; i < len(digits) && unit > 0; i, unit = i+1, unit/10 {
			clock += time.Duration(digits[i]-'0') * unit
		}
	}
	text = strings.TrimSpace(text)
	if len(text) >= 2 && text[1]|0x20 == 'm' && (text[0]|0x20 == 'a' || text[0]|0x20 == 'p') {
		if clock %= 12 * time.Hour; text[0]|0x20 == 'p' {
			clock += 12 * time.Hour
		}
		text = strings.TrimSpace(text[2:])
	}
	return clock, text, nil
}

func cutDigits(text string) (digits, rest string) {
	end := 0
	for end < len(text) && isDigit(text[end]) {
		end++
	}
	return text[:end], text[end:]
}

// readOffset reads Z, UTC, +01, +0100, +01:00 or GMT+1, with any name after it.
func readOffset(text string) (offset time.Duration, ok bool) {
	signed := strings.TrimPrefix(strings.TrimPrefix(text, "UTC"), "GMT")
	if text == "" || signed == "" || signed == "Z" || signed == "z" {
		return 0, text != ""
	}
	digits, rest := cutDigits(signed[1:])
	hours, ok := plainDigits(digits)
	var minutes int64
	if len(digits) > 2 {
		hours, minutes = hours/100, hours%100
	} else if after, hasMinutes := strings.CutPrefix(rest, ":"); hasMinutes {
		digits, _ = cutDigits(after)
		minutes, _ = plainDigits(digits)
	}
	offset = time.Duration(hours)*time.Hour + time.Duration(minutes)*time.Minute
	if signed[0] == '-' {
		offset = -offset
	}
	return offset, ok && hours <= 14 && minutes < 60 && (signed[0] == '+' || signed[0] == '-')
}

var (
	numericDate = regexp.MustCompile(`^(\d\d?)([-/.])(\d\d?)[-/.](\d\d|\d{4})$`)
	weekday     = regexp.MustCompile(`^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? `)
	dateMarks   = strings.NewReplacer(", ", " ", ". ", " ", "-", " ", "/", " ", ".", " ")
)

func (r *timeReader) readDate(line int, text string) (time.Duration, error) {
	const maxDates = 4096
	if midnight, ok := r.dates[text]; ok {
		return midnight, nil
	}
	layouts := []string{"2006 1 2", "2 Jan 2006", "Jan 2 2006", "2 January 2006", "January 2 2006", "2 Jan 06", "20060102"}
	bare := weekday.ReplaceAllString(text, "")
	if parts := numericDate.FindStringSubmatch(bare); parts != nil {
		layouts = []string{"2 1 2006", "2 1 06"}
		if r.orderOf(line, parts) == monthFirst {
			layouts = []string{"1 2 2006", "1 2 06"}
		}
	}
	for _, layout := range layouts {
		date, err := time.Parse(layout, dateMarks.Replace(bare))
		if err != nil || date.Year() < 1970 || date.Year() > 2100 {
			continue
		}
		if r.dates == nil || len(r.dates) == maxDates {
			r.dates = map[string]time.Duration{}
		}
		r.dates[strings.Clone(text)] = time.Duration(date.UnixNano())
		return time.Duration(date.UnixNano()), nil
	}
	return 0, errNotTime
}

// orderOf takes numericDate's matches, and says whether the day or the month leads.
func (r *timeReader) orderOf(line int, parts []string) string {
	first, _ := strconv.Atoi(parts[1])
	second, _ := strconv.Atoi(parts[3])
	switch {
	case second > 12:
		r.order.show(monthFirst)
	case first > 12, parts[2] == ".":
		r.order.show(dayFirst)
	case first != second:
		return r.order.guess(line, parts[0])
	}
	return r.order.value
}
