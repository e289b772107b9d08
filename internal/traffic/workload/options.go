package workload

import (
	"slices"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/traffic/table"
)

// The limits beyond those of a table. A file is refused at the line that passes
// one, but for MaxTraceBytes, at which a trace ends with a note.
const (
	MaxSpan       = 800 * day
	MaxTokens     = 100_000_000
	MaxTraceBytes = 256 << 20
)

// ReadOptions settles what a file leaves open. The zero value reads what is
// certain and asks about the rest. Each field is named in messages by its flag.
type ReadOptions struct {
	// TimeColumn, InputColumn and OutputColumn name a column, or give its number from 1.
	TimeColumn, InputColumn, OutputColumn string
	// ValueColumns are a series' columns, which are summed; "all" is every numeric one.
	ValueColumns []string
	// Values says what the rows are: one of ValueKinds.
	Values string
	// TimeUnit is the unit of times that are plain numbers: s, ms, us, ns, min, h or excel.
	TimeUnit string
	// DateOrder is dmy or mdy.
	DateOrder string
	// Decimal is point or comma.
	Decimal string
	// TimeZone is the IANA zone of times that name none.
	TimeZone string
	// Path keeps only the access log's requests whose path starts with it.
	Path string
	// Route is where request bodies go: chat, completions, embeddings, responses or messages.
	Route string
	// MaxGap is the longest silence among requests that counts as no demand; a
	// longer one is unknown. Zero judges each by the traffic around it.
	MaxGap time.Duration
	// SkipBadRows leaves bad rows out, with a note, instead of stopping at the first.
	SkipBadRows bool
}

// What a file's rows can be.
const (
	valuesRequests  = "requests"
	valuesPerSecond = "per-second"
	valuesPerMinute = "per-minute"
	valuesPerHour   = "per-hour"
	valuesCount     = "count"
	valuesCounter   = "counter"
)

// ValueKinds lists what ReadOptions.Values can be.
func ValueKinds() []string {
	return []string{valuesRequests, valuesPerSecond, valuesPerMinute, valuesPerHour, valuesCount, valuesCounter}
}

// check refuses a value that no file could make right.
func (o ReadOptions) check() error {
	for _, c := range []struct {
		flag, value string
		allowed     []string
	}{
		{"--values", o.Values, ValueKinds()},
		{"--time-unit", o.TimeUnit, []string{"s", "ms", "us", "ns", "min", "h", "excel"}},
		{"--date-order", o.DateOrder, []string{table.DayFirst, table.MonthFirst}},
		{"--decimal", o.Decimal, []string{table.Point, table.Comma}},
		{"--route", o.Route, []string{"chat", "completions", "embeddings", "responses", "messages"}},
	} {
		if c.value != "" && !slices.Contains(c.allowed, c.value) {
			return invalid.Errorf("%s is one of %s, not %q", c.flag, strings.Join(c.allowed, ", "), c.value)
		}
	}
	if _, err := time.LoadLocation(o.TimeZone); err != nil {
		return invalid.Errorf("--time-zone %q is not a zone that this machine knows; write it like Europe/Berlin or UTC", o.TimeZone)
	}
	return nil
}

func (o ReadOptions) spelling() table.Spelling {
	s := table.Spelling{Decimal: o.Decimal, DateOrder: o.DateOrder}
	if o.TimeZone != "" {
		s.Zone, _ = time.LoadLocation(o.TimeZone) // checked with the options
	}
	return s
}
