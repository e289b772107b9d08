package workload

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"muster/internal/traffic/table"
)

// A role is what a column can stand for, with the names that give it away, in
// normalName's form. An earlier group of names beats a later one.
type role struct {
	what, flag string
	names      []string
	// fits, if set, must hold for a column with a name of that group.
	fits func(r *reader, column, group int) bool
}

var (
	timeRole = role{"the time", "--time-column", []string{
		"arrival arrivaltime arrivedat requesttimestamp receivedat starttime startedat start",
		"timestamp datetime timeiso8601 timelocal startutc",
		"time ts t at created createdat epoch unixtime msec eventtime",
		"date day offset seconds second minute hour",
	}, func(r *reader, column, _ int) bool {
		// Inside an object, such a name may as well be a duration.
		values := r.numbers(r.Sample, column)
		return !strings.Contains(r.Columns[column], ".") || values == nil || epochUnit(values[0]) != 0
	}}
	inputRole = role{"the input tokens", "--input-column", []string{
		"inputtokens prompttokens contexttokens requesttokens inputlength promptlength inputlen promptlen tokensin intokens numinputtokens " +
			"numprompttokens numprefilltokens prefilltokens inputtokencount prompttokencount prompttokenscount promptevalcount isl",
		"input prompt in promptn",
	}, holdsCounts}
	outputRole = role{"the output tokens", "--output-column", []string{
		"outputtokens completiontokens generatedtokens responsetokens outputlength completionlength outputlen tokensout outtokens numoutputtokens " +
			"numdecodetokens decodetokens generationtokens outputtokencount outputtokenscount evalcount osl",
		"output completion out predictedn",
	}, holdsCounts}

	// The columns of an access log that is kept as JSON or CSV. A container's log
	// has the whole line under "log".
	pathRole = role{"the path", "", []string{
		"path uri requesturi requestpath httppath urlpath url original requesturl endpoint route target",
		"request httprequest log line message msg textpayload",
	}, func(r *reader, column, _ int) bool {
		return slices.ContainsFunc(r.Sample, func(row table.Row) bool { return requestIn(row.Cell(column), true).path != "" })
	}}
	methodRole = role{names: []string{"method requestmethod httpmethod"}}
	statusRole = role{names: []string{"status statuscode responsecode downstreamstatus"}}
)

// holdsCounts allows for short names such as "prompt", which are as likely to hold text.
func holdsCounts(r *reader, column, group int) bool { return group == 0 || r.isNumeric(column) }

var unitSuffix = regexp.MustCompile(`\s*[(\[][^()\[\]]*[)\]]$`)

// normalName keeps a name's letters and digits, in lower case.
func normalName(name string) string { return strings.Join(words(name), "") }

// spaced is a name's words with a space between.
func spaced(name string) string { return strings.Join(words(name), " ") }

// words parts a name at punctuation and where its case rises.
func words(name string) []string {
	var parted strings.Builder
	previous := ' '
	for _, r := range name {
		if unicode.IsUpper(r) && unicode.IsLower(previous) {
			parted.WriteByte(' ')
		}
		parted.WriteRune(unicode.ToLower(r))
		previous = r
	}
	return strings.FieldsFunc(parted.String(), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// rank is how well a column's name fits the role: lower is better, and -1 not at
// all. It allows for a unit or zone after the name, and objects' names before it.
func (o role) rank(column string) int {
	const longestName = 200
	if len(column) > longestName {
		return -1
	}
	bare := unitSuffix.ReplaceAllString(column, "")
	forms := []string{normalName(bare), "", normalName(bare[strings.LastIndexByte(bare, '.')+1:])}
	if parts := words(bare); len(parts) > 1 {
		if last := parts[len(parts)-1]; timeUnits[last] != 0 || last == "utc" {
			forms[1] = strings.Join(parts[:len(parts)-1], "")
		}
	}
	for group, names := range o.names {
		if form := slices.IndexFunc(forms, func(form string) bool { return slices.Contains(strings.Fields(names), form) }); form >= 0 {
			return group*ranksInGroup + form + min(strings.Count(bare, "."), ranksInGroup/2)
		}
	}
	return -1
}

const ranksInGroup = 10

// find returns the column that is given, else the one that fits the role best, else -1.
func (r *reader) find(o role, given string) (int, error) {
	if given != "" {
		return r.namedColumn(o.flag, given)
	}
	best, tie := -1, -1
	for i, column := range r.Columns {
		switch rank := o.rank(column); {
		case rank < 0 || (o.fits != nil && !o.fits(r, i, rank/ranksInGroup)):
		case best < 0 || rank < o.rank(r.Columns[best]):
			best, tie = i, -1
		case rank == o.rank(r.Columns[best]):
			tie = i
		}
	}
	if tie >= 0 && o.flag != "" {
		return -1, fmt.Errorf("both %s and %s could be %s; choose with %s", r.name(best), r.name(tie), o.what, o.flag)
	}
	return best, nil
}

func (r *reader) namedColumn(flag, name string) (int, error) {
	number, _ := strconv.Atoi(name) // zero if it is no number
	for _, i := range []int{slices.Index(r.Columns, name), r.column(name), number - 1} {
		if i >= 0 && i < len(r.Columns) {
			return i, nil
		}
	}
	return -1, fmt.Errorf("%s %q is not one of its columns: %s", flag, name, listColumns(r.Columns))
}

func sameName(column, name string) bool {
	name = normalName(name)
	return name != "" && (normalName(column) == name || normalName(unitSuffix.ReplaceAllString(column, "")) == name)
}

func listColumns(columns []string) string {
	const listed = 12
	var names []string
	for _, column := range columns[:min(len(columns), listed)] {
		names = append(names, table.Quote(column))
	}
	if len(columns) > listed {
		names = append(names, fmt.Sprintf("and %d more", len(columns)-listed))
	}
	return strings.Join(names, ", ")
}

func (r *reader) listOf(columns []int) string {
	var names []string
	for _, i := range columns {
		names = append(names, r.Columns[i])
	}
	return listColumns(names)
}

// isName reports whether a cell is the name of a column that is read.
func (o ReadOptions) isName(cell string) bool {
	return timeRole.rank(cell) >= 0 || inputRole.rank(cell) >= 0 || outputRole.rank(cell) >= 0 || measureByName(cell).kind != "" ||
		slices.ContainsFunc(append([]string{o.TimeColumn, o.InputColumn, o.OutputColumn}, o.ValueColumns...), func(name string) bool { return sameName(cell, name) })
}
