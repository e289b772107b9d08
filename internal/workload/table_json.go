package workload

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

// jsonValuesStart matches an array of objects, or objects that span lines.
var jsonValuesStart = regexp.MustCompile(`^\s*(\[\s*[{\]]|\{\s*[\r\n])`)

// jsonLines yields one record a line, with only row.json set.
func jsonLines(lines *lineReader, notes *notes) func() (row, error) {
	return func() (row, error) {
		l, err := lines.next()
		if err != nil {
			return row{}, err
		}
		text := strings.TrimSuffix(strings.TrimSpace(l.text), ",")
		switch {
		case strings.HasPrefix(text, "{") && validJSON(text):
			return row{line: l.number, json: text}, nil
		case l.unended && l.number > 1:
			notes.at(l.number, "left out, as cut off where the file ends")
			return row{}, io.EOF
		default:
			return row{line: l.number, bad: fmt.Errorf("%s is not one whole JSON object", quote(text))}, nil
		}
	}
}

// validJSON keeps gjson, which recurses, from input that nests without end.
func validJSON(text string) bool {
	const shallow = 10_000
	if len(text) < shallow {
		return gjson.Valid(text)
	}
	return json.Valid([]byte(text))
}

// jsonValues yields the objects of an array, or objects that follow each other.
func jsonValues(text *bufio.Reader) func() (row, error) {
	head, _ := text.Peek(4096) // a short file gives what it has
	source := &countingReader{from: text, left: MaxLineBytes}
	decoder := json.NewDecoder(source)
	inArray := bytes.TrimSpace(head)[0] == '['
	if inArray {
		_, _ = decoder.Token() // the bracket just seen
	}
	return func() (row, error) {
		source.left = MaxLineBytes
		if !decoder.More() && inArray {
			if _, err := decoder.Token(); err != nil {
				return row{}, errors.New("its JSON array never closes, so the file may be cut short")
			}
			inArray = false
		}
		var record json.RawMessage
		err := decoder.Decode(&record)
		if errors.Is(err, io.EOF) {
			return row{}, io.EOF
		}
		line := source.lineAt(decoder.InputOffset() - int64(len(record)))
		switch {
		case err != nil:
			return row{}, fmt.Errorf("the record after line %d: %w", line, err)
		case record[0] != '{':
			return row{line: line, bad: fmt.Errorf("%s is not a JSON object", quote(string(record)))}, nil
		default:
			return row{line: line, json: string(record)}, nil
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

// jsonTable takes its columns from the keys of the first records. A key inside
// an object is named as in "usage.prompt_tokens".
func jsonTable(records func() (row, error)) (*table, error) {
	const maxColumns = 500
	t := &table{format: "jsonl"}
	source := &table{read: records}
	index := map[string]int{}
	for _, r := range source.sample() {
		eachField(r.json, func(name, _ string) {
			if _, ok := index[name]; !ok && len(index) < maxColumns {
				index[name] = len(t.columns)
				t.columns = append(t.columns, name)
			}
		})
	}
	cells := make([]string, len(t.columns))
	t.read = func() (row, error) {
		r, err := source.next()
		if err != nil || r.bad != nil {
			return r, err
		}
		clear(cells)
		eachField(r.json, func(name, value string) {
			if i, ok := index[name]; ok {
				cells[i] = value
			}
		})
		r.cells = cells
		return r, nil
	}
	return t, nil
}

func eachField(object string, visit func(name, value string)) {
	gjson.Parse(object).ForEach(func(key, value gjson.Result) bool {
		visit(key.Str, cellText(value))
		if value.IsObject() && key.Str != "body" {
			value.ForEach(func(inner, value gjson.Result) bool {
				visit(key.Str+"."+inner.Str, cellText(value))
				return true
			})
		}
		return true
	})
}

func cellText(value gjson.Result) string {
	switch value.Type {
	case gjson.String:
		return value.Str
	case gjson.Null:
		return ""
	default:
		return value.Raw
	}
}
