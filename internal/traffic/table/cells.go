package table

import (
	"cmp"
	"fmt"
	"time"
)

// The values of Spelling.Decimal and Spelling.DateOrder.
const (
	Point, Comma         = "point", "comma"
	DayFirst, MonthFirst = "dmy", "mdy"
)

// Spelling is how a whole file writes numbers and times. The zero value leaves
// it to the cells to show.
type Spelling struct {
	Decimal, DateOrder string
	// Zone is for times that name none; nil takes them as written.
	Zone *time.Location
	// ShareHour deals the rows of the hour that repeats when summer time ends to
	// its two passes in turn, where their order does not tell them apart.
	ShareHour bool
}

// Cells reads one pass over a table's cells. A cell that could be read two ways
// is read in one, until a later cell shows that to be Wrong or the pass ends in Doubt.
type Cells struct {
	Spelling
	// MayRepeat is the first line whose time has no zone and lies in an hour that
	// some country has twice, or zero.
	MayRepeat int

	delimiter      byte
	decimal, order convention
	// dates is a cache, since parsing a date costs more than the rest of a row.
	dates map[string]date
	fold  fold
}

// Cells starts a pass.
func (t *Table) Cells(s Spelling) *Cells {
	return &Cells{
		Spelling: s, delimiter: t.delimiter, dates: map[string]date{},
		decimal: convention{value: cmp.Or(s.Decimal, Point), settled: s.Decimal != ""},
		order:   convention{value: cmp.Or(s.DateOrder, DayFirst), settled: s.DateOrder != ""},
	}
}

// Wrong returns the flag that would have read the earlier cells right, if a cell
// has shown that they were not. Spelling then has it too.
func (c *Cells) Wrong() (flag string) {
	switch {
	case c.decimal.wrong:
		c.Decimal = c.decimal.value
		return "--decimal " + c.Decimal
	case c.order.wrong:
		c.DateOrder = c.order.value
		return "--date-order " + c.DateOrder
	}
	return ""
}

// Doubt names a cell that could be read two ways, unless another has shown which.
func (c *Cells) Doubt() error {
	switch {
	case c.decimal.open():
		return fmt.Errorf("%s, whose mark could part thousands or decimals, and no other cell shows which; give --decimal point or --decimal comma", c.decimal.doubt)
	case c.order.open():
		return fmt.Errorf("%s, which could have the day or the month first, and no other row shows which; give --date-order dmy or --date-order mdy", c.order.doubt)
	}
	return nil
}

// A convention is one choice of a Spelling, as far as the cells have shown it.
type convention struct {
	value          string
	settled, wrong bool
	// doubt describes the first cell that was read before it was settled.
	doubt string
}

// show records that a cell can only be read by this value.
func (c *convention) show(value string) {
	if !c.settled {
		c.wrong = c.doubt != "" && value != c.value
		c.value, c.settled = value, true
	}
}

// guess returns the value to read an ambiguous cell by, for now.
func (c *convention) guess(line int, cell string) string {
	if !c.settled && c.doubt == "" {
		c.doubt = fmt.Sprintf("line %d has %s", line, Quote(cell))
	}
	return c.value
}

func (c *convention) open() bool { return !c.settled && c.doubt != "" }
