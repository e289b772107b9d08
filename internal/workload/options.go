package workload

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"muster/internal/config"
)

// The limits of the readers. A file beyond one is refused at the line that
// passes it, but for MaxTraceBytes, at which a trace ends with a note.
const (
	MaxLineBytes  = 16 << 20
	MaxRows       = 50_000_000
	MaxSpan       = 800 * 24 * time.Hour
	MaxTokens     = 100_000_000
	MaxTraceBytes = 256 << 20
	// MaxReplyBytes bounds a Prometheus reply, the one format that is read whole.
	MaxReplyBytes = 128 << 20
)

// ReadOptions settles what a file leaves open. The zero value detects what can
// be detected, and each field is named in messages by its flag.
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
	// TimeZone is the IANA zone of times that name none. Without it they are taken as written.
	TimeZone string
	// Path keeps only the access log's requests whose path starts with it.
	Path string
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
		{"--date-order", o.DateOrder, []string{dayFirst, monthFirst}},
		{"--decimal", o.Decimal, []string{decimalPoint, decimalComma}},
	} {
		if c.value != "" && !slices.Contains(c.allowed, c.value) {
			return config.Invalid("%s is one of %s, not %q", c.flag, strings.Join(c.allowed, ", "), c.value)
		}
	}
	if _, err := time.LoadLocation(o.TimeZone); err != nil {
		return config.Invalid("--time-zone %q is not a zone that this machine knows; write it like Europe/Berlin or UTC", o.TimeZone)
	}
	return nil
}

// A convention is a choice that a whole file makes, such as whether the day or
// the month comes first. Some cells could be read either way, and some show it.
type convention struct {
	value   string
	settled bool
	// doubt describes the first cell that was read by a guess.
	doubt string
	// used is set once a cell has been read by the unsettled value.
	used bool
	// wrong is set when a later cell shows the guess to be wrong.
	wrong bool
}

func newConvention(given, guess string) convention {
	if given != "" {
		return convention{value: given, settled: true}
	}
	return convention{value: guess}
}

// show records that a cell can only be read by this value.
func (c *convention) show(value string) {
	if !c.settled {
		c.wrong = c.used && value != c.value
		c.value, c.settled = value, true
	}
}

// guess returns the value to read an ambiguous cell by.
func (c *convention) guess(line int, cell string) string {
	if !c.settled && c.doubt == "" {
		c.doubt = fmt.Sprintf("line %d has %s", line, quote(cell))
	}
	c.used = true
	return c.value
}

// open reports whether the file never showed which way its ambiguous cells go.
func (c *convention) open() bool { return !c.settled && c.doubt != "" }

// quote shows a cell in a message, shortened and escaped.
func quote(cell string) string {
	const longest = 60
	if len(cell) > longest {
		cell = strings.ToValidUTF8(cell[:longest], "") + "…"
	}
	return fmt.Sprintf("%q", cell)
}
