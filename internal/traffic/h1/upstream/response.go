package upstream

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/textproto"
	"strconv"
	"strings"
	"time"
)

const maxHeadBytes = 64 << 10

// Field is one response header, with its name in canonical form.
type Field struct{ Name, Value string }

// Response is a response whose head has been read. One goroutine reads its body
// with Next, and must Close it.
type Response struct {
	Status int
	// Header leaves out the fields about the connection and the body's framing.
	Header []Field
	// Length is the body's size, or -1 if the response does not say.
	Length int64

	client   *Client
	conn     *conn
	cord     *Cord
	reusable bool
	deadline bool
	state    bodyState
	left     int64 // of the body or the current chunk
	fields   [8]Field
}

type bodyState int

const (
	counted    bodyState = iota // left bytes remain
	untilClose                  // the body ends with the connection
	chunkSize
	chunkData
	chunkEnd
	trailer
	complete
)

// Get returns the first value of a header, by its canonical name.
func (r *Response) Get(name string) string {
	for _, field := range r.Header {
		if field.Name == name {
			return field.Value
		}
	}
	return ""
}

func (r *Response) readHead(bodiless bool) error {
	budget := maxHeadBytes
	for r.Status = 0; r.Status < http.StatusOK; { // 1xx responses only precede the real one
		r.Header, r.Length, r.state = r.fields[:0], -1, untilClose
		for first := true; ; first = false {
			line, err := r.conn.line()
			if budget -= len(line) + 1; err == nil && budget < 0 {
				err = errors.New("its headers are longer than 64 KB")
			}
			if err == nil && !first && len(line) == 0 {
				break
			}
			if err == nil && first {
				err = r.readStatus(line)
			} else if err == nil {
				err = r.readField(string(line))
			}
			if err != nil {
				r.reusable = false
				return err
			}
		}
	}
	switch {
	case bodiless || r.Status == http.StatusNoContent || r.Status == http.StatusNotModified:
		r.state = complete
	case r.state == chunkSize:
		r.Length = -1
		// llama.cpp closes after each stream, although it says keep-alive.
		r.reusable = r.reusable && r.Get("Server") != "llama.cpp"
	case r.Length == 0:
		r.state = complete
	case r.Length > 0:
		r.state, r.left = counted, r.Length
	default:
		r.reusable = false
	}
	return nil
}

func (r *Response) readStatus(line []byte) error {
	if len(line) >= 12 && bytes.HasPrefix(line, []byte("HTTP/1.")) {
		if status, err := strconv.Atoi(string(line[9:12])); err == nil && status >= 100 {
			r.Status, r.reusable = status, line[7] == '1'
			return nil
		}
	}
	return fmt.Errorf("it is not HTTP: it starts with %.40q", line)
}

func (r *Response) readField(line string) error {
	name, value, ok := strings.Cut(line, ":")
	if !ok {
		return fmt.Errorf("its header %.40q has no colon", line)
	}
	name, value = textproto.CanonicalMIMEHeaderKey(name), textproto.TrimString(value)
	switch name {
	case "Content-Length":
		n, err := strconv.ParseUint(value, 10, 63)
		if err != nil || (r.Length >= 0 && r.Length != int64(n)) {
			return fmt.Errorf("its Content-Length %.40q is not one size", value)
		}
		r.Length = int64(n)
	case "Transfer-Encoding":
		if !strings.EqualFold(value, "chunked") {
			return fmt.Errorf("its Transfer-Encoding %.40q is not chunked", value)
		}
		r.state = chunkSize
	case "Connection":
		r.reusable = r.reusable && !strings.Contains(strings.ToLower(value), "close")
	case "Keep-Alive", "Proxy-Connection", "Trailer", "Upgrade":
	default:
		r.Header = append(r.Header, Field{name, value})
	}
	return nil
}

// Next returns the body bytes that have arrived, waiting if there are none.
// They are valid until the next call or Close, and may come with an error. The
// error is io.EOF only for a body that ended as its framing says it should.
func (r *Response) Next() ([]byte, error) {
	for {
		data, err := r.decode()
		switch {
		case err != nil:
			return data, err
		case r.state == complete:
			return data, io.EOF
		case len(data) > 0:
			return data, nil
		}
		if err := r.conn.fill(); err != nil {
			if r.state == untilClose {
				return nil, err
			}
			return nil, unexpected(err)
		}
	}
}

// decode consumes what is buffered, closing the gaps that chunk headers leave.
func (r *Response) decode() (data []byte, err error) {
	c := r.conn
	for r.state != complete && c.from < c.to {
		if r.state == counted || r.state == chunkData || r.state == untilClose {
			if piece := r.takeData(); data == nil {
				data = piece
			} else {
				data = append(data, piece...) // moves it down within the buffer
			}
			continue
		}
		line, ok := c.bufferedLine()
		if !ok {
			break
		}
		if err := r.readFraming(line); err != nil {
			return data, err
		}
	}
	return data, nil
}

func (r *Response) takeData() []byte {
	piece := r.conn.unread()
	if r.state != untilClose {
		piece = piece[:min(int64(len(piece)), r.left)]
		r.consumed(len(piece))
	}
	r.conn.from += len(piece)
	return piece
}

func (r *Response) consumed(n int) {
	switch r.left -= int64(n); {
	case r.left > 0:
	case r.state == counted:
		r.state = complete
	default:
		r.state = chunkEnd
	}
}

func (r *Response) readFraming(line []byte) error {
	switch {
	case r.state == chunkSize:
		digits, _, _ := bytes.Cut(line, []byte(";"))
		size, err := strconv.ParseUint(string(bytes.TrimSpace(digits)), 16, 63)
		if err != nil {
			return fmt.Errorf("the response has %.40q where a chunk's size should be", line)
		}
		if r.left, r.state = int64(size), chunkData; size == 0 {
			r.state = trailer
		}
	case r.state == chunkEnd && len(line) > 0:
		return errors.New("a chunk of the response is longer than it says")
	case r.state == chunkEnd:
		r.state = chunkSize
	case len(line) == 0:
		r.state = complete
	}
	return nil
}

// Reusable reports whether reading the body to its end would save the connection.
func (r *Response) Reusable() bool { return r.reusable }

// Linger waits a moment for the end of a body whose content no longer matters,
// so that the connection can be kept.
func (r *Response) Linger(limit time.Duration) {
	r.deadline = true
	for err := r.conn.SetReadDeadline(time.Now().Add(limit)); err == nil; {
		_, err = r.Next()
	}
}

// Close keeps the connection if the body was read to its end. Otherwise it
// closes it, which is what stops an engine's work.
func (r *Response) Close() {
	c := r.conn
	if c == nil {
		return
	}
	r.conn = nil
	if r.cord.tie(nil) && r.reusable && r.state == complete && c.from == c.to && (!r.deadline || c.SetReadDeadline(time.Time{}) == nil) {
		r.client.put(c)
		return
	}
	c.discard()
}
