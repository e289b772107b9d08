package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
)

// MaxDepth is the deepest nesting of objects and arrays that is read.
const MaxDepth = 128

const longString = 1 << 10

// A scanner walks JSON without building anything. It checks the structure but
// not the inside of strings, which lets it cross a long prompt at the speed of
// bytes.IndexByte. After its first error every loop ends.
type scanner struct {
	src   []byte
	at    int
	depth int
	// opened is set between a bracket and its first member or element.
	opened bool
	// member is where the current member starts, its leading comma included.
	member int
	// marked is set once a skipped value has held a cache_control mark.
	marked bool
	// long lists the strings of longString bytes that were crossed, if notesLong is
	// set, so that a second scan can jump over them.
	notesLong bool
	long      []span
	err       error
}

// A span is a range of the scanned bytes. The zero span means absent.
type span struct{ from, to int }

func (s span) present() bool        { return s.to > 0 }
func (s span) of(src []byte) []byte { return src[s.from:s.to] }

func (s *scanner) fail(want string) {
	switch {
	case s.err != nil:
	case s.at >= len(s.src):
		s.err = fmt.Errorf("it ends at byte %d, where %s should follow", len(s.src), want)
	default:
		s.err = fmt.Errorf("byte %d is %q, where %s should be", s.at+1, s.src[s.at:s.at+1], want)
	}
	s.at = len(s.src)
}

// peek returns the next byte that is not white space, or zero at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.src); s.at++ {
		if c := s.src[s.at]; c > ' ' || (c != ' ' && c != '\n' && c != '\r' && c != '\t') {
			return c
		}
	}
	return 0
}

// enter steps into the next value if it starts with the bracket. Otherwise it
// skips the value and returns false.
func (s *scanner) enter(bracket byte) bool {
	if s.peek() != bracket {
		s.value()
		return false
	}
	if s.depth++; s.depth > MaxDepth {
		s.err = fmt.Errorf("it nests deeper than the limit of %d levels", MaxDepth)
		s.at = len(s.src)
		return false
	}
	s.at++
	s.opened = true
	return true
}

// more steps to the next item of the entered container, or out of it. The
// caller must consume each item's value.
func (s *scanner) more(closer byte) bool {
	first := s.opened
	s.opened = false
	c := s.peek()
	s.member = s.at
	switch {
	case s.err != nil:
		return false
	case c == closer:
		s.at++
		s.depth--
		return false
	case first:
		return true
	case c == ',':
		s.at++
		return true
	}
	s.fail("a comma or " + string(closer))
	return false
}

// key reads a member's name, still escaped, and its colon.
func (s *scanner) key() []byte {
	if s.peek() != '"' {
		s.fail("a quoted field name")
		return nil
	}
	from := s.at
	s.skipString()
	to := s.at
	if s.peek() != ':' {
		s.fail("a colon")
		return nil
	}
	s.at++
	return s.src[from+1 : to-1]
}

// value skips one value of any type and returns it, or nil after an error.
func (s *scanner) value() []byte { return s.span().of(s.src) }

// span skips one value of any type and returns its place.
func (s *scanner) span() span {
	c := s.peek()
	from := s.at
	switch c {
	case '"':
		s.skipString()
	case '{':
		for ok := s.enter('{'); ok && s.more('}'); {
			if string(s.key()) == "cache_control" {
				s.marked = true
			}
			s.span()
		}
	case '[':
		for ok := s.enter('['); ok && s.more(']'); {
			s.span()
		}
	case 't':
		s.skipWord("true")
	case 'f':
		s.skipWord("false")
	case 'n':
		s.skipWord("null")
	default:
		s.skipNumber()
	}
	if s.err != nil {
		return span{}
	}
	return span{from, s.at}
}

func (s *scanner) skipString() {
	for at := s.at + 1; ; at++ {
		n := bytes.IndexByte(s.src[at:], '"')
		if n < 0 {
			s.at = len(s.src)
			s.fail("a closing quote")
			return
		}
		at += n
		slashes := 0
		for s.src[at-1-slashes] == '\\' {
			slashes++
		}
		if slashes%2 == 0 {
			if s.notesLong && at-s.at >= longString {
				s.long = append(s.long, span{s.at, at + 1})
			}
			s.at = at + 1
			return
		}
	}
}

func (s *scanner) skipWord(word string) {
	if end := s.at + len(word); end <= len(s.src) && string(s.src[s.at:end]) == word {
		s.at = end
		return
	}
	s.fail("a value")
}

func (s *scanner) skipNumber() {
	s.skipOne('-', '-')
	if !s.skipOne('0', '0') {
		s.skipDigits("a value")
	}
	if s.skipOne('.', '.') {
		s.skipDigits("a digit")
	}
	if s.skipOne('e', 'E') {
		s.skipOne('+', '-')
		s.skipDigits("a digit")
	}
}

func (s *scanner) skipOne(a, b byte) bool {
	if s.at < len(s.src) && (s.src[s.at] == a || s.src[s.at] == b) {
		s.at++
		return true
	}
	return false
}

func (s *scanner) skipDigits(want string) {
	from := s.at
	for s.at < len(s.src) && s.src[s.at]-'0' <= 9 {
		s.at++
	}
	if s.at == from {
		s.fail(want)
	}
}

// end checks that nothing follows the value that was read.
func (s *scanner) end() error {
	if s.peek(); s.at < len(s.src) {
		s.fail("the end")
	}
	return s.err
}

// isSet reports whether a value is present and neither null, false nor empty.
func isSet(value []byte) bool {
	switch string(value) {
	case "", "null", "false", `""`, "[]", "{}":
		return false
	}
	return true
}

func isString(value []byte) bool { return len(value) >= 2 && value[0] == '"' }

// escapedText returns the inside of a string value, or nil for another type.
func escapedText(value []byte) []byte {
	if !isString(value) {
		return nil
	}
	return value[1 : len(value)-1]
}

// unescape decodes the inside of a JSON string. Text that is not valid comes
// back as it is.
func unescape(escaped []byte) string {
	var text string
	if bytes.IndexByte(escaped, '\\') < 0 || json.Unmarshal([]byte(`"`+string(escaped)+`"`), &text) != nil {
		return string(escaped)
	}
	return text
}

// quote encodes text as a JSON string.
func quote(text string) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// integer reads a whole number, also written as 16.0 or "16", which the Python
// engines accept.
func integer(value []byte) (int, bool) {
	if isString(value) {
		value = escapedText(value)
	}
	if len(value) == 0 || value[0] == 'n' {
		return 0, false
	}
	if n, ok := digits(value); ok {
		return n, true
	}
	if n, err := strconv.Atoi(string(value)); err == nil {
		return n, true
	}
	f, err := strconv.ParseFloat(string(value), 64)
	if err != nil || !(f > -1e15 && f < 1e15) {
		return 0, false
	}
	return int(f), true
}

// digits reads the plain counts that every chunk has several of.
func digits(value []byte) (n int, ok bool) {
	for _, c := range value {
		if c-'0' > 9 {
			return 0, false
		}
		n = 10*n + int(c-'0')
	}
	return n, len(value) <= 9
}
