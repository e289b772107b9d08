package downstream

import (
	"bytes"
	"errors"
	"net/http"
	"net/textproto"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// errNotPlain marks a request that is left to net/http, to serve or to reject.
var errNotPlain = errors.New("the request is not plain")

// headLength is the length of the head that data starts with, or 0 if more of it
// is to come. It gives up as soon as it can, since a client that speaks
// something else may be waiting for an answer.
func headLength(data []byte) (int, error) {
	if len(data) > 0 && (data[0] < 'A' || data[0] > 'Z') {
		return 0, errNotPlain
	}
	for at := 0; ; {
		end := bytes.IndexByte(data[at:], '\n')
		switch {
		case end < 0 && len(data) < bufferBytes:
			return 0, nil
		case end <= 0 || data[at+end-1] != '\r':
			return 0, errNotPlain
		case at == 0 && !bytes.HasSuffix(data[:end], []byte(" HTTP/1.1\r")):
			return 0, errNotPlain
		case end == 1:
			return at + 2, nil
		}
		at += end + 1
	}
}

// parseHead fills in c.request from a head that headLength found. What it
// accepts, net/http would accept and read alike.
func (c *conn) parseHead(head string) error {
	line, fields, _ := strings.Cut(head, " HTTP/1.1\r\n")
	method, target, _ := strings.Cut(line, " ")
	path, query, asks := strings.Cut(target, "?")
	if !plainMethod(method) || !strings.HasPrefix(path, "/") || !pathBytes.cover(path) || !queryBytes.cover(query) || asks && query == "" {
		return errNotPlain
	}
	r := c.request
	c.url = url.URL{Path: path, RawQuery: query}
	r.Method, r.RequestURI, r.Host, r.ContentLength, r.Close = method, target, "", 0, false
	clear(r.Header)
	clear(c.values) // or each could keep a whole earlier head alive
	c.values = c.values[:0]
	for len(fields) > len("\r\n") {
		end := strings.IndexByte(fields, '\n')
		if !c.parseField(fields[:end-1]) {
			return errNotPlain
		}
		fields = fields[end+1:]
	}
	if r.Host == "" {
		return errNotPlain
	}
	c.body.left = r.ContentLength
	return nil
}

func plainMethod(method string) bool {
	return method == http.MethodPost || method == http.MethodGet || method == http.MethodDelete || method == http.MethodOptions
}

func (c *conn) parseField(line string) (plain bool) {
	name, value, ok := strings.Cut(line, ":")
	if !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
		return false
	}
	r := c.request
	name, value = textproto.CanonicalMIMEHeaderKey(name), textproto.TrimString(value)
	earlier := r.Header[name]
	switch name {
	case "Host":
		plain = r.Host == "" && value != "" && httpguts.ValidHostHeader(value)
		r.Host = value
		return plain
	case "Content-Length":
		length, err := strconv.ParseUint(value, 10, 63)
		if r.ContentLength = int64(length); err != nil || earlier != nil {
			return false
		}
	case "Connection":
		if r.Close = strings.EqualFold(value, "close"); earlier != nil || !r.Close && !strings.EqualFold(value, "keep-alive") || !queryBytes.cover(value) {
			return false
		}
	case "Transfer-Encoding", "Expect", "Upgrade", "Trailer", "Pragma":
		return false
	}
	if earlier != nil {
		r.Header[name] = append(earlier, value)
	} else {
		c.values = append(c.values, value)
		r.Header[name] = c.values[len(c.values)-1 : len(c.values) : len(c.values)]
	}
	return true
}

// The bytes that mean themselves in a path, and those that a query may hold.
var (
	pathBytes  = newByteSet("-._~/:@+,=")
	queryBytes = newByteSet("-._~/:@+,=&%;?[]*")
)

type byteSet [256]bool

// newByteSet holds the letters, the digits and others.
func newByteSet(others string) *byteSet {
	var set byteSet
	for _, b := range []byte("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz" + others) {
		set[b] = true
	}
	return &set
}

func (s *byteSet) cover(text string) bool {
	for i := range len(text) {
		if !s[text[i]] {
			return false
		}
	}
	return true
}
