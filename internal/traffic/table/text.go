package table

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const bufferBytes = 64 << 10

var errLongLine = fmt.Errorf("it is longer than the limit of %d MiB; is this the file you meant?", MaxLineBytes>>20)

// decode returns a file's text, unpacked if it was gzipped.
func decode(file io.Reader) (*bufio.Reader, error) {
	raw := bufio.NewReader(file)
	file = raw
	if head, _ := raw.Peek(2); string(head) == "\x1f\x8b" { // an error comes again at the first read
		var err error
		if file, err = gzip.NewReader(raw); err != nil {
			return nil, fmt.Errorf("its gzip header is damaged: %w", err)
		}
	}
	text := bufio.NewReaderSize(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), bufferBytes)
	if head, _ := text.Peek(64); bytes.IndexByte(head, 0) >= 0 {
		return nil, errors.New("it is not a text file; unpack an archive (gzip is read as it is), " +
			"or save an Excel workbook, a Parquet file or text in another encoding as CSV or JSON Lines in UTF-8")
	}
	return text, nil
}

// line is one line of a file, without its line end.
type line struct {
	number int
	text   string
	// unended marks a last line with no line end, which may be half written.
	unended bool
}

// lineReader yields lines that end in LF, CRLF or CR, and can look ahead.
type lineReader struct {
	scanner *bufio.Scanner
	count   int
	// searched is how much of a long line is known to hold no line end.
	searched int
	unended  bool
	ahead    []line
	err      error
}

func newLineReader(text io.Reader) *lineReader {
	r := &lineReader{scanner: bufio.NewScanner(text)}
	r.scanner.Buffer(make([]byte, bufferBytes), MaxLineBytes)
	r.scanner.Split(r.split)
	return r
}

func (r *lineReader) split(data []byte, atEOF bool) (advance int, token []byte, err error) {
	from, end := r.searched, len(data)
	if lf := bytes.IndexByte(data[from:], '\n'); lf >= 0 {
		end = from + lf
	}
	r.searched = 0
	switch cr := bytes.IndexByte(data[from:end], '\r'); {
	case cr >= 0 && from+cr+1 < end:
		return from + cr + 1, data[:from+cr], nil
	case end < len(data):
		return end + 1, bytes.TrimSuffix(data[:end], []byte("\r")), nil
	case atEOF && len(data) > 0:
		r.unended = cr < 0
		return end, bytes.TrimSuffix(data, []byte("\r")), nil
	default:
		r.searched = max(end-1, 0)
		return 0, nil, nil
	}
}

// next returns the next line that holds anything but a comment or a Markdown
// fence, or io.EOF.
func (r *lineReader) next() (line, error) {
	if len(r.ahead) == 0 {
		return r.scan()
	}
	l := r.ahead[0]
	r.ahead = r.ahead[1:]
	return l, nil
}

// peek returns up to n of the lines that next will return.
func (r *lineReader) peek(n int) []line {
	for size := 0; len(r.ahead) < n && size < MaxLineBytes; {
		l, err := r.scan()
		if err != nil {
			break // next returns it in its turn
		}
		r.ahead = append(r.ahead, l)
		size += len(l.text)
	}
	return r.ahead
}

func (r *lineReader) scan() (line, error) {
	for r.err == nil && r.scanner.Scan() {
		if r.count++; r.count > MaxRows {
			r.err = fmt.Errorf("it has more than the limit of %d lines; keep the busiest weeks, or count requests per minute", MaxRows)
			break
		}
		if text := r.scanner.Text(); !isRemark(text) {
			// Files that were joined carry a byte order mark each.
			return line{r.count, strings.TrimPrefix(text, "\ufeff"), r.unended}, nil
		}
	}
	switch err := r.scanner.Err(); {
	case r.err != nil:
	case errors.Is(err, bufio.ErrTooLong):
		r.err = fmt.Errorf("line %d: %w", r.count+1, errLongLine)
	case err != nil:
		r.err = fmt.Errorf("it cannot be read past line %d, so it may be damaged or cut short: %w", r.count, err)
	default:
		r.err = io.EOF
	}
	return line{}, r.err
}

func isRemark(text string) bool {
	text = strings.TrimSpace(text)
	switch {
	case text == "":
		return true
	case text[0] == '#':
		// "#,time" is a header, and "#N/A,5" a row.
		return len(text) == 1 || text[1] == ' ' || text[1] == '#' || !strings.ContainsAny(text, ",;\t")
	default:
		return strings.HasPrefix(text, "//") || strings.HasPrefix(text, "```")
	}
}
