package downstream

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"runtime/debug"
	"sync"
	"time"

	"muster/internal/traffic/h1/socket"
)

const (
	// bufferBytes is the longest head of a plain request.
	bufferBytes = 8 << 10
	// mostDiscarded is how much of an unread body is worth reading to keep the connection.
	mostDiscarded = 256 << 10
	// mostStrayBytes is how many bytes of line ends may follow a body, as in net/http.
	mostStrayBytes = 4
	// lingerTime lets a client read its answer before closing resets the connection.
	lingerTime = 500 * time.Millisecond
	// firstRequestGrace is how long a shutdown waits for a new connection's request.
	firstRequestGrace = 2 * time.Second
)

var errFinished = errors.New("the connection takes no more requests")

// A conn is one client's connection, for as long as its requests are plain. The
// request, its body and the response are reused from one to the next.
type conn struct {
	server *Server
	socket *socket.Conn
	// hangUp ends the context of its requests.
	hangUp  context.CancelFunc
	arrival arrival

	response response
	request  *http.Request
	url      url.URL
	values   []string // backs the request's header
	body     body

	mu sync.Mutex
	// waiting is set until a request's first byte, and used by the first request.
	waiting, used bool

	from, to int // buf's unread part
	// buf comes last, so that what each chunk needs lies close together.
	buf [bufferBytes]byte
}

func newConn(s *Server, tcp *net.TCPConn) *conn {
	ctx, hangUp := context.WithCancel(s.options.Base)
	c := &conn{server: s, socket: socket.Wrap(tcp), hangUp: hangUp}
	c.request = (&http.Request{
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, RemoteAddr: tcp.RemoteAddr().String(),
		URL: &c.url, Header: http.Header{}, Body: &c.body,
	}).WithContext(ctx)
	c.body.conn = c
	c.response = response{conn: c, header: http.Header{}}
	return c
}

// serve returns errNotPlain with that request still unread, or why the
// connection is to be closed.
func (c *conn) serve() error {
	for {
		if err := c.readRequest(); err != nil {
			return err
		}
		if err := c.answer(); err != nil {
			return err
		}
		if c.response.last {
			if c.body.left > 0 || c.from < c.to {
				c.linger()
			}
			return errFinished
		}
		if c.body.left > 0 {
			_, err := io.Copy(io.Discard, &c.body)
			if c.arrival.end(); err != nil {
				return err
			}
		}
	}
}

func (c *conn) readRequest() error {
	options := &c.server.options
	if err := c.findRequest(); err != nil {
		return err
	}
	began := time.Now()
	c.arrival.seat.wait(began)
	for {
		length, err := headLength(c.unread())
		if err != nil {
			return err
		}
		if length > 0 {
			if err := c.parseHead(string(c.unread()[:length])); err != nil {
				return err
			}
			c.from += length
			return c.socket.SetReadDeadline(began.Add(options.ReadTimeout))
		}
		if err := c.socket.SetReadDeadline(began.Add(options.HeaderTimeout)); err != nil {
			return err
		}
		if err := c.fill(); err != nil {
			return err
		}
	}
}

// findRequest returns once a request's first byte is unread. Some clients send a
// line end after a body, and net/http forgives that only after a POST of its own.
func (c *conn) findRequest() error {
	for skipped := 0; ; {
		switch {
		case c.from == c.to:
			if err := c.await(); err != nil {
				return err
			}
		case (c.buf[c.from] == '\r' || c.buf[c.from] == '\n') && c.request.Method == http.MethodPost && skipped < mostStrayBytes:
			c.from++
			skipped++
		default:
			return nil
		}
	}
}

// await waits for bytes between requests.
func (c *conn) await() error {
	limit := c.server.options.IdleTimeout
	c.mu.Lock()
	if !c.used {
		limit = c.server.options.HeaderTimeout
	}
	c.waiting = true
	_ = c.socket.SetReadDeadline(time.Now().Add(limit)) // if it is closed, the read says so
	c.mu.Unlock()
	if c.server.stopping.Err() != nil {
		c.dismiss()
	}
	err := c.fill()
	c.mu.Lock()
	c.waiting, c.used = false, true
	c.mu.Unlock()
	return err
}

// dismiss ends a wait for a request. Any goroutine may call it.
func (c *conn) dismiss() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.waiting {
		return
	}
	end := time.Now()
	if !c.used {
		end = end.Add(firstRequestGrace)
	}
	c.waiting = false
	_ = c.socket.SetReadDeadline(end) // fails only on a closed connection
}

func (c *conn) unread() []byte { return c.buf[c.from:c.to] }

// fill reads once, after whatever is unread.
func (c *conn) fill() error {
	c.from, c.to = 0, copy(c.buf[:], c.unread())
	n, err := c.socket.Read(c.buf[c.to:])
	c.to += n
	return err
}

// answer runs the handler. After a panic it sends nothing more, so that a cut
// response cannot look whole.
func (c *conn) answer() (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			if err = errFinished; cause != http.ErrAbortHandler { //nolint:errorlint // the very value, as net/http defines it
				slog.Error("panic while serving a request", "client", c.request.RemoteAddr, "cause", cause, "stack", string(debug.Stack()))
			}
		}
	}()
	defer c.arrival.end()
	if c.body.left == 0 {
		c.arrival.arrive()
	}
	c.response.reset()
	c.server.options.Handler.ServeHTTP(&c.response, c.request)
	return c.response.finish()
}

func (c *conn) linger() {
	if c.socket.CloseWrite() == nil && c.socket.SetReadDeadline(time.Now().Add(lingerTime)) == nil {
		_, _ = io.Copy(io.Discard, c.socket) // however it ends, the connection closes
	}
}

// A body is the request's: first what came with its head, then the socket.
type body struct {
	conn *conn
	left int64
}

func (b *body) Read(p []byte) (n int, err error) {
	c := b.conn
	if b.left == 0 {
		return 0, io.EOF
	}
	if p = p[:min(int64(len(p)), b.left)]; c.from < c.to {
		n = copy(p, c.unread())
		c.from += n
	} else {
		n, err = c.socket.Read(p)
		c.response.last = c.response.last || err != nil // nobody knows where a next request would begin
	}
	switch b.left -= int64(n); {
	case b.left == 0:
		c.arrival.arrive()
		return n, io.EOF
	case errors.Is(err, io.EOF):
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

func (b *body) Close() error { return nil }
