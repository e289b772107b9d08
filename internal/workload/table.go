package workload

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// A table is any file seen as named columns and a stream of rows. Each format
// has a function that makes one, and everything above that is shared.
type table struct {
	format  string
	columns []string
	// delimiter is zero for a format that writes numbers in one way only.
	delimiter byte
	// read returns the next row, or io.EOF.
	read func() (row, error)

	ahead    []row
	aheadErr error
}

// A row is one record.
type row struct {
	line  int
	cells []string
	// json is the whole record in a JSON file.
	json string
	// bad says why the record could not be split into cells.
	bad error
}

// cell is the text in a column; it is empty for a column that the row or the
// table (-1) lacks.
func (r row) cell(column int) string {
	if column < 0 || column >= len(r.cells) {
		return ""
	}
	return r.cells[column]
}

// openTable finds a file's format from its content.
func openTable(file io.Reader, opt ReadOptions, notes *notes) (*table, error) {
	text, err := decode(file)
	if err != nil {
		return nil, err
	}
	head, _ := text.Peek(4096) // a short file gives what it has
	switch start := string(head); {
	case isPrometheus(start):
		return prometheusTable(text)
	case jsonValuesStart.MatchString(start):
		return jsonTable(jsonValues(text))
	}
	lines := newLineReader(text)
	first := lines.peek(60)
	switch {
	case len(first) == 0 && errors.Is(lines.err, io.EOF):
		return nil, errors.New("it is empty; export it again")
	case len(first) == 0:
		return nil, lines.err
	case strings.HasPrefix(strings.TrimSpace(first[0].text), "{"):
		return jsonTable(jsonLines(lines, notes))
	case isAccessLog(first):
		return accessLogTable(lines, opt.Path, notes), nil
	default:
		return delimitedTable(lines, opt, notes)
	}
}

func (t *table) next() (row, error) {
	if len(t.ahead) == 0 {
		if t.aheadErr != nil {
			return row{}, t.aheadErr
		}
		return t.read()
	}
	r := t.ahead[0]
	t.ahead = t.ahead[1:]
	return r, nil
}

// sample returns the first well-formed rows, which next will still return. Call
// it once, before next.
func (t *table) sample() []row {
	const enoughRows = 1000
	for size := 0; len(t.ahead) < enoughRows && size < MaxLineBytes && t.aheadErr == nil; {
		var r row
		if r, t.aheadErr = t.read(); t.aheadErr == nil {
			r.cells = slices.Clone(r.cells) // read reuses them
			t.ahead = append(t.ahead, r)
			size += len(r.json)
			for _, cell := range r.cells {
				size += len(cell)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(t.ahead), func(r row) bool { return r.bad != nil })
}

// notes collects what a reader assumed or left out, for the operator.
type notes struct {
	plain  []string
	byLine []lineNote
}

// lineNote is one remark that applies to some lines.
type lineNote struct {
	what  string
	count int
	first []string
}

func (n *notes) add(format string, a ...any) {
	if note := fmt.Sprintf(format, a...); !slices.Contains(n.plain, note) {
		n.plain = append(n.plain, note)
	}
}

// at applies a remark to a line. what must come from a fixed list.
func (n *notes) at(line int, what string) {
	const listed = 10
	i := slices.IndexFunc(n.byLine, func(note lineNote) bool { return note.what == what })
	if i < 0 {
		i, n.byLine = len(n.byLine), append(n.byLine, lineNote{what: what})
	}
	note := &n.byLine[i]
	if note.count++; note.count <= listed {
		note.first = append(note.first, strconv.Itoa(line))
	}
}

func (n *notes) list() []string {
	list := slices.Clone(n.plain)
	for _, note := range n.byLine {
		lines := "line " + note.first[0]
		if note.count > 1 {
			lines = "lines " + strings.Join(note.first, ", ")
		}
		if more := note.count - len(note.first); more > 0 {
			lines += fmt.Sprintf(" and %d more", more)
		}
		list = append(list, fmt.Sprintf("%s: %s", note.what, lines))
	}
	return list
}
