package upstream

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strconv"
	"sync"
	"time"

	"muster/internal/traffic/h1/socket"
)

// bufferBytes is the most that one read returns, and the longest header line.
const bufferBytes = 16 << 10

var (
	buffers        = sync.Pool{New: func() any { return new([bufferBytes]byte) }}
	errLineTooLong = errors.New("a line of the response is longer than 16 KB")
)

type conn struct {
	net.Conn
	address   Address
	tcp       *socket.Conn // under any TLS
	buf       *[bufferBytes]byte
	from, to  int  // buf's unread part
	answered  bool // a byte of the current response has come
	idleSince time.Time
}

func newConn(to Address, stream net.Conn, tcp *socket.Conn) *conn {
	return &conn{Conn: stream, address: to, tcp: tcp, buf: buffers.Get().(*[bufferBytes]byte)}
}

// abort may be called from any goroutine. It skips TLS's goodbye, which can block.
func (c *conn) abort() { _ = c.tcp.Close() }

func (c *conn) discard() {
	c.abort()
	buffers.Put(c.buf)
	c.buf = nil
}

// write sends a request in one system call. The read buffer is empty until the
// response comes, so the head is put together there.
func (c *conn) write(req *Request) error {
	length := 0
	for _, part := range req.Body {
		length += len(part)
	}
	head := append(c.buf[:0], req.Method...)
	head = append(append(append(head, ' '), req.To.prefix...), req.Path...)
	head = AppendHeader(append(head, " HTTP/1.1\r\n"...), "Host", req.To.host)
	if req.Body != nil {
		head = append(strconv.AppendInt(append(head, "Content-Length: "...), int64(length), 10), "\r\n"...)
	}
	head = append(append(head, req.Header...), "\r\n"...)
	c.from, c.to = 0, 0
	if len(head)+length <= bufferBytes {
		for _, part := range req.Body {
			head = append(head, part...)
		}
		_, err := c.Write(head)
		return err
	}
	parts := append(net.Buffers{head}, req.Body...)
	if !req.To.secure {
		return c.tcp.WriteParts(parts)
	}
	_, err := parts.WriteTo(c.Conn)
	return err
}

func (c *conn) unread() []byte { return c.buf[c.from:c.to] }

// fill reads once, after whatever is unread.
func (c *conn) fill() error {
	if c.from > 0 {
		c.from, c.to = 0, copy(c.buf[:], c.unread())
	}
	if c.to == bufferBytes {
		return errLineTooLong
	}
	n, err := c.Read(c.buf[c.to:])
	c.to += n
	if n > 0 {
		c.answered = true
		return nil // an error that came with data comes again
	}
	return err
}

// bufferedLine returns the next line, less its end, if all of it has been read.
func (c *conn) bufferedLine() ([]byte, bool) {
	line, _, ok := bytes.Cut(c.unread(), []byte("\n"))
	if !ok {
		return nil, false
	}
	c.from += len(line) + 1
	return bytes.TrimSuffix(line, []byte("\r")), true
}

func (c *conn) line() ([]byte, error) {
	for {
		if line, ok := c.bufferedLine(); ok {
			return line, nil
		}
		if err := c.fill(); err != nil {
			return nil, unexpected(err)
		}
	}
}

// unexpected keeps an early end from passing for a clean one.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
