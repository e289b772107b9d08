package table

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var errNotTime = errors.New("is not a date and time, such as 2024-01-31T09:30:00Z")

// Time reads a date, with or without a time of day and a zone, as time since 1970.
func (c *Cells) Time(line int, cell string) (time.Duration, error) {
	text, rest, hasClock := cutClock(cell)
	date, err := c.readDate(line, text)
	var clock time.Duration
	if err == nil && hasClock {
		clock, rest, err = readClock(rest)
	}
	switch offset, named := readOffset(rest); {
	case err != nil:
		return 0, err
	case named:
		return date.midnight + clock - offset, nil
	case rest != "" && (c.Zone == nil || hasDigit(rest)):
		return 0, errors.New("names a zone that is not an offset; give --time-zone, such as America/New_York")
	default:
		if !hasClock {
			date.repeated = 0 // a whole day comes once
		}
		return c.place(line, date, clock), nil
	}
}

// ExcelTime reads one of Excel's day numbers as time since 1970.
func (c *Cells) ExcelTime(line int, days float64) time.Duration {
	const dayOf1970 = 25569
	local := time.Duration(math.Round((days-dayOf1970)*float64(day/time.Millisecond))) * time.Millisecond
	date, _ := c.readDate(line, time.Unix(0, int64(local)).UTC().Format(time.DateOnly)) // out of range, it is 1970
	return c.place(line, date, local-date.midnight)
}

// LacksDate reports whether a cell is a time of day alone.
func LacksDate(cell string) bool {
	date, _, hasClock := cutClock(cell)
	return hasClock && date == ""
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
			return strings.TrimRight(cell[:start], "Tt ,:_@-"), cell[start:], true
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

func (c *Cells) readDate(line int, text string) (date, error) {
	const maxDates = 4096
	if known, ok := c.dates[text]; ok {
		return known, nil
	}
	layouts := []string{"2006 1 2", "2 Jan 2006", "Jan 2 2006", "2 January 2006", "January 2 2006", "2 Jan 06", "20060102"}
	bare := weekday.ReplaceAllString(text, "")
	if parts := numericDate.FindStringSubmatch(bare); parts != nil && (parts[2] != "-" || len(parts[4]) == 4) { // 24-05-18 may start with its year
		layouts = []string{"2 1 2006", "2 1 06"}
		if c.orderOf(line, parts) == MonthFirst {
			layouts = []string{"1 2 2006", "1 2 06"}
		}
	}
	for _, layout := range layouts {
		midnight, err := time.Parse(layout, dateMarks.Replace(bare))
		if err != nil || midnight.Year() < 1970 || midnight.Year() > 2100 {
			continue
		}
		if len(c.dates) == maxDates {
			clear(c.dates)
		}
		c.dates[strings.Clone(text)] = newDate(midnight)
		return c.dates[text], nil
	}
	return date{}, errNotTime
}

// orderOf takes numericDate's matches, and says whether the day or the month leads.
func (c *Cells) orderOf(line int, parts []string) string {
	first, _ := strconv.Atoi(parts[1])
	second, _ := strconv.Atoi(parts[3])
	switch {
	case second > 12:
		c.order.show(MonthFirst)
	case first > 12, parts[2] == ".":
		c.order.show(DayFirst)
	case first != second:
		return c.order.guess(line, parts[0])
	}
	return c.order.value
}
