package workload

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A role is what a column can stand for, with the names that give it away, in
// normalName's form. An earlier group of names beats a later one.
type role struct {
	what, flag string
	names      [][]string
}

var (
	timeRole = role{"the time", "--time-column", [][]string{
		{"arrival", "arrivaltime", "arrivedat", "requesttimestamp", "receivedat", "starttime", "startedat", "start"},
		{"timestamp", "datetime", "timeiso8601", "timelocal", "startutc"},
		{"time", "ts", "t", "at", "created", "createdat", "epoch", "unixtime", "msec", "eventtime"},
		{"date", "day", "offset", "seconds", "second", "minute", "hour"},
	}}
	inputRole = role{"the input tokens", "--input-column", [][]string{{
		"inputtokens", "prompttokens", "contexttokens", "requesttokens", "inputlength", "promptlength", "inputlen", "promptlen",
		"tokensin", "intokens", "numinputtokens", "numprompttokens", "numprefilltokens", "prefilltokens",
		"inputtokencount", "prompttokencount", "prompttokenscount", "promptevalcount", "isl",
	}, {"input", "prompt", "in"}}}
	outputRole = role{"the output tokens", "--output-column", [][]string{{
		"outputtokens", "completiontokens", "generatedtokens", "responsetokens", "outputlength", "completionlength", "outputlen",
		"tokensout", "outtokens", "numoutputtokens", "numdecodetokens", "decodetokens", "generationtokens",
		"outputtokencount", "outputtokenscount", "evalcount", "osl",
	}, {"output", "completion", "out", "maxtokens"}}}
	blocksRole = role{"the prefix blocks", "", [][]string{{"hashids"}}}
)

var unitSuffix = regexp.MustCompile(`\s*[(\[][^()\[\]]*[)\]]$`)

// normalName keeps a name's letters and digits, in lower case.
func normalName(name string) string { return strings.Join(words(name), "") }

// words parts a name at punctuation and where its case rises.
func words(name string) []string {
	var spaced strings.Builder
	previous := ' '
	for _, r := range name {
		if unicode.IsUpper(r) && unicode.IsLower(previous) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(r))
		previous = r
	}
	return strings.FieldsFunc(spaced.String(), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// rank is how well a column's name fits the role: 0 is best, and -1 not at all.
// It allows for a unit or zone after the name, and an object's name before it.
func (r role) rank(column string) int {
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
	for group, names := range r.names {
		if form := slices.IndexFunc(forms, func(form string) bool { return slices.Contains(names, form) }); form >= 0 {
			return group*len(forms) + form
		}
	}
	return -1
}

// find returns the column that the operator named, else the one whose name fits
// best among those that pass the test, else -1.
func (r role) find(columns []string, given string, fits func(column int) bool) (int, error) {
	if given != "" {
		return namedColumn(columns, r.flag, given)
	}
	best, tie := -1, -1
	for i, column := range columns {
		switch rank := r.rank(column); {
		case rank < 0 || !fits(i):
		case best < 0 || rank < r.rank(columns[best]):
			best, tie = i, -1
		case rank == r.rank(columns[best]):
			tie = i
		}
	}
	if tie >= 0 && r.flag != "" {
		return 0, fmt.Errorf("both %s and %s could be %s; choose with %s", quote(columns[best]), quote(columns[tie]), r.what, r.flag)
	}
	return best, nil
}

func namedColumn(columns []string, flag, name string) (int, error) {
	for _, same := range []func(string) bool{
		func(column string) bool { return column == name },
		func(column string) bool { return sameName(column, name) },
	} {
		if i := slices.IndexFunc(columns, same); i >= 0 {
			return i, nil
		}
	}
	if number, err := strconv.Atoi(name); err == nil && number >= 1 && number <= len(columns) {
		return number - 1, nil
	}
	return 0, fmt.Errorf("%s %q is not one of its columns: %s", flag, name, listColumns(columns))
}

func sameName(column, name string) bool {
	name = normalName(name)
	return name != "" && (normalName(column) == name || normalName(unitSuffix.ReplaceAllString(column, "")) == name)
}

func listColumns(columns []string) string {
	const listed = 12
	var names []string
	for _, column := range columns[:min(len(columns), listed)] {
		names = append(names, quote(column))
	}
	if len(columns) > listed {
		names = append(names, fmt.Sprintf("and %d more", len(columns)-listed))
	}
	return strings.Join(names, ", ")
}

// knownColumns counts the cells that are the name of some column that we read.
func knownColumns(cells []string, opt ReadOptions) (n int) {
	const widest = 500
	given := append([]string{opt.TimeColumn, opt.InputColumn, opt.OutputColumn}, opt.ValueColumns...)
	for _, cell := range cells[:min(len(cells), widest)] {
		if timeRole.rank(cell) >= 0 || inputRole.rank(cell) >= 0 || outputRole.rank(cell) >= 0 || (len(cells) > 1 && kindByName(cell) != "") ||
			slices.ContainsFunc(given, func(name string) bool { return name != "" && sameName(cell, name) }) {
			n++
		}
	}
	return n
}

var valueNames = []struct {
	pattern *regexp.Regexp
	kind    string
}{
	{regexp.MustCompile(`\b(tokens?|bytes|errors?|failed|latency|retry|retries|hit|limit|cache|word)\b`), ""},
	{regexp.MustCompile(`\bincrease\b`), valuesCount},
	{regexp.MustCompile(`\b([rq]pm|per (m|min|minute))\b|\b(req|reqs|requests|rate) min$|^i?rate .* 60$|^sum .*\brate .* 60$`), valuesPerMinute},
	{regexp.MustCompile(`\b([rq]ph|per (h|hr|hour))\b`), valuesPerHour},
	{regexp.MustCompile(`\b([rq]ps|reqps|i?rate|per (s|sec|second))\b`), valuesPerSecond},
	{regexp.MustCompile(`\w \w+ (requests?|success|\w+ seconds) (total|count)\b|^\w+ requests total\b`), valuesCounter},
	{regexp.MustCompile(`^(\w+ )*(count|requests|reqs|hits|calls|arrivals|queries)( total)?$|^(n|cnt)$`), valuesCount},
}

// kindByName says what a column of that name holds, if it is a demand series.
func kindByName(column string) string {
	const longestName = 1000
	name := strings.Join(words(strings.ReplaceAll(column[:min(len(column), longestName)], "/", " per ")), " ")
	for _, known := range valueNames {
		if known.pattern.MatchString(name) {
			return known.kind
		}
	}
	return ""
}
