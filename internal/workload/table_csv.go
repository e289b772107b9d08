package workload

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// delimitedTable reads CSV with any usual delimiter. encoding/csv is no use
// here: it either refuses a quote inside a cell, as in a Grafana series' name,
// or lets an unclosed one swallow the rest of the file without a word.
func delimitedTable(lines *lineReader, opt ReadOptions, notes *notes) (*table, error) {
	first := lines.peek(60)
	at, delimiter := findHeader(first, opt)
	t := &table{format: "csv", delimiter: delimiter}
	for i := range at + 1 {
		l, _ := lines.next() // peeked above
		if i == at {
			t.columns, _ = splitCells(nil, l.text, delimiter)
		} else if !strings.HasPrefix(strings.Trim(l.text, `"`), "sep=") {
			notes.at(l.number, "passed over, as above the header")
		}
	}
	if at < 0 {
		cells, _ := splitCells(nil, first[0].text, delimiter)
		for i := range cells {
			t.columns = append(t.columns, fmt.Sprintf("column %d", i+1))
		}
	}
	r := &csvReader{lines: lines, delimiter: delimiter, header: slices.Clone(t.columns), notes: notes}
	t.read = r.read
	if below := lines.peek(1); at >= 0 && len(below) > 0 && !hasDigit(below[0].text) {
		if units, _ := splitCells(nil, below[0].text, delimiter); isUnitsRow(units) {
			_, _ = lines.next() // peeked above
			for i, unit := range units[:min(len(units), len(t.columns))] {
				if normalName(unit) != "" {
					t.columns[i] += " (" + strings.Trim(unit, "()[]") + ")"
				}
			}
		}
	}
	return t, nil
}

const delimiters = "\t;|,"

// findHeader returns the index of the line that names the columns, or -1, and
// the delimiter. It prefers the line with the most names that it knows.
func findHeader(first []line, opt ReadOptions) (at int, delimiter byte) {
	at, best, width := -1, 0, 0
	for i, l := range first {
		if at >= 0 {
			if cells, _ := splitCells(nil, l.text, delimiter); len(cells) == width && looksLikeData(cells[0]) {
				break
			}
		}
		for _, d := range []byte(delimiters) {
			cells, _ := splitCells(nil, l.text, d)
			if slices.ContainsFunc(cells, looksLikeData) || (at >= 0 && isUnitsRow(cells)) {
				continue
			}
			known := knownColumns(cells, opt)
			if score := 100*known + min(len(cells), 99); known > 0 && (score > best || (score == best && i > at)) {
				at, delimiter, best, width = i, d, score, len(cells)
			}
		}
	}
	// A title may be a known name too, so a lone name must have a value under it.
	if at >= 0 && (width > 1 || at+1 == len(first) || isOneValue(first[at+1].text)) {
		return at, delimiter
	}
	return lineAboveData(first)
}

func isOneValue(text string) bool {
	return looksLikeData(strings.Trim(text, `" `)) && !strings.ContainsAny(text, "\t;|")
}

// lineAboveData finds a header whose names are all unknown.
func lineAboveData(first []line) (at int, delimiter byte) {
	delimiter = commonDelimiter(first)
	data := slices.IndexFunc(first, func(l line) bool {
		cells, _ := splitCells(nil, l.text, delimiter)
		return slices.ContainsFunc(cells, looksLikeData)
	})
	if data < 0 {
		return 0, delimiter
	}
	return data - 1, delimiter
}

// commonDelimiter is the first delimiter that most lines have.
func commonDelimiter(first []line) byte {
	for _, d := range []byte(delimiters) {
		having := 0
		for _, l := range first {
			if strings.IndexByte(l.text, d) >= 0 {
				having++
			}
		}
		if having*2 > len(first) {
			return d
		}
	}
	return ','
}

func hasDigit(text string) bool { return strings.ContainsAny(text, "0123456789") }

// looksLikeData tells a number or a time from a name.
func looksLikeData(cell string) bool {
	if _, _, hasClock := cutClock(cell); hasClock && len(cell) < 50 && !strings.Contains(cell, "{") {
		return true
	}
	return hasDigit(cell) && strings.Trim(cell, "0123456789+-.,/eE \u00a0\u202f") == ""
}

func isUnitsRow(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool {
		name := normalName(cell)
		_, isTimeUnit := timeUnits[name]
		bracketed := strings.HasPrefix(cell, "(") || strings.HasPrefix(cell, "[")
		isUnit := isTimeUnit || bracketed || strings.Contains(cell, "/") || slices.Contains([]string{"", "utc", "tokens", "count"}, name)
		return !isUnit
	})
}

type csvReader struct {
	lines     *lineReader
	delimiter byte
	header    []string
	notes     *notes
	cells     []string
}

func (r *csvReader) read() (row, error) {
	for {
		l, err := r.lines.next()
		if err != nil {
			return row{}, err
		}
		if err := r.split(l.text); err != nil {
			return row{}, fmt.Errorf("line %d: %w", l.number, err)
		}
		filled := slices.IndexFunc(r.cells, func(cell string) bool { return strings.Trim(cell, "-:") != "" })
		switch {
		case filled < 0, slices.Equal(r.cells, r.header):
		case isTotal(r.cells[filled]):
			r.notes.at(l.number, "left out, as a total")
		case len(r.cells) > len(r.header) && slices.ContainsFunc(r.cells[len(r.header):], hasDigit):
			return row{line: l.number, bad: fmt.Errorf("it has %d cells under %d column names, so a cell may hold a %q without quotes",
				len(r.cells), len(r.header), r.delimiter)}, nil
		default:
			return row{line: l.number, cells: r.cells}, nil
		}
	}
}

func isTotal(cell string) bool {
	if c := cell[0] | 0x20; c != 't' && c != 's' && c != 'g' {
		return false // spares most rows the work below
	}
	return slices.Contains([]string{"total", "totals", "sum", "grandtotal"}, normalName(cell))
}

// split reads one record, which a quoted cell may carry over several lines.
func (r *csvReader) split(text string) error {
	var closed bool
	if r.cells, closed = splitCells(r.cells[:0], text, r.delimiter); closed {
		return nil
	}
	record := []byte(text)
	for open := true; open; {
		l, err := r.lines.next()
		if err != nil || len(record) > MaxLineBytes {
			return errors.New("a quote opens there and never closes; close it or remove it")
		}
		record = append(append(record, '\n'), l.text...)
		// Split only this line, as the rest of the open cell.
		_, closed = splitCells(nil, `"`+l.text, r.delimiter)
		open = !closed
	}
	r.cells, _ = splitCells(r.cells[:0], string(record), r.delimiter)
	return nil
}

// splitCells appends a record's trimmed cells. closed is false if the text ends
// inside a quoted cell.
func splitCells(cells []string, text string, delimiter byte) (_ []string, closed bool) {
	for {
		quoted := ""
		if rest, ok := strings.CutPrefix(strings.TrimLeft(text, " "), `"`); ok {
			end := closingQuote(rest)
			if end < 0 {
				return append(cells, rest), false
			}
			quoted, text = strings.ReplaceAll(rest[:end], `""`, `"`), rest[end+1:]
		}
		end := strings.IndexByte(text, delimiter)
		if end < 0 {
			return append(cells, strings.TrimSpace(quoted+text)), true
		}
		cells, text = append(cells, strings.TrimSpace(quoted+text[:end])), text[end+1:]
	}
}

func closingQuote(text string) int {
	for i := 0; i < len(text); i++ {
		if text[i] == '"' {
			if i+1 == len(text) || text[i+1] != '"' {
				return i
			}
			i++
		}
	}
	return -1
}
