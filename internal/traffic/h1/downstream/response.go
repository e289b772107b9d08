package downstream

import (
	"cmp"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	// mostHeld is how much of a response waits for a flush or the handler's end.
	mostHeld = 16 << 10
	// mostKept bounds the buffer that a connection keeps between requests.
	mostKept = 4 << 10
	// chunked is the length of a body whose length was not stated.
	chunked = -1
)

// A response is an http.ResponseWriter that works with an
// http.ResponseController. It sends no 1xx status and no trailer, and guesses no
// Content-Type.
type response struct {
	conn   *conn
	header http.Header
	// held is what has been written and not sent.
	held  []byte
	begun bool
	// left is how much of the body's stated length is still to come, or chunked.
	left int64
	// last is set if the connection closes after this response.
	last bool
	err  error
}

func (r *response) reset() {
	clear(r.header)
	r.begun, r.last = false, false
}

func (r *response) Header() http.Header { return r.header }

func (r *response) WriteHeader(status int) {
	if r.begun || status < http.StatusOK {
		return
	}
	c := r.conn
	r.begun, r.left = true, chunked
	r.last = r.last || c.request.Close || c.body.left > mostDiscarded || c.server.stopping.Err() != nil || c.server.leaving.Load()
	head := strconv.AppendInt(append(r.held, "HTTP/1.1 "...), int64(status), 10)
	head = append(append(append(head, ' '), http.StatusText(status)...), "\r\n"...)
	dated := false
	for name, values := range r.header {
		switch {
		case len(values) == 0 || name == "Transfer-Encoding" || !httpguts.ValidHeaderFieldName(name):
		case name == "Connection":
			r.last = r.last || values[0] == "close"
		case name == "Content-Length":
			if length, err := strconv.ParseUint(values[0], 10, 63); err == nil {
				r.left = int64(length)
			}
		default:
			dated = dated || name == "Date"
			for _, value := range values {
				head = appendField(head, name, value)
			}
		}
	}
	if !dated {
		head = append(time.Now().UTC().AppendFormat(append(head, "Date: "...), http.TimeFormat), "\r\n"...)
	}
	switch {
	case status == http.StatusNoContent || status == http.StatusNotModified:
		r.left = 0
	case r.left == chunked:
		head = append(head, "Transfer-Encoding: chunked\r\n"...)
	default:
		head = append(strconv.AppendInt(append(head, "Content-Length: "...), r.left, 10), "\r\n"...)
	}
	if r.last {
		head = append(head, "Connection: close\r\n"...)
	}
	r.held = append(head, "\r\n"...)
}

var lineEndsToSpaces = strings.NewReplacer("\r", " ", "\n", " ")

func appendField(dst []byte, name, value string) []byte {
	if strings.IndexByte(value, '\r') >= 0 || strings.IndexByte(value, '\n') >= 0 {
		value = lineEndsToSpaces.Replace(value)
	}
	return append(append(append(append(dst, name...), ": "...), value...), "\r\n"...)
}

func (r *response) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	switch {
	case r.err != nil || len(p) == 0:
		return 0, r.err
	case r.left == chunked:
		r.held = append(strconv.AppendInt(r.held, int64(len(p)), 16), "\r\n"...)
	case int64(len(p)) > r.left:
		return 0, http.ErrContentLength
	default:
		r.left -= int64(len(p))
	}
	if len(r.held)+len(p) <= mostHeld {
		r.held = append(r.held, p...)
	} else if r.sent(r.conn.socket.WriteParts(net.Buffers{r.held, p})) != nil {
		return 0, r.err
	}
	if r.left == chunked {
		r.held = append(r.held, "\r\n"...)
	}
	return len(p), nil
}

// FlushError sends what is held.
func (r *response) FlushError() error {
	r.WriteHeader(http.StatusOK)
	if r.err != nil || len(r.held) == 0 {
		return r.err
	}
	_, err := r.conn.socket.Write(r.held)
	return r.sent(err)
}

// sent notes how a write of all that was held went.
func (r *response) sent(err error) error {
	if r.held, r.err = r.held[:0], err; err != nil {
		r.conn.hangUp()
	}
	return err
}

// finish sends the rest, with the end of the body in the same write.
func (r *response) finish() error {
	r.WriteHeader(http.StatusOK)
	if r.left == chunked {
		r.held = append(r.held, "0\r\n\r\n"...)
	}
	r.last = r.last || r.left > 0 // only the close tells the client that the body fell short
	err := r.FlushError()
	if cap(r.held) > mostKept {
		r.held = nil
	}
	return cmp.Or(err, r.SetWriteDeadline(time.Time{}))
}

// SetReadDeadline may be called from any goroutine, as may SetWriteDeadline.
func (r *response) SetReadDeadline(t time.Time) error  { return r.conn.socket.SetReadDeadline(t) }
func (r *response) SetWriteDeadline(t time.Time) error { return r.conn.socket.SetWriteDeadline(t) }

// EnableFullDuplex has nothing to do: the body can always be read.
func (r *response) EnableFullDuplex() error { return nil }
