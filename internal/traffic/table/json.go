package table

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// leadingRemarks matches the comments or Markdown fence that JSON may start with.
var leadingRemarks = regexp.MustCompile("^(\\s*(#|//|```)[^\\r\\n]*)*\\s*")

// jsonValuesStart matches an array of objects, pages of them, or objects that span lines.
var jsonValuesStart = regexp.MustCompile(`^(\[\s*[{\]]|\{\s*"data"\s*:\s*\[|\{([^\r\n]*[\[{])?\s*[\r\n]+\s*["{])`)

// jsonLines yields one record a line, with only Row.JSON set.
func (t *Table) jsonLines(lines *lineReader) func() (Row, error) {
	return func() (Row, error) {
		l, err := lines.next()
		if err != nil {
			return Row{}, err
		}
		text := strings.TrimSuffix(strings.TrimSpace(l.text), ",")
		switch {
		case strings.HasPrefix(text, "{") && ValidJSON(text):
			return Row{Line: l.number, JSON: text}, nil
		case l.unended && l.number > 1:
			t.Notes.LeaveOut(l.number, "cut off where the file ends")
			return Row{}, io.EOF
		default:
			return Row{Line: l.number, Bad: fmt.Errorf("%s is not one whole JSON object", Quote(text))}, nil
		}
	}
}

// ValidJSON keeps gjson, which recurses, from input that nests without end.
func ValidJSON(text string) bool {
	const shallow = 10_000
	if len(text) < shallow {
		return gjson.Valid(text)
	}
	return json.Valid([]byte(text))
}

// jsonValues yields the objects of an array, or objects that follow each other.
func jsonValues(text *bufio.Reader, remarks []byte) func() (Row, error) {
	source := &countingReader{from: text, left: MaxLineBytes, passed: bytes.Count(remarks, []byte("\n"))}
	_, _ = text.Discard(len(remarks)) // they were peeked, as was the next byte
	head, _ := text.Peek(1)
	decoder := json.NewDecoder(source)
	inArray := head[0] == '['
	if inArray {
		_, _ = decoder.Token() // the bracket just seen
	}
	return func() (Row, error) {
		source.left = MaxLineBytes
		if !decoder.More() && inArray {
			if _, err := decoder.Token(); err != nil {
				return Row{}, errors.New("its JSON array never closes, so the file may be cut short")
			}
			inArray = false
		}
		var record json.RawMessage
		err := decoder.Decode(&record)
		if err != nil && !inArray {
			// Only remarks may follow the last record. The source bounds this read.
			if rest, err := io.ReadAll(io.MultiReader(decoder.Buffered(), source)); err == nil && len(leadingRemarks.Find(rest)) == len(rest) {
				return Row{}, io.EOF
			}
		}
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		line := source.lineAt(decoder.InputOffset() - int64(len(record)))
		switch {
		case err != nil:
			return Row{}, fmt.Errorf("the record after line %d: %w", line, err)
		case record[0] != '{':
			return Row{Line: line, Bad: fmt.Errorf("%s is not a JSON object", Quote(string(record)))}, nil
		default:
			return Row{Line: line, JSON: string(record)}, nil
		}
	}
}

// countingReader bounds a JSON decoder's appetite, and gives its offsets as lines.
type countingReader struct {
	from   io.Reader
	left   int
	read   int64
	passed int     // line ends before the last offset asked for
	ends   []int64 // those after it
}

func (r *countingReader) Read(p []byte) (int, error) {
	if r.left <= 0 {
		return 0, errLongLine
	}
	n, err := r.from.Read(p)
	for i, c := range p[:n] {
		if c == '\n' {
			r.ends = append(r.ends, r.read+int64(i))
		}
	}
	r.left -= n
	r.read += int64(n)
	return n, err
}

func (r *countingReader) lineAt(offset int64) int {
	for len(r.ends) > 0 && r.ends[0] < offset {
		r.passed, r.ends = r.passed+1, r.ends[1:]
	}
	return r.passed + 1
}

// openJSON takes its columns from the records' keys. A key inside an object is
// named as in "usage.prompt_tokens". A page of an API's reply gives its records.
func (t *Table) openJSON(records func() (Row, error)) {
	const maxColumns, maxDepth = 1000, 4
	var (
		index = map[string]int{}
		cells []string
		page  []gjson.Result
		r     Row
		paged = true
		split func(prefix string, object gjson.Result, depth int)
	)
	split = func(prefix string, object gjson.Result, depth int) {
		object.ForEach(func(key, value gjson.Result) bool {
			name := prefix + key.Str
			if value.IsObject() {
				if depth < maxDepth {
					split(name+".", value, depth+1)
				}
				return true
			}
			i, known := index[name]
			if !known && len(cells) < maxColumns {
				name = strings.Clone(name)
				i, known, index[name] = len(cells), true, len(cells)
				t.Columns, cells = append(t.Columns, name), append(cells, "")
			}
			if known && value.Type == gjson.String {
				cells[i] = strings.TrimSpace(value.Str)
			} else if known && value.Type != gjson.Null {
				cells[i] = value.Raw
			}
			return true
		})
	}
	t.Layout = JSON
	t.read = func() (_ Row, err error) {
		for len(page) == 0 {
			if r, err = records(); err != nil || r.Bad != nil {
				return r, err
			}
			if paged = paged && gjson.Get(r.JSON, "data").IsArray() && gjson.Get(r.JSON, "total").Exists(); !paged {
				break
			}
			page, t.Total = gjson.Get(r.JSON, "data").Array(), int(gjson.Get(r.JSON, "total").Int())
		}
		if paged {
			r.JSON, page = page[0].Raw, page[1:]
		}
		clear(cells)
		split("", gjson.Parse(r.JSON), 1)
		r.cells = cells
		return r, nil
	}
}
