package rig

import (
	"fmt"
	"strings"
	"time"

	"muster/internal/base/unit"
)

// Table is a Markdown table, whose first row is its head.
type Table [][]string

// Add appends a row.
func (t *Table) Add(cells ...string) { *t = append(*t, cells) }

// AddFailure appends the row of something that could not be run, so that it is
// reported and not dropped.
func (t *Table) AddFailure(name string, err error) { t.Add(name, NotRun(err)) }

// NotRun is the cell of something that could not be run.
func NotRun(err error) string {
	cause, _, _ := strings.Cut(err.Error(), "\n")
	return "not run: " + strings.ReplaceAll(cause, "|", "/")
}

// Print writes the table to standard output, between empty lines.
func (t Table) Print() {
	fmt.Println()
	for i, row := range t {
		cells := make([]string, len(t[0]))
		copy(cells, row)
		fmt.Println("|", strings.Join(cells, " | "), "|")
		if i == 0 {
			fmt.Println(strings.Repeat("|---", len(cells)) + "|")
		}
	}
	fmt.Println()
}

// Time is a duration as a table shows it.
func Time(d time.Duration) string { return unit.Seconds(d).String() }

// Of is a count and the whole that it is part of.
func Of(part, whole int) string { return fmt.Sprintf("%d of %d", part, whole) }

// MB is a size in bytes as a table shows it.
func MB(bytes float64) string { return fmt.Sprintf("%.0f MB", bytes/(1<<20)) }
