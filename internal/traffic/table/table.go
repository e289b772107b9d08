// Package table reads a file as named columns and a stream of rows, and a cell
// as a number or a time. It knows how files are spelled, not what they mean.
package table

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// A file beyond one of these limits is refused at the line that passes it.
const (
	MaxLineBytes = 16 << 20
	MaxRows      = 50_000_000
	// MaxReplyBytes bounds a Prometheus reply, the one layout that is read whole.
	MaxReplyBytes = 128 << 20
)

// The layouts of a file.
const (
	CSV  = "csv"
	JSON = "jsonl"
	// Log has one column, the whole line.
	Log = "log"
	// Prometheus has the time, the value under its metric's name, and the labels as JSON.
	Prometheus = "prometheus"
)

// A header is among the first lines, but an engine's log starts with many that are not requests.
const headLines, startUpLines = 60, 20_000

// Table is an open file.
type Table struct {
	Layout string
	// Columns grows when a JSON record brings a new key.
	Columns []string
	// Sample is the first well-formed rows, which Next returns too.
	Sample []Row
	// Total is how many rows a page of JSON says that all its pages have.
	Total int
	Notes Notes

	delimiter byte
	read      func() (Row, error)
	ahead     []Row
	aheadErr  error
}

// Row is one record. Its cells last until the next is read.
type Row struct {
	Line int
	// JSON is the whole record in a JSON file.
	JSON string
	// Bad says why the record could not be split into cells.
	Bad   error
	cells []string
}

// Cell is the text in a column, or empty if the row or the table (-1) lacks it.
func (r Row) Cell(column int) string {
	if column < 0 || column >= len(r.cells) {
		return ""
	}
	return r.cells[column]
}

// Open finds a file's layout from its content. The caller knows the column
// names that tell a header from a title, and the lines that make a log.
func Open(file io.Reader, isName, isLogLine func(string) bool) (*Table, error) {
	text, err := decode(file)
	if err != nil {
		return nil, err
	}
	t, lines := &Table{}, newLineReader(text)
	head, _ := text.Peek(4096) // a short file gives what it has
	remarks := leadingRemarks.Find(head)
	switch start := string(head[len(remarks):]); {
	case prometheusStart.MatchString(start):
		err = t.openPrometheus(text)
	case jsonValuesStart.MatchString(start):
		t.openJSON(jsonValues(text, remarks))
	case len(lines.peek(headLines)) == 0 && errors.Is(lines.err, io.EOF):
		err = errors.New("it is empty; export it again")
	case len(lines.ahead) == 0:
		err = lines.err
	case strings.HasPrefix(strings.TrimSpace(lines.ahead[0].text), "{"):
		t.openJSON(t.jsonLines(lines))
	default:
		at, delimiter := findHeader(lines.ahead, isName)
		if at != 0 && slices.ContainsFunc(lines.peek(startUpLines), func(l line) bool { return isLogLine(l.text) }) {
			t.openLog(lines)
		} else {
			t.openCSV(lines, at, delimiter)
		}
	}
	if err == nil {
		t.sample()
	}
	return t, err
}

func (t *Table) openLog(lines *lineReader) {
	cells := make([]string, 1)
	t.Layout, t.Columns = Log, []string{"line"}
	t.read = func() (Row, error) {
		l, err := lines.next()
		cells[0] = l.text
		return Row{Line: l.number, cells: cells}, err
	}
}

func (t *Table) sample() {
	const enoughRows = 1000
	for size := 0; len(t.ahead) < enoughRows && size < MaxLineBytes; {
		var r Row
		if r, t.aheadErr = t.read(); t.aheadErr != nil {
			return
		}
		r.cells = slices.Clone(r.cells)
		if t.ahead = append(t.ahead, r); r.Bad == nil {
			t.Sample = append(t.Sample, r)
		}
		size += len(r.JSON)
		for _, cell := range r.cells {
			size += len(cell)
		}
	}
}

// Next returns the next row, or io.EOF.
func (t *Table) Next() (r Row, err error) {
	switch {
	case len(t.ahead) > 0:
		r, t.ahead = t.ahead[0], t.ahead[1:]
		return r, nil
	case t.aheadErr != nil:
		return r, t.aheadErr
	default:
		return t.read()
	}
}

// Notes collects sentences for the operator on how a file was read.
type Notes struct {
	plain   []string
	leftOut []omission
}

type omission struct {
	why   string
	count int
	lines []string
}

// Add makes a note, once.
func (n *Notes) Add(format string, a ...any) {
	if note := fmt.Sprintf(format, a...); !slices.Contains(n.plain, note) {
		n.plain = append(n.plain, note)
	}
}

// LeaveOut notes that a line was left out. why must come from a fixed list.
func (n *Notes) LeaveOut(line int, why string) {
	const listed = 10
	i := slices.IndexFunc(n.leftOut, func(o omission) bool { return o.why == why })
	if i < 0 {
		i, n.leftOut = len(n.leftOut), append(n.leftOut, omission{why: why})
	}
	o := &n.leftOut[i]
	if o.count++; o.count <= listed {
		o.lines = append(o.lines, strconv.Itoa(line))
	}
}

// List returns the notes.
func (n *Notes) List() []string {
	list := slices.Clone(n.plain)
	for _, o := range n.leftOut {
		note := fmt.Sprintf("%d rows left out, as %s: lines %s", o.count, o.why, strings.Join(o.lines, ", "))
		if o.count == 1 {
			note = fmt.Sprintf("1 row left out, as %s: line %s", o.why, o.lines[0])
		} else if more := o.count - len(o.lines); more > 0 {
			note += fmt.Sprintf(" and %d more", more)
		}
		list = append(list, note)
	}
	return list
}

// Quote shows a cell in a message, shortened and escaped.
func Quote(cell string) string {
	const longest = 60
	if len(cell) > longest {
		cell = strings.ToValidUTF8(cell[:longest], "") + "…"
	}
	return strconv.Quote(cell)
}
