package table

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// openCSV reads below the header that findHeader found, if it found one.
// encoding/csv is no use here: it either refuses a quote inside a cell,
// as in a Grafana series' name, or lets an unclosed one swallow the rest of the
// file without a word.
func (t *Table) openCSV(lines *lineReader, at int, delimiter byte) {
	if at < 0 {
		at, delimiter = lineAboveData(lines.ahead[:min(len(lines.ahead), headLines)])
	}
	header, _ := splitCells(nil, lines.ahead[max(at, 0)].text, delimiter)
	for i := range at + 1 {
		l, _ := lines.next() // peeked by Open
		if i < at && !strings.HasPrefix(strings.Trim(l.text, `"`), "sep=") {
			t.Notes.LeaveOut(l.number, "above the header")
		}
	}
	for i := 0; at < 0 && i < len(header); i++ {
		header[i] = fmt.Sprintf("column %d", i+1)
	}
	r := &csvReader{lines: lines, delimiter: delimiter, header: header, notes: &t.Notes}
	t.Layout, t.Columns, t.delimiter, t.read = CSV, slices.Clone(header), delimiter, r.read
	if below := lines.peek(1); at >= 0 && len(below) > 0 {
		if units, _ := splitCells(nil, below[0].text, delimiter); isUnitsRow(units) {
			_, _ = lines.next() // peeked above
			for i, unit := range units[:min(len(units), len(header))] {
				if unit = strings.Trim(unit, "()[]-: "); unit != "" {
					t.Columns[i] += " (" + unit + ")"
				}
			}
		}
	}
}

const delimiters = "\t;|,"

// findHeader returns the index of the line with the most known names, or -1, and its delimiter.
func findHeader(first []line, isName func(string) bool) (at int, delimiter byte) {
	const widest = 500
	at, best := -1, 0
	for i, l := range first {
		for _, d := range []byte(delimiters) {
			cells, _ := splitCells(nil, l.text, d)
			if d == delimiter && at >= 0 && len(cells) > 1 && looksLikeData(cells[0]) {
				return at, delimiter
			}
			if !namesColumns(cells, first[i+1:], d) || (at >= 0 && isUnitsRow(cells)) {
				continue
			}
			known := len(slices.DeleteFunc(slices.Clone(cells[:min(len(cells), widest)]), func(cell string) bool { return !isName(cell) }))
			if score := 100*known + min(len(cells), 99); known > 0 && score > best {
				at, delimiter, best = i, d, score
			}
		}
	}
	return at, delimiter
}

// lineAboveData finds a header whose names are all unknown, or returns -1.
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

// namesColumns reports whether cells could be a header. Grafana names series by
// status codes, and a title may be a known name, but has no lone value under it.
func namesColumns(cells []string, below []line, delimiter byte) bool {
	if len(cells) == 1 {
		return len(below) == 0 || (looksLikeData(strings.Trim(below[0].text, `" `)) && !strings.ContainsAny(below[0].text, "\t;|"))
	}
	if !slices.ContainsFunc(cells, looksLikeData) {
		return true
	}
	var next []string
	if len(below) > 0 {
		next, _ = splitCells(nil, below[0].text, delimiter)
	}
	return !looksLikeData(cells[0]) && len(next) == len(cells) && looksLikeData(next[0])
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

var unitCell = regexp.MustCompile(`(?i)^([-:]*|[(\[]\D*|\D*/\D*|[mun]?s|secs?|(milli|micro|nano)?seconds?|min(utes?)?|h(ours?)?|utc|tokens|count)$`)

func isUnitsRow(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return !unitCell.MatchString(cell) })
}

type csvReader struct {
	lines     *lineReader
	delimiter byte
	header    []string
	notes     *Notes
	cells     []string
}

func (r *csvReader) read() (Row, error) {
	for {
		l, err := r.lines.next()
		if err != nil {
			return Row{}, err
		}
		if err := r.split(l.text); err != nil {
			return Row{}, fmt.Errorf("line %d: %w", l.number, err)
		}
		filled := slices.IndexFunc(r.cells, func(cell string) bool { return strings.Trim(cell, "-:") != "" })
		switch {
		case filled < 0, slices.Equal(r.cells, r.header):
		case isTotal(r.cells[filled]):
			r.notes.LeaveOut(l.number, "a total")
		case len(r.cells) > len(r.header) && slices.ContainsFunc(r.cells[len(r.header):], hasDigit):
			return Row{Line: l.number, Bad: fmt.Errorf("it has %d cells under %d column names, so a cell may hold a %q without quotes",
				len(r.cells), len(r.header), r.delimiter)}, nil
		default:
			return Row{Line: l.number, cells: r.cells}, nil
		}
	}
}

func isTotal(cell string) bool {
	if c := cell[0] | 0x20; c != 't' && c != 's' && c != 'g' {
		return false // spares most rows the work below
	}
	return slices.Contains([]string{"total", "totals", "sum", "grand total"}, strings.ToLower(strings.TrimRight(cell, ": ")))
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
